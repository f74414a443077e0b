"""`rlm-memory shell`: reads cells from a person or a pipe, and prints their results."""

import json
import signal
import sys
from collections.abc import Iterator

from rlm_memory import __version__
from rlm_memory.harness_bridges.cli.output import printable
from rlm_memory.repl.kernel import editing, outputs
from rlm_memory.repl.kernel.editing import ReplLike
from rlm_memory.repl.result import CellResult
from rlm_memory.settings import Settings

_LEAVE = ("exit", "quit", "exit()", "quit()")
_CONTINUING = ("else", "elif", "except", "finally")


class Terminal:
    def __init__(
        self, repl: ReplLike, settings: Settings, timeout: float | None, *, as_json: bool
    ) -> None:
        self._repl = repl
        self._settings = settings
        self._timeout = timeout
        self._as_json = as_json

    def interact(self, name: str = "") -> int:
        """The exit status: 1 if a piped cell failed."""
        typed = sys.stdin.isatty()
        if typed:
            from rlm_memory.harness_bridges.cli.line_editor import typed_cells

            shared = f"Attached to {name!r}: its variables are shared, and outlast this shell.\n"
            print(
                f"rlm-memory {__version__}: sandboxed Python over the `memories` of "
                f"{self._settings.user!r}.\n{shared * bool(name)}"
                "help() lists the names, `name?` explains one, Tab completes, Ctrl-D leaves.",
                file=sys.stderr,
            )
        failed = False
        for code in typed_cells(self._repl, self._settings, name) if typed else _piped_cells():
            if code.strip() in _LEAVE:
                break
            if subject := editing.asked_about(code):
                text = self._repl.inspect(subject) or f"There is no `{subject.rstrip('?')}`."
                _write(f"{json.dumps({'help': text}) if self._as_json else text}\n")
            elif code.strip():
                failed |= not self._run(code).ok
        return int(failed and not typed)

    def _run(self, code: str) -> CellResult:
        streamed: list[str] = []

        def show(text: str) -> None:
            streamed.append(text)
            _write(text)

        before = signal.signal(signal.SIGINT, lambda *_: self._repl.interrupt(keep_variables=True))
        try:
            result = self._repl.run(code, self._timeout, on_output=None if self._as_json else show)
        finally:
            signal.signal(signal.SIGINT, before)
        if self._as_json:
            _write(json.dumps(result.to_dict()) + "\n")
            return result
        if "".join(streamed)[-1:] not in ("", "\n"):
            _write("\n")
        figures = "[a terminal cannot show figures; the Jupyter kernel can]" * bool(result.images)
        parts = (result.echo, result.error, figures, outputs.remarks(result))
        _write("".join(part.rstrip("\n") + "\n" for part in parts if part))
        return result


def _write(text: str) -> None:
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _piped_cells() -> Iterator[str]:
    """Each statement is a cell. A block goes on until the next statement at the margin."""
    pending = ""
    for line in sys.stdin:
        at_margin = line[:1].strip() and line.replace(":", " ").split()[0] not in _CONTINUING
        if pending and at_margin and editing.completeness(pending)[0] != "incomplete":
            yield pending
            pending = ""
        first = not pending
        pending += line
        if first and editing.completeness(line)[0] != "incomplete":
            yield pending
            pending = ""
    yield pending
