"""Sessions. One exists once it is saved or a memory names it."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import SAME_AS
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.sql.rows import COLUMNS, from_micros, to_json, to_memory, to_micros
from rlm_memory.memory import Memory, Session

_SELECT = """
SELECT session_id, max(parent_id), max(title), coalesce(max(project), max(used_project)),
       max(status), coalesce(max(started_at), max(first_at)) AS started, max(ended_at),
       max(last_at), sum(memories), coalesce(max(metadata), '{{}}')
FROM (
    SELECT session_id, parent_id, title, project, status, started_at, ended_at, metadata,
           NULL AS used_project, NULL AS first_at, NULL AS last_at, 0 AS memories
    FROM sessions WHERE user_id = :user AND {0}
    UNION ALL
    SELECT session_id, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
           max(project), min(created_at), max(created_at), count(*)
    FROM memories WHERE user_id = :user AND {0} AND status = 'current' GROUP BY session_id
) s GROUP BY session_id ORDER BY started NULLS FIRST, session_id
"""

SESSION_FIELDS = ("parent_id", "title", "project", "status", "started_at", "ended_at", "metadata")


def save(connection: Connection, user: str, id: str, values: Mapping[str, Any]) -> bool:
    """Set the given columns. False if they had those values already."""
    stored = [
        to_micros(v) if isinstance(v, datetime) else to_json(v) if isinstance(v, dict) else v
        for v in values.values()
    ]
    names = "".join(f", {name}" for name in values)
    changed = " OR ".join(f"NOT (sessions.{name} {SAME_AS} excluded.{name})" for name in values)
    assignments = ", ".join(f"{name} = excluded.{name}" for name in values)
    sql = (
        f"INSERT INTO sessions (user_id, session_id{names}) VALUES (?, ?{', ?' * len(values)}) "
        "ON CONFLICT (user_id, session_id) "
        f"DO {f'UPDATE SET {assignments} WHERE {changed}' if values else 'NOTHING'}"
    )
    return connection.execute(sql, (user, id, *stored)).rowcount > 0


def select(connection: Connection, user: str, id: str | None = None) -> list[Session]:
    """Oldest first."""
    sql = _SELECT.format("session_id IS NOT NULL" if id is None else "session_id = :id")
    return [_to_session(row) for row in connection.execute(sql, {"user": user, "id": id})]


def with_subagents(connection: Connection, user: str, id: str) -> list[str]:
    """A session's id, and then those of its subagents, which are named `SESSION/AGENT`."""
    # "0" is the character after "/".
    within = "user_id = :user AND session_id > :id || '/' AND session_id < :id || '0'"
    within += " AND source IN ('claude-code', 'codex')"
    sql = f"SELECT DISTINCT session_id FROM memories WHERE {within}"
    return [id, *(name for (name,) in connection.execute(sql, {"user": user, "id": id}))]


def parent_of(connection: Connection, user: str, id: str) -> str | None:
    sql = "SELECT parent_id FROM sessions WHERE user_id = ? AND session_id = ?"
    row = connection.execute(sql, (user, id)).fetchone()
    parent: str | None = row[0] if row else None
    return parent


def _first_child_of(connection: Connection, user: str, id: str) -> str | None:
    sql = "SELECT session_id FROM sessions WHERE user_id = ? AND parent_id = ? ORDER BY rowid"
    row = connection.execute(sql, (user, id)).fetchone()
    return str(row[0]) if row else None


def turns(
    connection: Connection,
    user: str,
    id: str,
    count: int,
    *,
    last: bool,
    until: datetime | None = None,
) -> list[Memory]:
    """A session's first turns in order, or its last ones in reverse."""
    sql = (
        f"SELECT {COLUMNS} FROM memories WHERE user_id = ? AND session_id = ? AND seq IS NOT NULL "
        "AND status = 'current' AND +created_at <= coalesce(?, created_at) "
        f"ORDER BY seq {'DESC' if last else 'ASC'} LIMIT ?"
    )
    values = (user, id, until and to_micros(until), count)
    return list(map(to_memory, connection.execute(sql, values)))


def around(connection: Connection, stored: Stored, count: int) -> list[Memory]:
    sides = []
    for earlier in (True, False):
        found = neighbours(connection, stored.memory, stored.n, count, earlier=earlier)
        _continue(connection, stored.memory, found, count, earlier)
        sides.append(found)
    return [*reversed(sides[0]), stored.memory, *sides[1]]


def neighbours(
    connection: Connection, memory: Memory, n: int, count: int, *, earlier: bool
) -> list[Memory]:
    """The memories next to one (row `n`) in its session, nearest first.

    Turns go by `seq`. Anything else goes by time, among the memories of its session or source.
    """
    sign, order = ("<", "DESC") if earlier else (">", "ASC")
    if memory.seq is not None and memory.session_id is not None:
        column, position, group = "seq", memory.seq, "session_id = :session"
    else:
        column, position = "created_at", to_micros(memory.created_at)
        group = "session_id = :session"
        if memory.session_id is None:
            group = f"session_id IS NULL AND source {SAME_AS} :source"
    sql = (
        f"SELECT {COLUMNS} FROM memories WHERE user_id = :user AND {group} AND status = 'current' "
        f"AND ({column}, n) {sign} (:at, :n) ORDER BY {column} {order}, n {order} LIMIT :count"
    )
    place = {"user": memory.user_id, "session": memory.session_id, "source": memory.source}
    rows = connection.execute(sql, place | {"at": position, "n": n, "count": count})
    return list(map(to_memory, rows))


def _to_session(row: tuple[Any, ...]) -> Session:
    id, parent_id, title, project, status, *times, memories, metadata = row
    started, ended, last = (None if time is None else from_micros(time) for time in times)
    return Session(
        id, parent_id, title, project, status, started, ended, last, memories, json.loads(metadata)
    )


def _continue(
    connection: Connection, memory: Memory, found: list[Memory], count: int, earlier: bool
) -> None:
    step = parent_of if earlier else _first_child_of
    session, seen = memory.session_id, {memory.session_id}
    while session is not None and len(found) < count:
        session = step(connection, memory.user_id, session)
        if session is None or session in seen:
            return
        seen.add(session)
        # A parent may have gone on after the branch, and those turns did not come before.
        until = (found[-1] if found else memory).created_at if earlier else None
        wanted = count - len(found)
        found += turns(connection, memory.user_id, session, wanted, last=earlier, until=until)
