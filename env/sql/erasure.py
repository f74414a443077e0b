"""Finds what a purge covers, erases its rows from every table, and keeps it as a job until done."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rlm_memory.env.sql import (
    keywords,
    memories,
    origins,
    outbox,
    projects,
    sessions,
    shared_files,
)
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.migrate import tables
from rlm_memory.env.sql.rows import IN_LIST, to_json, to_micros
from rlm_memory.env.sql.versions import ALL_VERSIONS
from rlm_memory.home import user_hash
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY

_BATCH = 5_000


class Scope(NamedTuple):
    """Where and when. What is empty does not narrow it."""

    sessions: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    before: datetime | None = None

    def conditions(self) -> dict[str, tuple[str, Any]]:
        """For each column that it narrows, the test and its parameter."""
        named = {"session_id": self.sessions, "project": self.projects}
        tests: dict[str, tuple[str, Any]] = {
            column: (f"{column} {IN_LIST}", to_json(names))
            for column, names in named.items()
            if names
        }
        if self.before is not None:
            tests["created_at"] = ("created_at < ?", to_micros(self.before))
        return tests

    def where(self, user: str) -> tuple[str, list[Any]]:
        tests = [("user_id = ?", user), *self.conditions().values()]
        return " AND ".join(sql for sql, _ in tests), [value for _, value in tests]


class Wording(NamedTuple):
    """The parts of one version that can name a subject. `tags` and `metadata` are JSON."""

    id: str
    content: str
    key: str | None
    speaker: str | None
    source: str | None
    tags: str
    metadata: str


class StoredCall(NamedTuple):
    id: str
    session_id: str | None
    result_id: str | None
    text: str


class PurgeJob(NamedTuple):
    owner: str
    id: str
    request: str
    memories: int
    steps_done: int


# What a purge covers


def widened(connection: Connection, user: str, scope: Scope) -> Scope:
    """With the sessions of its subagents, and every other name of its project."""
    ids = (id for each in scope.sessions for id in sessions.with_subagents(connection, user, each))
    names = (name for each in scope.projects for name in projects.names(connection, user, each))
    return Scope(tuple(ids), tuple(names), scope.before)


def ids_in(connection: Connection, user: str, scope: Scope) -> list[str]:
    """The memories that were ever in the session, and are in the project and that old."""
    condition, values = scope._replace(sessions=()).where(user)
    if scope.sessions:
        ever, own = Scope(scope.sessions).where(user)
        condition += f" AND id IN (SELECT id FROM {ALL_VERSIONS} WHERE {ever})"
        values += own
    sql = f"SELECT id FROM memories WHERE {condition} ORDER BY created_at, n"
    return [id for (id,) in connection.execute(sql, values)]


def wordings(
    connection: Connection, user: str, scope: Scope, *, history: bool, since: int = 0
) -> Iterator[Wording]:
    """What changes after `since` wrote. With `history`, earlier and forgotten versions too."""
    condition, values = scope.where(user)
    sql = f"SELECT {', '.join(Wording._fields)} FROM {{}} WHERE {condition} AND change_id > ?"
    for table in ("memories", "versions") if history else ("memories",):
        kept = "" if history else " AND status != 'forgotten'"
        yield from map(
            Wording._make, connection.execute(sql.format(table) + kept, [*values, since])
        )


def calls(connection: Connection, user: str, scope: Scope, since: int = 0) -> Iterator[StoredCall]:
    """Tool calls, with those that an undo removed."""
    condition, values = scope.where(user)
    text = "coalesce(command, '') || ' ' || coalesce(path, '') || ' ' || arguments"
    sql = (
        f"SELECT id, session_id, result_id, {text} FROM actions WHERE {condition} AND change_id > ?"
    )
    return map(StoredCall._make, connection.execute(sql, [*values, since]))


def calls_among(connection: Connection, user: str, ids: Iterable[str]) -> list[StoredCall]:
    """The calls that have one of these ids, or a result that has. They come without their text."""
    sql = "SELECT DISTINCT id, session_id, result_id, '' FROM actions "
    sql += f"WHERE user_id = ? AND (id {IN_LIST} OR result_id {IN_LIST})"
    listed = to_json(list(ids))
    return list(map(StoredCall._make, connection.execute(sql, (user, listed, listed))))


def derived(connection: Connection, user: str, ids: Iterable[str], *, history: bool) -> list[str]:
    """All that was derived from these, in any number of steps.

    With `history`, removed links count too: an undone summary still holds its sources' words.
    """
    standing = "" if history else "AND removed_by IS NULL"
    return _reached(connection, user, ids, f"kind = '{DERIVED_FROM}' {standing}")


def checkpoints_with_handoffs(
    connection: Connection, user: str, ids: Iterable[str]
) -> list[tuple[str, str]]:
    """Each checkpoint among these, with its session's handoff."""
    sql = (
        "SELECT c.id, h.id FROM memories c CROSS JOIN memories h "
        f"WHERE c.user_id = ? AND c.id {IN_LIST} AND c.key = 'checkpoint:' || c.session_id "
        "AND h.user_id = c.user_id AND h.key = 'handoff:' || c.session_id"
    )
    return connection.execute(sql, (user, to_json(list(ids)))).fetchall()


