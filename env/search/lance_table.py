"""The vectors in LanceDB: a row for each chunk. Filters hold only numbers and owners' hashes."""

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlm_memory.env.search.embedders import Vectors
from rlm_memory.env.search.matrix import Numbers, VectorMatrix, unpack
from rlm_memory.env.sql.outbox import Staged, stamp

os.environ.setdefault("LANCEDB_LOG", "error")  # Its warnings would land amid a command's output.
import lancedb

_DRAFT = "draft"
_MOST_FRAGMENTS = 16
_BATCH = 8192


class LanceTable:
    """One version of the table, or the lack of one."""

    def __init__(self, path: Path, dimensions: int) -> None:
        self._path, self._dimensions = path, dimensions
        self._table: Any = self._connect().open_table(path.stem) if path.is_dir() else None

    def read(self, owner: str, ns: Collection[int] | None = None) -> VectorMatrix:
        rows = self._scan(["n", "chunk", "vector"]).where(_owned(owner, ns)).to_arrow()
        flat = rows["vector"].combine_chunks().flatten().to_numpy()
        vectors = flat.reshape(-1, self._dimensions)
        return VectorMatrix.arrange(rows["n"].to_numpy(), rows["chunk"].to_numpy(), vectors)

    def labels(self, owner: str) -> tuple[Numbers, Numbers]:
        """The owner's memories in order, and their stamps."""
        rows = self._scan(["n", "stamp"]).where(f"{_owned(owner)} AND chunk = 0").to_arrow()
        order = np.argsort(ns := rows["n"].to_numpy())
        return ns[order], rows["stamp"].to_numpy()[order]

    def batches(self, owner: str, ns: Numbers | None) -> Iterator[tuple[Numbers, Numbers, Vectors]]:
        """The memory, stamp and vector of each chunk, in no order."""
        condition = _owned(owner, None if ns is None else ns.tolist())
        for rows in self._scan(["n", "stamp", "vector"]).where(condition).to_batches(_BATCH):
            vectors = rows["vector"].flatten().to_numpy().astype(np.float32)
            yield rows["n"].to_numpy(), rows["stamp"].to_numpy(), vectors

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

    def needs_compacting(self) -> bool:
        if self._table is None:
            return False
        return bool(self._table.stats()["fragment_stats"]["num_fragments"] > _MOST_FRAGMENTS)

    def compact(self) -> None:
        """Merge small files, and drop old versions."""
        for unused in self._table.list_indices():  # Release 0.1.0 indexed large tables.
            self._table.drop_index(unused.name)
        # Writers hold the lock, and a reader whose version has gone opens the table again.
        self._table.optimize(cleanup_older_than=timedelta(milliseconds=1), delete_unverified=True)

    def rewrite(self, without: Collection[int]) -> None:
        """Copy the live rows to new files. Deletion only hides a row."""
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


def _owned(owner: str, ns: Collection[int] | None = None) -> str:
    return f"owner = '{owner}'" + ("" if ns is None else f" AND {_among(ns)}")
