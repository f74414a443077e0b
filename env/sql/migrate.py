"""Brings a database up to the current format, or refuses it untouched."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import either, on_sqlite
from rlm_memory.errors import StoreError
from rlm_memory.progress import progress

FORMAT = 2
"""Raised by every release that adds a migration. Released migrations are never edited."""

_APPLICATION_ID = int.from_bytes(b"RLMm")
_FOLDER = Path(__file__).with_name("migrations")
# One statement, so that all three are read before or after another process's migration.
_IDENTITY = either(
    "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
    "FROM pragma_application_id, pragma_user_version",
    f"SELECT max(CASE relname WHEN 'keyword_totals' THEN {_APPLICATION_ID} END), 0, count(*) "
    "FROM pg_class JOIN pg_namespace s ON s.oid = relnamespace "
    "WHERE nspname = split_part(current_setting('search_path'), ',', 1)",
)
_COLUMNS = either(
    "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
    "WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL%' ORDER BY t.name, cid",
    "SELECT relname::text, attname::text FROM pg_class JOIN pg_attribute ON attrelid = oid "
    "WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND attnum > 0 "
    "AND NOT attisdropped ORDER BY relname, attnum",
)


def pending(connection: Connection, place: object) -> list[Path]:
    """The migrations that the database lacks. Only reads. `place` names it in errors."""
    application, version, tables = connection.execute(_IDENTITY).fetchone()
    ours = {file.stem: file for file in sorted(_FOLDER.glob("*.sql"))}
    if not tables:
        return list(ours.values())
    if application != _APPLICATION_ID:
        raise StoreError(f"{place} is another program's database; choose another home or agent")
    applied = set()
    if version <= FORMAT:
        applied = {name for (name,) in connection.execute("SELECT name FROM migrations")}
    if version > FORMAT or applied - ours.keys():
        raise StoreError(
            f"{place} has a newer format than this rlm-memory reads (format {FORMAT}), and was "
            "left untouched; upgrade rlm-memory"
        )
    return [file for name, file in ours.items() if name not in applied]


@progress("Upgrading the store's format")
def migrate(connection: Connection, place: object) -> None:
    """Apply what is pending, inside the caller's write transaction.

    On PostgreSQL, a file of the same name in the folder `postgres` takes a migration's place.
    """
    files = pending(connection, place)
    connection.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
    for file in files:
        variant = _FOLDER / "postgres" / file.name
        script = variant if not on_sqlite(connection) and variant.exists() else file
        for statement in _statements(script.read_text("utf-8")):
            connection.execute(statement)
        connection.execute("INSERT INTO migrations VALUES (?)", (file.stem,))
    if on_sqlite(connection):
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT}")


def tables(connection: Connection) -> dict[str, list[str]]:
    """The columns of each table, in order."""
    found: dict[str, list[str]] = {}
    for table, column in connection.execute(_COLUMNS):
        found.setdefault(table, []).append(column)
    return found


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit first, and a migration must be all or nothing."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
