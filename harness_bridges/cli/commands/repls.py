"""The commands that run Python in the sandbox."""

import shlex
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command, read_text
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import (
    add_repl_options,
    named_from,
    repl_options_from,
    settings_from,
)
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.named import NamedRepl, RunningRepl
    from rlm_memory.repl.result import CellResult
    from rlm_memory.settings import Settings


def _run_options(parser: ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("code", metavar="CODE", nargs="?", help="the cell; - reads standard input")
    source.add_argument("--file", "-f", metavar="FILE", help="read the cell from a file")
    add_repl_options(parser, "keep the variables in this REPL, which starts on first use")


@command(_run_options)
def run_command(args: Namespace) -> int:
    """Run Python over the memory, in the sandbox.

    `memories` is a pandas DataFrame, and `help()` lists the other names. The output is what the
    cell printed, its last value and what it passed to `keep`. A cell that fails exits with status
    1.

      rlm-memory run "memories.groupby('type').size()"
      rlm-memory run --repl work "hits = memory_search('the move to Oslo')"
      rlm-memory run --repl work "keep(around(hits.id.iloc[0], 2))"
    """
    if "-" in args.load and (args.repl is not None or "-" in (args.code, args.file)):
        raise InputError("--load - needs standard input to itself, and no --repl")
    typed = args.file is None and args.code != "-"
    code = args.code if typed else read_text("-" if args.file is None else args.file)
    with _terminate_as_interrupt():
        named = args.repl is not None
        result = named_from(args).run(code, args.timeout) if named else _run_once(args, code)
    emit(args, result.to_dict(), result.text())
    return {"ok": 0, "interrupted": 130}.get(result.status, 1)


def _run_once(args: Namespace, code: str) -> "CellResult":
    from rlm_memory.harness_bridges.repl_options import open_repl

    settings = settings_from(args, model=args.model)
    with ExitStack() as stack:
        if args.load:
            with progress("Indexing") as report:
                _, repl = stack.enter_context(open_repl(settings, repl_options_from(args), report))
        else:
            _, repl = stack.enter_context(open_repl(settings, repl_options_from(args)))
        return repl.run(code, args.timeout)


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A host that gives up sends SIGTERM, which must stop the cell before it commits."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _shell_options(parser: ArgumentParser) -> None:
    add_repl_options(parser, "attach to this named REPL and share its variables")


@command(_shell_options)
def shell_command(args: Namespace) -> int:
    """Explore the memory at a Python prompt: the agent's own sandboxed REPL.

    Tab completes, `name?` gives help, Alt-Enter adds a line, Ctrl-C interrupts and Ctrl-D leaves.
    """
    if "-" in args.load:
        raise InputError("the shell reads standard input itself, so --load needs a path")
    settings = settings_from(args, model=args.model)
    if args.repl is None:
        from rlm_memory.harness_bridges.repl_options import open_repl

        with open_repl(settings, repl_options_from(args)) as (store, repl):
            from rlm_memory.harness_bridges.cli.terminal import Terminal

            return Terminal(repl, store.settings, args.timeout, as_json=args.json).interact()

    from rlm_memory.harness_bridges.cli.terminal import Terminal
    from rlm_memory.harness_bridges.named.attached import AttachedRepl

    named = named_from(args, guest=True)
    if not named.files.live():
        print(f"No REPL named {args.repl!r} was running, so this starts one.", file=sys.stderr)
    with AttachedRepl(named.attach()) as attached:
        return Terminal(attached, settings, args.timeout, as_json=args.json).interact(args.repl)


def _repls_options(parser: ArgumentParser) -> None:
    actions = ("list", "stop", "undo", "attach")
    parser.add_argument("action", nargs="?", choices=actions, default="list")
    parser.add_argument("name", metavar="NAME", nargs="?")
    parser.add_argument("--all", action="store_true", help="with stop: every REPL of this user")


@command(_repls_options)
def repls_command(args: Namespace) -> None:
    """List, stop or attach to named REPLs, or undo a cell's writes.

    rlm-memory repls                 what is running
    rlm-memory repls stop NAME       end it, and drop its variables; or: stop --all
    rlm-memory repls undo NAME       take back the writes of its latest cell that made any
    rlm-memory repls attach NAME     how to look inside it from a terminal or a notebook
    """
    from rlm_memory.harness_bridges import named

    settings = settings_from(args)
    if args.all and (args.action != "stop" or args.name):
        raise InputError("--all goes with `stop`, in place of a name")
    if args.action == "list":
        live = [each for each in named.list_repls(settings) if args.name in (None, each.name)]
        emit(args, [vars(each) for each in live], _table(live))
    elif args.all:
        report_stopped(args, named.stop_all(settings))
    elif args.name is None:
        raise InputError(f"say which REPL: rlm-memory repls {args.action} NAME")
    elif args.action == "stop":
        if not named.stop(settings, args.name):
            named.NamedRepl(settings, args.name).existing()
        report_stopped(args, [args.name])
    elif args.action == "undo":
        change = named.NamedRepl(settings, args.name).undo()
        emit(args, {"undone": change}, f"undid change {change}")
    else:
        _explain_attaching(args, settings, named.NamedRepl(settings, args.name))


def report_stopped(args: Namespace, names: list[str]) -> None:
    emit(args, {"stopped": names}, f"stopped {', '.join(names)}" if names else "no REPL is running")


def _table(live: list["RunningRepl"]) -> str:
    width = max((len(each.name) for each in live), default=0)
    lines = (f"{each.name:{width}}  {', '.join(_facts(each))}" for each in live)
    return "\n".join(lines) or "no REPL is running"


def _facts(live: "RunningRepl") -> list[str]:
    idle = live.idle_seconds or 0
    duration = f" for {idle / 60:.0f} min" if idle >= 120 else f" for {idle:.0f} s"
    facts = [
        live.state + duration * (live.state == "idle"),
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
    file = str(repl.files.connection_file)
    scope = ["--home", str(settings.home), "--agent", settings.agent, "--user", settings.user]
    options = shlex.join(["--repl", args.name, *scope])
    lines = [
        f"terminal:         rlm-memory shell {options}",
        f"notebook cell:    %%memory {options}",
        f"Jupyter console:  jupyter console --existing {shlex.quote(file)}",
    ]
    emit(args, {"name": args.name, "connection_file": file}, "\n".join(lines))
