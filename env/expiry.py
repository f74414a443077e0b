"""Forgets a memory when its time is up, before any read or write can see it.

So no query, index or snapshot needs to know of expiry: to all of them it is a logged forgetting.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime, timedelta

from rlm_memory.clock import Clock
from rlm_memory.env.sql import expiry, memories, versions
from rlm_memory.env.sql.database import POLL, Connection, UnwritableError
from rlm_memory.env.writer import Writer
from rlm_memory.settings import Settings

_AT_ONCE = 500  # Memories in one transaction, which is how long another writer may have to wait.


class Expiry:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        transaction: Callable[[str, str], AbstractContextManager[Writer]],
    ) -> None:
        self._user, self._clock, self._transaction = settings.user, clock, transaction
        self._retention = settings.lifecycle.retention
        self._thread = threading.local()
        self.overdue: frozenset[str] = frozenset()
        """The ids that are due, while a full or read-only disk keeps that from being written."""

    def catch_up(self, connection: Connection) -> None:
        """`connection` is outside any transaction. With nothing due, this is one index lookup."""
        if getattr(self._thread, "busy", False):
            return
        if not (self._retention or expiry.any_expiring(connection, self._user)):
            self.overdue = frozenset()
            return
        self._thread.busy = True
        try:
            while self._due(connection, 1):
                with self._transaction("expire", "their time was up") as writer:
                    due = self._due(writer.connection, _AT_ONCE)
                    for id, at in due:
                        _end(writer, id, at, self._retention)
                if len(due) == _AT_ONCE:
                    time.sleep(2 * POLL)  # Lets whoever waits for the lock take it.
            self.overdue = frozenset()
        except UnwritableError:
            self.overdue = frozenset(id for id, _ in self._due(connection, 2**31))
        finally:
            self._thread.busy = False

    def _due(self, connection: Connection, limit: int) -> list[tuple[str, datetime]]:
        return expiry.due(connection, self._user, self._clock(), self._retention, limit)


def _end(writer: Writer, id: str, at: datetime, retention: Mapping[str, float]) -> None:
    stored = memories.by_id(writer.connection, writer.user, id)
    if stored is None:
        return
    days = retention.get(stored.memory.type)
    if days and stored.memory.expires_at is None and _was_restored(writer, id):
        writer.revise(stored, expires_at=writer.now + timedelta(days))
    else:
        # Retention is for one type: the facts that were learnt from old turns outlive them.
        writer.forget(id, at=at, derived=days is None)


def _was_restored(writer: Writer, id: str) -> bool:
    """Whether someone brought it back, and so would not want it gone at the next read."""
    *earlier, (latest, _) = versions.history(writer.connection, writer.user, id)
    return any(m.status == "forgotten" and m.created_at == latest.created_at for m, _ in earlier)
