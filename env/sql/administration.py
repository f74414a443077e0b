"""Work on the SQLite file as a whole, while others go on using it: backup, restore and repair."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from rlm_memory.env.sql import keywords
from rlm_memory.env.sql.database import Connection, Database
from rlm_memory.env.sql.migrate import migrate, pending
from rlm_memory.env.sql.rows import to_micros
from rlm_memory.errors import InputError, StoreError
from rlm_memory.files import replacing

BACKUP_SUFFIX = ".sqlite"


def copy_out(db: Database, target: Path, now: datetime) -> None:
    """The copy appears whole or not at all."""
    with replacing(target) as draft, db.idle() as source, closing(sqlite3.connect(draft)) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
    with db.writing() as connection:
        _note(connection, target, now)


def copy_in(backup: Path, live: Path, spare: Path, now: datetime) -> bool:
    """Replace `live` in one transaction, first keeping it as `spare`. False if there was none."""
    with (
        tempfile.TemporaryDirectory(".partial", dir=live.parent) as folder,
        closing(sqlite3.connect(Path(folder, "staged"))) as copy,
    ):
        _stage(backup, copy)
        existed = live.exists()
        try:
            with closing(Database(live)) as db:
                if existed:
                    copy_out(db, spare, now)
                with db.idle() as connection:
                    _carry_over(connection, copy, backup, now)
                    copy.backup(connection)
        except StoreError as error:
            name = getattr(error.__cause__, "sqlite_errorname", "")
            if not name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise
            # Too damaged to copy or to write to, so its files are set aside as they are.
            with closing(sqlite3.connect(":memory:")) as nothing:
                migrate(nothing, live)
                _carry_over(nothing, copy, backup, now)
            for ending in ("-wal", "-shm", ""):
                with suppress(FileNotFoundError):
                    os.replace(f"{live}{ending}", f"{spare}{ending}")
            with replacing(live) as draft, closing(sqlite3.connect(draft)) as restored:
                copy.backup(restored)
    return existed


def known_backups(connection: Connection) -> list[Path]:
    return [Path(path) for (path,) in connection.execute("SELECT path FROM backups ORDER BY at")]


def damage(connection: Connection) -> list[str]:
    """What SQLite's own check finds wrong."""
    found = [line for (line,) in connection.execute("PRAGMA integrity_check(10)")]
    return [] if found == ["ok"] else found


def rebuild_indexes(connection: Connection) -> None:
    connection.execute("REINDEX")
    keywords.rebuild(connection)


def rewrite(db: Database) -> None:
    """Deleted rows linger in free pages and in the WAL until the file is written afresh."""
    with db.idle() as connection:
        connection.execute("VACUUM")
        blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if blocked:
        raise StoreError(
            f"another process kept reading {db.path}, so its log may still hold erased text; "
            "run `rlm-memory doctor --repair` when that process is done"
        )


def size(db: Database) -> int:
    """Bytes on disk, with the write-ahead log."""
    total = 0
    for ending in ("", "-wal"):
        with suppress(OSError):
            total += os.path.getsize(f"{db.path}{ending}")
    return total


def is_database_file(db: Database, path: Path) -> bool:
    """Whether writing to `path` could damage the database or one of its side files."""
    return str(path.resolve()).startswith(str(db.path.resolve()))


def _stage(backup: Path, copy: Connection) -> None:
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
        raise InputError(
            f"{backup} is not a backup ({error}); the store was left as it was"
        ) from None


def _carry_over(live: Connection, copy: Connection, backup: Path, now: datetime) -> None:
    """Counters only rise, so that no process takes what it has cached for the restored store."""
    with copy:
        for name, seq in live.execute("SELECT name, seq FROM sqlite_sequence"):
            update = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1"
            if not copy.execute(update, (name, seq)).rowcount:
                copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (name, seq))
        (total,) = live.execute("SELECT coalesce(sum(count), 0) FROM purges").fetchone()
        copy.execute("REPLACE INTO purges VALUES ('*', ?, ?)", (total + 1, to_micros(now)))
        copy.executemany(
            "REPLACE INTO backups VALUES (?, ?, ?)", live.execute("SELECT * FROM backups")
        )
        _note(copy, backup, now)


def _note(connection: Connection, path: Path, now: datetime) -> None:
    connection.execute(
        "INSERT OR IGNORE INTO backups VALUES (?, ?, 1)", (str(path), to_micros(now))
    )
