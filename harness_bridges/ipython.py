"""`%load_ext rlm_memory`: the `%memory`, `%%memory` and `%ask` magics."""

import atexit
import os
import re
import shlex
import signal
import sys
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import DisplayHandle, Image, display

from rlm_memory import RLM, Answer, MemoryStore, Repl
from rlm_memory.display.cell import is_memories, value_html
from rlm_memory.errors import InputError, RLMMemoryError
from rlm_memory.harness_bridges.cli.scope import (
    add_repl_options,
    named_from,
    repl_options_from,
    settings_from,
    shared_options,
)
from rlm_memory.harness_bridges.repl_options import open_repl
from rlm_memory.repl.kernel import outputs
from rlm_memory.repl.result import CellResult
from rlm_memory.subcalls.trace import Event, Listener

_SCOPE = ("home", "agent", "user", "set", "load", "context", "read_only", "model")
_OF_THE_REPL = {"context", "read_only", "model"}
"""The options that do not choose another store."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. `%memory?` lists the options")


def parse(line: str) -> Namespace:
    parser = _Parser("%memory", parents=[shared_options()], add_help=False)
    parser.add_argument("objects", nargs="*")
    parser.add_argument("--to", "-o")
    parser.add_argument("--result")
    add_repl_options(parser, "")
    try:
        words = [os.path.expanduser(word) for word in shlex.split(line, comments=True)]
    except ValueError as error:
        parser.error(str(error))
    args = parser.parse_args(words, Namespace(home=None, agent=None, user=None, set=[]))
    for name in filter(None, (args.to, args.result)):
        if not name.isidentifier():
            parser.error(f"{name!r} cannot name a variable")
    return args


def scope(args: Namespace) -> dict[str, object]:
    """The options given that say what a REPL is made of."""
    return {name: value for name in _SCOPE if (value := getattr(args, name))}


def _key(args: Namespace) -> str:
    return repr((scope(args), args.objects))


def _notice(text: str) -> None:
    print(f"[{text}]", file=sys.stderr)


class CurrentRepl:
    """The REPLs and the model that the magics use. `variables` is the notebook's namespace.

    A store or REPL that the notebook made is never closed here.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.rlm = RLM()
        self._variables = variables
        self._owned = ExitStack()
        self._chosen = parse("")
        self._open_repls: dict[str, tuple[Repl, dict[type, Any], ExitStack]] = {}
        """By their options: each with the notebook's objects that it was made from."""

    def choose(self, args: Namespace) -> None:
        """Start afresh with these options, which hold until the next choice."""
        with ExitStack() as stack:
            objects = self._objects(args)
            repl = self._open(args, objects, stack)
            self.close()
            self._chosen, self.rlm = args, objects.get(RLM) or RLM(args.model)
            self._remember(args, repl, objects, stack.pop_all())

    def repl(self, cell: Namespace | None = None) -> Repl:
        """The REPL for a cell. Cells with the same options of their own share one."""
        args = self._with_options_of(cell) if cell else self._chosen
        objects = self._objects(args)
        if known := self._open_repls.get(_key(args)):
            repl, earlier, owned = known
            store = objects.get(MemoryStore)
            # A `store` that was made later, on the same memory, is no reason to lose variables.
            if objects == earlier or (not earlier and store and store.settings == repl.settings):
                return repl
            owned.close()
            del self._open_repls[_key(args)]
            _notice("the notebook's store or Repl is another now, so the variables are not kept")
        with ExitStack() as stack:
            repl = self._open(args, objects, stack)
            self._remember(args, repl, objects, stack.pop_all())
        return repl

    def close(self) -> None:
        self._open_repls.clear()
        self._owned.close()

    def _remember(
        self, args: Namespace, repl: Repl, objects: dict[type, Any], owned: ExitStack
    ) -> None:
        self._open_repls[_key(args)] = repl, objects, self._owned.enter_context(owned)

    def _with_options_of(self, cell: Namespace) -> Namespace:
        if cell.objects:
            return cell
        args = Namespace(**vars(self._chosen) | scope(cell))
        if scope(cell).keys() - _OF_THE_REPL:
            args.objects = []
        return args

    def _objects(self, args: Namespace) -> dict[type, Any]:
        found: dict[type, Any] = {}
        for name in args.objects:
            value = self._variables.get(name)
            kind = next(
                (each for each in (MemoryStore, Repl, RLM) if isinstance(value, each)), None
            )
            if kind is None:
                raise InputError(f"no variable {name!r} holds a MemoryStore, a Repl or an RLM")
            found[kind] = value
        chosen = scope(args).keys() - _OF_THE_REPL
        if (Repl in found and scope(args).keys() - {"model"}) or (MemoryStore in found and chosen):
            raise InputError("give those options to the store or the Repl where you make it")
        usual = self._variables.get("store")
        if not (chosen or Repl in found) and isinstance(usual, MemoryStore):
            found.setdefault(MemoryStore, usual)
        return found

    def _open(self, args: Namespace, objects: dict[type, Any], stack: ExitStack) -> Repl:
        repl: Repl | None = objects.get(Repl)
        if repl is not None:
            return repl
        if MemoryStore in objects:
            context = args.context and Path(args.context)
            made = Repl(objects[MemoryStore], context, args.model, read_only=args.read_only)
            return stack.enter_context(made)
        settings = settings_from(args, model=args.model)
        return stack.enter_context(open_repl(settings, repl_options_from(args)))[1]


_REDRAW_SECONDS = 0.5
_WHAT_CROSSES = "text, numbers, dates, a list, a dict or a table"
_ASKING = re.compile(r"(\s*(?:[\w.]+\s*=\s*)?)%ask\s+(\S.*\?)\s*")


