"""What a snapshot of one user's memories reads: the rows changed, and those accessed, since it."""

from collections.abc import Iterator
from typing import Any

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, to_json, to_row
from rlm_memory.memory import Memory

_BATCH = 20_000


def changed(connection: Connection, user: str, since: int) -> Iterator[list[Any]]:
    """Batches of rows, each `COLUMNS` and then `n`. A row that is not current is a removal."""
    current = "" if since else "AND status = 'current'"
    sql = f"SELECT {COLUMNS}, n FROM memories WHERE user_id = ? AND change_id > ? {current}"
    cursor = connection.execute(sql, (user, since))
    while batch := cursor.fetchmany(_BATCH):
        yield batch


def unstored_row(memory: Memory) -> list[Any]:
    """As `changed` would give it, with flags as numbers, but with 0 for `n`."""
    return [*(int(value) if type(value) is bool else value for value in to_row(memory)), 0]


def more_changed_than(connection: Connection, user: str, since: int, count: int) -> bool:
    sql = "SELECT 1 FROM memories WHERE user_id = ? AND change_id > ? LIMIT 1 OFFSET ?"
    return connection.execute(sql, (user, since, count)).fetchone() is not None


def accessed(connection: Connection, user: str, since: int) -> list[Any]:
    """`n`, `last_accessed` and `access_count` of each row accessed after the access `since`."""
    sql = (
        "SELECT n, last_accessed, access_count FROM memories INDEXED BY memories_by_access "
        "WHERE user_id = ? AND access_number > ?"
    )
    return connection.execute(sql, (user, since)).fetchall()


def time_of_change(connection: Connection, user: str, change: int) -> int | None:
    sql = "SELECT at FROM changes WHERE id = ? AND user_id = ?"
    row = connection.execute(sql, (change, user)).fetchone()
    return int(row[0]) if row else None


def known_ids(connection: Connection, user: str, ids: list[str]) -> set[str]:
    """Those of `ids` that this user has and has not forgotten."""
    sql = f"SELECT id FROM memories WHERE user_id = ? AND id {IN_LIST} AND status != 'forgotten'"
    return {id for (id,) in connection.execute(sql, (user, to_json(ids)))}
