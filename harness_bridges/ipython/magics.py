"""The magics. Each one's docstring is its `?` help."""

import atexit
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import DisplayHandle, Image, display

from rlm_memory.answer import Answer
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.cli.repl_options import named_from
from rlm_memory.harness_bridges.ipython.desk import Desk
from rlm_memory.harness_bridges.ipython.options import parse
from rlm_memory.repl.kernel import outputs
from rlm_memory.repl.result import CellResult
from rlm_memory.subcalls.trace import Event, Listener

_REDRAW_SECONDS = 0.5
_ASKING = re.compile(r"(\s*(?:[\w.]+\s*=\s*)?)%ask\s+(\S.*\?)\s*")


class CellError(RLMMemoryError):
    """A sandboxed cell failed. IPython shows the cell's own traceback, and none of ours."""

    def _render_traceback_(self) -> list[str]:
        return outputs.inert(str(self)).splitlines()


class Magics:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.desk = Desk(shell.user_ns)

    def memory(self, line: str, cell: str | None = None) -> Any:
        """Run a cell in the agent's sandbox, and bring its last value back as data.

            %%memory [--to NAME] [--result NAME] [--timeout SECONDS] [--repl NAME]

        `--to` puts the value in a variable, and `--result` the whole result, with its buffer and
        usage; a failure then raises nothing. `--repl` runs the cell in a named REPL.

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
                self.desk.repl(args, fresh=True)
                return None
            repl = self.desk.repl(args) if args.repl is None else named_from(args, guest=True)
            streamed: list[str] = []

            def show(text: str) -> None:
                streamed.append(text)
                print(outputs.inert(text), end="", flush=True)

            result = repl.run(cell, args.timeout, on_output=show, rich=True)
        value = _present(result, "".join(streamed))
        if args.result:
            self._shell.user_ns[args.result] = result
        if args.result and not result.ok:
            print(outputs.inert(result.error))
        elif not result.ok:
            raise CellError(result.error)
        elif args.to:
            self._shell.user_ns[args.to] = value
        return None if args.to else value

    @no_var_expand
    def ask(self, line: str, cell: str | None = None) -> Answer:
        """Have the model answer a question by writing code, in the REPL that `%%memory` uses.

            %ask How often did Ada change jobs?
            answer = %ask And when was the last time?

        `%%ask` takes a question of many lines. `%memory` chooses the store and the model.
        """
        question = f"{line}\n{cell or ''}".strip()
        with _as_usage_errors(), self._progress() as listener:
            repl = self.desk.repl()
            return self.desk.rlm.ask(question, repl=repl, on_event=listener)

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
    atexit.register(magics.desk.close)


def _keep_question_marks(lines: list[str]) -> list[str]:
    """IPython takes any line that ends in `?` as a request for help on its last word."""
    if lines and lines[0].startswith("%%"):
        return lines
    asked = map(_ASKING.fullmatch, lines)
    return [
        f"{found[1]}get_ipython().run_line_magic('ask', {found[2]!r})\n" if found else line
        for line, found in zip(lines, asked, strict=True)
    ]


def _present(result: CellResult, streamed: str) -> Any:
    """Show all but the cell's value, and return that."""
    value = result.final.value if result.final else result.value
    text = "\n" * (streamed[-1:] not in ("", "\n"))
    # A value that cannot cross the boundary still has its text.
    text += f"{result.echo}\n" * bool(result.echo and value is None)
    print(outputs.inert(text + outputs.remarks(result)), end="")
    for image in result.images:
        display(Image(image, format="png"))
    return value


@contextmanager
def _as_usage_errors() -> Iterator[None]:
    """IPython prints these as one line, with no traceback."""
    try:
        yield
    except RLMMemoryError as error:
        raise UsageError(str(error)) from None
