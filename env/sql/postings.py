"""The keyword index on PostgreSQL. Its own text search has no BM25, and stems in its own way.

A row packs one term's postings for a block of neighbouring memories. A row for each posting
would make a common word thousands of rows to read, and one for each term too long to rewrite.
Terms start with their owner, whose lock the writer holds.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rlm_memory.env.sql.database import Connection

Entry = tuple[int, str]
"""A memory's posting, and its terms."""
Blocks = dict[tuple[str, int], list[int]]

_BLOCK_BITS = 16  # Of a posting, whose last six are a length: 1,024 memories.
_LISTED = "unnest(CAST(? AS text[]), CAST(? AS bigint[]))"


def add(connection: Connection, entries: Iterable[Entry]) -> None:
    _append(connection, _blocks(entries))


def remove(connection: Connection, entries: Sequence[Entry]) -> None:
    blocks, gone = _blocks(entries), {posting for posting, _ in entries}
    rows = connection.execute(
        f"DELETE FROM postings USING {_LISTED} listed (term, block) "
        "WHERE postings.term = listed.term AND postings.block = listed.block "
        "RETURNING postings.term, postings.block, packed",
        _keys(blocks),
    )
    kept = {(t, b): [each for each in _unpack(packed) if each not in gone] for t, b, packed in rows}
    _append(connection, {key: postings for key, postings in kept.items() if postings})


def read(connection: Connection, terms: Sequence[str]) -> list[list[int]]:
    sql = "SELECT term, string_agg(packed, '' ORDER BY block) FROM postings "
    sql += "WHERE term = ANY(?) GROUP BY term"
    found = dict(connection.execute(sql, (list(terms),)).fetchall())
    return [sorted(_unpack(found.get(term, b""))) for term in terms]


def sums(connection: Connection) -> dict[str, int]:
    found: Counter[str] = Counter()
    for term, packed in connection.execute("SELECT term, packed FROM postings"):
        found[term] += sum(_unpack(packed))
    return found


def _append(connection: Connection, blocks: Blocks) -> None:
    packed = [struct.pack(f"<{len(each)}q", *each) for each in blocks.values()]
    connection.execute(
        "INSERT INTO postings "
        "SELECT * FROM unnest(CAST(? AS text[]), CAST(? AS bigint[]), CAST(? AS bytea[])) "
        "ON CONFLICT (term, block) DO UPDATE SET packed = postings.packed || excluded.packed",
        (*_keys(blocks), packed),
    )


def _blocks(entries: Iterable[Entry]) -> Blocks:
    blocks: Blocks = defaultdict(list)
    for posting, terms in entries:
        for term in terms.split():
            blocks[term, posting >> _BLOCK_BITS].append(posting)
    return blocks


def _keys(blocks: Blocks) -> tuple[list[str], list[int]]:
    return [term for term, _ in blocks], [block for _, block in blocks]


def _unpack(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}q", packed)
