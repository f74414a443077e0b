"""List, stop or attach to named REPLs, or undo a cell's writes.

rlm-memory repls                 what is running
rlm-memory repls stop NAME       end it, and drop its variables; or: stop --all
rlm-memory repls undo NAME       take back the writes of its latest cell that made any
rlm-memory repls attach NAME     how to look inside it from a terminal or a notebook
"""

import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.named import NamedRepl, RunningRepl
    from rlm_memory.settings import Settings


def configure(parser: ArgumentParser) -> None:
    actions = ("list", "stop", "undo", "attach")
    parser.add_argument("action", nargs="?", choices=actions, default="list")
    parser.add_argument("name", metavar="NAME", nargs="?")
    parser.add_argument("--all", action="store_true", help="with stop: every REPL of this user")


def run(args: Namespace) -> None:
    from rlm_memory.harness_bridges import named

    settings = settings_from(args)
    if args.all and (args.action != "stop" or args.name):
        raise InputError("--all goes with `stop`, in place of a name")
    if args.action == "list":
        live = [each for each in named.list_repls(settings) if args.name in (None, each.name)]
        emit(args, [vars(each) for each in live], _table(live))
    elif args.all:
        _report_stopped(args, named.stop_all(settings))
    elif args.name is None:
        raise InputError(f"say which REPL: rlm-memory repls {args.action} NAME")
    elif args.action == "stop":
        if not named.stop(settings, args.name):
            named.NamedRepl(settings, args.name).existing()
        _report_stopped(args, [args.name])
    elif args.action == "undo":
        change = named.NamedRepl(settings, args.name).undo()
        emit(args, {"undone": change}, f"undid change {change}")
    else:
        _explain_attaching(args, settings, named.NamedRepl(settings, args.name))


def _report_stopped(args: Namespace, names: list[str]) -> None:
    emit(args, {"stopped": names}, f"stopped {', '.join(names)}" if names else "no REPL is running")


def _table(live: list["RunningRepl"]) -> str:
    width = max((len(each.name) for each in live), default=0)
    lines = (f"{each.name:{width}}  {', '.join(_facts(each))}" for each in live)
    return "\n".join(lines) or "no REPL is running"


def _facts(live: "RunningRepl") -> list[str]:
    idle = live.idle_seconds or 0
    spell = f" for {idle / 60:.0f} min" if idle >= 120 else f" for {idle:.0f} s"
    facts = [
        live.state + spell * (live.state == "idle"),
        live.cells is not None and f"{live.cells} cell{'s' * (live.cells != 1)}",
        live.read_only and "read-only",
        live.model and f"model {live.model}",
        live.context and f"context {live.context}",
        live.load and f"a throwaway store of {' and '.join(live.load)}",
        f"pid {live.pid}",
    ]
    return [str(fact) for fact in facts if fact]


def _explain_attaching(args: Namespace, settings: "Settings", repl: "NamedRepl") -> None:
    repl.existing()
    file = str(repl.place.connection_file)
    scope = ["--home", str(settings.home), "--agent", settings.agent, "--user", settings.user]
    options = shlex.join(["--repl", args.name, *scope])
    lines = [
        f"terminal:         rlm-memory shell {options}",
        f"notebook cell:    %%memory {options}",
        f"Jupyter console:  jupyter console --existing {shlex.quote(file)}",
    ]
    emit(args, {"name": args.name, "connection_file": file}, "\n".join(lines))
