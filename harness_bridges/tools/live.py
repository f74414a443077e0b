"""The REPLs that live in this process between calls, and how callers take turns in one."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from rlm_memory.errors import CancelledError, SandboxError

if TYPE_CHECKING:
    from rlm_memory import Repl

_POLL_SECONDS, _REPEAT_SECONDS = 0.02, 0.5

Result = TypeVar("Result")


class Rights(NamedTuple):
    """Callers share a REPL only if these are equal, or one could read the other's variables."""

    user: str
    shared: tuple[str, ...]
    writable: tuple[str, ...]
    read_only: bool


@dataclass(eq=False)
class LiveRepl:
    """One with no `name` lasts for one call."""

    rights: Rights
    name: str | None
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    repl: "Repl | None" = None
    callers: int = 0
    used_at: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def is_idle(self, seconds: float) -> bool:
        return not self.callers and self.used_at + seconds <= time.monotonic()

    def close(self) -> None:
        repl, self.repl, self.id = self.repl, None, os.urandom(8).hex()
        if repl:
            repl.close()


class LiveRepls:
    """Beyond `most` REPLs, those that have been idle longest are closed."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._live: list[LiveRepl] = []
        self._lock = threading.Lock()

    def in_turn(
        self,
        rights: Rights,
        name: str | None,
        cancel: threading.Event,
        work: Callable[[LiveRepl], Result],
        *,
        may_evict: bool = False,
    ) -> Result:
        """`work` opens the REPL if there is none. It is run again if a purge had closed it.

        Callers queue here, so that cancelling one that waits never stops the one that runs.
        """
        with self.reserved(rights, name, may_evict=may_evict) as live:
            while not live.lock.acquire(timeout=_POLL_SECONDS):
                check(cancel)
            try:
                return work(live)
            except SandboxError:
                if live.repl is None or live not in self._live:
                    raise
                live.close()
                return work(live)
            finally:
                live.lock.release()

    @contextmanager
    def reserved(
        self, rights: Rights, name: str | None = None, *, may_evict: bool = False
    ) -> Iterator[LiveRepl]:
        """A place among the live REPLs. A question takes one too, for the REPL that it starts."""
        with self._lock:
            live, evicted = self._find(rights, name), []
            if live is None:
                evicted = self._to_evict(rights.user, may_evict)
                live = LiveRepl(rights, name)
                self._live = [*(each for each in self._live if each not in evicted), live]
            live.callers += 1
        try:
            for each in evicted:
                each.close()
            yield live
        finally:
            with self._lock:
                live.callers, live.used_at = live.callers - 1, time.monotonic()
                over = not live.callers and not (name and live.repl and live in self._live)
                self._live = [each for each in self._live if not (over and each is live)]
            if over:
                live.close()

    def close(self, which: Callable[[LiveRepl], bool] = lambda each: True) -> bool:
        """Whether any was closed."""
        with self._lock:
            chosen = list(filter(which, self._live))
            self._live = [each for each in self._live if each not in chosen]
        for each in chosen:
            each.close()
        return bool(chosen)

    def _find(self, rights: Rights, name: str | None) -> LiveRepl | None:
        return next((e for e in self._live if name and (e.rights, e.name) == (rights, name)), None)

    def _to_evict(self, user: str, may_evict: bool) -> list[LiveRepl]:
        return idle_among(self._live)[: max(0, len(self._live) + 1 - self._most)]


def idle_among(repls: list[LiveRepl]) -> list[LiveRepl]:
    """The longest idle first."""
    return sorted((each for each in repls if not each.callers), key=lambda each: each.used_at)


def check(cancel: threading.Event) -> None:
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
