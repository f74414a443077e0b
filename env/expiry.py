"""Forgets a memory when its time is up, before any read or write can see it.

So no query, index or snapshot needs to know of expiry: to all of them it is a logged forgetting.
"""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any

from rlm_memory.clock import Clock
from rlm_memory.env.sql import expiry, memories, versions
from rlm_memory.env.sql.database import POLL, Connection, Database, UnwritableError
from rlm_memory.env.writer import Writer
from rlm_memory.errors import StoreError
from rlm_memory.settings import Settings

_AT_ONCE = 500  # Memories in one transaction, which is how long another writer may have to wait.


class UserDatabase:
    """The `Database` that all users share, as one of them sees it: with nothing expired.

    Closing it leaves the database open.
    """

    def __init__(
        self,
        db: Database,
        settings: Settings,
        clock: Clock,
        transaction: Callable[[str, str], AbstractContextManager[Writer]],
    ) -> None:
        self._db, self._user, self._clock, self._transaction = db, settings.user, clock, transaction
        self._retention = settings.lifecycle.retention
        self._thread = threading.local()
        self._closed = False
        self.overdue: frozenset[str] = frozenset()
        """The ids that are due, while a full or read-only disk keeps that from being written."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._db, name)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """With nothing due, the check is one index lookup."""
        self._check_open()
        if not getattr(self._thread, "busy", False):
            with self._db.reading() as connection:
                expiring = self._retention or expiry.any_expiring(connection, self._user)
                if not (expiring and self._due(connection, 1)):
                    self.overdue = frozenset()
                    yield connection
                    return
            with self._busy():
                self._catch_up()
        with self._db.reading() as connection:
            yield connection

    @contextmanager
    def writing(self, **options: Any) -> Iterator[Connection]:
        self._check_open()
        with self._busy(), self._db.writing(user=self._user, **options) as connection:
            yield connection

    def close(self) -> None:
        self._closed = True

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"the store {self._db.name} is closed")

    @contextmanager
    def _busy(self) -> Iterator[None]:
        """Nothing expires in the midst of this thread's own write."""
        before, self._thread.busy = getattr(self._thread, "busy", False), True
        try:
            yield
        finally:
            self._thread.busy = before

    def _catch_up(self) -> None:
        try:
            while True:
                with self._transaction("expire", "their time was up") as writer:
                    due = self._due(writer.connection, _AT_ONCE)
                    for id, at in due:
                        _end(writer, id, at, self._retention)
                if len(due) < _AT_ONCE:
                    break
                time.sleep(2 * POLL)  # Lets whoever waits for the lock take it.
            self.overdue = frozenset()
        except UnwritableError:
            with self._db.reading() as connection:
                self.overdue = frozenset(id for id, _ in self._due(connection, 2**31))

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
