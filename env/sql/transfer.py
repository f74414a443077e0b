"""Raw access to what a lossless export carries from one store to another."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import COLUMNS, from_micros, to_memory
from rlm_memory.env.sql.sessions import SESSION_FIELDS
from rlm_memory.memory import Memory

_KEPT = "(:forgotten = 1 OR m.status != 'forgotten')"


def all_memories(connection: Connection, user: str, forgotten: bool) -> Iterator[Memory]:
    """In the order in which they were stored, so that an import keeps it."""
    sql = f"SELECT {COLUMNS} FROM memories m WHERE +user_id = :user AND {_KEPT} ORDER BY n"
    return map(to_memory, connection.execute(sql, {"user": user, "forgotten": forgotten}))


def count(connection: Connection, user: str, forgotten: bool) -> int:
    sql = f"SELECT count(*) FROM memories m WHERE user_id = :user AND {_KEPT}"
    return int(connection.execute(sql, {"user": user, "forgotten": forgotten}).fetchone()[0])


def current_by_place(connection: Connection, user: str) -> Iterator[Memory]:
    """By pool, and within it each session's turns together and in order."""
    sql = (
        f"SELECT {COLUMNS} FROM memories WHERE user_id = ? AND status = 'current' "
        "ORDER BY pool NULLS FIRST, seq IS NOT NULL, session_id NULLS FIRST, seq, n"
    )
    return map(to_memory, connection.execute(sql, (user,)))


def links_from(connection: Connection, user: str, id: str, forgotten: bool) -> list[list[str]]:
    """The kind and the target of each link that leads to a memory which is exported too."""
    sql = (
        "SELECT kind, to_id FROM links l "
        "CROSS JOIN memories m ON m.user_id = :user AND m.id = to_id "
        f"WHERE l.user_id = :user AND from_id = :id AND removed_by IS NULL AND {_KEPT} "
        "ORDER BY kind, to_id"
    )
    rows = connection.execute(sql, {"user": user, "id": id, "forgotten": forgotten})
    return list(map(list, rows))


def saved_sessions(
    connection: Connection, user: str, id: str | None = None
) -> Iterator[dict[str, Any]]:
    """Only the fields that were set, without those that are computed from the turns."""
    sql = f"SELECT session_id, {', '.join(SESSION_FIELDS)} FROM sessions WHERE user_id = :user"
    sql += " ORDER BY rowid" if id is None else " AND session_id = :id"
    for row in connection.execute(sql, {"user": user, "id": id}):
        session = dict(zip(("id", *SESSION_FIELDS), row, strict=True))
        session["metadata"] = json.loads(session["metadata"]) or None
        yield {
            name: from_micros(value).isoformat() if name.endswith("_at") else value
            for name, value in session.items()
            if value is not None
        }


def unimplied_origins(connection: Connection, user: str, forgotten: bool) -> Iterator[list[str]]:
    """The hash and holder of each origin that no exported memory's own field stands for.

    They are those of duplicates, of earlier versions, and of what was forgotten or purged.
    """
    sql = (
        "SELECT digest, coalesce(holder, 'purged') FROM origins o "
        "LEFT JOIN memories m ON m.user_id = o.user_id AND m.id = holder WHERE o.user_id = :user "
        f"AND (m.origin IS NULL OR NOT {_KEPT} OR holder IN "
        "(SELECT holder FROM origins WHERE user_id = :user GROUP BY holder HAVING count(*) > 1))"
    )
    rows = connection.execute(f"{sql} ORDER BY digest", {"user": user, "forgotten": forgotten})
    return ([digest.hex(), holder] for digest, holder in rows)


def unknown_origins(connection: Connection, user: str, holders: Mapping[bytes, str]) -> list[bytes]:
    sql = "SELECT 1 FROM origins WHERE user_id = ? AND digest = ?"
    return [each for each in holders if not connection.execute(sql, (user, each)).fetchone()]


def claim_hashed(connection: Connection, user: str, digest: bytes, id: str, change_id: int) -> None:
    connection.execute(
        "INSERT INTO origins VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (user, digest, id, change_id),
    )


def settle_links(
    connection: Connection, user: str, batch: str, local_ids: Mapping[str, str]
) -> None:
    """Point a batch's links at memories that were here already, and drop those left dangling."""
    own = "user_id = :user AND change_id IN "
    own += "(SELECT id FROM changes WHERE user_id = :user AND batch = :batch)"
    connection.executemany(
        f"UPDATE links INDEXED BY links_by_target SET to_id = :local WHERE to_id = :id AND {own} "
        "AND NOT EXISTS (SELECT 1 FROM links o WHERE o.user_id = :user "
        "AND o.from_id = links.from_id AND o.kind = links.kind AND o.to_id = :local)",
        (
            {"user": user, "batch": batch, "id": id, "local": local}
            for id, local in local_ids.items()
        ),
    )
    connection.execute(
        f"DELETE FROM links WHERE {own} AND (from_id = to_id OR NOT EXISTS "
        "(SELECT 1 FROM memories m WHERE m.user_id = :user AND m.id = to_id))",
        {"user": user, "batch": batch},
    )
