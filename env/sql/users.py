"""Statements about users as wholes: their sizes, their spend on models, and who reads whom."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from rlm_memory.budget import Usage
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import from_micros, to_micros


class Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0.0


class BillKey(NamedTuple):
    user: str
    at: datetime
    id: str
    model: str


def save_call(
    connection: Connection, call: BillKey, bill: Usage, held: Amount, awaited_until: datetime
) -> None:
    values = {
        "calls": bill.calls,
        "input_tokens": bill.input_tokens,
        "output_tokens": bill.output_tokens,
        "cost": float(bill.cost),
        "estimated": int(bill.estimated),
        "held_tokens": int(held.tokens),
        "held_cost": float(held.cost),
        "awaited_until": to_micros(awaited_until),
    }
    connection.execute(
        f"INSERT INTO spend (user_id, at, id, model, {', '.join(values)}) "
        f"VALUES (?, ?, ?, ?{', ?' * len(values)}) ON CONFLICT (user_id, at, id) DO UPDATE SET "
        + ", ".join(f"{name} = excluded.{name}" for name in values),
        (call.user, to_micros(call.at), call.id, call.model, *values.values()),
    )


def charged(
    connection: Connection, user: str, since: datetime, now: datetime
) -> tuple[Amount, Amount]:
    """All that counts against a limit, and the part of it that calls in flight hold."""
    sql = (
        "SELECT sum(input_tokens + output_tokens + held_tokens), sum(cost + held_cost), "
        "sum(CASE WHEN awaited_until > ?3 THEN held_tokens END), "
        "sum(CASE WHEN awaited_until > ?3 THEN held_cost END) "
        "FROM spend WHERE user_id = ?1 AND at >= ?2"
    )
    row = connection.execute(sql, (user, to_micros(since), to_micros(now))).fetchone()
    sums = [float(value or 0) for value in row]
    return Amount(*sums[:2]), Amount(*sums[2:])


def spend(
    connection: Connection, user: str | None, since: datetime | None
) -> Iterator[tuple[str, str, Usage]]:
    """Each user's use of each model. With None, every user's."""
    sql = (
        "SELECT user_id, model, sum(calls), sum(input_tokens), sum(output_tokens), sum(cost), "
        f"max(estimated) FROM spend WHERE {'user_id = ? AND ' * (user is not None)}at >= ? "
        "AND calls > 0 GROUP BY user_id, model"
    )
    values = (*([] if user is None else [user]), to_micros(since) if since else 0)
    for name, model, calls, sent, received, cost, estimated in connection.execute(sql, values):
        yield name, model, Usage(int(calls), int(sent), int(received), cost, 0, bool(estimated))


def sizes(connection: Connection) -> dict[str, tuple[int, int]]:
    """Each user's current memories, and the characters in all of theirs, in use or not."""
    sql = (
        "SELECT user_id, sum(CASE WHEN status = 'current' THEN 1 ELSE 0 END), "
        "sum(length(content)) FROM memories GROUP BY user_id"
    )
    return {user: (int(count), int(size)) for user, count, size in connection.execute(sql)}


def last_active(connection: Connection) -> dict[str, datetime]:
    """When each user last stored a memory, used one, or called a model."""
    sql = (
        "SELECT user_id, max(at) FROM ("
        "SELECT user_id, max(recorded_at) AS at FROM memories GROUP BY user_id UNION ALL "
        "SELECT user_id, max(last_accessed) FROM memories GROUP BY user_id UNION ALL "
        "SELECT user_id, max(at) FROM changes WHERE batch IS NULL "
        "AND action NOT IN ('expire', 'purge') GROUP BY user_id UNION ALL "
        "SELECT user_id, max(at) FROM spend GROUP BY user_id) AS times GROUP BY user_id"
    )
    return {user: from_micros(at) for user, at in connection.execute(sql)}


def readers(connection: Connection, owner: str) -> list[str]:
    sql = "SELECT reader FROM readers WHERE owner = ?"
    return [reader for (reader,) in connection.execute(sql, (owner,))]


def is_reader(connection: Connection, owner: str, reader: str) -> bool:
    sql = "SELECT 1 FROM readers WHERE owner = ? AND reader = ?"
    return connection.execute(sql, (owner, reader)).fetchone() is not None


def add_reader(connection: Connection, owner: str, reader: str) -> None:
    connection.execute("INSERT INTO readers VALUES (?, ?) ON CONFLICT DO NOTHING", (owner, reader))
