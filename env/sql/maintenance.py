"""What maintenance reads and keeps: the notes, their topics, and its marks and queues."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.sql import projects
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import GREATEST, NO_LIMIT
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, from_micros, to_json, to_memory, to_micros
from rlm_memory.memory import Link, Memory

_IS_NOTE = "type NOT IN ('episode', 'tool_result') AND seq IS NULL AND status = 'current'"
NOTES = f"memories INDEXED BY notes_by_type WHERE user_id = ? AND {_IS_NOTE}"

_USED = f"{GREATEST}(recorded_at, coalesce(last_accessed, recorded_at))"
_WRITTEN_BY = """SELECT id FROM memories INDEXED BY memories_by_change
    WHERE user_id = :user AND change_id IN ({0}) UNION
    SELECT id FROM versions INDEXED BY versions_by_change
    WHERE user_id = :user AND change_id IN ({0})"""


def select(
    connection: Connection,
    user: str,
    types: Iterable[str],
    *,
    project: str | None = None,
    general: bool = True,
    limit: int = NO_LIMIT,
    by_importance: bool = False,
    between: tuple[datetime, datetime] | None = None,
) -> list[Memory]:
    """Trusted notes, newest or most important first, of `project` and, if `general`, of none."""
    order = f"{'importance DESC, ' * by_importance}created_at DESC, n DESC"
    start, end = map(to_micros, between) if between else (-(2**62), 2**62)
    unset = project if general else ""
    names = projects.names_as_list(connection, user, project)
    rows = connection.execute(
        f"""SELECT {COLUMNS} FROM memories WHERE n IN (
            SELECT n FROM {NOTES} AND type {IN_LIST} AND created_at BETWEEN ? AND ?
            AND (? IS NULL OR coalesce(project, ?) {IN_LIST}) ORDER BY {order} LIMIT ?
        ) AND trusted != 0 ORDER BY {order}""",
        (user, to_json(list(types)), start, end, project, unset, names, limit),
    )
    return list(map(to_memory, rows))


def pinned(connection: Connection, user: str, limit: int) -> list[Memory]:
    """Newest first. The plus keeps the planner on the index of pinned memories."""
    sql = f"SELECT {COLUMNS} FROM memories WHERE user_id = ? AND pinned = 1 AND status = 'current' "
    sql += "ORDER BY +created_at DESC LIMIT ?"
    return list(map(to_memory, connection.execute(sql, (user, limit))))


def types(connection: Connection, user: str) -> list[str]:
    sql = f"SELECT DISTINCT type FROM {NOTES} ORDER BY type"
    return [kind for (kind,) in connection.execute(sql, (user,))]


def triggers(connection: Connection, user: str) -> list[tuple[str, str]]:
    """The id of each memory that has triggers, with each of them."""
    rows = connection.execute(
        """SELECT id, metadata FROM memories INDEXED BY memories_with_triggers
        WHERE user_id = ? AND instr(metadata, '"triggers":') AND status = 'current' ORDER BY n""",
        (user,),
    )
    found = ((id, json.loads(metadata).get("triggers")) for id, metadata in rows)
    return [
        (id, trigger)
        for id, given in found
        for trigger in (given if isinstance(given, list) else [given])
        if isinstance(trigger, str)
    ]


def ids(connection: Connection, user: str, tag: str | None = None) -> list[str]:
    """Of the trusted notes, or of those with `tag`."""
    sql = f"SELECT id FROM {NOTES} AND trusted != 0 AND instr(tags, ?)"
    return [id for (id,) in connection.execute(sql, (user, to_json(tag) if tag else "["))]


class Mark(NamedTuple):
    at: datetime
    change: int


class TierRow(NamedTuple):
    """What the tier rules know of a memory."""

    id: str
    version: int
    type: str
    tier: str
    pool: str | None
    project: str | None
    source: str | None
    tags_json: str
    importance: float
    pinned: bool
    used: int
    """Differs once the memory has been used again."""
    idle_days: float
    """Since it was last used, or since its last change if a person made that."""
    n: int

    @property
    def tags(self) -> list[str]:
        return [] if self.tags_json == "[]" else list(json.loads(self.tags_json))


class Group(NamedTuple):
    """How many memories share these values."""

    status: str
    type: str
    tier: str
    pool: str | None
    importance: float
    memories: int


def marks(connection: Connection, user: str) -> dict[str, Mark]:
    sql = "SELECT step, at, change_id FROM upkeep_marks WHERE user_id = ?"
    return {row[0]: Mark(from_micros(row[1]), row[2]) for row in connection.execute(sql, (user,))}


def set_mark(connection: Connection, user: str, step: str, mark: Mark) -> None:
    sql = "INSERT INTO upkeep_marks VALUES (?, ?, ?, ?) ON CONFLICT (user_id, step) "
    sql += "DO UPDATE SET at = excluded.at, change_id = excluded.change_id"
    connection.execute(sql, (user, step, to_micros(mark.at), mark.change))


def notes_written_since(
    connection: Connection, user: str, change: int, ignoring: Sequence[str]
) -> list[str]:
    """Trusted notes that a change after `change` wrote, other than by the actions in `ignoring`.

    They come in the order in which they happened.
    """
    order = "AND trusted != 0 ORDER BY valid_from, n"
    if not change:
        return [id for (id,) in connection.execute(f"SELECT id FROM {NOTES} {order}", (user,))]
    later = (
        "SELECT id FROM changes WHERE user_id = :user AND id > :change "
        "AND action NOT IN (SELECT value FROM json_each(:ignoring))"
    )
    rows = connection.execute(
        "SELECT id FROM memories INDEXED BY memories_by_id WHERE user_id = :user "
        f"AND id IN ({_WRITTEN_BY.format(later)}) AND {_IS_NOTE} {order}",
        {"user": user, "change": change, "ignoring": to_json(ignoring)},
    )
    return [id for (id,) in rows]


def user_turns_after(
    connection: Connection, user: str, position: tuple[int, int], limit: int
) -> list[Stored]:
    """The user's own trusted turns, in the order of (change, number) from after `position`."""
    rows = connection.execute(
        f"""SELECT {COLUMNS}, n, change_id FROM memories
        WHERE user_id = ? AND change_id >= ? AND (change_id, n) > (?, ?) AND status = 'current'
        AND trusted != 0 AND type = 'episode'
        AND coalesce(role, lower(speaker)) IN ('user', 'human')
        ORDER BY change_id, n LIMIT ?""",
        (user, position[0], *position, limit),
    )
    return [Stored(to_memory(row), *row[-2:]) for row in rows]


