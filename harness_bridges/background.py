"""The background service that every long-lived process runs: warm search and idle maintenance."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import warm_search
from rlm_memory.errors import EmbedderError, StoreError
from rlm_memory.harness_bridges import failures
from rlm_memory.tokens import encoding

_TICK_SECONDS = 5.0


class BackgroundService:
    """Runs on threads of its own until it is closed.

    `idle_seconds` says how long the process has had nothing to do. With `maintain`, the service
    maintains the store once that, and the time since the last write, reach `bridges.idle_seconds`.
    With `preload` it loads the embedder at once, and sets `warm` when searches are quick.
    """

    def __init__(
        self,
        store: MemoryStore,
        idle_seconds: Callable[[], float] = lambda: float("inf"),
        *,
        maintain: bool,
        preload: bool = True,
    ) -> None:
        self.warm = threading.Event()
        self.maintaining = False
        self._store, self._settings, self._idle_seconds = store, store.settings, idle_seconds
        self._quiet_seconds = self._settings.bridges.idle_seconds
        self._maintain, self._preload = maintain, preload
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="rlm-memory-background", daemon=True)
        self._thread.start()
        # Native code that is still loading or running would abort the interpreter's exit.
        atexit.register(self.close)

    def close(self, timeout: float | None = None) -> None:
        """Waits up to `timeout` seconds for the work in progress, and by default until it ends."""
        atexit.unregister(self.close)
        self._closed.set()
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout)

    def _run(self) -> None:
        with self._reporting("warming up"):
            self._warm_up()
        seen, changed_at = None, time.monotonic()
        while not self._closed.wait(min(_TICK_SECONDS, self._quiet_seconds / 2)):
            try:
                revision = self._store.revision()
            except StoreError:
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
