"""One user's vectors as they stand: the index's rows, overlaid with the outbox's."""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Protocol

import numpy as np

from rlm_memory.env.search.embedders import Vectors
from rlm_memory.env.search.matrix import VectorMatrix, unpack

_HIDDEN = -2.0  # Below every cosine.


class VectorTable(Protocol):
    """More flushed vectors than are searched exactly here: quantized, or left in pgvector."""

    def read(self, owner: str, ns: Collection[int]) -> VectorMatrix: ...

    def nearest(
        self,
        owner: str,
        query: Vectors,
        count: int,
        skipped: Container[int],
        allowed: Collection[int] | None,
    ) -> dict[int, float]:
        """At least the nearest `count` memories, each with its best chunk's cosine."""


class VectorView:
    """`flushed` is a block if the user has few enough memories for exact search."""

    def __init__(
        self,
        flushed: VectorMatrix | VectorTable | None,
        queued: Mapping[int, bytes | None],
        owner: str,
        dimensions: int,
    ) -> None:
        self.owner, self.queued = owner, queued
        staged = {n: packed for n, packed in queued.items() if packed}
        self.blocks = [VectorMatrix.arrange(*unpack(staged, dimensions))]
        self.table = None
        if isinstance(flushed, VectorMatrix):
            self.blocks.append(flushed)
        else:
            self.table = flushed
        self.ns = np.concatenate([block.ns for block in self.blocks])
        outdated = np.isin(self.ns, np.fromiter(queued, np.int64))
        outdated[: len(self.blocks[0].ns)] = False
        self.outdated = np.flatnonzero(outdated)

    def means(self, ns: Collection[int]) -> dict[int, Vectors]:
        flushed = [n for n in ns if n not in self.queued]
        found = self.blocks[0].means(np.fromiter(ns, np.int64))
        for block in [self.table.read(self.owner, flushed)] if self.table else self.blocks[1:]:
            found |= block.means(np.fromiter(flushed, np.int64))
        return found


class VectorSearch:
    """The similarities of a view's memories to one query."""

    def __init__(self, view: VectorView, query: Vectors) -> None:
        self._view, self._query = view, query
        self._cosines = np.concatenate([block.similarities(query) for block in view.blocks])
        self._cosines[view.outdated] = _HIDDEN
        self._met: dict[int, float] = {}

    def top(self, count: int, allowed: Collection[int] | None) -> dict[int, float]:
        """The best `count` cosines, best first."""
        ns, cosines = self._view.ns, self._cosines
        if allowed is not None:
            keep = np.isin(ns, np.fromiter(allowed, np.int64), kind="table")
            ns, cosines = ns[keep], cosines[keep]
        if len(ns) > count:
            best = np.argpartition(cosines, -count)[-count:]
            ns, cosines = ns[best], cosines[best]
        pairs = zip(ns.tolist(), cosines.tolist(), strict=True)
        found = {n: cosine for n, cosine in pairs if cosine > _HIDDEN}
        found |= self._approximate(count, allowed)
        return dict(sorted(found.items(), key=lambda pair: (-pair[1], -pair[0]))[:count])

    def of(self, ns: Iterable[int]) -> dict[int, float]:
        """The cosines of those of `ns` that have been embedded."""
        wanted = np.fromiter(ns, np.int64)
        found = self._fetched(wanted.tolist())
        start = 0
        for block in self._view.blocks:
            if len(block.ns):
                places = np.minimum(np.searchsorted(block.ns, wanted), len(block.ns) - 1)
                cosines = self._cosines[start + places]
                here = (block.ns[places] == wanted) & (cosines > _HIDDEN)
                found.update(zip(wanted[here].tolist(), cosines[here].tolist(), strict=True))
            start += len(block.ns)
        return found

    def _approximate(self, count: int, allowed: Collection[int] | None) -> dict[int, float]:
        view = self._view
        if view.table is None:
            return {}
        found = view.table.nearest(view.owner, self._query, count, view.queued, allowed)
        self._met |= found
        return found

    def _fetched(self, ns: Collection[int]) -> dict[int, float]:
        """The cosines of those of `ns` that only the table holds."""
        view = self._view
        if view.table is None:
            return {}
        if missing := [n for n in ns if n not in self._met and n not in view.queued]:
            block = view.table.read(view.owner, missing)
            cosines = block.similarities(self._query).tolist()
            self._met.update(zip(block.ns.tolist(), cosines, strict=True))
        return {n: self._met[n] for n in ns if n in self._met}
