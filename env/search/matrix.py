"""Some memories' vectors as one matrix, for exact search, in memory or mapped from a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rlm_memory.env.search.embedders import Vectors, unit
from rlm_memory.files import replacing

Numbers = NDArray[np.int64]

_STORED = np.dtype("<f2")
_MAPPED_FROM = 8 * 2**20  # Bytes.


def pack(vectors: Vectors) -> bytes:
    return vectors.astype(_STORED).tobytes()


def unpack(packed: Mapping[int, bytes], dimensions: int) -> tuple[Numbers, Numbers, NDArray[Any]]:
    """For each chunk: its memory, its place in that memory, and its vector."""
    counts = np.fromiter(map(len, packed.values()), np.int64) // (dimensions * _STORED.itemsize)
    ns = np.repeat(np.fromiter(packed, np.int64), counts)
    chunks = np.arange(len(ns)) - np.repeat(counts.cumsum() - counts, counts)
    return ns, chunks, np.frombuffer(b"".join(packed.values()), _STORED).reshape(-1, dimensions)


class VectorMatrix:
    """Each memory's first chunk in order of `ns`, and then all the later chunks."""

    def __init__(self, owners: Numbers, matrix: Vectors) -> None:
        self._owners, self._matrix = owners, matrix
        descents = np.flatnonzero(np.diff(owners) <= 0)
        self.ns = owners[: descents[0] + 1] if len(descents) else owners
        self._later = np.searchsorted(self.ns, owners[len(self.ns) :])

    @classmethod
    def arrange(cls, ns: Numbers, chunks: Numbers, vectors: NDArray[Any]) -> Self:
        order = np.lexsort((ns, chunks > 0))
        return cls(ns[order], vectors[order].astype(np.float32))

    @classmethod
    def load(cls, path: Path, dimensions: int) -> Self:
        # A mapping holds a descriptor, which a process with many users cannot spare for each.
        small = path.stat().st_size < _MAPPED_FROM
        raw = np.fromfile(path, np.uint8) if small else np.asarray(np.memmap(path, np.uint8, "r"))
        edge = len(raw) // (8 + 4 * dimensions) * 8
        matrix = raw[:-edge].view(np.float32).reshape(edge // 8, dimensions)
        return cls(raw[-edge:].view(np.int64).copy(), matrix)

    def save(self, path: Path) -> None:
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(self._matrix.data)
            file.write(self._owners.data)
            file.flush()
            os.fsync(file.fileno())

    def similarities(self, query: Vectors) -> Vectors:
        """For each of `ns`, its best chunk's cosine."""
        every = np.vecdot(self._matrix, query)  # BLAS's threads stall for long on a busy machine.
        best: Vectors = every[: len(self.ns)]
        np.maximum.at(best, self._later, every[len(self.ns) :])
        return best

    def means(self, wanted: Numbers) -> dict[int, Vectors]:
        """One unit vector for each of the `wanted` memories that is here."""
        places = np.flatnonzero(np.isin(self.ns, wanted))
        sums = self._matrix[places]
        later = np.flatnonzero(np.isin(self._later, places))
        rows = np.searchsorted(places, self._later[later])
        np.add.at(sums, rows, self._matrix[len(self.ns) + later])
        return dict(zip(self.ns[places].tolist(), unit(sums), strict=True))

    def by_memory(self) -> dict[int, Vectors]:
        """Each memory's chunks, in order."""
        order = np.argsort(self._owners, kind="stable")
        starts = np.searchsorted(self._owners[order], self.ns)
        return dict(zip(self.ns.tolist(), np.split(self._matrix[order], starts)[1:], strict=True))
