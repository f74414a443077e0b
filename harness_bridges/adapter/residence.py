"""What a long-lived host process does on the side: searching for hooks, and maintenance."""

import atexit
import json
import os
import shutil
import socketserver
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rlm_memory.errors import EmbedderError, RLMMemoryError, StoreError
from rlm_memory.files import write_whole
from rlm_memory.harness_bridges.adapter import failures
from rlm_memory.harness_bridges.adapter.doorbell import addresses, as_line
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.tokens import encoding

_LONGEST_REQUEST = 2**20
_TICK_SECONDS = 5.0


class Residence:
    """Runs on threads of its own until it is closed. `warm` is set once searches are quick."""

    def __init__(self, toolbox: Toolbox, *, answer_hooks: bool, maintain: bool) -> None:
        self.warm = threading.Event()
        self._toolbox, self._store = toolbox, toolbox.store
        self._settings = toolbox.store.settings
        self._answer_hooks = answer_hooks and self._settings.search.semantic
        self._patience = self._settings.bridges.idle_seconds
        self._maintain = maintain
        self._address = addresses(self._settings) / f"{os.getpid()}-{id(self)}"
        self._door: _Door | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._live, name="rlm-memory-residence", daemon=True)
        self._thread.start()
        # Native code that is still loading or running would abort the interpreter's exit.
        atexit.register(self.close)

    def close(self, *, wait: bool = True) -> None:
        atexit.unregister(self.close)
        with self._lock:
            self._closed.set()
            if door := self._door:
                self._door = None
                self._address.unlink(missing_ok=True)
                door.close()
        if wait:
            self._thread.join()

    def _live(self) -> None:
        with self._reporting("warming up"):
            self._warm_up()
        seen, changed_at = None, time.monotonic()
        while not self._closed.wait(min(_TICK_SECONDS, self._patience / 2)):
            try:
                revision = self._store.revision()
            except StoreError:
                self.close(wait=False)  # The host closed the store, and forgot about us.
                return
            if revision != seen:
                seen, changed_at = revision, time.monotonic()
            quiet = min(self._toolbox.idle_seconds, time.monotonic() - changed_at)
            with self._reporting("maintenance"):
                self._advertise()
                if self._maintain and quiet >= self._patience:
                    self._store.maintain_if_due(self._closed)

    def _warm_up(self) -> None:
        try:
            if self._settings.search.semantic:
                # Search says so if the embedder is down, and hooks do if the store is.
                with suppress(EmbedderError, StoreError):
                    self._store.searcher.embed(["loads the embedder"])
                    self._store.search("loads the vectors", 1, touch=False)
            encoding()
            self._advertise()
        finally:
            self.warm.set()

    @contextmanager
    def _reporting(self, work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (the host goes on, and so do later passes)
            if not self._closed.is_set():
                failures.record(self._settings, work, error)

    def _advertise(self) -> None:
        """Repeated, because a purge deletes the folder that the address is in."""
        with self._lock:
            if self._answer_hooks and not self._closed.is_set() and not self._address.exists():
                if self._door:
                    self._door.close()
                self._door = _Door(self._toolbox)
                write_whole(self._address, str(self._door.path))


class _Door(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, toolbox: Toolbox) -> None:
        self.store = toolbox.store
        self.path = Path(tempfile.mkdtemp(prefix="rlm-memory-")) / "search"
        super().__init__(str(self.path), _Visit)
        threading.Thread(target=self.serve_forever, name="rlm-memory-door", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        shutil.rmtree(self.path.parent, ignore_errors=True)


class _Visit(socketserver.StreamRequestHandler):
    timeout = 5
    server: _Door

    def handle(self) -> None:
        # Hanging up is the answer to any failure: the hook then searches by keyword.
        with suppress(RLMMemoryError, OSError, ValueError, TypeError):
            request = json.loads(self.rfile.readline(_LONGEST_REQUEST))
            self.wfile.write(as_line(self.server.store.search(**request)))
