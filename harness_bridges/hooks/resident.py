"""The resident process's end of a hook's handover."""

import json
import os
import shutil
import socketserver
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlm_memory import MemoryStore, __version__
from rlm_memory.errors import RLMMemoryError
from rlm_memory.files import write_whole
from rlm_memory.harness_bridges.hooks.answering import answer, settings_of
from rlm_memory.harness_bridges.hooks.handover import RESIDENTS, TIMEOUT_SECONDS, Hook, as_line
from rlm_memory.home import user_path
from rlm_memory.memory import Hit
from rlm_memory.subcalls.concurrency import POLL_SECONDS, in_background, start_thread

_LONGEST_LINE = 2**20
_SEARCH_SECONDS = 0.5


class HookServer(socketserver.ThreadingUnixStreamServer):
    """Answers the hooks of `store`'s user, on threads of its own, until it is closed."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, store: MemoryStore) -> None:
        self.store = store
        self._path = Path(tempfile.mkdtemp(prefix="rlm-memory-")) / "hooks"
        self._address = store.settings.home / RESIDENTS / f"{os.getpid()}-{id(self)}"
        super().__init__(str(self._path), _HookHandler)
        start_thread(lambda: self.serve_forever(POLL_SECONDS))
        with suppress(RLMMemoryError, OSError):  # Hooks that cannot find it answer for themselves.
            write_whole(self._address, str(self._path))

    def close(self) -> None:
        with suppress(OSError):
            self._address.unlink()
        shutil.rmtree(self._path.parent, ignore_errors=True)
        self.shutdown()
        self.server_close()

    def by_meaning(self, *arguments: Any, **options: Any) -> list[Hit] | None:
        """A prompt does not wait long for an embedder that is loading, slow or out of reach."""
        found = in_background(lambda: self.store.search(*arguments, **options))
        with suppress(TimeoutError, RLMMemoryError):
            return found.result(_SEARCH_SECONDS)
        return None


class _HookHandler(socketserver.StreamRequestHandler):
    timeout = TIMEOUT_SECONDS
    server: HookServer

    def handle(self) -> None:
        store = self.server.store
        # Hanging up is the answer to any failure: the hook then does the work itself.
        with suppress(RLMMemoryError, OSError, ValueError, TypeError, KeyError):
            hook = Hook(*json.loads(self.rfile.readline(_LONGEST_LINE)))
            ours = hook.version == __version__
            if not ours or user_path(settings_of(hook)) != user_path(store.settings):
                return
            self.wfile.write(as_line("accepted"))
            if not (event := self.rfile.read()):
                return  # The hook had stopped waiting.
            self.wfile.write(as_line(answer(hook, event, by_meaning=self.server.by_meaning)))
            if store.settings.search.semantic and json.loads(event)["hook_event_name"] == "Stop":
                # A search embeds the new turns, so the next prompt's does not have to.
                store.search("anything", 1, touch=False)
