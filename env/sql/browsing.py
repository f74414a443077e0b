"""Reads a page's worth of a large store. Each query keeps to an index."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import starmap
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.keywords import owner_of
from rlm_memory.env.sql.maintenance import NOTES
from rlm_memory.env.sql.rows import from_micros, to_json, to_micros


class Logged(NamedTuple):
    id: int
    at: datetime
    action: str
    reason: str
    batch: str | None
    undone_by: int | None


def project_names(connection: Connection, user: str) -> Iterator[str]:
    """Those that trusted memories bear, with one step in an index for each."""
    sql = (
        "SELECT min(project) FROM memories "
        "WHERE user_id = ? AND status = 'current' AND trusted = 1 AND project > ?"
    )
    name = ""
    while name := connection.execute(sql, (user, name)).fetchone()[0]:
        yield name


def newest_notes(
    connection: Connection, user: str, type: str, tag: str, projects: Sequence[str], limit: int
) -> list[str]:
    """Trusted ones. An empty `tag` allows any. In `projects`, an empty name is no project."""
    within, quoted = _among("coalesce(project, '')", projects), to_json(tag) if tag else "["
    sql = f"SELECT id FROM {NOTES} AND type = ? AND trusted = 1 AND instr(tags, ?){within} "
    sql += "ORDER BY created_at DESC LIMIT ?"
    return [id for (id,) in connection.execute(sql, (user, type, quoted, *projects, limit))]


def count_between(
    connection: Connection, user: str, start: datetime, end: datetime, projects: Sequence[str]
) -> tuple[int, int]:
    """The current memories of that time, and how many of them are turns."""
    # The expression keeps the planner on the index of time.
    within = _among("project || ''", projects)
    total, turns = connection.execute(
        "SELECT count(*), count(*) FILTER (WHERE type IN ('episode', 'tool_result')) FROM memories "
        f"WHERE user_id = ? AND created_at >= ? AND created_at < ? AND status = 'current'{within}",
        (user, to_micros(start), to_micros(end), *projects),
    ).fetchone()
    return total, turns


def latest_sessions(
    connection: Connection, user: str, projects: Sequence[str], limit: int, offset: int
) -> list[str]:
    """By the time and the project of the last memory that each one stored."""
    rows = connection.execute(
        "SELECT session_id FROM memories WHERE n IN (SELECT max(n) FROM memories "
        "WHERE user_id = ? AND session_id IS NOT NULL GROUP BY session_id)"
        f"{_among('project', projects)} ORDER BY created_at DESC, n DESC LIMIT ? OFFSET ?",
        (user, *projects, limit, offset),
    )
    return [id for (id,) in rows]


def session_order(connection: Connection, user: str, id: str) -> list[tuple[str, datetime]]:
    """The id and the time of each of a session's current memories, oldest first."""
    rows = connection.execute(
        "SELECT id, created_at FROM memories WHERE user_id = ? AND session_id = ? "
        "AND status = 'current' ORDER BY +created_at, n",
        (user, id),
    )
    return [(name, from_micros(at)) for name, at in rows]


def log(
    connection: Connection,
    user: str,
    before: int,
    limit: int,
    actions: Sequence[str] = (),
) -> list[Logged]:
    """The changes before the change `before`, newest first. Empty `actions` allows any."""
    rows = connection.execute(
        f"SELECT {', '.join(Logged._fields)} FROM changes WHERE user_id = ? AND id < ?"
        f"{_among('action', actions)} ORDER BY id DESC LIMIT ?",
        (user, before, *actions, limit),
    )
    return list(starmap(lambda id, at, *rest: Logged(id, from_micros(at), *rest), rows))


def written_between(
    connection: Connection, user: str, first: int, last: int, shown: int
) -> tuple[int, list[str]]:
    """How many versions these changes wrote, and the ids of a few of their memories."""
    total, ids = 0, list[str]()
    for table in ("memories", "versions"):
        rows = f"FROM {table} WHERE user_id = ? AND change_id BETWEEN ? AND ?"
        total += connection.execute(f"SELECT count(*) {rows}", (user, first, last)).fetchone()[0]
        found = connection.execute(f"SELECT id {rows} LIMIT ?", (user, first, last, shown))
        ids += [id for (id,) in found]
    return total, list(dict.fromkeys(ids))[:shown]


def count_unembedded(connection: Connection, user: str) -> int:
    sql = "SELECT count(*) FROM vector_outbox WHERE vectors IS NULL AND owner = ?"
    return int(connection.execute(sql, (owner_of(user),)).fetchone()[0])


def _among(column: str, values: Sequence[str]) -> str:
    return f" AND {column} IN ({', '.join('?' * len(values))})" if values else ""
