"""The vectors in LanceDB: a row for each chunk. Filters hold only numbers and owners' hashes."""

import math
import os
import shutil
from collections.abc import Collection, Container, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlm_memory.env.search.embedders import Vectors
from rlm_memory.env.search.matrix import VectorMatrix, unpack
from rlm_memory.env.sql.outbox import Staged, stamp

os.environ.setdefault("LANCEDB_LOG", "error")  # Its warnings would land amid a command's output.
import lancedb
from lancedb.index import Bitmap, BTree, IvfSq

_DRAFT = "draft"
_MOST_FRAGMENTS = 16
_FEWEST_INDEXED = 1000
_MOST_UNINDEXED = 10_000
_FEWEST_PROBES = 48
# The share of the partitions that a search reads. An eighth is quicker, and misses a tenth of hits.
_PROBED = 0.375


class LanceTable:
    """One version of the table, or the lack of one."""

    def __init__(self, path: Path, dimensions: int) -> None:
        self._path, self._dimensions = path, dimensions
        self._table: Any = self._connect().open_table(path.stem) if path.is_dir() else None
        self._shape: tuple[int, int] | None = None

    def read(self, owner: str, ns: Collection[int] | None = None) -> VectorMatrix:
        condition = f"owner = '{owner}'" + ("" if ns is None else f" AND {_among(ns)}")
        rows = self._scan(["n", "chunk", "vector"]).where(condition).to_arrow()
        flat = rows["vector"].combine_chunks().flatten().to_numpy()
        vectors = flat.reshape(-1, self._dimensions)
        return VectorMatrix.arrange(rows["n"].to_numpy(), rows["chunk"].to_numpy(), vectors)

    def nearest(
        self, owner: str, query: Vectors, count: int, skipped: Container[int]
    ) -> dict[int, float]:
        """About `count` of the owner's nearest memories, each with its best chunk's cosine."""
        if self._shape is None:
            self._shape = self._table.count_rows(), self._table.count_rows(f"owner = '{owner}'")
        rows, own = self._shape
        search = self._table.search(query).distance_type("dot").select(["n", "_distance"])
        if own < rows:
            search = search.where(f"owner = '{owner}'", prefilter=True)
        probes = max(_FEWEST_PROBES, math.ceil(_partitions(rows) * _PROBED))
        limit = count + count // 2
        while True:  # One long text's chunks can fill the answer.
            found = search.nprobes(probes).refine_factor(1).limit(limit).to_arrow()
            pairs = zip(found["n"].to_pylist(), found["_distance"].to_pylist(), strict=True)
            best = {n: 1 - distance for n, distance in reversed(list(pairs)) if n not in skipped}
            if len(best) >= count or len(found) < limit:
                return best
            limit *= 4

    def stamps(self) -> dict[int, tuple[str, int]]:
        """Each memory's owner and stamp. Every vector is read, so that damage shows."""
        found: dict[int, tuple[str, int]] = {}
        if self._table is not None:
            for batch in self._scan(["n", "owner", "stamp", "vector"]).to_batches():
                ns, *rest = (batch[name].to_pylist() for name in ("n", "owner", "stamp"))
                found.update(zip(ns, zip(*rest, strict=True), strict=True))
        return found

    def replace(self, staged: Sequence[Staged]) -> None:
        """Make these memories' rows what was staged. Doing it twice is harmless."""
        rows = self._rows(staged)
        if self._table is None:
            self._table = self._connect().create_table(self._path.stem, rows)
            return
        condition = _among([each.n for each in staged])
        if self._table.count_rows(condition):
            self._table.delete(condition)
        if len(rows):
            self._table.add(rows)

    def needs_compacting(self, exact_limit: int) -> bool:
        if self._table is None:
            return False
        if self._table.stats()["fragment_stats"]["num_fragments"] > _MOST_FRAGMENTS:
            return True
        rows = self._table.count_rows()
        if rows <= max(exact_limit, _FEWEST_INDEXED):
            return False
        index = self._table.index_stats(_index_name(rows))
        return index is None or index.num_unindexed_rows > _MOST_UNINDEXED

    def compact(self, exact_limit: int) -> None:
        """Merge small files, drop old versions, and index the table if a user may need it."""
        self._optimize()
        rows = self._table.count_rows()
        name = _index_name(rows)
        if rows <= max(exact_limit, _FEWEST_INDEXED) or self._table.index_stats(name):
            return
        for outgrown in self._table.list_indices():
            self._table.drop_index(outgrown.name)
        self._table.create_index("owner", config=Bitmap())
        self._table.create_index("n", config=BTree())
        config = IvfSq(distance_type="dot", num_partitions=_partitions(rows), sample_rate=64)
        self._table.create_index("vector", config=config, name=name)
        self._optimize()

    def rewrite(self, without: Collection[int]) -> None:
        """Copy the live rows to new files. Deletion only hides a row, and indexes keep a copy."""
        draft = self._path.parent / f"{_DRAFT}.lance"
        shutil.rmtree(draft, ignore_errors=True)
        if self._table is None:
            return
        schema, gone = self._table.schema, np.fromiter(without, np.int64)
        batches = (
            batch.filter(pa.array(~np.isin(batch["n"].to_numpy(), gone)))
            for batch in self._scan(schema.names).to_batches()
        )
        copy = self._connect().create_table(_DRAFT, schema=schema)
        copy.add(pa.RecordBatchReader.from_batches(schema, batches))
        shutil.rmtree(self._path)
        draft.rename(self._path)
        self._table = self._connect().open_table(self._path.stem)

    def _optimize(self) -> None:
        # Writers hold the lock, and a reader whose version has gone opens the table again.
        self._table.optimize(cleanup_older_than=timedelta(milliseconds=1), delete_unverified=True)

    def _connect(self) -> Any:
        return lancedb.connect(self._path.parent)

    def _scan(self, columns: list[str]) -> Any:
        return self._table.search().select(columns).limit(None)

    def _rows(self, staged: Sequence[Staged]) -> Any:
        ns, chunks, vectors = unpack({row.n: row.vectors for row in staged}, self._dimensions)
        labels = {row.n: (row.owner, stamp(row.content or "")) for row in staged}
        each = [labels[n] for n in ns.tolist()]
        columns = {
            "n": pa.array(ns, pa.int64()),
            "chunk": pa.array(chunks, pa.int32()),
            "owner": pa.array([owner for owner, _ in each], pa.string()),
            "stamp": pa.array([value for _, value in each], pa.int64()),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), self._dimensions),
        }
        return pa.table(columns)


def _among(ns: Collection[int]) -> str:
    return f"n IN ({', '.join(map(str, ns)) or -1})"


def _partitions(rows: int) -> int:
    """About the square root, in steps: it doubles each time the table has grown fourfold."""
    return 1 << (max(rows, 1).bit_length() - 1) // 2


def _index_name(rows: int) -> str:
    return f"vector_{_partitions(rows)}"
