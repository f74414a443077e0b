"""The keyword index: postings, kept in FTS5 on SQLite and in a table of our own on PostgreSQL.

FTS5's own `bm25()` draws its statistics from the whole table, so one user's memories would move
another's ranking. Each term therefore carries its owner as a prefix, and scoring happens outside.
A rowid is `n` followed by a code for the text's length, so that postings alone give a score.
"""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rlm_memory.env.sql import postings
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.dialect import either, on_sqlite
from rlm_memory.env.terms import spell
from rlm_memory.home import user_hash

LENGTH_BITS = 6
_CODES_PER_DOUBLING = 4
LENGTHS = [2 ** (code / _CODES_PER_DOUBLING) for code in range(1 << LENGTH_BITS)]

_BATCH = 2000


class Indexed(NamedTuple):
    """What the indexes are told of a memory."""

    n: int
    user_id: str
    content: str
    speaker: str | None
    session_id: str | None
    seq: int | None


class Totals(NamedTuple):
    memories: int
    terms: int


@lru_cache(maxsize=1024)
def owner_of(user: str) -> str:
    """Stands for a user in the indexes. It is safe inside any query language."""
    return user_hash(user)[:12]


def entry(memory: Indexed) -> tuple[int, str]:
    """The rowid and the terms under which a memory is indexed."""
    terms = spell(memory.content)
    code = round(math.log2(terms.count(" ") or 1) * _CODES_PER_DOUBLING)
    rowid = memory.n << LENGTH_BITS | min(code, len(LENGTHS) - 1)
    return rowid, terms.replace(" ", f" {owner_of(memory.user_id)}")


def add(connection: Connection, memories: Sequence[Indexed]) -> None:
    entries = [entry(memory) for memory in memories]
    if on_sqlite(connection):
        # FTS5 writes out a segment whenever a rowid is lower than the one before.
        connection.executemany("INSERT INTO keywords (rowid, terms) VALUES (?, ?)", sorted(entries))
    else:
        postings.add(connection, entries)
    totals, spoken = _tally(memories, entries)
    connection.executemany(
        """INSERT INTO keyword_totals VALUES (?3, ?1, ?2)
        ON CONFLICT (user_id) DO UPDATE
        SET memories = keyword_totals.memories + ?1, terms = keyword_totals.terms + ?2""",
        totals,
    )
    connection.executemany(
        """INSERT INTO speakers VALUES (?2, ?3, ?1)
        ON CONFLICT (user_id, speaker) DO UPDATE SET memories = speakers.memories + ?1""",
        spoken,
    )


def remove(connection: Connection, memories: Sequence[Indexed]) -> None:
    entries = [entry(memory) for memory in memories]
    if on_sqlite(connection):
        sql = "INSERT INTO keywords (keywords, rowid, terms) VALUES ('delete', ?, ?)"
        connection.executemany(sql, sorted(entries))
    else:
        postings.remove(connection, entries)
    totals, spoken = _tally(memories, entries)
    connection.executemany(
        "UPDATE keyword_totals SET memories = memories - ?, terms = terms - ? WHERE user_id = ?",
        totals,
    )
    connection.executemany(
        "UPDATE speakers SET memories = memories - ? WHERE user_id = ? AND speaker = ?", spoken
    )
    users = [(user,) for *_, user in totals]
    connection.executemany("DELETE FROM keyword_totals WHERE user_id = ? AND memories < 1", users)
    connection.executemany("DELETE FROM speakers WHERE user_id = ? AND memories < 1", users)


def _tally(
    memories: Sequence[Indexed], entries: Sequence[tuple[int, str]]
) -> tuple[list[tuple[int, int, str]], list[tuple[int, str, str]]]:
    counts = Counter(memory.user_id for memory in memories)
    lengths: Counter[str] = Counter()
    for memory, (_, terms) in zip(memories, entries, strict=True):
        lengths[memory.user_id] += terms.count(" ")
    spoken = Counter((memory.user_id, memory.speaker) for memory in memories if memory.speaker)
    return (
        [(count, lengths[user], user) for user, count in counts.items()],
        [(count, user, speaker) for (user, speaker), count in spoken.items()],
    )


