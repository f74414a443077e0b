"""Finds the memories whose time is up, by their own expiry or by their type's retention."""

from collections.abc import Mapping
from datetime import datetime

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import from_micros, to_micros

_EXPIRING = "user_id = ? AND expires_at IS NOT NULL AND status != 'forgotten'"
_RETAINED = (
    "user_id = ? AND type = ? AND expires_at IS NULL AND pinned = 0 AND status != 'forgotten'"
)
_DAY = 86_400_000_000


def any_expiring(connection: Connection, user: str) -> bool:
    sql = f"SELECT 1 FROM memories WHERE {_EXPIRING} ORDER BY expires_at LIMIT 1"
    return connection.execute(sql, (user,)).fetchone() is not None


def due(
    connection: Connection, user: str, now: datetime, retention: Mapping[str, float], limit: int
) -> list[tuple[str, datetime]]:
    """Up to `limit` ids, each with the instant at which its time was up. Retention is in days."""
    sql = f"SELECT id, expires_at FROM memories WHERE {_EXPIRING} AND expires_at <= ? "
    sql += "ORDER BY expires_at LIMIT ?"
    rows = connection.execute(sql, (user, to_micros(now), limit)).fetchall()
    sql = f"SELECT id, created_at FROM memories WHERE {_RETAINED} AND created_at <= ? "
    sql += "ORDER BY created_at LIMIT ?"
    for kind, days in retention.items():
        period = int(days * _DAY)
        old = connection.execute(sql, (user, kind, to_micros(now) - period, limit - len(rows)))
        rows += [(id, created_at + period) for id, created_at in old]
    return [(id, from_micros(at)) for id, at in rows]
