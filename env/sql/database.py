"""Connections and transactions on one SQLite file, shared by threads and by processes."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rlm_memory.env.sql.migrate import migrate, pending
from rlm_memory.errors import StoreError
from rlm_memory.home import make_private

Connection = sqlite3.Connection

PATIENCE, POLL = 120.0, 0.002
"""In seconds: how long a writer waits for its turn, and how often it asks."""

_ADVICE = {
    "BUSY": "another process is holding it",
    "NOTADB": "restore a backup, or choose another home",
    "CORRUPT": "run `rlm-memory doctor --repair`, or restore a backup",
}
_UNWRITABLE = ("FULL", "IOERR", "READONLY", "CANTOPEN")
_NEARLY_FULL = 2**20


class BusyError(StoreError):
    """The database cannot be written just now, as when another writer holds it."""


class UnwritableError(BusyError):
    """The disk is full, or the home is read-only."""


class Database:
    """Readers never wait. Writers take turns, and a commit is on disk when it returns.

    In a home that is read-only or on a full disk, reading works and each write says why it fails.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.before_reading: Callable[[Connection], None] = lambda connection: None
        """Gets a reader's connection before its view is fixed, and may write what it must see."""
        self._closed = False
        self._stand_in: _StandIn | None = None
        self._reset()
        make_private(path.parent)
        try:
            # Never opened if it exists: closing any descriptor drops this process's locks on it.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            if not path.exists():
                raise StoreError(f"cannot make {path}: {error.strerror}") from None
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view. Inside this thread's own `writing`, it includes those writes."""
        if own := self._own_transaction():
            yield own
            return
        with self.idle(only_reads=True) as connection:
            self.before_reading(connection)
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self, *, casual: bool = False) -> Iterator[Connection]:
        """One transaction; a nested one is a savepoint in it.

        A `casual` one raises `BusyError` in place of waiting, and may be lost in a power cut.
        """
        if own := self._own_transaction():
            with translated(self.path), _savepoint(own):
                yield own
            return
        with self.idle() as connection:
            connection.execute(f"PRAGMA synchronous = {'NORMAL' if casual else 'FULL'}")
            insist(connection, "BEGIN IMMEDIATE", 0 if casual else PATIENCE)
            self._thread.writing = connection
            try:
                yield connection
                connection.execute("COMMIT")
            finally:
                self._thread.writing = None

    @contextmanager
    def idle(self, *, only_reads: bool = False) -> Iterator[Connection]:
        """A connection outside any transaction, as VACUUM and backups need."""
        if self._closed:
            raise StoreError(f"the store {self.path} is closed")
        if self._stand_in and not only_reads:
            raise UnwritableError(self._stand_in.reason)
        with translated(self.path):
            connection, reusable = self._take(only_reads)
            try:
                yield connection
            finally:
                connection.rollback()
                self._pool.append(connection) if reusable else connection.close()
                if self._closed:
                    self.close()

    def close(self) -> None:
        self._closed = True
        while self._pool and self._process == os.getpid():
            self._pool.pop().close()
        if self._stand_in:
            self._stand_in.folder.cleanup()

    def _reset(self) -> None:
        self._process = os.getpid()
        self._pool: list[Connection] = []
        self._thread = threading.local()

    def _own_transaction(self) -> Connection | None:
        if self._process != os.getpid():
            _inherited.extend(self._pool)
            self._reset()
        return getattr(self._thread, "writing", None)

    def _take(self, only_reads: bool) -> tuple[Connection, bool]:
        """A connection, and whether it may go back into the pool."""
        with suppress(IndexError):
            return self._pool.pop(), True
        try:
            return _connect(self._stand_in.path if self._stand_in else self.path), True
        except sqlite3.Error as error:
            if not only_reads or error_kind(error) not in _UNWRITABLE or self._has_log():
                raise
        # Even a reader makes a file beside the database. With no log, the database is whole and
        # nobody has it open, so it can be read without one.
        return _connect(self.path, "?immutable=1"), False

    def _has_log(self) -> bool:
        log = Path(f"{self.path}-wal")
        return log.exists() and log.stat().st_size > 0

    def _prepare(self) -> None:
        try:
            with self.idle() as connection:
                missing = pending(connection, self.path)
                insist(connection, "PRAGMA journal_mode = WAL", PATIENCE)
            if missing:
                with self.writing() as connection:
                    migrate(connection, self.path)
        except UnwritableError as error:
            with suppress(UnwritableError), self.reading() as connection:
                if not pending(connection, self.path):
                    return
            while self._pool:
                self._pool.pop().close()
            self._stand_in = _StandIn(self.path, str(error))


