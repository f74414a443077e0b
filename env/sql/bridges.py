"""What hosts need of the database: the turns that capture left out, and ranges of keys."""

import hashlib
from collections.abc import Iterable

from rlm_memory.env.sql import origins
from rlm_memory.env.sql.database import Connection


def is_new(connection: Connection, user: str, origin: str) -> bool:
    """Whether a turn was neither stored nor left out."""
    stored = origins.holder(connection, user, origin) is not None
    return not (stored or was_skipped(connection, user, origin))


def was_skipped(connection: Connection, user: str, origin: str) -> bool:
    sql = "SELECT 1 FROM capture_skips WHERE user_id = ? AND digest = ?"
    return connection.execute(sql, (user, _digest(origin))).fetchone() is not None


def skip(connection: Connection, user: str, skipped: Iterable[str]) -> None:
    sql = "INSERT INTO capture_skips VALUES (?, ?) ON CONFLICT DO NOTHING"
    connection.executemany(sql, ((user, _digest(origin)) for origin in skipped))


def keys_under(connection: Connection, user: str, prefix: str) -> list[str]:
    """The current memories' keys that start with `prefix`, oldest first. It must end in ASCII."""
    sql = (
        "SELECT key FROM memories INDEXED BY memories_by_key WHERE user_id = ? "
        "AND key >= ? AND key < ? AND status = 'current' ORDER BY n"
    )
    beyond = prefix[:-1] + chr(ord(prefix[-1]) + 1)
    return [key for (key,) in connection.execute(sql, (user, prefix, beyond))]


def _digest(origin: str) -> bytes:
    return hashlib.blake2b(origin.encode(), digest_size=12).digest()
