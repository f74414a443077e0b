"""What ranking reads of the memories that a search has turned up."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rlm_memory.env.filters import Filters
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import either, on_sqlite
from rlm_memory.env.sql.rows import COLUMNS, IN_LIST, to_fields, to_micros, where

# CROSS JOIN fixes the order: left alone, SQLite walks the user's whole index instead.
_LISTED = either(
    "(SELECT value AS listed FROM json_each(?)) CROSS JOIN memories ON memories.n = listed",
    "unnest(CAST(@? AS bigint[])) listed, "
    "LATERAL (SELECT * FROM memories WHERE n = listed OFFSET 0) memories",
)
_AS_JSON = either("json_group_array(n)", "coalesce(json_agg(n)::text, '[]')")
_FEATURES = """n, session_id, seq, speaker, lower(coalesce(role, speaker)), created_at / 1e6,
    tier, length(substr(content, 1, 50000)), substr(content, 1, 300)"""


class Features(NamedTuple):
    """As much of a memory as ranking needs."""

    n: int
    session_id: str | None
    seq: int | None
    speaker: str | None
    role: str | None
    timestamp: float
    """When it happened, in seconds since 1970."""
    tier: str
    length: int
    """In characters, counted only as far as it makes a difference."""
    opening: str


def features(connection: Connection, filters: Filters, among: Iterable[int]) -> dict[int, Features]:
    condition, values = where(filters)
    query = f"SELECT {_FEATURES} FROM {_LISTED} WHERE {condition}"
    rows = connection.execute(query, [json.dumps(list(among)), *values])
    return {row[0]: Features._make(row) for row in rows}


def near(connection: Connection, user: str, turns: Sequence[Features], reach: int) -> set[int]:
    """The memories within `reach` turns of any of `turns`."""
    spans = [
        (turn.session_id, turn.seq - reach, min(turn.seq + reach, 2**63 - 1))
        for turn in turns
        if turn.seq is not None
    ]
    one = """SELECT n FROM memories INDEXED BY memories_by_session
        WHERE user_id = ? AND session_id = {} AND seq BETWEEN {} AND {} LIMIT 10"""
    if on_sqlite(connection) or not spans:
        query = one.format(*"???")
        return {n for span in spans for (n,) in connection.execute(query, (user, *span))}
    # A server is asked once, since each question is a round trip.
    query = f"""SELECT n FROM unnest(CAST(? AS text[]), CAST(? AS bigint[]), CAST(? AS bigint[]))
        span (id, first, last), LATERAL ({one.format("span.id", "first", "last")}) turns"""
    return {n for (n,) in connection.execute(query, (*map(list, zip(*spans, strict=True)), user))}


def during(
    connection: Connection, user: str, start: datetime, end: datetime, limit: int
) -> list[int]:
    query = """SELECT n FROM memories WHERE user_id = ? AND created_at >= ? AND created_at < ?
        ORDER BY created_at DESC LIMIT ?"""
    rows = connection.execute(query, (user, to_micros(start), to_micros(end), limit))
    return [row[0] for row in rows]


def passing(
    connection: Connection, filters: Filters, among: Iterable[int] | None = None
) -> set[int]:
    """The memories that the filters allow."""
    condition, values = where(filters)
    source, listed = ("memories", []) if among is None else (_LISTED, [json.dumps(list(among))])
    query = f"SELECT {_AS_JSON} FROM {source} WHERE {condition}"
    return set(json.loads(connection.execute(query, [*listed, *values]).fetchone()[0]))


def contents(
    connection: Connection, filters: Filters, among: Iterable[int]
) -> list[tuple[int, str]]:
    condition, values = where(filters)
    query = f"SELECT n, content FROM {_LISTED} WHERE {condition}"
    return connection.execute(query, [json.dumps(list(among)), *values]).fetchall()


def containing(connection: Connection, filters: Filters, symbols: str, limit: int) -> list[int]:
    """The newest memories that hold `symbols`. It scans, so it is for what has no terms."""
    condition, values = where(filters)
    query = f"""SELECT n FROM memories WHERE {condition} AND instr(content, ?)
        ORDER BY created_at DESC LIMIT ?"""
    return [row[0] for row in connection.execute(query, [*values, symbols, limit])]


def fields(
    connection: Connection, filters: Filters, among: Iterable[int]
) -> dict[int, dict[str, Any]]:
    condition, values = where(filters)
    query = f"SELECT {COLUMNS}, n FROM {_LISTED} WHERE {condition}"
    rows = connection.execute(query, [json.dumps(list(among)), *values])
    return {row[-1]: to_fields(row) for row in rows}


def numbers(connection: Connection, user: str, ids: Iterable[str]) -> dict[str, int]:
    """The `n` of each of `ids` that is current."""
    query = f"SELECT id, n FROM memories WHERE user_id = ? AND id {IN_LIST} AND status = 'current'"
    return dict(connection.execute(query, (user, json.dumps(list(ids)))))
