"""The REPLs behind `memory_repl`: one of our own for each session, and named ones as kernels."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from rlm_memory.harness_bridges.tools.live import LiveRepl, LiveRepls, Rights, check, interrupting

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.repl.result import CellResult

_MOST_OPEN = 16


class ReplPool:
    """Keeps the REPLs that were used last, over all the users that it serves."""

    def __init__(self, store: "MemoryStore", read_only: bool) -> None:
        self._store, self._read_only = store, read_only
        self._first_user = store.settings.user
        self._live = LiveRepls(_MOST_OPEN)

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
        user, zone = self._store.settings.user, str(self._store.settings.zone)
        tried = set()

        def cell(live: LiveRepl) -> "CellResult":
            from rlm_memory import Repl

            tried.add(live.id)
            if (repl := live.repl) is None:
                # A handle of its own, since the request that brought this one may close it.
                store = self._store.for_user(user, shared=self._store.shared, timezone=zone)
                repl = live.repl = Repl(store, read_only=self._read_only)
            check(cancel)
            with interrupting(repl.interrupt, cancel):
                return repl.run(code, on_event=lambda event: progress(str(event)))

        self.close_idle()
        rights = Rights(user, tuple(sorted(self._store.shared)), (), self._read_only)
        result = self._live.in_turn(rights, repr((session, zone)), cancel, cell)
        if len(tried) == 1:
            return result
        return replace(result, notes=(*result.notes, "the REPL restarted without its variables"))

    def close(self) -> None:
        """The first user's pool closes every REPL, and another's only that user's."""
        user = self._store.settings.user
        self._live.close(lambda each: user in (each.rights.user, self._first_user))

    def close_idle(self) -> None:
        """The first user's REPLs stay, as that is the one for whom the process was started."""
        seconds = self._store.settings.repl.idle_timeout
        self._live.close(lambda e: e.rights.user != self._first_user and e.is_idle(seconds))
