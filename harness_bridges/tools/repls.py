"""The REPLs behind `memory_repl`: one of our own for each session, and named ones as kernels."""

import threading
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

    def close(self) -> None:
        if repl := self.repl:
            self.repl = None
            repl.close()


class ReplPool:
    def __init__(self, store: "MemoryStore", read_only: bool) -> None:
        self._store, self._read_only = store, read_only
        self._slots: dict[str | None, _Slot] = {}
        self._lock = threading.Lock()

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
        with self._lock:
            slots, self._slots = self._slots, {}
        for slot in slots.values():
            slot.close()

    def _run_in(
        self, slot: _Slot, code: str, cancel: threading.Event, progress: Callable[[str], None]
    ) -> "CellResult":
        from rlm_memory import Repl

        repl = slot.repl = slot.repl or Repl(self._store, read_only=self._read_only)
        _check(cancel)
        with interrupting(repl.interrupt, cancel):
            return repl.run(code, on_event=lambda event: progress(str(event)))

    @contextmanager
    def _slot(self, session: str | None, cancel: threading.Event) -> Iterator[_Slot]:
        """Cells queue here, so that cancelling one that waits never stops the one that runs."""
        with self._lock:
            slot = self._slots[session] = self._slots.pop(session, _Slot())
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
