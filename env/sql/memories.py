"""Reads and writes the latest version of each memory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rlm_memory.env.filters import Filters
from rlm_memory.env.sql import keywords, outbox
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import NO_LIMIT, inserted
from rlm_memory.env.sql.keywords import Indexed
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, to_json, to_memory, to_micros, to_row, where
from rlm_memory.memory import FIELDS, Memory

ORDERS = {
    "newest": "created_at DESC, n DESC",
    "oldest": "created_at, n",
    "importance": "importance DESC, created_at DESC, n DESC",
}
_WRITTEN = f"({COLUMNS}, change_id, fingerprint)"
_MARKS = f"({', '.join('?' * (len(FIELDS) + 2))})"
_INSERT = f"INSERT INTO memories {_WRITTEN} VALUES {_MARKS} ON CONFLICT (user_id, id) DO NOTHING"


class Stored(NamedTuple):
    memory: Memory
    n: int
    change_id: int


def by_id(connection: Connection, user: str, id: str) -> Stored | None:
    return _one(connection, "user_id = ? AND id = ?", user, id)


def by_key(connection: Connection, user: str, key: str) -> Stored | None:
    return _one(connection, "user_id = ? AND key = ?", user, key)


def by_fingerprint(connection: Connection, user: str, fingerprint: int) -> Stored | None:
    # The plus keeps the planner off the indexes that start with the user.
    condition = "fingerprint = ? AND +user_id = ? AND status = 'current'"
    return _one(connection, condition, fingerprint, user)


def by_ids(connection: Connection, user: str, ids: Iterable[str]) -> dict[str, Memory]:
    """Whatever their status."""
    sql = f"SELECT {COLUMNS} FROM memories WHERE user_id = ? AND id {IN_LIST}"
    found = map(to_memory, connection.execute(sql, (user, to_json(list(ids)))))
    return {memory.id: memory for memory in found}


def select(
    connection: Connection, filters: Filters, order: str = "newest", limit: int | None = None
) -> Iterator[Memory]:
    condition, values = where(filters)
    # Left alone, the planner walks the whole time index in order to spare itself a small sort.
    narrow = filters.choices.keys() & {"id", "key", "session_id"}
    sql = f"SELECT {COLUMNS} FROM memories WHERE {condition} "
    sql += f"ORDER BY {'+' * bool(narrow)}{ORDERS[order]} LIMIT ?"
    return map(to_memory, connection.execute(sql, (*values, NO_LIMIT if limit is None else limit)))


def count(connection: Connection, filters: Filters) -> int:
    condition, values = where(filters)
    sql = f"SELECT count(*) FROM memories WHERE {condition}"
    return int(connection.execute(sql, values).fetchone()[0])


def last_seq(connection: Connection, user: str, session_id: str) -> int | None:
    sql = "SELECT max(seq) FROM memories WHERE user_id = ? AND session_id = ?"
    last: int | None = connection.execute(sql, (user, session_id)).fetchone()[0]
    return last


def insert(
    connection: Connection, memory: Memory, change_id: int, fingerprint: int | None
) -> int | None:
    """The new row's number, or None if the id is taken."""
    return inserted(connection, _INSERT, (*to_row(memory), change_id, fingerprint), "n")


def overwrite(
    connection: Connection, n: int, memory: Memory, change_id: int, fingerprint: int | None
) -> None:
    sql = f"UPDATE memories SET {_WRITTEN} = {_MARKS} WHERE n = ?"
    connection.execute(sql, (*to_row(memory), change_id, fingerprint, n))


def reindex(connection: Connection, removed: Sequence[Indexed], added: Sequence[Indexed]) -> None:
    """Bring both indexes up to date. `removed` holds the values that were last added."""
    if removed:
        keywords.remove(connection, removed)
    if added:
        keywords.add(connection, added)
    outbox.record_writes(connection, removed, added)


def touch(connection: Connection, user: str, counts: Mapping[str, int], now: datetime) -> None:
    number = last_access(connection, user) + 1
    alike: dict[int, list[str]] = {}
    for id, times in counts.items():
        alike.setdefault(times, []).append(id)
    connection.executemany(
        "UPDATE memories SET access_count = access_count + ?, last_accessed = ?, access_number = ? "
        f"WHERE user_id = ? AND id {IN_LIST}",
        [(times, to_micros(now), number, user, to_json(ids)) for times, ids in alike.items()],
    )


def last_access(connection: Connection, user: str) -> int:
    """The number of the user's latest access, which rises even if the clock steps back."""
    sql = "SELECT max(access_number) FROM memories WHERE user_id = ? AND access_number IS NOT NULL"
    return connection.execute(sql, (user,)).fetchone()[0] or 0


def _one(connection: Connection, condition: str, *values: Any) -> Stored | None:
    sql = f"SELECT {COLUMNS}, n, change_id FROM memories WHERE {condition} LIMIT 1"
    row = connection.execute(sql, values).fetchone()
    return None if row is None else Stored(to_memory(row), *row[-2:])