def number(connection: Connection, user: str, id: str) -> int:
    sql = "SELECT coalesce(max(n), 0) FROM memories WHERE user_id = ? AND id = ?"
    return int(connection.execute(sql, (user, id)).fetchone()[0])


def overruled(connection: Connection, user: str, action: str) -> set[str]:
    """The memories on which `action` was undone."""
    undone = "SELECT id FROM changes WHERE user_id = :user AND action = :action "
    undone += "AND undone_by IS NOT NULL"
    rows = connection.execute(_WRITTEN_BY.format(undone), {"user": user, "action": action})
    return {id for (id,) in rows}


def restored(connection: Connection, user: str) -> set[str]:
    """The memories that were superseded until someone restored them."""
    rows = connection.execute(
        "SELECT from_id FROM links l CROSS JOIN changes c ON c.id = removed_by "
        "WHERE l.user_id = ? AND kind = 'superseded_by' AND action IN ('restore', 'undo')",
        (user,),
    )
    return {id for (id,) in rows}


def ever_linked(connection: Connection, user: str, one: str, other: str) -> bool:
    """Removed links count: what someone has undone is not done again."""
    sql = "SELECT 1 FROM links WHERE user_id = ? AND from_id = ? AND +to_id = ?"
    ends = ((user, one, other), (user, other, one))
    return any(connection.execute(sql, each).fetchone() for each in ends)


def restate(connection: Connection, user: str, id: str, at: datetime) -> None:
    sql = "INSERT INTO restatements VALUES (?, ?, ?, (SELECT max(n) FROM memories)) "
    sql += "ON CONFLICT (user_id, memory_id) DO UPDATE SET at = excluded.at, n = excluded.n"
    connection.execute(sql, (user, id, to_micros(at)))


def restated_after(connection: Connection, user: str, id: str, other: str) -> datetime | None:
    """When `id` was said again, if that was after `other` happened and was last said."""
    row = connection.execute(
        "SELECT at FROM restatements r CROSS JOIN memories m ON m.user_id = r.user_id AND id = ? "
        "WHERE r.user_id = ? AND memory_id = ? AND r.n >= m.n AND at >= valid_from "
        "AND NOT EXISTS (SELECT 1 FROM restatements o WHERE o.user_id = r.user_id "
        "AND o.memory_id = m.id AND o.at > r.at)",
        (other, user, id),
    ).fetchone()
    return from_micros(row[0]) if row else None


def open_conflicts(connection: Connection, user: str) -> list[tuple[Link, str]]:
    """The flags on pairs that are both still current, oldest first, with their reasons."""
    current = (
        "EXISTS (SELECT 1 FROM memories WHERE user_id = ?1 AND id = {} AND status = 'current')"
    )
    rows = connection.execute(
        "SELECT from_id, kind, to_id, reason FROM links l CROSS JOIN changes c ON c.id = change_id "
        "WHERE l.user_id = ?1 AND kind = 'conflicts_with' AND removed_by IS NULL "
        f"AND {current.format('from_id')} AND {current.format('to_id')} ORDER BY c.id",
        (user,),
    )
    return [(Link(*row[:3]), row[3]) for row in rows]


