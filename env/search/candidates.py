"""Gathers the memories worth ranking, by BM25 and by meaning. Filters apply before any cut."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import chain, islice
from typing import Protocol

from rlm_memory.env.filters import Filters
from rlm_memory.env.search.query import FRAMING, Query
from rlm_memory.env.sql import candidates, keywords
from rlm_memory.env.sql.candidates import Sketch
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.keywords import LENGTH_BITS, LENGTHS
from rlm_memory.env.terms import fold, spell

_K1, _B = 1.2, 0.75
_FAINT = 0.25
_CODE = (1 << LENGTH_BITS) - 1
# A term that would take the matches past the first number only adds to the rarer terms' matches,
# provided that those outnumber the hits wanted by the second.
_ENOUGH, _SURPLUS = 3000, 8
_IMAGINED, _TELLING = 20, 4
_EXAMINED = 20  # Batches of texts read in search of one literal.


class _Term:
    def __init__(self, rowids: list[int], weight: float) -> None:
        self.rowids, self.weight = rowids, weight
        # For a common term the occurrences are near enough, and counting its holders is slow.
        self.holders = len(rowids) if len(rowids) > _ENOUGH else len(set(rowids))

    def within(self, n: int) -> list[int]:
        start = bisect_left(self.rowids, n << LENGTH_BITS)
        if start == len(self.rowids) or self.rowids[start] >> LENGTH_BITS != n:
            return []
        return self.rowids[start : bisect_right(self.rowids, self.rowids[start], start)]


class KeywordSearch:
    def __init__(self, connection: Connection, user: str, query: Query) -> None:
        self._total, length = keywords.totals(connection, user)
        terms = [
            _Term(keywords.occurrences(connection, user, term), _FAINT if term in FRAMING else 1.0)
            for term in query.terms
        ]
        self._terms = sorted(terms, key=lambda term: term.holders / term.weight)
        mean = max(length, 1) / max(self._total, 1)
        self._damping = [_K1 * (1 - _B + _B * each / mean) for each in LENGTHS]

    def top(self, count: int, allowed: Collection[int] | None) -> dict[int, float]:
        """The best `count` scores, best first."""
        scores: dict[int, float] = {}
        for term in self._terms:
            rowids: Iterable[int] = term.rowids
            if len(scores) + term.holders > _ENOUGH and len(scores) > count * _SURPLUS:
                rowids = filter(scores.__contains__, rowids)
            elif allowed is not None:
                rowids = [rowid for rowid in rowids if rowid >> LENGTH_BITS in allowed]
            gains = self._gains(term, rowids)
            for rowid in gains.keys() & scores.keys():
                gains[rowid] += scores[rowid]
            scores |= gains
        least = sorted(scores.values())[-count] if len(scores) > count else 0
        best = sorted([(score, rowid) for rowid, score in scores.items() if score >= least])
        return {rowid >> LENGTH_BITS: score for score, rowid in best[: -count - 1 : -1]}

    def gains(self, ns: Collection[int]) -> list[dict[int, float]]:
        """For each term, what it adds to the score of each of `ns` that holds it."""
        found = (self._gains(term, chain(*map(term.within, ns))) for term in self._terms)
        return [{rowid >> LENGTH_BITS: gain for rowid, gain in each.items()} for each in found]

    def coverage(self, n: int) -> float:
        """The share of the query, by rarity, that a memory holds. A few rare words are enough."""
        total = self._total + _IMAGINED  # In a store of two memories, no word would be rare.
        weights = {term: term.weight * _rarity(term.holders or 1, total) for term in self._terms}
        held = sum(weight for term, weight in weights.items() if term.within(n))
        asked = min(sum(weights.values()), _TELLING * _rarity(1, total))
        return min(1.0, held / asked) if held else 0.0

    def _gains(self, term: _Term, rowids: Iterable[int]) -> dict[int, float]:
        weight = term.weight * _rarity(term.holders, self._total) * (_K1 + 1)
        damping, counts = self._damping, Counter(rowids).items()
        return {rowid: weight / (1 + damping[rowid & _CODE] / times) for rowid, times in counts}


def _rarity(holders: int, total: int) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))


def exact_matches(connection: Connection, filters: Filters, literal: str, limit: int) -> list[int]:
    """The newest memories in which `literal` stands exactly, but for case, accents and spacing."""
    terms = spell(literal).split()
    if not terms:
        return candidates.containing(connection, filters, literal, limit)
    holders = iter(keywords.holding_all(connection, filters.user_id, terms))
    found: list[int] = []
    for _ in range(_EXAMINED):
        batch = list(islice(holders, limit))
        texts = candidates.contents(connection, filters, batch)
        found += [n for n, text in texts if literal in " ".join(fold(text).split())]
        if len(batch) < limit or len(found) >= limit:
            break
    return found[:limit]


REACH = 2
"""How many turns either way count as a turn's surroundings."""
_DEPTH = 32
_SEEDS = 8  # Each leg's best, whose surroundings are ranked too.
_DATED, _MOST_DATED = 20, 2000
_TOLD_WITHIN = timedelta(days=7)


