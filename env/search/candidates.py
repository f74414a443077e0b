"""Gathers the memories worth ranking, by BM25 and by meaning. Filters apply before any cut."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import islice
from typing import Protocol

from rlm_memory.env.filters import Filters
from rlm_memory.env.search import chunks
from rlm_memory.env.search.bm25 import KeywordSearch
from rlm_memory.env.search.lists import ListCache, Lists
from rlm_memory.env.search.query import Period, Query
from rlm_memory.env.sql import candidates, keywords
from rlm_memory.env.sql.candidates import Features
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.terms import spell

_EXAMINED = 20  # Batches of texts read in search of one literal.
_REACH = 2  # How many turns either way count as a turn's surroundings.
_DEPTH = 64
_SEEDS = 12  # The best by keyword and by meaning, whose surroundings are ranked too.
_DATED, _MOST_DATED = 20, 2000  # Of the memories from a named time: those kept, and those read.
_TOLD_WITHIN = timedelta(days=7)  # People tell of an event some days after it.


class MeaningSearch(Protocol):
    def top(self, count: int, allowed: Collection[int] | None) -> dict[int, float]: ...

    def of(self, ns: Iterable[int]) -> dict[int, float]: ...


@dataclass
class Candidates:
    features: dict[int, Features]
    by_keyword: dict[int, float]
    """The best by BM25, in order. `by_meaning` holds the best by cosine."""
    by_meaning: dict[int, float]
    gains: list[dict[int, float]]
    literals: list[set[int]]
    cosines: dict[int, float]
    coverage: float
    """How much of the query the best keyword match holds."""


class Gatherer:
    def __init__(
        self, connection: Connection, cache: ListCache, filters: Filters, query: Query, top_k: int
    ) -> None:
        self._connection, self._filters, self._query = connection, filters, query
        self._depth = max(_DEPTH, top_k)
        self._lists = Lists(cache, connection, filters.user_id)
        totals = keywords.totals(connection, filters.user_id)
        self.keywords = KeywordSearch(totals, query.terms, self._lists.postings(query.terms))

    def gather(self, meaning: MeaningSearch | None) -> Candidates:
        """Without `meaning`, only what holds a word or a literal of the query."""
        connection, filters = self._connection, self._filters
        by_keyword = self._best(self.keywords)
        by_meaning = self._best(meaning) if meaning else {}
        meaning = meaning if by_meaning else None  # Nothing has been embedded yet.
        literals = [
            set(_exact_matches(connection, filters, literal, self._depth))
            for literal in self._query.literals
        ]
        periods = self._query.periods
        afterwards = [(end, end + _TOLD_WITHIN) for _, end in periods]
        dated = self._dated(meaning, periods) | self._dated(meaning, afterwards)
        found = set().union(by_keyword, by_meaning, *literals, dated)
        features = candidates.features(connection, filters, found)
        if meaning:
            seeds = {*islice(by_keyword, _SEEDS), *islice(by_meaning, _SEEDS)} & features.keys()
            near = candidates.near(
                connection, filters.user_id, [features[n] for n in seeds], _REACH
            )
            features |= candidates.features(connection, filters, near - found)
        for literal, holders in zip(self._query.literals, literals, strict=True):
            if len(holders) == self._depth:  # Only the newest were listed, and the best may be old.
                holders.update(_holding(connection, filters, literal, features.keys() - holders))
        cosines = meaning.of(features) if meaning else {}
        gains = self.keywords.gains(features)
        coverage = max(map(self.keywords.coverage, islice(by_keyword, 1)), default=0.0)
        return Candidates(features, by_keyword, by_meaning, gains, literals, cosines, coverage)

    def _best(self, search: KeywordSearch | MeaningSearch) -> dict[int, float]:
        if not self._filters.narrows:
            return search.top(self._depth, None)
        if self._lists.has(self._filters):
            return search.top(self._depth, self._allowed)
        # Most filters pass most memories, and listing all that pass is slow in a large store.
        found = search.top(self._depth * 3, None)
        passing = candidates.passing(self._connection, self._filters, found)
        if len(passing) < self._depth and len(found) == self._depth * 3:
            return search.top(self._depth, self._allowed)
        return dict(islice(((n, found[n]) for n in found if n in passing), self._depth))

    @cached_property
    def _allowed(self) -> set[int]:
        return self._lists.passing(self._filters)

    def _dated(self, meaning: MeaningSearch | None, periods: Iterable[Period]) -> set[int]:
        """The best from these times, which may be far from the best overall."""
        user, dated = self._filters.user_id, set()
        for start, end in periods:
            dated.update(candidates.during(self._connection, user, start, end, _MOST_DATED))
        if not dated:
            return set()
        dated = candidates.passing(self._connection, self._filters, dated)
        return {*self.keywords.top(_DATED, dated), *(meaning.top(_DATED, dated) if meaning else ())}


def _exact_matches(connection: Connection, filters: Filters, literal: str, limit: int) -> list[int]:
    """The newest memories in which `literal` stands exactly, but for case, accents and spacing."""
    terms = spell(literal).split()
    if not terms:
        return candidates.containing(connection, filters, literal, limit)
    holders = iter(keywords.holding_all(connection, filters.user_id, terms))
    found: list[int] = []
    for _ in range(_EXAMINED):
        batch = list(islice(holders, limit))
        found += _holding(connection, filters, literal, batch)
        if len(batch) < limit or len(found) >= limit:
            break
    return found[:limit]


def _holding(
    connection: Connection, filters: Filters, literal: str, among: Iterable[int]
) -> list[int]:
    texts = candidates.contents(connection, filters, among)
    return [n for n, text in texts if chunks.holds(text, literal)]
