"""What the rest of the code may ask of a database, whichever engine it is."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rlm_memory.errors import StoreError

PATIENCE, POLL = 120.0, 0.002
"""In seconds: how long a writer waits for its turn, and how often it asks."""

Parameters = Sequence[Any] | Mapping[str, Any]


class BusyError(StoreError):
    """The database cannot be written just now, as when another writer holds it."""


class UnwritableError(BusyError):
    """The disk is full, or the database is read-only."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def fetchone(self) -> Any: ...
    def fetchmany(self, size: int = ..., /) -> list[Any]: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    """SQLite's own connection, or one to PostgreSQL that takes the same statements."""

    def execute(self, sql: str, parameters: Any = ..., /) -> Cursor: ...
    def executemany(self, sql: str, rows: Iterable[Any], /) -> object: ...
    def close(self) -> None: ...


# A forked child may neither use nor close its parent's connections.
_inherited: list[object] = []


class Database(ABC):
    """A pool of connections for threads to share. Readers never wait, and a commit is durable."""

    name: str
    """Where it is, fit to be shown."""
    shared: bool
    """Whether it is a server, which other machines may use too."""

    def __init__(self) -> None:
        self.closed = False
        self._reset()
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view. Inside this thread's own `writing`, it includes those writes."""

    @abstractmethod
    def writing(
        self, *, casual: bool = False, user: str | None = None, alone: bool = False
    ) -> AbstractContextManager[Connection]:
        """One transaction; a nested one is a savepoint in it.

        Those that name the same `user`, or none, take turns. One that is `alone` keeps out all
        others. A `casual` one raises `BusyError` in place of waiting, and may be lost in a crash.
        """

    @abstractmethod
    def size(self) -> int:
        """Bytes on disk."""

    @abstractmethod
    def damage(self) -> list[str]:
        """What the engine's own checks find wrong."""

    @abstractmethod
    def rewrite(self) -> None:
        """Clear deleted rows out of the files, if that is ours to do."""

    @abstractmethod
    def empty_log(self, seconds: float) -> None:
        """The same for the write-ahead log, once older readers have ended, within `seconds`."""

    @abstractmethod
    def locked(
        self, name: str, user: str | None = None, *, wait: bool = True
    ) -> AbstractContextManager[bool]:
        """Yields whether that lock is held, against all who use the store. Death releases it."""

    def close(self) -> None:
        self.closed = True
        while self._pool and self._process == os.getpid():
            self._pool.pop().close()

    @abstractmethod
    def _prepare(self) -> None:
        """Apply the migrations that are pending."""

    def _reset(self) -> None:
        self._process = os.getpid()
        self._pool: list[Any] = []
        self._thread = threading.local()

    def _own_transaction(self) -> Any:
        if self._process != os.getpid():
            _inherited.extend(self._pool)
            self._reset()
        return getattr(self._thread, "writing", None)
