"""The commands that ask a model, and that show what it did."""

import json
import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit, printable
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.progress import drawing

if TYPE_CHECKING:
    from rlm_memory.subcalls.trace import Listener
    from rlm_memory.subcalls.trajectory import Trajectory

_LIMITS = {"calls": int, "tokens": int, "cost": float, "seconds": float, "depth": int, "turns": int}


def _ask_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("question", metavar="QUESTION", help="the question, or - to read it from standard input")
    add("--then", metavar="QUESTION", action="append", default=[], help="a follow-up question")
    add("--context", metavar="PATH", type=Path, help="ask about a file or folder, with no store")
    add("--with-store", action="store_true", help="with --context, use the store as well")
    add("--model", help="a litellm name, or cmd:COMMAND")
    add("--sub-model", metavar="MODEL", help="the model for sub-calls")
    add("--api-base", metavar="URL", help="the models' server")
    add("--schema", metavar="JSON", help="a JSON Schema for the answer, or a file that holds one")
    add("--read-only", action="store_true", help="do not let the model write memories")
    add("-q", "--quiet", action="store_true", help="show no progress")
    for name, kind in _LIMITS.items():
        add(f"--max-{name}", metavar="N", type=kind, help=f"override budget.max_{name}")


@command(_ask_options)
def ask_command(args: Namespace) -> int:
    """Have a model answer a question by writing code over the memory.

    The model sees a description of the memory, never the memory itself. Ctrl-C stops the run and
    prints what it has. The exit status is 1 if it stopped with no answer.
    """
    from rlm_memory import RLM, MemoryStore, Repl

    limits = {f"budget.max_{name}": getattr(args, f"max_{name}") for name in _LIMITS}
    models = {name: getattr(args, name) for name in ("model", "sub_model", "api_base")}
    settings = settings_from(args, **limits, **models)
    schema = read_schema(args.schema)
    first = sys.stdin.read() if args.question == "-" else args.question
    rlm = RLM(settings=settings)
    with ExitStack() as stack:
        use_store = args.context is None or args.with_store
        store = stack.enter_context(MemoryStore(settings=settings)) if use_store else None
        repl = Repl(store, args.context, read_only=args.read_only, settings=settings)
        stack.enter_context(repl)
        cancel = stack.enter_context(_cancel_on_interrupt())
        for question in [first, *args.then]:
            with drawing(False), live_tree(quiet=args.quiet) as show:
                answer = rlm.ask(question, repl=repl, schema=schema, on_event=show, cancel=cancel)
            emit(args, answer.to_dict(), answer.text())
            if not args.quiet and not args.json:
                logged = f"; trajectory {answer.trajectory.stem}" if answer.trajectory else ""
                about = " (estimated)" * answer.usage.estimated
                print(f"{answer.usage}{about}, {answer.seconds:.1f} s{logged}", file=sys.stderr)
            if cancel.is_set():
                return 130
            if answer.value is None and not answer.ok:
                return 1
    return 0


def read_schema(given: str | None) -> Any:
    if given is None:
        return None
    inline = given.lstrip().startswith(("{", "["))
    try:
        schema = json.loads(given if inline else Path(given).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{'--schema' if inline else given} is not JSON: {error}") from None
    if not isinstance(schema, dict | list):
        raise InputError(f"{given} must hold a JSON Schema")
    return schema


@contextmanager
def _cancel_on_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C ends the run in good order, and a second ends the process."""
    cancel = threading.Event()
    before = signal.getsignal(signal.SIGINT)

    def interrupted(*_: object) -> None:
        cancel.set()
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, interrupted)
    try:
        yield cancel
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def live_tree(*, quiet: bool) -> Iterator["Listener | None"]:
    """Draws the run on standard error as it goes, if that is a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    from rlm_memory.subcalls.trace import Tree, outline

    tree, console = Tree(), Console(stderr=True)

    def draw() -> Text:
        if not tree.roots:
            return Text("starting", style="dim")
        first, *rest = outline(tree.roots[0], unfinished="running")
        # The first line holds the whole run's spend, so it stays when the rest scrolls.
        lines = [first, *rest[-max(1, console.height - 3) :]]
        return Text(printable("\n".join(lines)), style="dim", no_wrap=True, overflow="ellipsis")

    with Live(console=console, get_renderable=draw, refresh_per_second=4, redirect_stdout=False):
        yield tree


def _trajectory_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=list(_ACTIONS), nargs="?", default="list")
    add("name", metavar="TRAJECTORY", nargs="?", default="last")
    add("--limit", metavar="N", type=int, default=20, help="list: how many (default 20)")
    add("--full", action="store_true", help="show: with all code, output, prompts and replies")
    add("--context", metavar="PATH", type=Path, help="replay, export: the data it was about")
    add("--output", "-o", metavar="FILE", type=Path, help="export: a .ipynb or .html file to write")


@command(_trajectory_options)
def trajectory_command(args: Namespace) -> int:
    """List, show, replay or export the logs of past questions.

    A trajectory is named by its path, by any part of its name, or as `last`. A replay runs the
    recorded code again, read-only and with no model, and exits with 1 if anything came out
    differently. An export is a notebook that reruns (-o run.ipynb) or one self-contained page (-o
    run.html).
    """
    return _ACTIONS[args.action](args) or 0


def _list(args: Namespace) -> None:
    from rlm_memory.subcalls.trace import label
    from rlm_memory.subcalls.trajectory import read_trajectory, trajectory_paths

    rows, lines = [], []
    for path in trajectory_paths(settings_from(args))[: max(0, args.limit)]:
        try:
            root = read_trajectory(path).root
        except InputError as error:
            print(f"rlm-memory: {error}", file=sys.stderr)
            continue
        about = {key: root.data.get(key) for key in ("time", "question", "stop_reason")}
        rows.append({"name": path.stem, "path": path, **about, "usage": root.usage.to_dict()})
        lines.append(f"{path.stem}  {label(root).removeprefix('ask: ')}")
    emit(args, rows, "\n".join(lines) or "No question has been asked yet.")


def _show(args: Namespace) -> None:
    from rlm_memory.subcalls.trace import outline

    root = _chosen(args).root
    lines = list(outline(root, full=args.full))
    if root.data.get("value") is not None:
        lines += ["", str(root.data["value"])]
    emit(args, asdict(root), "\n".join(lines))


def _replay(args: Namespace) -> int:
    from rlm_memory import RLM, MemoryStore
    from rlm_memory.subcalls.replay import differences

    recorded, settings = _chosen(args), settings_from(args)
    has_store = recorded.root.data.get("has_store")
    with MemoryStore(settings=settings) if has_store else nullcontext() as store:
        answer = RLM.replay(recorded.path, store, args.context, settings=settings)
    found = differences(recorded.root, answer.tree)
    verdict = f"[differs: {'; '.join(found)}]" if found else "[the same as recorded]"
    emit(args, answer.to_dict() | {"differences": found}, f"{answer.text()}\n{verdict}")
    return int(bool(found))


def _export(args: Namespace) -> None:
    from rlm_memory.harness_bridges.trajectory_export import save

    if args.output is None:
        raise InputError("say where to export: -o FILE.ipynb or -o FILE.html")
    save(_chosen(args).path, args.output, settings_from(args), args.context)
    emit(args, {"path": args.output}, f"wrote {args.output}")


def _chosen(args: Namespace) -> "Trajectory":
    from rlm_memory.subcalls.trajectory import find_trajectory, read_trajectory

    return read_trajectory(find_trajectory(settings_from(args), args.name))


_ACTIONS = {"list": _list, "show": _show, "replay": _replay, "export": _export}
