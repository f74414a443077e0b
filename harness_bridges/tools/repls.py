"""The REPLs behind `memory_repl`: one of our own for each session, and named ones as kernels."""

import copy
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from rlm_memory.errors import CancelledError, SandboxError

if TYPE_CHECKING:
    from rlm_memory import MemoryStore, Repl
    from rlm_memory.repl.result import CellResult

_MOST_OPEN = 16
_POLL_SECONDS, _REPEAT_SECONDS = 0.02, 0.5


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    repl: "Repl | None" = None
    callers: int = 0
    ends_at: float = math.inf
    """When it is closed if it is still idle."""

    def close(self) -> None:
        if repl := self.repl:
            self.repl = None
            repl.close()


class ReplPool:
    """Keeps the REPLs that were used last, over all the users that it serves."""

    def __init__(self, store: "MemoryStore", read_only: bool) -> None:
        self._store, self._read_only = store, read_only
        self._first_user = store.settings.user
        self._slots: dict[tuple[object, ...], _Slot] = {}
        self._lock = threading.Lock()

    def for_user(self, store: "MemoryStore", read_only: bool) -> "ReplPool":
        other = copy.copy(self)
        vars(other).update(_store=store, _read_only=read_only)
        return other

    def run(
        self,
        code: str,
        name: str | None,
        session: str | None,
        cancel: threading.Event,
        progress: Callable[[str], None],
    ) -> "CellResult":
        if name:
            from rlm_memory.harness_bridges.named import NamedRepl

            named = NamedRepl(self._store.settings, name, read_only=self._read_only)
            with interrupting(named.interrupt, cancel):
                return named.run(code)
        with self._slot(session, cancel) as slot:
            try:
                return self._run_in(slot, code, cancel, progress)
            except SandboxError:
                if slot.repl is None:
                    raise
                # A purge closes the REPLs that may hold what it erased.
                slot.close()
            result = self._run_in(slot, code, cancel, progress)
        return replace(result, notes=(*result.notes, "the REPL restarted without its variables"))

    def close(self) -> None:
        """The first user's pool closes every REPL, and another's only that user's."""
        user = self._store.settings.user
        self._close(lambda key, _: user in (key[0], self._first_user))

    def close_idle(self) -> None:
        self._close(lambda _, slot: not slot.callers and slot.ends_at <= time.monotonic())

    def _close(self, chosen: Callable[[tuple[object, ...], _Slot], bool]) -> None:
        with self._lock:
            keys = [key for key, slot in self._slots.items() if chosen(key, slot)]
            slots = [self._slots.pop(key) for key in keys]
        for slot in slots:
            slot.close()

    def _run_in(
        self, slot: _Slot, code: str, cancel: threading.Event, progress: Callable[[str], None]
    ) -> "CellResult":
        from rlm_memory import Repl

        if (repl := slot.repl) is None:
            given = self._store
            # A handle of its own, since the request that brought this one may close it.
            zone = str(given.settings.zone)
            store = given.for_user(given.settings.user, shared=given.shared, timezone=zone)
            repl = slot.repl = Repl(store, read_only=self._read_only)
        _check(cancel)
        with interrupting(repl.interrupt, cancel):
            return repl.run(code, on_event=lambda event: progress(str(event)))

    @contextmanager
    def _slot(self, session: str | None, cancel: threading.Event) -> Iterator[_Slot]:
        """Cells queue here, so that cancelling one that waits never stops the one that runs."""
        settings = self._store.settings
        # A REPL keeps what it has read, so one that was opened with other rights is not reused.
        own = (settings.user, session, self._read_only, settings.zone, *sorted(self._store.shared))
        self.close_idle()
        with self._lock:
            slot = self._slots[own] = self._slots.pop(own, _Slot())
            slot.callers += 1
            oldest = list(self._slots)[:-_MOST_OPEN]
            spare = [self._slots.pop(key) for key in oldest if not self._slots[key].callers]
        try:
            for each in spare:
                each.close()
            while not slot.lock.acquire(timeout=_POLL_SECONDS):
                _check(cancel)
            try:
                yield slot
            finally:
                slot.lock.release()
        finally:
            with self._lock:
                slot.callers -= 1
                if settings.user != self._first_user:
                    slot.ends_at = time.monotonic() + settings.repl.idle_timeout


def _check(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise CancelledError("the call was cancelled before its cell ran")


@contextmanager
def interrupting(interrupt: Callable[[], None], cancel: threading.Event) -> Iterator[None]:
    """An interrupt that comes before the cell has started does nothing, so it is repeated."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if cancel.is_set():
                interrupt()
                done.wait(_REPEAT_SECONDS)

    watcher = threading.Thread(target=watch, name="rlm-memory-cancel", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