def add_topics(connection: Connection, user: str, notes: Iterable[tuple[int, Memory, int]]) -> None:
    """Each of `notes` is a topic, a note on it, and that note's number."""
    # Adding the number keeps in order the notes of one batch, which share their time.
    rows = [(topic, to_micros(note.valid_from) + n, note.id) for topic, note, n in notes]
    sql = "INSERT INTO note_topics VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    connection.executemany(sql, ((user, *row) for row in sorted(rows)))


def on_topic(connection: Connection, user: str, topic: int, limit: int) -> list[str]:
    """The latest notes on a topic, whatever has become of them since."""
    rows = connection.execute(
        "SELECT memory_id FROM note_topics WHERE user_id = ? AND topic = ? "
        "ORDER BY valid_from DESC LIMIT ?",
        (user, topic, limit),
    )
    return [id for (id,) in rows]


def enqueue(connection: Connection, user: str, step: str, ids: Iterable[str]) -> None:
    sql = "INSERT INTO upkeep_queue VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    connection.executemany(sql, ((user, step, id) for id in ids))


def queued(connection: Connection, user: str, step: str, limit: int) -> list[str]:
    """Newest first."""
    rows = connection.execute(
        "SELECT memory_id FROM upkeep_queue q CROSS JOIN memories m ON m.user_id = q.user_id "
        "AND id = memory_id WHERE q.user_id = ? AND step = ? ORDER BY n DESC LIMIT ?",
        (user, step, limit),
    )
    return [id for (id,) in rows]


def dequeue(connection: Connection, user: str, step: str, ids: Iterable[str]) -> None:
    sql = f"DELETE FROM upkeep_queue WHERE user_id = ? AND step = ? AND memory_id {IN_LIST}"
    connection.execute(sql, (user, step, to_json(list(ids))))


def for_tiering(connection: Connection, user: str, now: datetime) -> Iterator[TierRow]:
    """The hot and warm memories, and the cold ones that were used since they went cold."""
    rows = connection.execute(
        f"""SELECT m.id, version, type, tier, pool, project, source, tags, importance, pinned,
            {_USED},
            (? - {GREATEST}({_USED}, CASE WHEN action IN ('update', 'restore', 'undo')
                THEN updated_at ELSE 0 END)) / CAST(864e8 AS REAL),
            n
        FROM memories m NOT INDEXED LEFT JOIN changes c ON c.id = change_id
        WHERE m.user_id = ? AND status = 'current'
        AND (tier != 'cold' OR last_accessed >= updated_at)""",
        (to_micros(now), user),
    )
    return map(TierRow._make, rows)


def unchanged(connection: Connection, rows: Sequence[TierRow]) -> list[TierRow]:
    """Those of `rows` that have been neither edited nor used since they were read."""
    sql = f"SELECT n, version, {_USED} FROM memories WHERE n {IN_LIST}"
    now = set(connection.execute(sql, (to_json([row.n for row in rows]),)))
    return [row for row in rows if (row.n, row.version, row.used) in now]


def retier(connection: Connection, ns: list[int], tier: str, at: datetime, change_id: int) -> None:
    """A new version of each memory, as `Writer.revise` would write it, at a tenth of the cost.

    No index or fingerprint depends on the tier.
    """
    connection.execute(
        f"INSERT INTO versions ({COLUMNS}, change_id) "
        f"SELECT {COLUMNS}, change_id FROM memories WHERE n {IN_LIST}",
        (to_json(ns),),
    )
    connection.execute(
        "UPDATE memories SET tier = ?, version = version + 1, updated_at = ?, change_id = ? "
        f"WHERE n {IN_LIST}",
        (tier, to_micros(at), change_id, to_json(ns)),
    )


def census(connection: Connection, user: str) -> list[Group]:
    sql = (
        "SELECT status, type, tier, pool, importance, count(*) FROM memories NOT INDEXED "
        "WHERE user_id = ? GROUP BY 1, 2, 3, 4, 5"
    )
    return list(map(Group._make, connection.execute(sql, (user,))))


def captured_since(connection: Connection, user: str, since: int) -> list[str]:
    """The current turns from hosts that were written after the change `since`."""
    sql = (
        "SELECT id FROM memories WHERE user_id = ? AND change_id > ? AND status = 'current' "
        "AND seq IS NOT NULL AND source IN ('claude-code', 'openclaw', 'langgraph', 'agent') "
        "AND origin IS NOT NULL ORDER BY n"
    )
    return [id for (id,) in connection.execute(sql, (user, since))]