class MeaningSearch(Protocol):
    def top(self, count: int, allowed: Collection[int] | None) -> dict[int, float]: ...

    def of(self, ns: Iterable[int]) -> dict[int, float]: ...


@dataclass
class Candidates:
    sketches: dict[int, Sketch]
    by_keyword: dict[int, float]
    """The keyword leg's best, in order; `by_meaning` is the vector leg's."""
    by_meaning: dict[int, float]
    gains: list[dict[int, float]]
    literals: list[set[int]]
    cosines: dict[int, float]
    coverage: float
    """How much of the query the keyword leg's best holds."""


class Gatherer:
    def __init__(self, connection: Connection, filters: Filters, query: Query, top_k: int) -> None:
        self._connection, self._filters, self._query = connection, filters, query
        self._depth = max(_DEPTH, top_k)
        self.keywords = KeywordSearch(connection, filters.user_id, query)

    def gather(self, meaning: MeaningSearch | None) -> Candidates:
        """With no vector leg, only what holds a word or a literal of the query."""
        connection, filters = self._connection, self._filters
        by_keyword = self._best(self.keywords)
        by_meaning = self._best(meaning) if meaning else {}
        meaning = meaning if by_meaning else None  # Nothing has been embedded yet.
        literals = [
            set(exact_matches(connection, filters, literal, self._depth))
            for literal in self._query.literals
        ]
        found = set().union(by_keyword, by_meaning, *literals, self._dated(meaning))
        sketches = candidates.sketches(connection, filters, found)
        if meaning:
            seeds = {*islice(by_keyword, _SEEDS), *islice(by_meaning, _SEEDS)} & sketches.keys()
            near = candidates.near(connection, filters.user_id, [sketches[n] for n in seeds], REACH)
            sketches |= candidates.sketches(connection, filters, near - found)
        cosines = meaning.of(sketches) if meaning else {}
        gains = self.keywords.gains(sketches)
        coverage = max(map(self.keywords.coverage, islice(by_keyword, 1)), default=0.0)
        return Candidates(sketches, by_keyword, by_meaning, gains, literals, cosines, coverage)

    def _best(self, leg: KeywordSearch | MeaningSearch) -> dict[int, float]:
        if not self._filters.narrows:
            return leg.top(self._depth, None)
        # Most filters pass most memories, and listing all that pass is slow in a large store.
        found = leg.top(self._depth * 3, None)
        passing = candidates.passing(self._connection, self._filters, found)
        if len(passing) < self._depth and len(found) == self._depth * 3:
            return leg.top(self._depth, self._allowed)
        return dict(islice(((n, found[n]) for n in found if n in passing), self._depth))

    @cached_property
    def _allowed(self) -> set[int]:
        return candidates.passing(self._connection, self._filters)

    def _dated(self, meaning: MeaningSearch | None) -> set[int]:
        """The best from the times that the query names, which may be far from the best overall."""
        user, dated = self._filters.user_id, set()
        for start, end in self._query.periods:
            dated.update(
                candidates.during(self._connection, user, start, end + _TOLD_WITHIN, _MOST_DATED)
            )
        if not dated:
            return set()
        dated = candidates.passing(self._connection, self._filters, dated)
        return {*self.keywords.top(_DATED, dated), *(meaning.top(_DATED, dated) if meaning else ())}
