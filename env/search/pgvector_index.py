"""The vector index on PostgreSQL. It changes with the outbox in one transaction, user by user."""

from collections.abc import Collection, Container, Iterator
from contextlib import AbstractContextManager

import numpy as np

from rlm_memory.env.search.embedders import Vectors
from rlm_memory.env.search.flushing import FLUSH_AT, Backlog, differences
from rlm_memory.env.search.matrix import VectorMatrix, unpack
from rlm_memory.env.sql import keywords, outbox, vectors
from rlm_memory.env.sql.database import Database
from rlm_memory.env.sql.vectors import HalfVector

_SENT = np.dtype(">f2")
_HEADER = 2  # Numbers' worth of bytes before a vector.
# Each flush makes every process read the user's vectors again, so it waits for this share of them.
_FLUSHED_SHARE = 0.125


class PgvectorIndex:
    exact_limit = 100_000  # Memories of one user, past which their vectors stay on the server.

    def __init__(self, db: Database) -> None:
        self._db = db

    def state(self, user: str | None = None) -> outbox.State:
        with self._db.reading() as connection:
            return outbox.state(connection, user)

    def in_step(self, state: outbox.State) -> bool:
        return True

    def locked(self, user: str | None = None, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._db.locked("vectors", user, wait=wait)

    def backlogs(self, *, everything: bool) -> Iterator[Backlog]:
        """Processes pass over each other's users, and to finish `everything` then wait for them."""
        for wait in (False, True) if everything else (False,):
            with self._db.reading() as connection:
                users = vectors.users_behind(
                    connection, FLUSH_AT * (not everything), _FLUSHED_SHARE
                )
            yield from (Backlog(user, wait) for user in users)

    def is_due(self, user: str | None, *, drained: bool) -> bool:
        with self._db.reading() as connection:
            total = keywords.totals(connection, user or "").memories
            staged = outbox.count_staged(connection, user)
        return staged >= FLUSH_AT or (drained and staged >= total * _FLUSHED_SHARE)

    def open(self, state: outbox.State) -> "PgvectorTable":
        return PgvectorTable(self._db, state.dimensions)

    def flush(self, user: str | None = None, *, compact: bool) -> None:
        while True:
            with self._db.writing(user=user) as connection:
                if not (staged := outbox.staged(connection, FLUSH_AT, user)):
                    return
                dimensions = outbox.state(connection).dimensions
                ns, chunks, matrix = unpack({row.n: row.vectors for row in staged}, dimensions)
                stamps = {row.n: outbox.stamp(row.content or "") for row in staged}
                rows = zip(ns.tolist(), chunks.tolist(), matrix, strict=True)
                made = ((n, chunk, stamps[n], _half(vector)) for n, chunk, vector in rows)
                vectors.replace(connection, staged[0].owner, stamps, made)
            if len(staged) < FLUSH_AT:
                return

    def reconcile(self, *, thorough: bool = False) -> None:
        if thorough:
            with self._db.writing(alone=True) as connection:
                wrong = differences(connection, vectors.stamps(connection))
                outbox.enqueue(connection, wrong)
                for owner in {owner for _, owner, _ in wrong}:
                    vectors.drop_outdated(connection, owner)

    def purge(self, ns: Collection[int]) -> None:
        """The transaction that erased the memories took their vectors too."""

    def check(self) -> list[str]:
        with self._db.reading() as connection:
            wrong = len(differences(connection, vectors.stamps(connection)))
        return [f"the vector index is wrong for {wrong} memories"] if wrong else []


class PgvectorTable:
    def __init__(self, db: Database, dimensions: int) -> None:
        self._db, self._dimensions = db, dimensions

    def read(self, owner: str, ns: Collection[int] | None = None) -> VectorMatrix:
        with self._db.reading() as connection:
            rows = vectors.read(connection, owner, ns)
        places = np.array([row[:2] for row in rows], np.int64).reshape(-1, 2)
        sent = np.frombuffer(b"".join(row[2] for row in rows), _SENT)
        matrix = sent.reshape(len(rows), _HEADER + self._dimensions)[:, _HEADER:]
        return VectorMatrix.arrange(places[:, 0], places[:, 1], matrix)

    def nearest(
        self,
        owner: str,
        query: Vectors,
        count: int,
        skipped: Container[int],
        allowed: Collection[int] | None,
    ) -> dict[int, float]:
        with self._db.reading() as connection:
            found = vectors.nearest(connection, owner, _half(query), count, allowed)
        return {n: cosine for n, cosine in found if n not in skipped}


def _half(vector: Vectors) -> HalfVector:
    return HalfVector(len(vector).to_bytes(2) + bytes(2) + vector.astype(_SENT).tobytes())
