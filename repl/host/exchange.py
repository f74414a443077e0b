"""One request to a worker, from sending it to its outcome: its time limits, and its calls back."""

import contextvars
import inspect
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import Any

from rlm_memory.errors import PermissionDeniedError
from rlm_memory.progress import on_my_behalf
from rlm_memory.repl.host.output import CellOutput
from rlm_memory.repl.host.worker import Worker
from rlm_memory.repl.host_function import HostCall, HostFunction, HostReply, signature_of
from rlm_memory.repl.result import Display, Status
from rlm_memory.repl.wire.messages import Message, ProtocolError, frame
from rlm_memory.repl.wire.values import decode, encode
from rlm_memory.settings.sections import ReplSettings

# These may have to load an embedder or write a snapshot, so their first call counts as waiting.
_SLOW_AT_FIRST = ("memory_search", "<memories>", "<sessions>", "<actions>")
_GRACE_SECONDS = 2.0
_RESTORED = "It was rolled back: the variables are as they were before the cell."
_LOST = "The REPL could not roll back, and restarts without its variables."


@dataclass
class Exchange:
    own: Mapping[str, HostFunction]
    """The sandbox's own functions, whose time counts as the cell's."""
    given: Mapping[str, HostFunction]
    """The caller's, whose time counts as waiting."""
    output: CellOutput
    wake: Callable[[], None]
    """Ends a `Worker.wait` early. Any thread may call it."""
    seconds: dict[str, float]
    """The time that is left on each of two clocks: `timeout` for computing, and `waiting`."""
    interrupted: bool = False
    """Set by any thread, to give the request up at once."""
    asked_to_stop: bool = False
    """Set by any thread, to raise `KeyboardInterrupt` in the cell and let it end by itself."""
    stop_by: float = math.inf
    """Once that is raised, the time at which a cell that still runs is given up."""
    _called: set[str] = field(default_factory=set)
    _notices: SimpleQueue[str] = field(default_factory=SimpleQueue)
    _cancelled: threading.Event = field(default_factory=threading.Event)
    _signatures: dict[str, inspect.Signature] = field(default_factory=dict)
    _calls: SimpleQueue[Callable[[], None] | None] | None = None
    """Feeds the thread that runs host functions, so that this one can keep to the time limit."""

    def run(self, worker: Worker, request: Message) -> Message:
        """The `done` message. Raises `StoppedError`, `WorkerLostError` or `ProtocolError`."""
        worker.on_output = self.output.feed
        try:
            worker.send(request)
            while (message := self._until(worker, worker.take, "timeout"))["kind"] == "call":
                self._serve(worker, message)
        except BaseException:
            self._cancelled.set()
            raise
        finally:
            self._leave_thread()
        if message["kind"] != "done":
            raise ProtocolError(f"{message['kind']!r} in the middle of a cell")
        done: Message = message
        return done

    def _until(self, worker: Worker, outcome: Callable[[], Any], clock: str) -> Any:
        deadline = time.monotonic() + self.seconds[clock]
        while True:
            found = outcome()
            while not self._notices.empty():
                self.output.add_line(self._notices.get())
            left = self.seconds[clock] = deadline - time.monotonic()
            if self.asked_to_stop and self.stop_by == math.inf:
                self.stop_by = time.monotonic() + _GRACE_SECONDS
                worker.interrupt()
                self._cancelled.set()
            if self.interrupted or (grace := self.stop_by - time.monotonic()) <= 0:
                raise StoppedError("interrupted")
            if left <= 0:
                raise StoppedError(clock)
            if found is not None:
                return found
            if clock == "waiting" and self._cancelled.is_set():
                self._leave_thread()
                return _cancelled_reply()
            worker.check_alive()
            worker.wait(min(left, grace))

    def _serve(self, worker: Worker, message: Message) -> None:
        name = message["name"]
        if name in self.given and self._cancelled.is_set():
            worker.send_frame(_cancelled_reply().data)
            return
        waits = name in self.given or (name in _SLOW_AT_FIRST and name not in self._called)
        self._called.update({name}.intersection(_SLOW_AT_FIRST))
        replies: list[_FramedReply] = []

        def work() -> None:
            replies.append(self._reply(message))
            self.wake()

        if self._calls is None:
            self._calls = SimpleQueue()
            run_all = on_my_behalf(partial(_run_all, self._calls))
            threading.Thread(target=run_all, name="repl call", daemon=True).start()
        self._calls.put(partial(contextvars.copy_context().run, work))
        clock = "waiting" if waits else "timeout"
        reply = self._until(worker, lambda: replies.pop() if replies else None, clock)
        worker.send_frame(reply.data, reply.descriptor)

    def _leave_thread(self) -> None:
        """It ends when its call does. A later call gets another, and does not wait for that."""
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None

    def _reply(self, message: Message) -> "_FramedReply":
        try:
            reply = self._call(message["name"], message["args"], message["kwargs"])
            framed = _FramedReply(b"", reply.descriptor)
            framed.data = frame({"shape": reply.shape, "value": reply.value, "wrote": reply.wrote})
        except BaseException as error:  # noqa: BLE001 - whatever it is, it is the cell's error.
            text = error.args[0] if isinstance(error, KeyError) and error.args else error
            return _FramedReply(frame({"raised": [type(error).__name__, str(text)[:10_000]]}), None)
        return framed

    def _call(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> HostReply:
        if (function := self.given.get(name) or self.own.get(name)) is None:
            raise PermissionDeniedError(f"this REPL has no function {name!r:.80}")
        call = HostCall(self._notice, self._cancelled)
        named = {key: decode(value) for key, value in kwargs.items()}
        if name not in self._signatures:
            self._signatures[name] = inspect.signature(function)
        try:
            bound = self._signatures[name].bind(call, *decode(args), **named)
        except TypeError as error:
            raise TypeError(f"{signature_of(function)}: {error}") from None
        value = function(*bound.args, **bound.kwargs)
        return value if isinstance(value, HostReply) else HostReply(encode(value))

    def _notice(self, text: str) -> None:
        self._notices.put(text if isinstance(text, Display) else str(text))
        self.wake()


def _run_all(calls: SimpleQueue[Callable[[], None] | None]) -> None:
    for call in iter(calls.get, None):
        call()


def _cancelled_reply() -> "_FramedReply":
    return _FramedReply(frame({"raised": ["CancelledError", "the cell was interrupted"]}), None)


class StoppedError(Exception):
    """The host gave up on the request. `reason` is timeout, waiting or interrupted."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def explain_stop(
    error: Exception, cause: str, restored: bool, timeout: float, limits: ReplSettings
) -> tuple[Status, str]:
    """The status and error of a stopped cell. `cause` is the limit or signal that ended it."""
    reason = error.reason if isinstance(error, StoppedError) else cause
    known: dict[str, tuple[Status, str]] = {
        "timeout": (
            "timeout",
            f"TimeoutError: the cell timed out at its time limit of {timeout:g} s. Filter first, "
            "or split the work over several cells.",
        ),
        "waiting": (
            "timeout",
            f"TimeoutError: the cell timed out after waiting {limits.wait_timeout:g} s for "
            "sub-calls (repl.wait_timeout). Make fewer in one cell.",
        ),
        "interrupted": ("interrupted", "KeyboardInterrupt: the cell was interrupted."),
        "memory": (
            "memory",
            f"MemoryError: the cell went past the memory limit of {limits.memory_mb:,} MB "
            "(repl.memory_mb). Work on fewer rows at a time, and `del` large variables.",
        ),
        "processes": (
            "crash",
            f"SandboxError: the cell made more than {limits.max_processes} processes "
            "(repl.max_processes).",
        ),
    }
    detail = f"it sent {error}" if isinstance(error, ProtocolError) else cause
    crash = f"SandboxError: the cell crashed its process{f' ({detail})' if detail else ''}."
    status, text = known.get(reason, ("crash", crash))
    return status, f"{text} {_RESTORED if restored else _LOST}"


@dataclass
class _FramedReply:
    """It closes its descriptor when it is dropped, since the cell may have ended without it."""

    data: bytes
    descriptor: int | None

    def __del__(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
