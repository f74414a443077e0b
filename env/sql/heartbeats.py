"""The signs of life of open sessions, and how far each session's turns have been read."""

from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.sql import projects
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import GREATEST
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, from_micros, to_memory, to_micros

_RECENT = 2000
_IN_PROJECT = f"(?2 IS NULL OR coalesce(project, '') {IN_LIST.replace('?', '?2')})"
_SPOKEN = (
    "status = 'current' AND trusted != 0 AND type != 'tool_result' "
    "AND (seq IS NOT NULL OR type = 'episode')"
)


class Heartbeat(NamedTuple):
    session_id: str
    project: str | None
    seen_at: datetime
    named: bool
    """Whether the caller chose the session's id."""
    process: str | None
    guessed: bool
    """Whether `process` is only a guess at the one that the session lives and dies with."""


def save(connection: Connection, user: str, heartbeat: Heartbeat) -> None:
    row = (user, *heartbeat[:2], to_micros(heartbeat.seen_at), *heartbeat[3:])
    remove(connection, user, heartbeat.session_id)
    connection.execute("INSERT INTO pulses VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def remove(connection: Connection, user: str, id: str) -> None:
    connection.execute("DELETE FROM pulses WHERE user_id = ? AND session_id = ?", (user, id))


def select(connection: Connection, user: str, id: str | None = None) -> list[Heartbeat]:
    """Most recently seen first. A stored turn is a sign of life too."""
    rows = connection.execute(
        f"""SELECT session_id, project, {GREATEST}(seen_at, coalesce((
            SELECT recorded_at FROM memories m WHERE m.user_id = p.user_id
            AND m.session_id = p.session_id ORDER BY seq DESC NULLS LAST LIMIT 1
        ), 0)) AS seen, named, process, guessed
        FROM pulses p WHERE user_id = ?1 AND (?2 IS NULL OR session_id = ?2) ORDER BY seen DESC""",
        (user, id),
    )
    return [Heartbeat(r[0], r[1], from_micros(r[2]), bool(r[3]), r[4], bool(r[5])) for r in rows]


def last_closed(connection: Connection, user: str, project: str | None) -> str | None:
    """The session that ended or died last."""
    row = connection.execute(
        "SELECT session_id FROM sessions WHERE user_id = ?1 AND status IN ('ended', 'died') "
        f"AND {_IN_PROJECT} ORDER BY ended_at DESC NULLS LAST, rowid DESC",
        (user, projects.names_as_list(connection, user, project)),
    ).fetchone()
    return str(row[0]) if row else None


def last_spoken(
    connection: Connection, user: str, project: str | None, but: list[str]
) -> str | None:
    """The session with the newest turn, leaving out those in `but`.

    A hook cannot scan every turn, so a project that has long been quiet is found by its sessions.
    """
    queries = (
        f"""SELECT session_id FROM memories WHERE n IN (
            SELECT n FROM memories WHERE user_id = ?1 ORDER BY created_at DESC LIMIT {_RECENT}
        ) AND session_id IS NOT NULL AND {_SPOKEN} AND {{}} ORDER BY created_at DESC, n DESC""",
        f"""SELECT session_id FROM sessions s WHERE user_id = ?1 AND {{}} AND EXISTS (
            SELECT 1 FROM memories m INDEXED BY memories_by_session WHERE m.user_id = ?1
            AND m.session_id = s.session_id AND {_SPOKEN}
        ) ORDER BY coalesce(ended_at, started_at) DESC NULLS LAST""",
    )
    values = (user, projects.names_as_list(connection, user, project))
    rows = (row for sql in queries for row in connection.execute(sql.format(_IN_PROJECT), values))
    return next((id for (id,) in rows if id not in but), None)


def want(connection: Connection, user: str, id: str, wanted: bool = True) -> None:
    """Note whether a session's turns wait for extraction."""
    connection.execute(
        "INSERT INTO extractions VALUES (?1, ?2, 0, ?3) "
        "ON CONFLICT (user_id, session_id) DO UPDATE SET wanted = ?3",
        (user, id, wanted),
    )


def wanted(connection: Connection, user: str) -> list[str]:
    """The sessions that wait for extraction and have turns left to read."""
    sql = f"""SELECT session_id FROM extractions e WHERE user_id = ? AND wanted != 0 AND EXISTS (
        SELECT 1 FROM memories m INDEXED BY memories_by_session WHERE m.user_id = e.user_id
        AND m.session_id = e.session_id AND m.n > e.n AND {_SPOKEN})"""
    return [id for (id,) in connection.execute(sql, (user,))]


def unread(connection: Connection, user: str) -> dict[str, tuple[int, int]]:
    """Every session with turns left to read, oldest first: how many, and their characters."""
    sql = f"""SELECT session_id, count(*), sum(length(content)) FROM memories m
        WHERE user_id = ? AND session_id IS NOT NULL AND {_SPOKEN} AND n > coalesce((
            SELECT e.n FROM extractions e
            WHERE e.user_id = m.user_id AND e.session_id = m.session_id
        ), 0) GROUP BY session_id ORDER BY min(created_at)"""
    return {id: (turns, size) for id, turns, size in connection.execute(sql, (user,))}


def unread_turns(connection: Connection, user: str, id: str) -> list[Stored]:
    """What people and the agent said in a session since its last extraction, as it arrived."""
    rows = connection.execute(
        f"""SELECT {COLUMNS}, n, change_id FROM memories INDEXED BY memories_by_session
        WHERE user_id = ?1 AND session_id = ?2 AND {_SPOKEN} AND n > coalesce(
            (SELECT n FROM extractions WHERE user_id = ?1 AND session_id = ?2), 0
        ) ORDER BY n""",
        (user, id),
    )
    return [Stored(to_memory(row), *row[-2:]) for row in rows]


def mark_read(connection: Connection, user: str, id: str, n: int) -> None:
    connection.execute(
        "INSERT INTO extractions VALUES (?1, ?2, ?3, 1) "
        f"ON CONFLICT (user_id, session_id) DO UPDATE SET n = {GREATEST}(extractions.n, ?3)",
        (user, id, n),
    )
