"""LanceDB's own hybrid search, set up as its documentation shows, with our default embedder."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlm_memory.env.search.embedders import MiniLM

os.environ.setdefault("LANCEDB_LOG", "error")
import lancedb
from lancedb.index import FTS, IvfPq


class LanceHybrid:
    def __init__(
        self,
        folder: Path,
        texts: Sequence[str],
        vectors: NDArray[np.float32] | None = None,
        *,
        indexed: bool = False,
    ) -> None:
        self.embedder = MiniLM()
        vectors = self.embedder.embed(texts) if vectors is None else vectors
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        rows = pa.table({"row": np.arange(len(texts)), "text": texts, "vector": column})
        self._table = lancedb.connect(folder).create_table("peer", rows, mode="overwrite")
        self._table.create_index("text", config=FTS())
        if indexed:
            self._table.create_index("vector", config=IvfPq())

    def nearest(self, query: str, count: int) -> list[int]:
        search = self._table.search(self.embedder.embed([query])[0])
        rows: list[int] = search.limit(count).to_arrow()["row"].to_pylist()
        return rows

    def search(self, query: str, count: int) -> list[int]:
        """The positions of the best texts."""
        vector = self.embedder.embed([query])[0]
        search = (
            self._table.search(query_type="hybrid").vector(vector).text(query.replace('"', " "))
        )
        rows: list[int] = search.limit(count).to_arrow()["row"].to_pylist()
        return rows