class CellError(RLMMemoryError):
    """A sandboxed cell failed. IPython shows the cell's own traceback, and none of ours."""

    def _render_traceback_(self) -> list[str]:
        return outputs.inert(str(self)).splitlines()


class Magics:
    """Each magic's docstring is its `?` help."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.current = CurrentRepl(shell.user_ns)

    def memory(self, line: str, cell: str | None = None) -> Any:
        """Run a cell in the agent's sandbox, and bring its last value back as data.

            %%memory [--to NAME] [--result NAME] [--timeout SECONDS] [--repl NAME]

        `--to` puts the value in a variable, and `--result` the whole result, with its buffer and
        usage; a failure then raises nothing. `--repl` runs the cell in a named REPL. The options
        below hold for one cell if they are given to it.

        As a line, start afresh and choose what later cells and `%ask` use:

            %memory [VARIABLE...]     a MemoryStore, a Repl or an RLM
            %memory [--home DIR] [--agent NAME] [--user NAME] [--load PATH] [--context PATH]
                    [--read-only] [--model NAME] [--set KEY=VALUE]

        Until then they use the variable `store` if there is one, and else the configured store.
        """
        args = parse(line)
        with _as_usage_errors():
            if cell is None:
                if args.repl is not None or args.to or args.result or args.timeout:
                    raise UsageError("--repl, --to, --result and --timeout go with %%memory")
                self.current.choose(args)
                return None
            streamed: list[str] = []

            def show(text: str) -> None:
                streamed.append(text)
                kind, content = outputs.as_it_comes(text, value_html)
                if kind == "stream":
                    print(content["text"], end="", flush=True)
                else:
                    display(content["data"], raw=True)

            result = self._run(args, cell, show)
        value = _present(result, streamed)
        if args.result:
            self._shell.user_ns[args.result] = result
        if args.result and not result.ok and result.status != "interrupted":
            print(outputs.inert(result.error))
        elif not result.ok:
            raise CellError(result.error)
        elif args.to:
            self._shell.user_ns[args.to] = value
            if value is None:
                cause = "its value cannot leave the sandbox" if result.echo else "it has no value"
                _notice(f"`{args.to}` is None, as {cause}. End the cell with {_WHAT_CROSSES}")
        return None if args.to else value

    def _run(self, args: Namespace, cell: str, show: Callable[[str], None]) -> CellResult:
        if args.repl is not None:
            named = named_from(args, guest=True)
            if not named.files.live():
                _notice(f"no REPL named {args.repl!r} was running, so this cell starts one")
            with _on_interrupt(named.interrupt):
                return named.run(cell, args.timeout, on_output=show, rich=True)
        repl, history = self.current.repl(args), self._shell.history_manager
        number = len(history.input_hist_raw) - 1 if history else None
        with _on_interrupt(partial(repl.interrupt, keep_variables=True)):
            return repl.run(cell, args.timeout, on_output=show, rich=True, number=number or None)

    @no_var_expand
    def ask(self, line: str, cell: str | None = None) -> Answer:
        """Have the model answer a question by writing code, in the REPL that `%%memory` uses.

            %ask How often did Ada change jobs?
            answer = %ask And when was the last time?

        `%%ask` takes a question of many lines. `%memory` chooses the store and the model.
        """
        question = f"{line}\n{cell or ''}".strip()
        with _as_usage_errors(), self._progress() as listener:
            repl = self.current.repl()
            return self.current.rlm.ask(question, repl=repl, on_event=listener)

    @contextmanager
    def _progress(self) -> Iterator[Listener | None]:
        if not hasattr(self._shell, "kernel"):
            yield None
            return
        handle, drawn = DisplayHandle(), 0.0
        handle.display({"text/plain": "Thinking…"}, raw=True)

        def redraw(event: Event) -> None:
            nonlocal drawn
            if time.monotonic() - drawn > _REDRAW_SECONDS:
                drawn = time.monotonic()
                handle.update({"text/plain": str(event)}, raw=True)

        try:
            yield redraw
        finally:
            handle.update({"text/plain": "", "text/html": "<span></span>"}, raw=True)


def register(shell: InteractiveShell) -> None:
    magics = Magics(shell)
    shell.register_magic_function(magics.memory, "line_cell", "memory")
    shell.register_magic_function(magics.ask, "line_cell", "ask")
    if _keep_question_marks not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_keep_question_marks)
    atexit.register(magics.current.close)


def _keep_question_marks(lines: list[str]) -> list[str]:
    """IPython takes any line that ends in `?` as a request for help on its last word."""
    if lines and lines[0].startswith("%%"):
        return lines
    asked = map(_ASKING.fullmatch, lines)
    return [
        f"{found[1]}get_ipython().run_line_magic('ask', {found[2]!r})\n" if found else line
        for line, found in zip(lines, asked, strict=True)
    ]


def _present(result: CellResult, streamed: list[str]) -> Any:
    """Show all but the cell's value, and return that."""
    value = result.final.value if result.final else result.value
    text = "\n" * ("".join(streamed)[-1:] not in ("", "\n"))
    # A value that cannot cross the boundary still has its text.
    text += f"{result.echo}\n" * bool(result.echo and value is None)
    print(outputs.inert(text + outputs.remarks(result)), end="")
    for image in outputs.figures_left(result, streamed):
        display(Image(image, format="png"))
    if getattr(value, "ndim", 0) == 2 and is_memories(value):
        # It stays an ordinary DataFrame, and what is made from it is drawn by pandas again.
        object.__setattr__(value, "_repr_html_", partial(value_html, value))
    return value


@contextmanager
def _on_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """Pass Stop on to the sandbox. Raised here, it would roll the cell back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    """IPython prints these as one line, with no traceback."""
    try:
        yield
    except RLMMemoryError as error:
        raise UsageError(str(error)) from None
