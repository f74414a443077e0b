"""Reads OpenClaw's own database, which is SQLite whatever ours is. Its gateway may be running."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rlm_memory.errors import InputError


@contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Read-only, and as it stands at one moment."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        raise InputError(f"cannot be read as OpenClaw's database: {error}") from None


def holds_sessions(database: sqlite3.Connection) -> bool:
    return "event_json" in _columns(database, "transcript_events")


def sessions(database: sqlite3.Connection) -> list[str]:
    """Oldest first, so that a turn which a branch has copied is stored where it was said."""
    sql = "SELECT session_id FROM transcript_events GROUP BY session_id ORDER BY min(created_at)"
    return [str(id) for (id,) in database.execute(sql)]


def events(database: sqlite3.Connection, session_id: str) -> Iterator[tuple[str | None, bytes]]:
    """Each is JSON text or, if long, that compressed with Zstandard."""
    packed = "event_zstd" if "event_zstd" in _columns(database, "transcript_events") else "NULL"
    sql = f"SELECT event_json, coalesce({packed}, x'') FROM transcript_events WHERE session_id = ?"
    return database.execute(f"{sql} ORDER BY seq", (session_id,))


def archives(database: sqlite3.Connection) -> Iterator[tuple[str, str, bytes]]:
    """The id, encoding and JSON Lines of each session that was reset. Deleted ones stay so."""
    columns, condition = "session_id, encoding, archive_blob", "reason = 'reset'"
    return _rows(database, "session_transcript_archives", columns, condition)


def cold_archives(database: sqlite3.Connection) -> Iterator[tuple[str, str, bytes | None]]:
    """The id of each session that was packed away, with the name of its file or else its bytes."""
    columns = "session_id, archive_name, archive_blob"
    return _rows(database, "session_transcript_cold_archives", columns, "1")


def _rows(database: sqlite3.Connection, table: str, columns: str, condition: str) -> Iterator[Any]:
    if _columns(database, table):
        yield from database.execute(f"SELECT {columns} FROM {table} WHERE {condition}")


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))}
