"""The way from a write to the vector index: waiting, then staged with its vectors, then flushed.

SQLite has one queue and one state for the whole store, and a `user` of None stands for that. On
PostgreSQL each user has their own, so that no user's writes hold up another's.
"""

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rlm_memory.env.sql import vectors as pgvector
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import either, on_sqlite
from rlm_memory.env.sql.keywords import Indexed, owner_of
from rlm_memory.env.sql.rows import IN_LIST


class State(NamedTuple):
    model: str
    dimensions: int
    token: str
    revision: int
    rewrite: int
    last_ticket: int | None


class Waiting(NamedTuple):
    ticket: int
    n: int
    content: str


class Staged(NamedTuple):
    ticket: int
    n: int
    owner: str
    vectors: bytes
    content: str | None


def stamp(content: str) -> int:
    """Tells whether a row in the index was made from this text."""
    return zlib.crc32(content.encode(errors="replace"))


def state(connection: Connection, user: str | None = None) -> State:
    if on_sqlite(connection):
        query = """SELECT model, dimensions, token, revision, rewrite,
            (SELECT seq FROM sqlite_sequence WHERE name = 'vector_outbox') FROM vector_state"""
        return State(*connection.execute(query).fetchone())
    query = """SELECT model, dimensions, coalesce(token, ''), coalesce(revision, 0), 0,
        (SELECT max(ticket) FROM vector_outbox WHERE owner = ?1)
        FROM vector_state LEFT JOIN vector_owners ON owner = ?1"""
    return State(*connection.execute(query, (owner_of(user or ""),)).fetchone())


def claim(connection: Connection, model: str, dimensions: int) -> None:
    """Make `model` the store's, and queue every memory for it."""
    before = state(connection)
    if (before.model, before.dimensions) != (model, dimensions):
        connection.execute("UPDATE vector_state SET model = ?, dimensions = ?", (model, dimensions))
        if before.model:
            start_over(connection)


def start_over(connection: Connection) -> None:
    """Give up every vector, and queue every current memory."""
    if on_sqlite(connection):
        connection.execute("UPDATE vector_state SET token = '', revision = random()")
    else:
        connection.execute("DELETE FROM vectors")
        connection.execute("DELETE FROM vector_owners")
    connection.execute("DELETE FROM vector_outbox")
    rows = connection.execute("SELECT n, user_id FROM memories WHERE status = 'current'")
    enqueue(connection, ((n, owner_of(user), None) for n, user in rows))


def enqueue(connection: Connection, rows: Iterable[tuple[int, str, bytes | None]]) -> None:
    """Queue `(n, owner, vectors)`, unless a write has queued that memory already."""
    query = "INSERT INTO vector_outbox (n, owner, vectors) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    connection.executemany(query, rows)


def waiting(connection: Connection, user: str, limit: int, characters: int) -> list[Waiting]:
    """The user's memories to embed, newest first, up to the one that reaches `characters`.

    One that would reach it alone is left out.
    """
    query = f"""SELECT ticket, o.n, coalesce(content, '')
        FROM vector_outbox o INDEXED BY vector_outbox_waiting LEFT JOIN memories m ON m.n = o.n
        WHERE vectors IS NULL AND owner = ? AND coalesce(length(content), 0) < ?
        ORDER BY ticket DESC LIMIT {limit}"""
    found = []
    for row in connection.execute(query, (owner_of(user), characters)):
        found.append(Waiting(*row))
        characters -= len(found[-1].content)
        if characters <= 0:
            break
    return found


def backlog(
    connection: Connection, user: str | None, after: int, limit: int, long: int
) -> list[tuple[int, int]]:
    """The ticket and length of the memories queued since ticket `after`, to embed in order.

    Searches most often want what people said, and said lately. A text over `long` characters would
    hold up all the rest.
    """
    query = f"""SELECT ticket, coalesce(length(content), 0)
        FROM vector_outbox o LEFT JOIN memories m ON m.n = o.n WHERE ticket > ? AND vectors IS NULL
        {_only(user)} ORDER BY coalesce(length(content), 0) > ?,
            lower(coalesce(role, speaker, '')) IN ('assistant', 'ai', 'system', 'tool'),
            created_at DESC, ticket DESC LIMIT ?"""
    return [(row[0], row[1]) for row in connection.execute(query, (after, long, limit))]


