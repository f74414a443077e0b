"""The background service that every long-lived process runs: warm caches and idle maintenance."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import warm_search
from rlm_memory.env.snapshot import cache
from rlm_memory.errors import EmbedderError, StoreError
from rlm_memory.harness_bridges import failures
from rlm_memory.memory import Revision
from rlm_memory.tokens import encoding

_TICK_SECONDS = 5.0


@dataclass
class _Visitor:
    timezone: str
    due: float
    longest: float


class BackgroundService:
    """Runs on threads of its own until it is closed.

    `idle_seconds` says how long the process has had nothing to do. With `maintain`, the service
    maintains the store once that, and the time since the last write, reach `bridges.idle_seconds`.
    With `preload` it loads the embedder at once, and sets `warm` when searches are quick; and
    it brings the snapshot of `memories` up to date then, and whenever the store has become quiet.
    `on_tick` is called every few seconds.
    """

    def __init__(
        self,
        store: MemoryStore,
        idle_seconds: Callable[[], float] = lambda: float("inf"),
        *,
        maintain: bool,
        preload: bool = True,
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.warm = threading.Event()
        self.maintaining = False
        self._store, self._settings, self._idle_seconds = store, store.settings, idle_seconds
        self._quiet_seconds = self._settings.bridges.idle_seconds
        self._maintain, self._preload = maintain, preload
        self._on_tick = on_tick
        self._visitors: dict[str, _Visitor] = {}
        self._refreshed: Revision | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="rlm-memory-background", daemon=True)
        self._thread.start()
        # Native code that is still loading or running would abort the interpreter's exit.
        atexit.register(self.close)

    def visited(self, store: MemoryStore) -> None:
        """Another user of the same store is active, and is to be maintained once they are quiet."""
        now, user = time.monotonic(), store.settings.user
        if self._maintain and user != self._settings.user:
            due = now + self._quiet_seconds
            longest = due + 60 * self._settings.lifecycle.maintain_minutes
            with self._lock:
                self._visitors[user] = _Visitor(str(store.settings.zone), due, longest)

    def close(self, timeout: float | None = None) -> None:
        """Waits up to `timeout` seconds for the work in progress, and by default until it ends."""
        atexit.unregister(self.close)
        self._closed.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout)

    def _run(self) -> None:
        with self._reporting("warming up"):
            self._warm_up()
        self._refresh_snapshot()
        seen, changed_at = None, time.monotonic()
        while not self._closed.wait(min(_TICK_SECONDS, self._quiet_seconds / 2)):
            try:
                revision = self._store.revision()
            except StoreError:
                if not self._store.db.closed:
                    continue  # A database on another machine may come back.
                self.close()  # The host closed the store without closing this service.
                return
            if revision != seen:
                seen, changed_at = revision, time.monotonic()
            quiet = min(self._idle_seconds(), time.monotonic() - changed_at)
            with self._reporting("maintenance"):
                if self._maintain and quiet >= self._quiet_seconds:
                    self.maintaining = True
                    self._store.maintain_if_due(self._closed)
            self.maintaining = False
            if quiet >= self._quiet_seconds:
                self._refresh_snapshot()
            with self._reporting("closing idle REPLs"):
                self._on_tick()
            self._maintain_visitors()

    def _refresh_snapshot(self) -> None:
        if self._preload and not self._closed.is_set():
            with self._reporting("preparing the table of memories"), suppress(StoreError):
                if (revision := self._store.revision()) != self._refreshed:
                    self._refreshed = revision  # A failure is not tried again until a write.
                    cache.refresh(self._store)

    def _maintain_visitors(self) -> None:
        """A user is kept in mind until a pass has run, which may not be due at the first try."""
        with self._lock:
            quiet = {k: v for k, v in self._visitors.items() if v.due <= time.monotonic()}
        for user, visitor in quiet.items():
            if self._closed.is_set():
                return
            done = time.monotonic() >= visitor.longest
            with self._reporting("maintenance"):
                store = self._store.for_user(user, timezone=visitor.timezone)
                done |= store.maintain_if_due(self._closed) is not None
            visitor.due = time.monotonic() + self._quiet_seconds
            with self._lock:
                if done and self._visitors[user] is visitor:
                    del self._visitors[user]

    def _warm_up(self) -> None:
        try:
            if self._preload:
                if self._settings.search.semantic:
                    # The next search or hook meets the same error, and reports it to the user.
                    with suppress(EmbedderError, StoreError):
                        warm_search(self._store)
                encoding()
        finally:
            self.warm.set()

    @contextmanager
    def _reporting(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (the host goes on, and so do later passes)
            if not self._closed.is_set():
                failures.record(self._settings, work, error)