def clear(connection: Connection) -> None:
    emptied = "INSERT INTO keywords (keywords) VALUES ('delete-all')"
    connection.execute(either(emptied, "DELETE FROM postings"))
    connection.execute("DELETE FROM keyword_totals")
    connection.execute("DELETE FROM speakers")


def optimize(connection: Connection) -> None:
    """Merge the index into one segment, which drops the terms of deleted texts."""
    if on_sqlite(connection):
        connection.execute("INSERT INTO keywords (keywords) VALUES ('optimize')")


def totals(connection: Connection, user: str) -> Totals:
    query = "SELECT memories, terms FROM keyword_totals WHERE user_id = ?"
    return Totals(*(connection.execute(query, (user,)).fetchone() or (0, 0)))


def speakers(connection: Connection, user: str) -> list[str]:
    rows = connection.execute("SELECT speaker FROM speakers WHERE user_id = ?", (user,))
    return [row[0] for row in rows]


def occurrences(connection: Connection, user: str, terms: Sequence[str]) -> list[list[int]]:
    """For each term, a rowid for each time that it occurs, in order."""
    owned = [owner_of(user) + term for term in terms]
    if not on_sqlite(connection):
        return postings.read(connection, owned)
    # One JSON row is quicker than many rows.
    query = "SELECT json_group_array(doc) FROM keyword_occurrences WHERE term = ?"
    return [json.loads(connection.execute(query, (term,)).fetchone()[0]) for term in owned]


def holding_all(connection: Connection, user: str, terms: Sequence[str]) -> Iterator[int]:
    """The memories that hold every one of `terms`, newest first."""
    if not on_sqlite(connection):
        common = set.intersection(*map(set, occurrences(connection, user, terms)))
        return (rowid >> LENGTH_BITS for rowid in sorted(common, reverse=True))
    match = " AND ".join(f'"{owner_of(user)}{term}"' for term in terms)
    query = "SELECT rowid FROM keywords WHERE keywords MATCH ? ORDER BY rowid DESC"
    return (row[0] >> LENGTH_BITS for row in connection.execute(query, (match,)))


def indexable(connection: Connection) -> Iterator[list[Indexed]]:
    """Every user's current memories, in batches."""
    query = f"""SELECT {", ".join(Indexed._fields)} FROM memories
        WHERE n > ? AND +status = 'current' ORDER BY n LIMIT {_BATCH}"""
    last = -1
    while batch := [Indexed(*row) for row in connection.execute(query, (last,))]:
        yield batch
        last = batch[-1].n


def changed(
    connection: Connection, user: str, since: int, limit: int, characters: int
) -> dict[int, Indexed | None] | None:
    """The memories written after the change `since`, with None for any that is not current.

    None if they are more than `limit`, or longer in all than `characters`.
    """
    query = f"""SELECT status, {", ".join(Indexed._fields)} FROM memories
        WHERE user_id = ? AND change_id > ? LIMIT ?"""
    found: dict[int, Indexed | None] = {}
    for status, *row in connection.execute(query, (user, since, limit + 1)):
        memory = Indexed(*row)
        found[memory.n] = memory if status == "current" else None
        if (characters := characters - len(memory.content)) < 0:
            return None
    return found if len(found) <= limit else None


def rebuild(connection: Connection) -> None:
    """Make the keyword index afresh from the memories."""
    clear(connection)
    for batch in indexable(connection):
        add(connection, batch)
    optimize(connection)


def check(connection: Connection) -> list[str]:
    """How the keyword index differs from the memories. It only reads."""
    expected: Counter[str] = Counter()
    memories: Counter[str] = Counter()
    for batch in indexable(connection):
        memories.update(memory.user_id for memory in batch)
        for rowid, terms in map(entry, batch):
            for term in terms.split():
                expected[term] += rowid
    try:
        query = "SELECT term, sum(doc) FROM keyword_occurrences GROUP BY term"
        found = (
            dict(connection.execute(query)) if on_sqlite(connection) else postings.sums(connection)
        )
    except sqlite3.DatabaseError as error:
        return [f"the keyword index cannot be read: {error}"]
    problems = []
    if wrong := {term for term, _ in expected.items() ^ found.items()}:
        problems.append(f"the keyword index is wrong for {len(wrong)} terms")
    counted = connection.execute("SELECT user_id, memories FROM keyword_totals")
    if dict(counted) != memories:
        problems.append("the keyword index miscounts the memories")
    return problems
