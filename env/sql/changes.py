"""The log of changes."""

from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import NO_LIMIT, inserted
from rlm_memory.env.sql.rows import from_micros, to_micros
from rlm_memory.home import user_hash
from rlm_memory.memory import Change, Revision

_WRITTEN_BY = (
    "SELECT id FROM memories WHERE user_id = :user AND change_id = {0} "
    "UNION SELECT id FROM versions WHERE user_id = :user AND change_id = {0}"
)


def begin(
    connection: Connection, user: str, at: datetime, action: str, reason: str, batch: str | None
) -> int:
    sql = "INSERT INTO changes (user_id, at, action, reason, batch) VALUES (?, ?, ?, ?, ?)"
    return inserted(connection, sql, (user, to_micros(at), action, reason, batch), "id") or 0


def revision(connection: Connection, user: str) -> Revision:
    sql = (
        "SELECT (SELECT coalesce(max(id), 0) FROM changes WHERE user_id = ?), "
        "(SELECT coalesce(sum(count), 0) FROM purges WHERE owner IN (?, '*'))"
    )
    return Revision(*connection.execute(sql, (user, user_hash(user))).fetchone())


def select(
    connection: Connection,
    user: str,
    *,
    id: int | None = None,
    batch: str | None = None,
    memory_id: str | None = None,
    limit: int | None = None,
) -> list[Change]:
    """Newest first."""
    conditions = {
        "c.id = :id": id,
        "batch = :batch": batch,
        "c.id IN (SELECT change_id FROM versions WHERE user_id = :user AND id = :memory "
        "UNION SELECT change_id FROM memories WHERE user_id = :user AND id = :memory)": memory_id,
    }
    extra = "".join(f" AND {sql}" for sql, value in conditions.items() if value is not None)
    rows = connection.execute(
        "SELECT c.id, at, action, reason, batch, undone_by, "
        f"(SELECT count(*) FROM ({_WRITTEN_BY.format('c.id')}) w) "
        f"FROM changes c WHERE user_id = :user{extra} ORDER BY c.id DESC LIMIT :limit",
        {
            "user": user,
            "id": id,
            "batch": batch,
            "memory": memory_id,
            "limit": NO_LIMIT if limit is None else limit,
        },
    )
    return [Change(row[0], from_micros(row[1]), *row[2:]) for row in rows]


def action_of(connection: Connection, change_id: int) -> str | None:
    row = connection.execute("SELECT action FROM changes WHERE id = ?", (change_id,)).fetchone()
    return str(row[0]) if row else None


class Written(NamedTuple):
    """A memory that a change wrote, as it stands now. `linked` says that a link leads to it."""

    id: str
    added: bool
    status: str
    linked: bool


def written_by(connection: Connection, user: str, change_id: int) -> list[Written]:
    first = "SELECT change_id FROM versions WHERE user_id = :user AND id = m.id ORDER BY version"
    link = "SELECT 1 FROM links INDEXED BY links_by_target WHERE user_id = :user AND to_id = m.id"
    sql = (
        f"SELECT m.id, coalesce(({first} LIMIT 1), m.change_id) = :id, status, EXISTS ({link}) "
        f"FROM ({_WRITTEN_BY.format(':id')}) w "
        "CROSS JOIN memories m WHERE m.user_id = :user AND m.id = w.id"
    )
    return list(map(Written._make, connection.execute(sql, {"user": user, "id": change_id})))


def mark_undone(connection: Connection, change_id: int, by: int) -> None:
    connection.execute("UPDATE changes SET undone_by = ? WHERE id = ?", (by, change_id))
    # Undoing an undo puts the first change back in force.
    connection.execute(
        "UPDATE changes SET undone_by = NULL WHERE undone_by = ?1 "
        "AND user_id = (SELECT user_id FROM changes WHERE id = ?1)",
        (change_id,),
    )
