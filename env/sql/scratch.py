"""An empty store in memory, and copying a user's rows into it from the real one."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.migrate import migrate
from rlm_memory.env.sql.rows import IN_LIST, to_json

FIRST = 2**60
"""Its own rows and changes are numbered from here, so that they follow all that are copied."""


def create() -> Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA temp_store = MEMORY")  # A purge could not find a temporary file.
    migrate(connection, "the scratch database")
    connection.executemany(
        "INSERT INTO sqlite_sequence VALUES (?, ?)", [("memories", FIRST), ("changes", FIRST)]
    )
    return connection


@contextmanager
def transaction(connection: Connection) -> Iterator[None]:
    connection.execute("BEGIN")
    try:
        yield
    except BaseException:
        connection.execute("ROLLBACK")
        raise
    connection.execute("COMMIT")


def copy_memories(source: Connection, target: Connection, user: str, ids: list[str]) -> None:
    """With their versions, and the links at either end."""
    chosen = ("memories", "id"), ("versions", "id"), ("links", "from_id"), ("links", "to_id")
    for table, column in chosen:
        index = " INDEXED BY links_by_target" * (column == "to_id")
        _copy(source, target, table, f"{index} WHERE user_id = ? AND {column} {IN_LIST}", user, ids)


def copy_sessions(source: Connection, target: Connection, user: str) -> None:
    _copy(source, target, "sessions", " WHERE user_id = ?", user)


def ids_in_session(connection: Connection, user: str, session: str) -> list[str]:
    sql = "SELECT id FROM memories WHERE user_id = ? AND session_id = ?"
    return [id for (id,) in connection.execute(sql, (user, session))]


def last_turn(connection: Connection, user: str, session: str) -> list[str]:
    """The id of the row with the highest `seq`, whatever its status, if there is one."""
    sql = (
        "SELECT id FROM memories WHERE user_id = ? AND session_id = ? AND seq IS NOT NULL "
        "ORDER BY seq DESC LIMIT 1"
    )
    return [id for (id,) in connection.execute(sql, (user, session))]


def _copy(
    source: Connection, target: Connection, table: str, choice: str, user: str, *lists: list[str]
) -> None:
    """A row that the target has already stays as it is there."""
    names = [row[1] for row in target.execute(f"PRAGMA table_info({table})")]
    columns, values = ", ".join(names), (user, *map(to_json, lists))
    target.executemany(
        f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(names))}) "
        "ON CONFLICT DO NOTHING",
        source.execute(f"SELECT {columns} FROM {table}{choice}", values),
    )