def predecessors(connection: Connection, user: str, ids: Iterable[str]) -> list[str]:
    """What these superseded, and what those did."""
    return _reached(connection, user, ids, f"kind = '{SUPERSEDED_BY}' AND removed_by IS NULL")


def _reached(connection: Connection, user: str, ids: Iterable[str], kind: str) -> list[str]:
    step = "SELECT from_id FROM {}links INDEXED BY links_by_target "
    step += f"WHERE user_id = :user AND {kind} AND to_id {{}}"
    first = step.format("", IN_LIST.replace("?", ":ids"))
    later = step.format("reached CROSS JOIN ", "= reached.id")
    sql = f"WITH RECURSIVE reached(id) AS ({first} UNION {later}) SELECT id FROM reached"
    return [id for (id,) in connection.execute(sql, {"user": user, "ids": to_json(list(ids))})]


def linked(
    connection: Connection, user: str, ids: Iterable[str], kind: str
) -> list[tuple[str, str]]:
    """Both ends of each link of that kind which starts at one of these."""
    sql = f"SELECT from_id, to_id FROM links WHERE user_id = ? AND from_id {IN_LIST} AND kind = ? "
    sql += "AND removed_by IS NULL"
    return connection.execute(sql, (user, to_json(list(ids)), kind)).fetchall()


def sessions_of(connection: Connection, user: str, ids: Iterable[str]) -> dict[str, list[str]]:
    """These memories by their sessions."""
    sql = f"SELECT session_id, id FROM memories WHERE user_id = ? AND id {IN_LIST}"
    found: dict[str, list[str]] = {}
    for session, id in connection.execute(sql, (user, to_json(list(ids)))):
        if session is not None:
            found.setdefault(session, []).append(id)
    return found


def session_size(connection: Connection, user: str, id: str) -> int:
    sql = "SELECT count(*) FROM memories WHERE user_id = ? AND session_id = ?"
    return int(connection.execute(sql, (user, id)).fetchone()[0])


def has_calls(connection: Connection, user: str, session_id: str) -> bool:
    sql = "SELECT 1 FROM actions WHERE user_id = ? AND session_id = ?"
    return connection.execute(sql, (user, session_id)).fetchone() is not None


def titles(connection: Connection, user: str) -> dict[str, str]:
    sql = "SELECT session_id, title FROM sessions WHERE user_id = ? AND title IS NOT NULL"
    return dict(connection.execute(sql, (user,)))


def sessions_in(connection: Connection, user: str, scope: Scope) -> list[str]:
    """The saved sessions of that project and age, whether they hold memories or not."""
    condition, values = scope.where(user)
    sql = "SELECT session_id FROM (SELECT user_id, session_id, project, "
    sql += f"coalesce(ended_at, started_at) AS created_at FROM sessions) s WHERE {condition}"
    return [id for (id,) in connection.execute(sql, values)]


# Erasing


def erase_memories(connection: Connection, user: str, ids: Sequence[str]) -> None:
    origins.mark_purged(connection, user, ids)
    owning = list(_tables_with(connection, "user_id", "memory_id"))
    for start in range(0, len(ids), _BATCH):
        values = (user, to_json(ids[start : start + _BATCH]))
        chosen = f"user_id = ?1 AND id {IN_LIST.replace('?', '?2')}"
        sql = f"SELECT {', '.join(keywords.Indexed._fields)}, status FROM memories WHERE {chosen}"
        rows = connection.execute(sql, values).fetchall()
        live = [keywords.Indexed(*row[:-1]) for row in rows if row[-1] == "current"]
        memories.reindex(connection, live, [])
        # A reason may name the file that a memory came from.
        changed = f"SELECT change_id FROM {ALL_VERSIONS} WHERE {chosen}"
        connection.execute(f"UPDATE changes SET reason = '' WHERE id IN ({changed})", values)
        owners = [("memories", "id"), ("versions", "id"), ("links", "from_id"), ("links", "to_id")]
        for table, column in [*owners, *((table, "memory_id") for table in owning)]:
            connection.execute(
                f"DELETE FROM {table} WHERE user_id = ? AND {column} {IN_LIST}", values
            )


