"""What a snapshot of one user's memories reads: the rows changed, and those accessed, since it."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import on_sqlite
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, to_json, to_row
from rlm_memory.memory import FIELDS, Memory

_BATCH = 5_000


def changed(connection: Connection, user: str, since: int) -> Iterator[list[Any]]:
    """Batches of rows, each `COLUMNS` and then `n`. A row that is not current is a removal."""
    cursor = connection.execute(_select(f"{COLUMNS}, n", since), (user, since))
    while batch := cursor.fetchmany(_BATCH):
        yield batch


def changed_columns(connection: Connection, user: str, since: int) -> Iterator[list[Any]]:
    """The same batches by column. A column is a sequence of values, or the bytes of a JSON array.

    Making a Python object of each value is most of the cost of reading many rows.
    """
    if not on_sqlite(connection):
        yield from (list(zip(*rows, strict=True)) for rows in changed(connection, user, since))
        return
    # SQLite's JSON rounds real numbers, so those come as they are.
    cursor = connection.execute(_select("n, importance, confidence", since), (user, since))
    others = [name for name in FIELDS if name not in ("importance", "confidence")]
    arrays = ", ".join(f"CAST(json_group_array({name}) AS BLOB)" for name in others)
    chosen = f"FROM memories WHERE n {IN_LIST}"  # This visits them in the order of `n`.
    while batch := sorted(cursor.fetchmany(_BATCH)):
        numbers, importance, confidence = zip(*batch, strict=True)
        listed = [to_json(numbers)]
        try:
            found = connection.execute(f"SELECT {arrays} {chosen}", listed).fetchone()
        except sqlite3.DataError:  # An array would be longer than a value may be.
            rows = connection.execute(f"SELECT {', '.join(others)} {chosen}", listed)
            found = zip(*rows, strict=True)
        columns = dict(
            zip(others, found, strict=True), importance=importance, confidence=confidence
        )
        yield [*(columns[name] for name in FIELDS), numbers]


def _select(columns: str, since: int) -> str:
    current = "" if since else "AND status = 'current'"
    return f"SELECT {columns} FROM memories WHERE user_id = ? AND change_id > ? {current}"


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
