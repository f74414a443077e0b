"""The vectors on PostgreSQL, in pgvector's half precision. Writers hold their owner's lock."""

import os
from collections.abc import Collection, Iterable

from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import IN_LIST, to_json


class HalfVector(bytes):
    """In pgvector's binary form: two bytes of length, two of zeros, and big-endian numbers."""


def users_behind(connection: Connection, staged: int, share: float) -> list[str]:
    """Those with memories to embed, or with so many staged, or such a share of all they have."""
    rows = connection.execute(
        """SELECT user_id FROM (
            SELECT min(n) AS n, min(ticket) AS first, count(*) AS queued, count(vectors) AS staged
            FROM vector_outbox GROUP BY owner
        ) o JOIN memories USING (n) LEFT JOIN keyword_totals USING (user_id)
        WHERE staged < queued OR staged >= least(?, ? * coalesce(memories, 0)) ORDER BY first""",
        (staged, share),
    )
    return [user for (user,) in rows]


def replace(
    connection: Connection,
    owner: str,
    ns: Collection[int],
    rows: Iterable[tuple[int, int, int, HalfVector]],
) -> None:
    """Put `rows`, each a memory, chunk, stamp and vector, in the place of what `ns` had."""
    for table in ("vectors", "vector_outbox"):
        sql = f"DELETE FROM {table} WHERE owner = ? AND n {IN_LIST}"
        connection.execute(sql, (owner, to_json(list(ns))))
    sql = "INSERT INTO vectors VALUES (?, ?, ?, ?, ?)"
    connection.executemany(sql, ((owner, *row) for row in rows))
    _mark(connection, owner)


def drop_outdated(connection: Connection, owner: str) -> None:
    """Those of memories that have changed or gone, without waiting for their successors."""
    queued = "SELECT n FROM vector_outbox WHERE owner = ?1"
    connection.execute(f"DELETE FROM vectors WHERE owner = ?1 AND n IN ({queued})", (owner,))
    connection.execute("DELETE FROM vector_outbox WHERE owner = ? AND vectors = ''", (owner,))
    _mark(connection, owner)


def read(
    connection: Connection, owner: str, ns: Collection[int] | None
) -> list[tuple[int, int, bytes]]:
    sql = "SELECT n, chunk, halfvec_send(embedding) FROM vectors WHERE owner = ?"
    if ns is None:
        return connection.execute(sql, (owner,)).fetchall()
    return connection.execute(f"{sql} AND n {IN_LIST}", (owner, to_json(list(ns)))).fetchall()


def nearest(
    connection: Connection, owner: str, query: HalfVector, count: int, ns: Collection[int] | None
) -> list[tuple[int, float]]:
    """Memories with the cosine of their best chunk, of those whose vectors are up to date."""
    among, listed = ("", []) if ns is None else (f"AND n {IN_LIST}", [to_json(list(ns))])
    return connection.execute(
        f"""SELECT n, -min(embedding <#> CAST(? AS halfvec)) AS cosine FROM vectors v
        WHERE owner = ? {among} AND NOT EXISTS (SELECT 1 FROM vector_outbox o WHERE o.n = v.n)
        GROUP BY n ORDER BY cosine DESC LIMIT ?""",
        (query, owner, *listed, count),
    ).fetchall()


def stamps(connection: Connection) -> dict[int, tuple[str, int]]:
    rows = connection.execute("SELECT n, owner, stamp FROM vectors WHERE chunk = 0")
    return {n: (owner, stamp) for n, owner, stamp in rows}


def _mark(connection: Connection, owner: str) -> None:
    connection.execute(
        "INSERT INTO vector_owners VALUES (?, ?, 0) "
        "ON CONFLICT (owner) DO UPDATE SET token = excluded.token",
        (owner, os.urandom(8).hex()),
    )
