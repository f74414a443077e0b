"""Which origins have been stored, so that importing or capturing again adds nothing."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import IN_LIST, to_json


def holder(connection: Connection, user: str, origin: str) -> str | None:
    """The id of the memory that holds `origin`: empty if it was purged, None if it is new."""
    sql = "SELECT holder FROM origins WHERE user_id = ? AND digest = ?"
    row = connection.execute(sql, (user, _digest(origin))).fetchone()
    return None if row is None else row[0] or ""


def claim(connection: Connection, user: str, origin: str, id: str, change_id: int) -> None:
    sql = "INSERT INTO origins VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    connection.execute(sql, (user, _digest(origin), id, change_id))


def release(connection: Connection, user: str, change_id: int) -> None:
    """Let what an undone change brought in be brought in again."""
    sql = "DELETE FROM origins WHERE user_id = ? AND change_id = ? AND holder IS NOT NULL"
    connection.execute(sql, (user, change_id))


def mark_purged(connection: Connection, user: str, ids: Iterable[str]) -> None:
    """Keep these memories' origins with no holder, so that they are not stored again."""
    sql = f"UPDATE origins SET holder = NULL WHERE user_id = ? AND holder {IN_LIST}"
    connection.execute(sql, (user, to_json(list(ids))))


def bar(connection: Connection, user: str, origin: str) -> None:
    """Record an origin as purged, though no memory ever held it."""
    sql = "INSERT INTO origins VALUES (?, ?, NULL, 0) ON CONFLICT DO NOTHING"
    connection.execute(sql, (user, _digest(origin)))


def title_origin(session_id: str) -> str:
    return f"title of {session_id}"


@lru_cache(maxsize=1)  # A new origin is looked up, and then claimed.
def _digest(origin: str) -> bytes:
    return hashlib.blake2b(origin.encode(), digest_size=16).digest()
