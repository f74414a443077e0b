"""Work on a store as a whole, while others go on using it: backup, restore and repair.

A backup is a SQLite file on either engine, and so restores to either.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from rlm_memory.env.sql import copying, erasure, keywords, outbox
from rlm_memory.env.sql.database import PATIENCE, POLL, BusyError, Connection, Database
from rlm_memory.env.sql.dialect import on_sqlite
from rlm_memory.env.sql.migrate import migrate, pending
from rlm_memory.env.sql.rows import to_micros
from rlm_memory.env.sql.sqlite import SqliteDatabase, damage, error_kind, impatient, translated
from rlm_memory.errors import InputError, StoreError

BACKUP_SUFFIX = ".sqlite"

_PAGES_A_STEP = 16  # Fewer than an empty store has.
_INSTRUCTIONS_A_PAUSE = 20_000


def begin_backup(connection: Connection, path: Path, now: datetime) -> None:
    connection.execute(
        "INSERT INTO backups VALUES (?, ?, 0) "
        "ON CONFLICT (path) DO UPDATE SET at = excluded.at, finished = 0",
        (str(path), to_micros(now)),
    )


def end_backup(connection: Connection, path: Path, *, made: bool) -> None:
    change = "UPDATE backups SET finished = 1" if made else "DELETE FROM backups"
    connection.execute(f"{change} WHERE path = ?", (str(path),))


def backups(connection: Connection, *, finished: bool) -> list[Path]:
    sql = "SELECT path FROM backups WHERE finished = ? ORDER BY at"
    return [Path(path) for (path,) in connection.execute(sql, (int(finished),))]


def has_unfinished_work(connection: Connection) -> bool:
    """Whether a purge, a backup or a restore was begun and has not ended. Refuses half a copy."""
    if source := copying.unfinished_source(connection):
        raise StoreError(
            f"this store is an unfinished copy of {source}; run the same `rlm-memory copy` again"
        )
    sql = "SELECT 1 FROM unfinished_purges UNION ALL SELECT 1 FROM backups WHERE finished = 0"
    if connection.execute(sql).fetchone():
        return True
    if not on_sqlite(connection):
        return False
    (_, _, path) = connection.execute("PRAGMA database_list").fetchone()
    return draft_of(Path(path)).exists()


def draft_of(target: Path) -> Path:
    """Where a copy is written until it is whole."""
    return target.with_name(f".{target.name}.partial")


def remove_draft(target: Path) -> None:
    for ending in ("-journal", "-wal", "-shm", ""):
        # Asked first, because on a read-only disk even a missing file cannot be removed.
        if os.path.lexists(file := f"{draft_of(target)}{ending}"):
            os.unlink(file)


def copy_out(db: Database, target: Path) -> None:
    """The copy appears whole or not at all, and holds no bytes of deleted rows."""
    draft = _new_draft(target)
    try:
        if isinstance(db, SqliteDatabase):
            with db.idle(only_reads=True) as file, translated(target):
                _interruptible(file, "VACUUM INTO ?", str(draft))
        else:
            with (
                db.reading() as source,
                translated(target),
                closing(sqlite3.connect(draft)) as copy,
            ):
                copy.execute("BEGIN")
                migrate(copy, target)
                copying.replace_all(source, copy)
                copy.commit()
        _flush(draft)
        draft.replace(target)
        _flush(target.parent)
    finally:
        remove_draft(target)


def copy_in(backup: Path, live: Path, spare: Path, now: datetime) -> bool:
    """Replace `live` in one transaction, keeping it as `spare`. False if there was none."""
    existed = live.exists()
    with _staged(backup, live, spare if existed else None, now) as copy:
        try:
            with closing(SqliteDatabase(live)) as db:
                _swap(db, copy, spare if existed else None, now)
        except StoreError as error:
            if error_kind(error.__cause__) not in ("CORRUPT", "NOTADB"):
                raise
            _replace_damaged(live, copy, spare, now)
    return existed


def copy_to_server(backup: Path, db: Database, scratch: Path, spare: Path, now: datetime) -> None:
    """The same for a store on a server. The backup is checked in a draft of `scratch`."""
    with _staged(backup, scratch, spare, now) as copy:
        with db.writing() as connection:
            begin_backup(connection, spare, now)
        with db.writing(alone=True) as connection:
            copy_out(db, spare)
            _carry_over(connection, copy, now)
            copying.replace_all(copy, connection)


def rebuild_indexes(connection: Connection) -> None:
    if on_sqlite(connection):
        connection.execute("REINDEX")
    keywords.rebuild(connection)


def _new_draft(target: Path) -> Path:
    remove_draft(target)
    try:
        draft_of(target).touch(0o600, exist_ok=False)
    except OSError as error:
        raise StoreError(f"cannot write to {target.parent}: {error.strerror}") from None
    return draft_of(target)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _interruptible(connection: sqlite3.Connection, statement: str, *values: object) -> None:
    """Python handles a signal only while it runs, so let it run now and then."""
    connection.set_progress_handler(lambda: 0, _INSTRUCTIONS_A_PAUSE)
    try:
        connection.execute(statement, values)
    except sqlite3.OperationalError as error:
        if error_kind(error) == "INTERRUPT":
            raise KeyboardInterrupt from None
        raise
    finally:
        connection.set_progress_handler(None, 0)


@contextmanager
def _staged(
    backup: Path, live: Path, spare: Path | None, now: datetime
) -> Iterator[sqlite3.Connection]:
    """A draft that holds the backup, and knows of it and of the `spare`."""
    try:
        with closing(sqlite3.connect(_new_draft(live))) as copy:
            _fill(backup, copy, live)
            with translated(live), copy:
                for path in filter(None, (backup, spare)):
                    begin_backup(copy, path, now)
                    end_backup(copy, path, made=True)
            yield copy
    finally:
        remove_draft(live)


def _fill(backup: Path, copy: sqlite3.Connection, live: Path) -> None:
    """Fill `copy` with the backup, checked and in the current format."""
    try:
        with closing(sqlite3.connect(f"{backup.as_uri()}?mode=ro", uri=True)) as source:
            pending(source, backup)
            source.execute("SELECT 1 FROM memories LIMIT 1")
            source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        if problems := damage(copy):
            raise InputError(f"{backup} is damaged ({problems[0]}); the store was left as it was")
        with copy:
            migrate(copy, backup)
    except sqlite3.Error as error:
        if error_kind(error) in ("FULL", "IOERR"):
            with translated(live):
                raise
        raise InputError(
            f"{backup} is not a backup ({error}); the store was left as it was"
        ) from None


def _swap(db: SqliteDatabase, copy: sqlite3.Connection, spare: Path | None, now: datetime) -> None:
    """Copying into the store takes its write lock at the first step, and commits at the last.

    The store is saved as `spare` between two steps, so that no write can fall between the two.
    """
    deadline, saved = time.monotonic() + PATIENCE, False

    def after_step(status: int, remaining: int, total: int) -> None:
        nonlocal saved
        if status == sqlite3.SQLITE_OK and not saved:
            if spare:
                copy_out(db, spare)
            with db.reading() as before:
                _carry_over(before, copy, now)
            saved = True
        elif not saved and time.monotonic() >= deadline:
            raise BusyError(f"another process is holding {db.path}; it was left as it was")

    if spare:
        with db.writing() as connection:
            begin_backup(connection, spare, now)
    with db.idle() as connection, impatient(connection):
        copy.backup(connection, pages=_PAGES_A_STEP, progress=after_step, sleep=POLL)


def _replace_damaged(live: Path, copy: sqlite3.Connection, spare: Path, now: datetime) -> None:
    """A store that can be neither copied nor written to has its files set aside as they are."""
    with closing(sqlite3.connect(":memory:")) as nothing:
        migrate(nothing, live)
        _carry_over(nothing, copy, now)
    for ending in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            os.replace(f"{live}{ending}", f"{spare}{ending}")
    draft_of(live).replace(live)


def _carry_over(live: Connection, copy: sqlite3.Connection, now: datetime) -> None:
    """Counters only rise, so that no process takes what it has cached for the restored store."""
    with copy:
        copying.raise_counters(copy, copying.counters(live))
        if on_sqlite(live) and (seq := outbox.state(live).last_ticket):
            name = "vector_outbox"
            update = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1"
            if not copy.execute(update, (name, seq)).rowcount:
                copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (name, seq))
        (total,) = live.execute("SELECT coalesce(sum(count), 0) FROM purges").fetchone()
        copy.execute("REPLACE INTO purges VALUES ('*', ?, ?)", (total + 1, to_micros(now)))
        copy.execute("DELETE FROM unfinished_purges")
        for job in erasure.unfinished(live):
            erasure.save_job(copy, job._replace(steps_done=0))
        copy.executemany(
            "INSERT INTO backups VALUES (?, ?, ?) ON CONFLICT (path) DO NOTHING",
            live.execute("SELECT path, at, finished FROM backups"),
        )
