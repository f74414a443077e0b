"""A sandbox whose cells can make sub-calls."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.errors import ModelError
from rlm_memory.repl import reference
from rlm_memory.repl.host_function import HostCall
from rlm_memory.repl.result import CellResult
from rlm_memory.repl.sandbox import Sandbox
from rlm_memory.settings import Settings
from rlm_memory.subcalls.call_context import CallContext
from rlm_memory.subcalls.caller import Caller, TreePosition
from rlm_memory.subcalls.concurrency import start_thread
from rlm_memory.subcalls.endpoints import NO_MODEL
from rlm_memory.subcalls.functions import SubCalls
from rlm_memory.subcalls.stop import POLL_SECONDS

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

# Lets a cell whose sub-calls were refused at the deadline still store what it got.
_GRACE_SECONDS = 2.5 * POLL_SECONDS
_SETTLING_SECONDS = 2.0


class Workspace:
    def __init__(
        self, store: "Store | None", settings: Settings, context: Any, *, read_only: bool
    ) -> None:
        self.store = store
        self.settings = settings
        self.origin = {
            "has_store": store is not None,
            "has_context": context is not None,
            "context_path": os.path.abspath(context) if isinstance(context, Path) else None,
        }
        """What it was made from, for a trajectory."""
        self.is_used = False
        self._answered: list[tuple[int, str, str]] = []
        self.busy = threading.RLock()
        """Held for a cell, and for the whole of a question."""
        self._read_only = read_only
        self._running: tuple[Caller, TreePosition] | None = None
        self._active = 0
        self._settled = threading.Condition()
        self._functions = SubCalls(self._site).all()
        self.sandbox = Sandbox(
            store,
            settings=settings,
            context=context,
            read_only=read_only,
            functions=self._functions,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sandbox.close()

    def names(self, *, sub_calls: bool) -> list[reference.Name]:
        return reference.names(
            self._functions if sub_calls else (),
            store=self.store is not None,
            read_only=self._read_only,
        )

    def earlier(self) -> list[tuple[str, str]]:
        """The questions asked here with their answers, back to the last purge."""
        purges = self.purges()
        self._answered = [each for each in self._answered if each[0] == purges]
        return [(question, answer) for _, question, answer in self._answered]

    def note_answer(self, purges: int, question: str, answer: str) -> None:
        self._answered.append((purges, question, answer))

    def purges(self) -> int:
        return 0 if self.store is None else self.store.revision().purges

    def child(self, context: Any) -> "Workspace":
        return Workspace(self.store, self.settings, context, read_only=True)

    def run(
        self,
        code: str,
        caller: Caller | None,
        place: TreePosition,
        *,
        supervised: bool = False,
        **options: Any,
    ) -> CellResult:
        """Run a cell. A `supervised` one is interrupted when its run is stopped or out of time."""
        with self.busy:
            self.is_used = True
            if caller is None:
                return self.sandbox.run(code, **options)
            with (
                caller.trace.start("cell", place.parent, place.depth, code=code) as span,
                self._supervision(caller, place) if supervised else nullcontext(),
            ):
                self._running = (caller, TreePosition(place.depth + 1, span, place.stop))
                try:
                    result = self.sandbox.run(code, **options)
                finally:
                    self._running = None
                    # Sub-calls of an interrupted cell are still winding up, and their bills count.
                    with self._settled:
                        self._settled.wait_for(lambda: not self._active, _SETTLING_SECONDS)
                span.result |= {"status": result.status, "output": result.text()}
            return result

    @contextmanager
    def _site(self, call: HostCall) -> Iterator[CallContext]:
        if (running := self._running) is None:
            raise ModelError(NO_MODEL)
        caller, place = running
        with self._settled:
            self._active += 1
        try:
            stop = place.stop.also(call.cancelled)
            yield CallContext(
                self, caller, TreePosition(place.depth, place.parent, stop), call.notice
            )
        finally:
            with self._settled:
                self._active -= 1
                self._settled.notify_all()

    @contextmanager
    def _supervision(self, caller: Caller, place: TreePosition) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                if place.stop.is_set() or caller.ledger.seconds_left() < -_GRACE_SECONDS:
                    self.sandbox.interrupt()

        watcher = start_thread(watch)
        try:
            yield
        finally:
            done.set()
            watcher.join()