class _StandIn:
    """A private copy to read from, if the database needs a migration or a recovery in place."""

    def __init__(self, original: Path, reason: str) -> None:
        import shutil
        import tempfile

        self.reason = reason
        self.folder = tempfile.TemporaryDirectory(prefix="rlm-memory-")
        self.path = Path(self.folder.name, original.name)
        try:
            shutil.copyfile(original, self.path)
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{original}-wal", f"{self.path}-wal")
            with translated(self.path), closing(_connect(self.path)) as connection:
                connection.execute("BEGIN")
                migrate(connection, original)
                connection.commit()
        except (OSError, UnwritableError) as error:
            self.folder.cleanup()
            raise UnwritableError(reason) from error


def _connect(path: Path, options: str = "") -> Connection:
    connection = sqlite3.connect(
        path.absolute().as_uri() + options,
        uri=True,
        timeout=PATIENCE,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        connection.execute("PRAGMA cache_size = -32768")
        connection.execute("PRAGMA journal_size_limit = 33554432")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def error_kind(error: BaseException | None) -> str:
    """SQLite's name for the error without its detail, such as BUSY or IOERR."""
    return f"{getattr(error, 'sqlite_errorname', '_')}".split("_")[1]


@contextmanager
def translated(path: Path) -> Iterator[None]:
    """Turns SQLite's errors about the file at `path` into ours."""
    try:
        yield
    except sqlite3.Error as error:
        kind = error_kind(error)
        if kind in _UNWRITABLE:
            raise UnwritableError(_why_unwritable(path, error)) from error
        advice = f"; {_ADVICE[kind]}" if kind in _ADVICE else ""
        raise (BusyError if kind == "BUSY" else StoreError)(f"{path}: {error}{advice}") from error


def _why_unwritable(path: Path, error: sqlite3.Error) -> str:
    """SQLite says "disk I/O error" or "unable to open" for a full disk as often as "full"."""
    import shutil

    folder = path.resolve().parent
    if not folder.is_dir():
        return f"{path}: {error}, as its folder is gone"
    if not all(os.access(each, os.W_OK) for each in (folder, path) if each.exists()):
        return f"cannot write to {path}: it or its folder is read-only"
    disk = next(each for each in (folder, *folder.parents) if each.is_mount())
    free = shutil.disk_usage(folder).free
    full = error_kind(error) == "FULL" or free < _NEARLY_FULL
    cause = "the disk is full" if full else f"{error}; the disk may be full or over a quota"
    return (
        f"cannot write to {path}: {cause} (it is mounted at {disk}, with {free / 1e6:,.1f} MB "
        "free). Free some space and try again; what was stored before is safe"
    )


# A forked child may neither use nor close its parent's connections.
_inherited: list[Connection] = []


@contextmanager
def impatient(connection: Connection) -> Iterator[None]:
    """Inside this, a statement that finds a lock taken gives up at once."""
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        yield
    finally:
        connection.execute(f"PRAGMA busy_timeout = {int(PATIENCE * 1000)}")


def insist(connection: Connection, statement: str, seconds: float) -> None:
    """Poll evenly for a lock. SQLite's own back-off starves whoever has waited longest."""
    deadline = time.monotonic() + seconds
    with impatient(connection):
        while True:
            try:
                connection.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if error_kind(error) != "BUSY" or time.monotonic() >= deadline:
                    raise
            time.sleep(POLL)


@contextmanager
def _savepoint(connection: Connection) -> Iterator[None]:
    connection.execute("SAVEPOINT nested")
    try:
        yield
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK TO nested")
        raise
    finally:
        if connection.in_transaction:
            connection.execute("RELEASE nested")
