"""Approximate search of one user's vectors: a scan of their signs, then exact cosines of the best.

The vectors are copied from LanceDB to files that processes map and share. A base file is written
seldom. After each flush, a small second file holds what differs from the base.
"""

import contextlib
import os
import zlib
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from rlm_memory.env.search.embedders import Vectors
from rlm_memory.env.search.flushing import Flusher
from rlm_memory.env.search.matrix import Numbers, VectorMatrix
from rlm_memory.env.sql.keywords import owner_of
from rlm_memory.env.sql.outbox import State
from rlm_memory.files import locked, remove_folder, replacing
from rlm_memory.home import make_private

if TYPE_CHECKING:
    from rlm_memory.env.search.lance_table import LanceTable

Bits = NDArray[np.uint64]

_RESCORED, _RESCORED_SHARE = 1000, 0.005  # So many chunks, and this share of those scanned.
_COMPARED = 0.55  # The share of the query's dimensions, largest first, whose signs count.
_MOST_CHANGED = 1 / 16  # Of the base, before it is written afresh.
_SCANNED, _GATHERED = 65_536, 512  # Rows at a time, so that they stay in the processor's cache.
_DAMAGE = (OSError, ValueError, KeyError, BadZipFile)


@dataclass(frozen=True)
class _Segment:
    """One file: the matrix, then the other arrays as a zip. Those are in the order of `ns`."""

    matrix: Vectors
    ns: Numbers
    """For each chunk, its memory. `rows` has its row in the matrix."""
    rows: Numbers
    stamps: Numbers
    centre: Vectors
    signs: Bits
    """A column for each chunk: which of its dimensions are above the centre's."""
    outdated: Numbers
    """The base's memories that have since changed or gone."""

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file, NpzFile(file) as archive:
            arrays = dict(archive)
            shape = len(arrays["ns"]), len(arrays["centre"])
            return cls(np.asarray(np.memmap(file, np.float32, "r", shape=shape)), **arrays)

    @classmethod
    def write(
        cls,
        path: Path,
        batches: Iterable[tuple[Numbers, Numbers, Vectors]],
        dimensions: int,
        outdated: Numbers,
    ) -> Self:
        labels = [np.zeros((2, 0), np.int64)]
        with replacing(path) as draft, draft.open("r+b") as file:
            for ns, stamps, vectors in batches:
                labels.append(np.stack([ns, stamps]))
                file.write(vectors.data)
            file.write(b"\0")  # An empty file cannot be mapped.
            file.flush()
            ns, stamps = np.concatenate(labels, axis=1)
            matrix = np.asarray(np.memmap(file, np.float32, "r", shape=(len(ns), dimensions)))
            # Some models' vectors all lean one way, so that their plain signs say little.
            sample = matrix[:: len(ns) // 4096 + 1]
            centre = sample.sum(axis=0) / max(len(sample), 1)
            parts = np.array_split(matrix, len(ns) // _SCANNED + 1)
            signs = np.concatenate([_bits(part > centre) for part in parts])
            rows = np.argsort(ns, kind="stable")
            arrays = {"ns": ns[rows], "rows": rows, "stamps": stamps[rows], "centre": centre}
            arrays |= {"signs": signs[rows].T.copy(), "outdated": outdated}
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        return cls(matrix, **arrays)

    def places(self, ns: Numbers) -> Numbers:
        """Where the chunks of these memories are."""
        starts = np.searchsorted(self.ns, ns)
        counts = np.searchsorted(self.ns, ns, "right") - starts
        places: Numbers = np.repeat(starts - (counts.cumsum() - counts), counts)
        return places + np.arange(len(places))

    def nearest(
        self, query: Vectors, count: int, allowed: Numbers | None, skipped: Callable[[int], bool]
    ) -> dict[int, float]:
        if not len(self.ns):
            return {}
        among = slice(None) if allowed is None else self.places(allowed)
        ns, distances = self.ns[among], self._distances(query, self.signs[:, among])
        step = len(ns) // _SCANNED + 1
        within = np.bincount(distances[::step]).cumsum() * step
        size = wanted = _RESCORED + 4 * count + int(len(ns) * _RESCORED_SHARE)
        while True:
            near = ns[distances <= np.searchsorted(within, size)]
            near = near[np.diff(near, prepend=-1) > 0]
            whole = size >= len(ns)
            if whole or len(near) >= wanted // 4:  # One long text's chunks can be all that is near.
                ranked = (pair for pair in self._ranked(query, near) if not skipped(pair[0]))
                found = dict(islice(ranked, count))
                if whole or len(found) == count:
                    return found
            size *= 4

    def _distances(self, query: Vectors, signs: Bits) -> NDArray[np.uint16]:
        offset = query - self.centre
        sizes = np.abs(offset)
        least = np.sort(sizes)[int(len(sizes) * (1 - _COMPARED))]
        asked, compared = _bits(np.stack([offset > 0, sizes >= least]))
        distances = np.zeros(signs.shape[1], np.uint16)
        for start in range(0, len(distances), _SCANNED):
            part = slice(start, start + _SCANNED)
            for words, word, mask in zip(signs[:, part], asked, compared, strict=True):
                distances[part] += np.bitwise_count((words ^ word) & mask)
        return distances

    def _ranked(self, query: Vectors, ns: Numbers) -> Iterable[tuple[int, float]]:
        """These memories, nearest first, each with its best chunk's cosine."""
        places = self.places(ns)
        parts = np.array_split(self.rows[places], len(places) // _GATHERED + 1)
        cosines = np.concatenate([np.vecdot(self.matrix[rows], query) for rows in parts])
        best = np.maximum.reduceat(cosines, np.searchsorted(self.ns[places], ns))
        order = np.argsort(best, kind="stable")[::-1]  # Of equals, the newest is first.
        return ((int(ns[at]), float(best[at])) for at in order)


class QuantizedVectors:
    def __init__(self, base: _Segment, changes: _Segment) -> None:
        self._base, self._changes = base, changes
        self._outdated = frozenset(changes.outdated.tolist())

    def read(self, owner: str, ns: Collection[int]) -> VectorMatrix:
        wanted = _ordered(ns)
        unchanged = wanted[[n not in self._outdated for n in wanted.tolist()]]
        owners, vectors = [], []
        for segment, among in ((self._base, unchanged), (self._changes, wanted)):
            places = segment.places(among)
            owners.append(segment.ns[places])
            vectors.append(segment.matrix[segment.rows[places]])
        joined = np.concatenate(owners)
        later = np.diff(joined, prepend=-1) == 0
        return VectorMatrix.arrange(joined, later.astype(np.int64), np.concatenate(vectors))

    def nearest(
        self,
        owner: str,
        query: Vectors,
        count: int,
        skipped: Container[int],
        allowed: Collection[int] | None,
    ) -> dict[int, float]:
        among = None if allowed is None else _ordered(allowed)
        found = self._base.nearest(
            query, count, among, lambda n: n in skipped or n in self._outdated
        )
        return found | self._changes.nearest(query, count, among, skipped.__contains__)


def open_quantized(folder: Path, index: Flusher, state: State, user: str) -> QuantizedVectors:
    """From the files in `folder`, which are first brought up to date with LanceDB if need be."""
    if found := _load(folder, state):
        return found
    with locked(make_private(folder).with_suffix(".lock")):  # Others wait, and then load ours.
        purges = index.purges(user)
        found = _load(folder, state) or _write(folder, index.open(state), state, owner_of(user))
        if purges is None or purges != index.purges(user):  # The files may hold what was purged.
            remove_folder(folder)
    return found


def _load(folder: Path, state: State) -> QuantizedVectors | None:
    for path in folder.glob(f"{state.token}-*.changes"):
        with contextlib.suppress(*_DAMAGE):
            base = folder / f"{path.stem.partition('-')[2]}.base"
            return QuantizedVectors(_Segment.load(base), _Segment.load(path))
    return None


def _write(folder: Path, table: "LanceTable", state: State, owner: str) -> QuantizedVectors:
    salt = zlib.crc32(state.model.encode()) << 31  # With another model, every stamp differs.

    def copy(path: Path, ns: Numbers | None, outdated: Numbers) -> _Segment:
        batches = ((n, stamp ^ salt, rows) for n, stamp, rows in table.batches(owner, ns))
        return _Segment.write(path, batches, state.dimensions, outdated)

    ns, stamps = table.labels(owner)
    for base_path in folder.glob("*.base"):
        with contextlib.suppress(*_DAMAGE):
            base = _Segment.load(base_path)
            fresh = _differing(ns, stamps ^ salt, base.ns, base.stamps)
            outdated = _differing(base.ns, base.stamps, ns, stamps ^ salt)
            if len(fresh) + len(outdated) < len(base.ns) * _MOST_CHANGED:
                break
    else:
        base_path, fresh, outdated = folder / f"{state.token}.base", ns[:0], ns[:0]
        base = copy(base_path, None, outdated)
    changes_path = folder / f"{state.token}-{base_path.stem}.changes"
    changes = copy(changes_path, fresh, outdated)
    for older in set(folder.iterdir()) - {base_path, changes_path}:
        older.unlink()
    return QuantizedVectors(base, changes)


def _bits(flags: NDArray[np.bool_]) -> Bits:
    """Each row as 64-bit words."""
    packed = np.packbits(flags, axis=1)
    spare = np.zeros((len(packed), -packed.shape[1] % 8), np.uint8)
    return np.hstack([packed, spare]).view(np.uint64)


def _ordered(ns: Collection[int]) -> Numbers:
    return np.sort(np.fromiter(ns, np.int64, len(ns)))


def _differing(ns: Numbers, stamps: Numbers, others: Numbers, their_stamps: Numbers) -> Numbers:
    """Those of `ns` that the sorted `others` lack, or have with another stamp."""
    if not len(others):
        return np.unique(ns)
    at = np.minimum(np.searchsorted(others, ns), len(others) - 1)
    return np.unique(ns[(others[at] != ns) | (their_stamps[at] != stamps)])
