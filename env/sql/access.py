"""What the servers of one database share: tokens, idempotency keys, hooks' state, cursors."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rlm_memory.env.filters import Filters
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import COLUMNS, to_memory, to_micros, where
from rlm_memory.memory import Memory


class TokenRow(NamedTuple):
    user_id: str
    digest: str
    label: str
    read_only: int
    shared: str
    writable: str
    issued_at: int
    expires_at: int | None


_TOKENS = f"SELECT {', '.join(TokenRow._fields)} FROM access_tokens"


def save_token(connection: Connection, row: TokenRow) -> None:
    sql = "INSERT INTO access_tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    connection.execute(sql, tuple(row))


def token(connection: Connection, digest: str) -> TokenRow | None:
    row = connection.execute(f"{_TOKENS} WHERE digest = ?", (digest,)).fetchone()
    return None if row is None else TokenRow(*row)


def tokens(connection: Connection) -> list[TokenRow]:
    """Every user's."""
    return [TokenRow(*row) for row in connection.execute(f"{_TOKENS} ORDER BY issued_at, digest")]


def delete_token(connection: Connection, row: TokenRow) -> None:
    sql = "DELETE FROM access_tokens WHERE user_id = ? AND digest = ?"
    connection.execute(sql, (row.user_id, row.digest))


# Idempotency keys


def claim_key(
    connection: Connection, user: str, digest: str, request: str, shares: bool, now: datetime
) -> tuple[str, str | None] | None:
    """None if the key was new. Otherwise the request that first used it, and the reply."""
    sql = "INSERT INTO idempotency_keys VALUES (?, ?, ?, NULL, ?, ?) ON CONFLICT DO NOTHING"
    if connection.execute(sql, (user, digest, request, int(shares), to_micros(now))).rowcount:
        return None
    sql = "SELECT request, reply FROM idempotency_keys WHERE user_id = ? AND digest = ?"
    first, reply = connection.execute(sql, (user, digest)).fetchone()
    return first, reply


def save_reply(connection: Connection, user: str, digest: str, reply: str) -> None:
    """Unless a purge came in between, since the reply may hold what it erased."""
    sql = "UPDATE idempotency_keys SET reply = ? WHERE user_id = ? AND digest = ? AND request != ''"
    connection.execute(sql, (reply, user, digest))


def release_key(connection: Connection, user: str, digest: str) -> None:
    sql = "DELETE FROM idempotency_keys WHERE user_id = ? AND digest = ?"
    connection.execute(sql, (user, digest))


def expire_keys(connection: Connection, user: str, before: datetime) -> None:
    sql = "DELETE FROM idempotency_keys WHERE user_id = ? AND used_at < ?"
    connection.execute(sql, (user, to_micros(before)))


def erase_replies(connection: Connection, user: str) -> None:
    sql = "UPDATE idempotency_keys SET request = '', reply = NULL WHERE user_id = ? OR shares = 1"
    connection.execute(sql, (user,))


# The state of hooks


def hook_state(connection: Connection, user: str, session_id: str) -> str | None:
    sql = "SELECT state FROM hook_states WHERE user_id = ? AND session_id = ?"
    row = connection.execute(sql, (user, session_id)).fetchone()
    return None if row is None else str(row[0])


def save_hook_state(
    connection: Connection, user: str, session_id: str, state: str, now: datetime
) -> None:
    connection.execute(
        "INSERT INTO hook_states VALUES (?, ?, ?, ?) ON CONFLICT (user_id, session_id) "
        "DO UPDATE SET state = excluded.state, saved_at = excluded.saved_at",
        (user, session_id, state, to_micros(now)),
    )


def expire_hook_states(connection: Connection, user: str, before: datetime) -> None:
    sql = "DELETE FROM hook_states WHERE user_id = ? AND saved_at < ?"
    connection.execute(sql, (user, to_micros(before)))


# Cursors


def page(
    connection: Connection, filters: Filters, after: Sequence[int], newest: bool, limit: int
) -> list[tuple[Memory, int]]:
    """Memories with their row numbers. `after` is a `created_at` and a row number, or empty."""
    condition, values = where(filters)
    beyond, way = ("<", "DESC") if newest else (">", "ASC")
    if after:
        condition += f" AND (created_at, n) {beyond} (?, ?)"
    sql = f"SELECT {COLUMNS}, n FROM memories WHERE {condition} "
    sql += f"ORDER BY created_at {way}, n {way} LIMIT ?"
    return [(to_memory(row), row[-1]) for row in connection.execute(sql, (*values, *after, limit))]
