"""The REPLs that live in this server's process, within each user's limit and the server's."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from rlm_memory import MemoryStore, Repl
from rlm_memory.errors import CancelledError, SandboxError
from rlm_memory.harness_bridges.server.errors import LimitError, ReplGoneError
from rlm_memory.harness_bridges.server.telemetry import measured, traced_steps
from rlm_memory.harness_bridges.tools.repls import interrupting
from rlm_memory.repl.result import CellResult
from rlm_memory.settings import Settings
from rlm_memory.subcalls.trace import Listener

_POLL_SECONDS = 0.02

Result = TypeVar("Result")


class Rights(NamedTuple):
    """Callers share a REPL only if these are equal, or one could read the other's variables."""

    user: str
    shared: tuple[str, ...]
    writable: tuple[str, ...]
    read_only: bool


@dataclass(eq=False)
class LiveRepl:
    """One with no `name` lasts for one request."""

    rights: Rights
    name: str | None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    repl: Repl | None = None
    callers: int = 0
    used_at: float = field(default_factory=time.monotonic)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def close(self) -> None:
        repl, self.repl, self.id = self.repl, None, secrets.token_hex(8)
        if repl:
            repl.interrupt()
            repl.close()


class LiveRepls:
    def __init__(self, settings: Settings) -> None:
        self._limits, self._idle_seconds = settings.server, settings.repl.idle_timeout
        self._live: list[LiveRepl] = []
        self._lock = threading.Lock()

    def run(
        self,
        store: MemoryStore,
        rights: Rights,
        code: str,
        name: str | None,
        cancel: threading.Event,
        *,
        repl_id: str | None = None,
        timeout: float | None = None,
        on_event: Listener = lambda event: None,
        may_evict: bool = False,
    ) -> tuple[CellResult, str, bool]:
        def cell(repl: Repl) -> CellResult:
            with measured("cell") as attributes, interrupting(repl.interrupt, cancel):
                result = repl.run(code, timeout, on_event=traced_steps(on_event))
                attributes["status"] = result.status
            return result

        return self.use(store, rights, name, repl_id, cancel, cell, may_evict=may_evict)

    def use(
        self,
        store: MemoryStore,
        rights: Rights,
        name: str | None,
        repl_id: str | None,
        cancel: threading.Event,
        work: Callable[[Repl], Result],
        *,
        may_evict: bool = False,
    ) -> tuple[Result, str, bool]:
        """What `work` gives, the REPL's id, and whether it is new. With `repl_id`, it runs only in
        the very REPL that had that id."""

        def attempt() -> tuple[Result, str, bool]:
            if repl_id not in (None, live.id):
                raise _gone(name)
            fresh, id = live.repl is None, live.id
            repl = live.repl = live.repl or Repl(store, read_only=rights.read_only)
            return work(repl), id, fresh

        if repl_id is not None and not self._find(rights, name):
            raise _gone(name)
        with self.reserved(rights, name, may_evict=may_evict) as live, _turn(live, cancel):
            try:
                return attempt()
            except SandboxError:
                if live.repl is None or live not in self._live:
                    raise
                live.close()  # A purge closes the REPLs that may hold what it erased.
            return attempt()

    @contextmanager
    def reserved(
        self, rights: Rights, name: str | None = None, *, may_evict: bool = False
    ) -> Iterator[LiveRepl]:
        """A place among the live REPLs. A question takes one too, for the REPL that it starts.

        With `may_evict`, a user who is at their limit loses their longest idle REPL.
        """
        with self._lock:
            live, evicted = self._find(rights, name), None
            if live is None:
                evicted = self._make_room(rights.user, may_evict)
                self._live.append(live := LiveRepl(rights, name))
            live.callers += 1
        try:
            if evicted:
                evicted.close()
            yield live
        finally:
            with self._lock:
                live.callers, live.used_at = live.callers - 1, time.monotonic()
                over = not live.callers and not (name and live.repl and live in self._live)
                self._live = [each for each in self._live if not (over and each is live)]
            if over:
                live.close()

    def within(self, rights: Rights) -> list[LiveRepl]:
        """The named REPLs that a caller with these rights can use."""
        usable = (rights, rights._replace(read_only=True))
        return [each for each in self._live if each.rights in usable and each.name]

    def stop(self, rights: Rights, name: str) -> bool:
        self._close(chosen := [each for each in self.within(rights) if each.name == name])
        return bool(chosen)

    def stop_user(self, user: str) -> None:
        self._close([each for each in self._live if each.rights.user == user])

    def stop_idle(self) -> None:
        since = time.monotonic() - self._idle_seconds
        self._close([each for each in self._live if not each.callers and each.used_at < since])

    def close(self) -> None:
        self._close(list(self._live))

    def _close(self, chosen: list[LiveRepl]) -> None:
        with self._lock:
            self._live = [each for each in self._live if each not in chosen]
        for each in chosen:
            each.close()

    def _find(self, rights: Rights, name: str | None) -> LiveRepl | None:
        return next((e for e in self.within(rights) if (e.rights, e.name) == (rights, name)), None)

    def _make_room(self, user: str, may_evict: bool) -> LiveRepl | None:
        """A full server gives up the REPL that has been idle longest, whoever's it is."""
        own = [each for each in self._live if each.rights.user == user]
        if len(own) >= self._limits.repls_per_user:
            idle = [each for each in own if may_evict and not each.callers]
            refusal = (
                f"this user has {len(own)} live REPLs, which is the limit (server.repls_per_user). "
                "Use one of them, wait for a cell to end, or stop one: DELETE /v1/repls/NAME"
            )
        elif len(self._live) >= self._limits.repls:
            idle = [each for each in self._live if not each.callers]
            refusal = "every REPL of this server is busy (server.repls); try again soon"
        else:
            return None
        if not idle:
            raise LimitError(refusal)
        oldest = min(idle, key=lambda each: each.used_at)
        self._live = [each for each in self._live if each is not oldest]
        return oldest


@contextmanager
def _turn(live: LiveRepl, cancel: threading.Event) -> Iterator[None]:
    """Cells queue here, so that cancelling one that waits never stops the one that runs."""
    while not live.lock.acquire(timeout=_POLL_SECONDS):
        if cancel.is_set():
            raise CancelledError("the call was cancelled before its cell ran")
    try:
        yield
    finally:
        live.lock.release()


def _gone(name: str | None) -> ReplGoneError:
    return ReplGoneError(
        f"the REPL {name!r:.80} and its variables are gone: it was idle too long, stopped or "
        "purged, or it is in another server. The cell did not run; leave out repl_id to start anew"
    )
