"""The rows of `injections`: what hooks told agents."""

import json
from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import from_micros, to_json, to_micros


class Told(NamedTuple):
    """One memory in an injection."""

    id: str
    version: int
    reason: str


class InjectionRecord(NamedTuple):
    created_at: datetime
    items: list[Told]
    id: str
    session_id: str
    project: str | None
    host: str
    event: str
    occasion: str
    prompt: str | None
    """None if there was no prompt, or capture was off."""
    block: str
    """The text that the agent was given."""


_COLUMNS = ", ".join(InjectionRecord._fields)


def insert(connection: Connection, user: str, record: InjectionRecord) -> None:
    marks = ", ?" * len(record)
    connection.execute(
        f"INSERT INTO injections (user_id, {_COLUMNS}) VALUES (?{marks})",
        (user, to_micros(record.created_at), to_json(record.items), *record[2:]),
    )


def trim(connection: Connection, user: str, keep: int, since: datetime) -> None:
    """Leave the latest `keep`, and none from before `since`."""
    sql = "SELECT created_at, id FROM injections WHERE user_id = ? "
    sql += "ORDER BY created_at DESC, id DESC LIMIT 1 OFFSET ?"
    last = max(connection.execute(sql, (user, keep)).fetchone() or (), (to_micros(since), ""))
    sql = "DELETE FROM injections WHERE user_id = ? AND (created_at, id) <= (?, ?)"
    connection.execute(sql, (user, *last))


def select(
    connection: Connection,
    user: str,
    limit: int,
    *,
    offset: int = 0,
    id: str | None = None,
    session_id: str | None = None,
    memory_id: str | None = None,
) -> list[InjectionRecord]:
    """Newest first."""
    named = memory_id and f"[{to_json(memory_id)},"
    tests = {"id = ?": id, "session_id = ?": session_id, "replace(items, ?, '') != items": named}
    given = {sql: value for sql, value in tests.items() if value is not None}
    rows = connection.execute(
        f"SELECT {_COLUMNS} FROM injections WHERE {' AND '.join(['user_id = ?', *given])} "
        "ORDER BY created_at DESC, id DESC LIMIT ? OFFSET ?",
        (user, *given.values(), limit, offset),
    )
    return [
        InjectionRecord(from_micros(at), list(map(Told._make, json.loads(items))), *rest)
        for at, items, *rest in rows
    ]


def erase(connection: Connection, user: str) -> None:
    connection.execute("DELETE FROM injections WHERE user_id = ?", (user,))
