"""A Python REPL in a jailed process. It knows no model: it is handed host functions."""

import math
import socket
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from rlm_memory.env.sharing import note_reader
from rlm_memory.errors import InputError, NotFoundError, SandboxError
from rlm_memory.repl import reference
from rlm_memory.repl.host.cell import Cell
from rlm_memory.repl.host.context import encode_context
from rlm_memory.repl.host.exchange import Exchange, StoppedError, explain_stop
from rlm_memory.repl.host.memory_functions import READING, WRITING
from rlm_memory.repl.host.output import Pager
from rlm_memory.repl.host.worker import Worker, WorkerLostError
from rlm_memory.repl.host_function import HostFunction
from rlm_memory.repl.result import LONGEST_DISPLAY, CellResult, Completion, Final
from rlm_memory.repl.wire.messages import ProtocolError
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

_LOOKUP_SECONDS = 5.0
_NO_STORE = "This REPL has no memory store; its data is in `context`."
_NO_SUB_CALLS = "This REPL makes no sub-calls."


class Sandbox:
    """Starts at once, or raises `SandboxError`. Any thread may use it; cells run one at a time.

    `context` is text, a list, a dict, a DataFrame, or a `Path` to a file or a folder.
    """

    def __init__(
        self,
        store: "Store | None" = None,
        *,
        settings: Settings,
        context: Any = None,
        read_only: bool = False,
        functions: Iterable[HostFunction] = (),
    ) -> None:
        self._store, self._settings, self._read_only = store, settings, read_only
        self._context = context
        self.skipped: list[tuple[str, str]] = []
        """Each file or part of one that is not in `context`, with the reason."""
        self.skipped_notice = ""
        self._functions = {function.__name__: function for function in functions}
        self._lock = threading.RLock()
        self._exchange: Exchange | None = None
        self._cells = 0
        self._closed = False
        self._pending_notes: list[str] = []
        self._worker: Worker | None = None
        self._sockets = ExitStack()
        self._release = weakref.finalize(self, self._sockets.close)
        self._wake_reader, self._wake_writer = map(self._sockets.enter_context, socket.socketpair())
        self._wake_writer.setblocking(False)
        self._reset()
        try:
            self._started()
        except BaseException:
            self.close()
            raise

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        on_output: Callable[[str], None] | None = None,
        rich: bool | Literal["table"] = False,
        number: int | None = None,
    ) -> CellResult:
        """Run one cell. Whatever the code does, the outcome is a result and not an exception.

        `on_output` receives printed text as it comes, on this thread, up to the output limit.
        `rich` also brings the last expression back as data, in `value`. With "table" that is only
        the `rows`, `columns` and a short `table` of a DataFrame or a Series.
        `number` is what tracebacks call the cell, for a front end that keeps its own count.
        """
        if not isinstance(code, str):
            raise InputError(f"code must be text, not a {type(code).__name__}")
        timeout = self._settings.repl.timeout if timeout is None else timeout
        if not isinstance(timeout, int | float) or not 0 < timeout <= math.inf:
            raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r:.80}")
        with self._lock:
            if len(code) > (most := self._settings.repl.code_chars):
                return self._new_cell(None).failed(
                    "error",
                    f"InputError: the cell has {len(code):,} characters, and the limit is {most:,} "
                    "(repl.code_chars). Pass data as `context`, not in the code.",
                )
            self._cells += 1
            number = self._cells if number is None else number
            return self._request("run", [code, number, rich], timeout, on_output)

    def interrupt(self, *, keep_variables: bool = False) -> None:
        """Stop the running cell, from any thread or a signal handler. Does nothing when idle.

        It is rolled back. With `keep_variables` it gets a `KeyboardInterrupt`, and is rolled back
        only if that does not end it.
        """
        if (exchange := self._exchange) is not None:
            setattr(exchange, "asked_to_stop" if keep_variables else "interrupted", True)
            exchange.wake()

    def undo(self) -> int:
        """Take back the writes of the latest cell that committed any. Returns that change's id."""
        with self._lock:
            if self._store is None or not self._changes:
                raise NotFoundError("no cell of this REPL has writes to undo")
            self._store.undo(self._changes[-1])
            return self._changes.pop()

    def fetch(self, name: str) -> Final:
        """A variable's value, as `FINAL_VAR` would give it. Raises `NotFoundError`."""
        result = self._request("fetch", [name], self._settings.repl.timeout)
        if result.final is None:
            raise NotFoundError(result.error.partition("\n")[0].removeprefix("NameError: "))
        return result.final

    def describe(self) -> str:
        """A few lines for a prompt: the shape of the data and the variables, never their text."""
        seconds = max(self._settings.repl.timeout, _LOOKUP_SECONDS)
        return self._text(self._request("describe", [], seconds))

    def sample(self) -> str:
        """A few lines of `context` itself, for a prompt."""
        seconds = max(self._settings.repl.timeout, _LOOKUP_SECONDS)
        return self._text(self._request("sample", [], seconds))

    def complete(self, code: str, cursor: int | None = None) -> Completion:
        """Names, attributes and columns that could follow `code[:cursor]`."""
        end = len(code[:cursor])
        match self._request("complete", [code[:end][-1000:]], _LOOKUP_SECONDS).value:
            case [list(matches), int(typed)] if 0 <= typed <= end:
                return Completion(tuple(map(str, matches)), end - typed, end)
        return Completion((), end, end)

    def inspect(self, name: str) -> str:
        """Help on a dotted name as plain text, or "" if there is no such name.

        With `??` after the name, it includes the source.
        """
        text = self._request("inspect", [name], _LOOKUP_SECONDS).value
        return text[:LONGEST_DISPLAY] if isinstance(text, str) else ""

    def close(self) -> None:
        """End every process of the jail. A running cell is interrupted."""
        self._closed = True
        self.interrupt()
        with self._lock:
            self._stop()
            self._context = None
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(
        self,
        kind: str,
        args: list[Any],
        timeout: float,
        on_output: Callable[[str], None] | None = None,
    ) -> CellResult:
        with self._lock:
            cell = self._new_cell(on_output, read_only=kind != "run")
            seconds = {"timeout": timeout, "waiting": self._settings.repl.wait_timeout}
            given = self._functions if kind == "run" else {}
            self._exchange = Exchange(cell.functions, given, cell.output, self._wake, seconds)
            try:
                if self._closed:  # `close` may have found no exchange to interrupt just now.
                    raise SandboxError("this REPL is closed")
                worker = self._ready()
                if kind == "run":
                    cell.notes, self._pending_notes = self._pending_notes, []
                revision = cell.staging and cell.staging.revision
                request = {"kind": kind, "args": args, "revision": revision}
                return self._complete_request(self._exchange, worker, request, cell, timeout)
            finally:
                self._exchange = None

    def _complete_request(
        self, exchange: Exchange, worker: Worker, request: Any, cell: Cell, timeout: float
    ) -> CellResult:
        try:
            done = exchange.run(worker, request)
            if done["status"] == "memory":
                raise StoppedError("memory")
            result = cell.completed(done, interrupted=exchange.stop_by < math.inf)
        except (StoppedError, WorkerLostError, ProtocolError) as error:
            restored, cause = self._roll_back(worker)
            return cell.failed(*explain_stop(error, cause, restored, timeout, self._settings.repl))
        except BaseException:
            worker.on_output = lambda data: None
            self._roll_back(worker)
            raise
        worker.finished()
        if result.change_id is not None:
            self._changes.append(result.change_id)
        return result

    def _new_cell(self, on_output: Callable[[str], None] | None, read_only: bool = False) -> Cell:
        if self._closed:
            raise SandboxError("this REPL is closed")
        if self._store is not None and self._store.revision().purges != self._purges:
            self._stop()
            self._reset()
            self._pending_notes.append(
                "memories were purged, so this REPL restarted without its variables"
            )
        read_only |= self._read_only
        return Cell(self._store, self._settings, self._pager, on_output, read_only=read_only)

    def _reset(self) -> None:
        """Forget all that came from the store."""
        self._purges = 0 if self._store is None else self._store.revision().purges
        if self._store is not None:
            note_reader(self._store.db, self._settings.user, self._store.shared)
        self._pager = Pager(self._settings.repl.output_chars)
        self._changes: list[int] = []

    def _ready(self) -> Worker:
        """A worker that waits for a request. One that died between cells is replaced."""
        if (worker := self._worker) is not None:
            worker.on_output = lambda data: None
            try:
                worker.ready()
                worker.wait(0)
                worker.check_alive()
            except (WorkerLostError, ProtocolError):
                if not self._roll_back(worker)[0]:
                    self._pending_notes.append(
                        "the sandbox died, and restarted without its variables"
                    )
        return self._started()

    def _roll_back(self, worker: Worker) -> tuple[bool, str]:
        """Whether the variables are as they were, and what the supervisor saw."""
        restored = False
        try:
            restored, cause = worker.roll_back()
        finally:
            if not restored:
                self._stop()
        return restored or not worker.used, cause

    def _started(self) -> Worker:
        if self._worker is not None:
            return self._worker
        with ExitStack() as on_failure:
            worker = Worker(self._settings, self._wake_reader)
            on_failure.callback(worker.close)
            context = encode_context(self._context, self._settings)
            worker.start(self._setup() | {"context": context.setup()}, context.tree)
            on_failure.pop_all()
        self.skipped, self.skipped_notice = context.skipped, context.notice()
        if context.skipped:
            self._pending_notes.append(f"{self.skipped_notice}. `skipped` lists all")
        self._worker = worker
        self._abandon = weakref.finalize(self, worker.abandon)
        return worker

    def _stop(self) -> None:
        if self._worker is not None:
            worker, self._worker = self._worker, None
            self._abandon.detach()
            worker.close()

    def _setup(self) -> dict[str, Any]:
        """The message that tells a new worker which names to offer."""
        stored = self._store is not None
        names = reference.names(self._functions.values(), store=stored, read_only=self._read_only)
        of_the_store = (*READING, *WRITING)
        absent = dict.fromkeys(("memories", "sessions", "actions", *of_the_store), _NO_STORE)
        return {
            "names": {name.name: [name.signature, name.doc] for name in names},
            "contents": reference.contents(names),
            "functions": ["more", *self._functions, *(of_the_store if stored else ())],
            "absent": {"llm_query": _NO_SUB_CALLS} | ({} if stored else absent),
            "shared": list(self._store.shared) if self._store else [],
            "timezone": str(self._settings.zone),
            "restricted": self._settings.repl.restricted_python,
            "output_chars": self._settings.repl.output_chars,
        }

    def _text(self, result: CellResult) -> str:
        text = result.value if isinstance(result.value, str) else ""
        return text[: self._settings.repl.output_chars]

    def _wake(self) -> None:
        with suppress(
            OSError
        ):  # A full socket already wakes the reader, and a closed one has none.
            self._wake_writer.send(b"!")