def still_waiting(connection: Connection, tickets: Sequence[int]) -> list[Waiting]:
    query = f"""SELECT ticket, o.n, coalesce(content, '')
        FROM vector_outbox o LEFT JOIN memories m ON m.n = o.n
        WHERE ticket {IN_LIST} AND +vectors IS NULL"""
    return [Waiting(*row) for row in connection.execute(query, (json.dumps(tickets),))]


def waiting_among(connection: Connection, ns: Iterable[int]) -> list[Waiting]:
    query = f"""SELECT ticket, o.n, content FROM vector_outbox o JOIN memories m ON m.n = o.n
        WHERE o.n {IN_LIST} AND +vectors IS NULL"""
    return [Waiting(*row) for row in connection.execute(query, (json.dumps(list(ns)),))]


def count_waiting(connection: Connection) -> int:
    query = "SELECT count(*) FROM vector_outbox WHERE vectors IS NULL"
    return int(connection.execute(query).fetchone()[0])


def count_staged(connection: Connection, user: str | None) -> int:
    query = f"SELECT count(*) FROM vector_outbox WHERE vectors IS NOT NULL {_only(user)}"
    return int(connection.execute(query).fetchone()[0])


def stage(
    connection: Connection,
    user: str | None,
    model: str,
    rows: Sequence[Waiting],
    vectors: Sequence[bytes],
) -> None:
    """Keep vectors, except for memories that have changed since, or if the model has."""
    if state(connection).model == model:
        connection.executemany(
            "UPDATE vector_outbox SET vectors = ? WHERE ticket = ? AND n = ?",
            [(blob, row.ticket, row.n) for row, blob in zip(rows, vectors, strict=True)],
        )
        if on_sqlite(connection):
            connection.execute("UPDATE vector_state SET revision = random()")
        else:
            connection.execute(
                "INSERT INTO vector_owners VALUES (?, '', ?) "
                "ON CONFLICT (owner) DO UPDATE SET revision = excluded.revision",
                (owner_of(user or ""), int.from_bytes(os.urandom(7))),
            )


def staged(connection: Connection, limit: int, user: str | None = None) -> list[Staged]:
    query = f"""SELECT ticket, o.n, owner, vectors, content
        FROM vector_outbox o INDEXED BY vector_outbox_ready LEFT JOIN memories m ON m.n = o.n
        WHERE vectors IS NOT NULL {_only(user)} ORDER BY ticket LIMIT ?"""
    return [Staged(*row) for row in connection.execute(query, (limit,))]


def of_user(connection: Connection, user: str) -> dict[int, bytes | None]:
    """The user's memories whose rows in the index do not count, with any staged vectors."""
    query = "SELECT n, vectors FROM vector_outbox WHERE owner = ?"
    return dict(connection.execute(query, (owner_of(user),)))


def queued(connection: Connection) -> set[int]:
    return {row[0] for row in connection.execute("SELECT n FROM vector_outbox")}


def settle(connection: Connection, model: str, token: str, tickets: Sequence[int]) -> None:
    """Record that LanceDB is in the state `token`, and holds these tickets' changes."""
    query = "UPDATE vector_state SET token = ?, revision = random() WHERE model = ?"
    if connection.execute(query, (token, model)).rowcount:
        query = f"DELETE FROM vector_outbox WHERE ticket {IN_LIST}"
        connection.execute(query, (json.dumps(tickets),))


def note_rewritten(connection: Connection, purges: int) -> None:
    """Clear `rewrite`, unless another purge has raised it meanwhile."""
    connection.execute("UPDATE vector_state SET rewrite = 0 WHERE rewrite = ?", (purges,))


def record_writes(
    connection: Connection, removed: Sequence[Indexed], added: Sequence[Indexed]
) -> None:
    """Queue the removal of old vectors, which is an empty blob, and the making of new ones."""
    into = "INTO vector_outbox (n, owner, vectors) VALUES (?, ?, ?)"
    anew = "ON CONFLICT (n) DO UPDATE SET ticket = excluded.ticket, vectors = excluded.vectors"
    query = either(f"INSERT OR REPLACE {into}", f"INSERT {into} {anew}")
    for vectors, memories in ((b"", removed), (None, added)):
        connection.executemany(query, [(m.n, owner_of(m.user_id), vectors) for m in memories])


def purge(connection: Connection, user: str) -> None:
    """Drop the vectors of erased memories, or note that LanceDB's files still hold them."""
    if on_sqlite(connection):
        connection.execute("UPDATE vector_state SET rewrite = rewrite + 1")
    else:
        pgvector.drop_outdated(connection, owner_of(user))


def _only(user: str | None) -> str:
    return "" if user is None else f"AND owner = '{owner_of(user)}'"
