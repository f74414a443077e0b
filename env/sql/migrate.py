"""Brings a database up to the current format, or refuses it untouched."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from rlm_memory.errors import StoreError

FORMAT = 2
"""Raised by every release that adds a migration. Released migrations are never edited."""

_APPLICATION_ID = int.from_bytes(b"RLMm")
_FOLDER = Path(__file__).with_name("migrations")


def pending(connection: sqlite3.Connection, path: Path) -> list[Path]:
    """The migrations that the database lacks. Only reads."""
    # One statement, so that all three are read before or after another process's migration.
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    ours = {file.stem: file for file in sorted(_FOLDER.glob("*.sql"))}
    if not tables:
        return list(ours.values())
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database; choose another home or agent")
    applied = set()
    if version <= FORMAT:
        applied = {name for (name,) in connection.execute("SELECT name FROM migrations")}
    if version > FORMAT or applied - ours.keys():
        raise StoreError(
            f"{path} has a newer format than this rlm-memory reads (format {FORMAT}), and was left "
            "untouched; upgrade rlm-memory"
        )
    return [file for name, file in ours.items() if name not in applied]


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Apply what is pending, inside the caller's write transaction."""
    files = pending(connection, path)
    connection.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
    for file in files:
        for statement in _statements(file.read_text("utf-8")):
            connection.execute(statement)
        connection.execute("INSERT INTO migrations VALUES (?)", (file.stem,))
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit first, and a migration must be all or nothing."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
