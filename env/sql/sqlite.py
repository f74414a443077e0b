"""Connections and transactions on one SQLite file, shared by threads and by processes."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from rlm_memory.env.sql.database import PATIENCE, POLL, BusyError, Database, UnwritableError
from rlm_memory.env.sql.migrate import migrate, pending
from rlm_memory.errors import StoreError
from rlm_memory.files import locked
from rlm_memory.home import make_private, user_hash

Connection = sqlite3.Connection

_ADVICE = {
    "BUSY": "another process is holding it",
    "NOTADB": "restore a backup, or choose another home",
    "CORRUPT": "run `rlm-memory doctor --repair`, or restore a backup",
}
_UNWRITABLE = ("FULL", "IOERR", "READONLY", "CANTOPEN")
_NEARLY_FULL = 2**20


class SqliteDatabase(Database):
    """All writers take turns, whatever their user.

    In a home that is read-only or on a full disk, reading works and each write says why it fails.
    """

    shared = False

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        self._stand_in: _StandIn | None = None
        make_private(path.parent)
        try:
            # Never opened if it exists: closing any descriptor drops this process's locks on it.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            if not path.exists():
                raise StoreError(f"cannot make {path}: {error.strerror}") from None
        super().__init__()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        if own := self._own_transaction():
            yield own
            return
        with self.idle(only_reads=True) as connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(
        self, *, casual: bool = False, user: str | None = None, alone: bool = False
    ) -> Iterator[Connection]:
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
        if self.closed:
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
                if self.closed:
                    self.close()

    def close(self) -> None:
        super().close()
        if self._stand_in:
            self._stand_in.folder.cleanup()

    def locked(
        self, name: str, user: str | None = None, *, wait: bool = True
    ) -> AbstractContextManager[bool]:
        if user is None:
            return locked(self.path.with_suffix(f".{name}"), wait=wait)
        folder = self.path.with_suffix(".users") / user_hash(user) / "locks"
        return locked(make_private(folder) / name, wait=wait)

    def size(self) -> int:
        total = 0
        for ending in ("", "-wal"):
            with suppress(OSError):
                total += os.path.getsize(f"{self.path}{ending}")
        return total

    def damage(self) -> list[str]:
        with self.reading() as connection:
            return damage(connection)

    def rewrite(self) -> None:
        """Deleted rows linger in free pages until the file is written afresh."""
        with self.idle() as connection:
            insist(connection, "VACUUM", PATIENCE)

    def empty_log(self, seconds: float) -> None:
        """SQLite would wait for readers with the write lock held, so this polls in its place."""
        deadline = time.monotonic() + seconds
        with self.idle() as connection, impatient(connection):
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() >= deadline:
                    reader = "another process, such as a paused export,"
                    raise BusyError(f"{reader} is reading {self.path}")
                time.sleep(5 * POLL)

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


def damage(connection: Connection) -> list[str]:
    found = [line for (line,) in connection.execute("PRAGMA integrity_check(10)")]
    return [] if found == ["ok"] else found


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
