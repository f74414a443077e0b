"""The background service that every long-lived process runs: warm search and idle maintenance."""

import atexit
import json
import os
import shutil
import socketserver
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import warm_search
from rlm_memory.errors import EmbedderError, RLMMemoryError, StoreError
from rlm_memory.files import write_whole
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.hook_search import addresses, as_line
from rlm_memory.tokens import encoding

_LONGEST_REQUEST = 2**20
_TICK_SECONDS = 5.0


class BackgroundService:
    """Runs on threads of its own until it is closed.

    `idle_seconds` says how long the process has had nothing to do. With `maintain`, the service
    maintains the store once that, and the time since the last write, reach `bridges.idle_seconds`.
    With `preload` it loads the embedder at once, and sets `warm` when searches are quick. With
    `answer_hooks` it also searches for hook processes.
    """

    def __init__(
        self,
        store: MemoryStore,
        idle_seconds: Callable[[], float] = lambda: float("inf"),
        *,
        maintain: bool,
        answer_hooks: bool = False,
        preload: bool = True,
    ) -> None:
        self.warm = threading.Event()
        self.maintaining = False
        self._store, self._settings, self._idle_seconds = store, store.settings, idle_seconds
        self._answer_hooks = answer_hooks and self._settings.search.semantic
        self._quiet_seconds = self._settings.bridges.idle_seconds
        self._maintain, self._preload = maintain, preload
        self._address = addresses(self._settings) / f"{os.getpid()}-{id(self)}"
        self._server: _SearchServer | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="rlm-memory-background", daemon=True)
        self._thread.start()
        # Native code that is still loading or running would abort the interpreter's exit.
        atexit.register(self.close)

    def close(self, timeout: float | None = None) -> None:
        """Waits up to `timeout` seconds for the work in progress, and by default until it ends."""
        atexit.unregister(self.close)
        with self._lock:
            self._closed.set()
            if server := self._server:
                self._server = None
                self._address.unlink(missing_ok=True)
                server.close()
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
                self._publish_address()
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
            self._publish_address()
        finally:
            self.warm.set()

    @contextmanager
    def _reporting(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (the host goes on, and so do later passes)
            if not self._closed.is_set():
                failures.record(self._settings, work, error)

    def _publish_address(self) -> None:
        """Repeated, because a purge deletes the folder that the address is in."""
        with self._lock:
            if self._answer_hooks and not self._closed.is_set() and not self._address.exists():
                if self._server:
                    self._server.close()
                self._server = _SearchServer(self._store)
                write_whole(self._address, str(self._server.path))


class _SearchServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, store: MemoryStore) -> None:
        self.store = store
        self.path = Path(tempfile.mkdtemp(prefix="rlm-memory-")) / "search"
        super().__init__(str(self.path), _SearchHandler)
        threading.Thread(
            target=self.serve_forever, name="rlm-memory-hook-search", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        shutil.rmtree(self.path.parent, ignore_errors=True)


class _SearchHandler(socketserver.StreamRequestHandler):
    timeout = 5
    server: _SearchServer

    def handle(self) -> None:
        # Hanging up is the answer to any failure: the hook then searches by keyword.
        with suppress(RLMMemoryError, OSError, ValueError, TypeError):
            request = json.loads(self.rfile.readline(_LONGEST_REQUEST))
            self.wfile.write(as_line(self.server.store.search(**request)))
