"""The stores that one server has open, each made at its user's first request."""

import threading
from contextlib import ExitStack
from dataclasses import replace

from rlm_memory.errors import StoreError
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.settings import Settings


class Tenants:
    def __init__(self, settings: Settings, *, patient: bool = True) -> None:
        """A `patient` one waits for its background work when it is closed."""
        self._settings, self._patient = settings, patient
        self._toolboxes: dict[tuple[str, bool], Toolbox] = {}
        self._stack = ExitStack()
        self._lock = threading.Lock()
        self._closed = False

    def toolbox(self, user: str, read_only: bool) -> Toolbox:
        with self._lock:
            if (user, read_only) not in self._toolboxes:
                self._toolboxes[user, read_only] = self._open(user, read_only)
            return self._toolboxes[user, read_only]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stack.close()

    def _open(self, user: str, read_only: bool) -> Toolbox:
        from rlm_memory.harness_bridges.adapter.residence import Residence
        from rlm_memory.memory_store import MemoryStore

        if self._closed:
            raise StoreError("the server is shutting down")
        store = self._stack.enter_context(MemoryStore(settings=replace(self._settings, user=user)))
        toolbox = self._stack.enter_context(Toolbox(store, read_only=read_only))
        residence = Residence(toolbox, answer_hooks=True, maintain=not read_only)
        self._stack.callback(residence.close, wait=self._patient)
        return toolbox
