"""The REPLs that live in this server's process, within each user's limit and the server's."""

import threading
from collections.abc import Callable

from rlm_memory import MemoryStore, Repl
from rlm_memory.harness_bridges.server.errors import LimitError, ReplGoneError
from rlm_memory.harness_bridges.server.telemetry import measured, traced_steps
from rlm_memory.harness_bridges.tools.live import (
    LiveRepl,
    LiveRepls,
    Result,
    Rights,
    idle_among,
    interrupting,
)
from rlm_memory.repl.result import CellResult
from rlm_memory.settings import Settings
from rlm_memory.subcalls.trace import Listener


class ServerRepls(LiveRepls):
    """With `may_evict`, a user who is at their limit loses their longest idle REPL."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.server.repls)
        self._most_each = settings.server.repls_per_user
        self._idle_seconds = settings.repl.idle_timeout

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

        def attempt(live: LiveRepl) -> tuple[Result, str, bool]:
            if repl_id not in (None, live.id):
                raise _gone(name)
            fresh, id = live.repl is None, live.id
            repl = live.repl = live.repl or Repl(store, read_only=rights.read_only)
            return work(repl), id, fresh

        if repl_id is not None and not self._find(rights, name):
            raise _gone(name)
        return self.in_turn(rights, name, cancel, attempt, may_evict=may_evict)

    def within(self, rights: Rights) -> list[LiveRepl]:
        """The named REPLs that a caller with these rights can use."""
        usable = (rights, rights._replace(read_only=True))
        return [each for each in self._live if each.rights in usable and each.name]

    def stop(self, rights: Rights, name: str) -> bool:
        usable = self.within(rights)
        return self.close(lambda each: each in usable and each.name == name)

    def stop_user(self, user: str) -> None:
        self.close(lambda each: each.rights.user == user)

    def stop_idle(self) -> None:
        self.close(lambda each: each.is_idle(self._idle_seconds))

    def _to_evict(self, user: str, may_evict: bool) -> list[LiveRepl]:
        """A full server gives up the REPL that has been idle longest, whoever's it is."""
        own = [each for each in self._live if each.rights.user == user]
        if len(own) >= self._most_each:
            if may_evict and (idle := idle_among(own)):
                return idle[:1]
            raise LimitError(
                f"this user has {len(own)} live REPLs, which is the limit (server.repls_per_user). "
                "Use one of them, wait for a cell to end, or stop one: DELETE /v1/repls/NAME"
            )
        if not (evicted := super()._to_evict(user, may_evict)) and len(self._live) >= self._most:
            raise LimitError("every REPL of this server is busy (server.repls); try again soon")
        return evicted


def _gone(name: str | None) -> ReplGoneError:
    return ReplGoneError(
        f"the REPL {name!r:.80} and its variables are gone: it was idle too long, stopped or "
        "purged, or it is in another server. The cell did not run; leave out repl_id to start anew"
    )