def erase_title(connection: Connection, user: str, session_id: str) -> None:
    """Imports copy a conversation's title into the metadata of its turns, so it goes there too."""
    own = "user_id = ?1 AND session_id = ?2"
    saved = connection.execute(f"SELECT title FROM sessions WHERE {own}", (user, session_id))
    title = (saved.fetchone() or [None])[0]
    for table in ("memories", "versions") if title is not None else ():
        sql = f"""SELECT id, version, metadata FROM {table} WHERE user_id = ?1
            AND id IN (SELECT id FROM memories WHERE {own}) AND instr(metadata, '"title":')"""
        rows = [
            (*row[:2], json.loads(row[2])) for row in connection.execute(sql, (user, session_id))
        ]
        connection.executemany(
            f"UPDATE {table} SET metadata = ? WHERE user_id = ? AND id = ? AND version = ?",
            [
                (to_json(metadata), user, id, version)
                for id, version, metadata in rows
                if metadata.pop("title", None) == title
            ],
        )
    connection.execute(f"UPDATE sessions SET title = NULL WHERE {own}", (user, session_id))
    origins.bar(connection, user, origins.title_origin(session_id))


def erase_sessions(connection: Connection, user: str, ids: Sequence[str]) -> None:
    values = (user, to_json(ids))
    for table in _tables_with(connection, "user_id", "session_id"):
        if table != "versions":  # Those that are left belong to memories that moved elsewhere.
            sql = f"DELETE FROM {table} WHERE user_id = ? AND session_id {IN_LIST}"
            connection.execute(sql, values)
    sql = f"UPDATE sessions SET parent_id = NULL WHERE user_id = ? AND parent_id {IN_LIST}"
    connection.execute(sql, values)


def erase_from_log(connection: Connection, user: str, name: str) -> None:
    sql = (
        "UPDATE changes SET reason = CASE WHEN instr(reason, ?2) THEN '' ELSE reason END, "
        "batch = nullif(batch, ?2) WHERE user_id = ?1 AND (instr(reason, ?2) OR batch = ?2)"
    )
    connection.execute(sql, (user, name))


def erase_scope(connection: Connection, user: str, scope: Scope) -> None:
    """The scope's rows in every other table that has its columns. With no scope, all the user's."""
    condition, values = scope.where(user)
    for table in _tables_with(connection, "user_id", *scope.conditions()):
        if table not in ("memories", "versions", "sessions") or not scope.conditions():
            connection.execute(f"DELETE FROM {table} WHERE {condition}", values)


def _tables_with(connection: Connection, *columns: str) -> Iterator[str]:
    """Found by their columns, so that a new table cannot be left out of a purge."""
    return (table for table, names in tables(connection).items() if set(columns) <= set(names))


# The job


def record_purge(connection: Connection, user: str, now: datetime) -> None:
    """Clear the indexes of what was erased, and count the purge so that caches are dropped."""
    keywords.optimize(connection)
    outbox.purge(connection, user)
    shared_files.erase_trajectories(connection, user_hash(user))
    connection.execute(
        "INSERT INTO purges VALUES (?, 1, ?) "
        "ON CONFLICT (owner) DO UPDATE SET count = purges.count + 1, at = excluded.at",
        (user_hash(user), to_micros(now)),
    )


def save_job(connection: Connection, job: PurgeJob) -> None:
    connection.execute(
        "INSERT INTO unfinished_purges VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (owner, id) DO UPDATE SET steps_done = excluded.steps_done",
        job,
    )


def end_job(connection: Connection, job: PurgeJob) -> None:
    connection.execute("DELETE FROM unfinished_purges WHERE owner = ? AND id = ?", job[:2])


def unfinished(connection: Connection) -> list[PurgeJob]:
    """Every user's."""
    sql = f"SELECT {', '.join(PurgeJob._fields)} FROM unfinished_purges"
    return list(map(PurgeJob._make, connection.execute(sql)))
