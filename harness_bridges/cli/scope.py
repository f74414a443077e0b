"""The options that commands share, and the settings, store and REPL that they choose."""

import io
import math
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.harness_bridges.named import NamedRepl
    from rlm_memory.harness_bridges.repl_options import ReplOptions
    from rlm_memory.settings import Settings


class Served:
    """What stands in for the machine and its terminal while a server runs a client's command.

    `projects` gives the names that the client found for its folders. `agreed` is the `asked_about`
    of an earlier try, whose `question` the person answered with yes.
    """

    def __init__(
        self, store: "MemoryStore", stdin: str, projects: Mapping[str, str], agreed: str | None
    ) -> None:
        self.store, self.stdin, self.projects, self.agreed = store, stdin, projects, agreed
        self.stdout, self.stderr = io.StringIO(), io.StringIO()
        self.question = self.asked_about = ""


SERVED: ContextVar[Served | None] = ContextVar("served", default=None)


def shared_options() -> ArgumentParser:
    """Options that work before the command's name or after it."""
    parser = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    group = parser.add_argument_group("options for every command")
    group.add_argument("--home", metavar="DIR", help="the data folder (or RLM_MEMORY_HOME)")
    group.add_argument("--agent", metavar="NAME", help="which store in the home")
    group.add_argument("--user", metavar="NAME", help="whose memories")
    group.add_argument("--url", help="use this server, not a local store (or RLM_MEMORY_URL)")
    group.add_argument("--set", metavar="KEY=VALUE", action="append", help="override a setting")
    group.add_argument("--json", action="store_true", help="print JSON")
    return parser


def settings_from(args: Namespace, **overrides: Any) -> "Settings":
    """`overrides` are a command's own flags, by dotted key; those that are None are left out."""
    from rlm_memory.settings.loading import load_settings, parse_pairs

    values = parse_pairs(args.set)
    values |= {key: value for key, value in overrides.items() if value is not None}
    return load_settings(args.home, values, agent=args.agent, user=args.user)


def open_store(args: Namespace, **overrides: Any) -> "MemoryStore":
    """Also turns a folder given to `--project`, such as `.`, into its project."""
    from rlm_memory import MemoryStore

    if served := SERVED.get():
        if any(value is not None for key, value in overrides.items() if key.startswith("budget.")):
            raise InputError("a server keeps to its own budget, so leave out the --max options")
        store = served.store
    else:
        store = MemoryStore(settings=settings_from(args, **overrides))
    if isinstance(given := getattr(args, "project", None), list):
        args.project = [project_named(store, each) for each in given]
    elif given:
        args.project = project_named(store, given)
    return store


def project_named(store: "MemoryStore", given: str) -> str:
    from rlm_memory.env.projects import from_argument

    served = SERVED.get()
    return served.projects.get(given, given) if served else from_argument(store, given)


def add_repl_options(parser: ArgumentParser, named: str) -> None:
    parser.add_argument("--repl", metavar="NAME", help=named)
    parser.add_argument(
        "--load",
        metavar="PATH",
        action="append",
        default=[],
        help="use a throwaway store of this file or folder in place of your own",
    )
    parser.add_argument("--context", metavar="PATH", help="a file or folder, as `context`")
    parser.add_argument("--timeout", metavar="SECONDS", type=_seconds, help="for one cell")
    parser.add_argument("--read-only", action="store_true", help="refuse writes to the memory")
    parser.add_argument("--model", metavar="NAME", help="the model that answers sub-calls")


def repl_options_from(args: Namespace) -> "ReplOptions":
    from rlm_memory.harness_bridges.repl_options import ReplOptions

    return ReplOptions(args.read_only, args.context, tuple(args.load))


def named_from(args: Namespace, *, guest: bool = False) -> "NamedRepl":
    from rlm_memory.harness_bridges.named import NamedRepl

    explicit = [pair.partition("=")[0] for pair in args.set] + ["model"] * bool(args.model)
    return NamedRepl(
        settings_from(args, model=args.model),
        args.repl,
        read_only=args.read_only,
        context=args.context,
        load=args.load,
        explicit=explicit,
        guest=guest,
    )


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ArgumentTypeError(f"must be a number of seconds above 0, not {text!r}")
    return seconds
