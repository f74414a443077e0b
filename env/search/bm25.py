"""Scores memories by BM25, from the postings of the keyword index.

A posting is a memory's number followed by a code for the length of its text.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from heapq import nlargest
from itertools import chain

from rlm_memory.env.search.query import FRAMING
from rlm_memory.env.sql.keywords import LENGTH_BITS, LENGTHS, Totals

_K1, _B = 1.2, 0.75
_FRAMING_WEIGHT = 0.25
_LENGTH_MASK = (1 << LENGTH_BITS) - 1
# A common term brings in no new memories, and only adds to the scores of those already found, if
# it would take them past _ENOUGH and they are already _SURPLUS times the hits that are wanted.
_ENOUGH, _SURPLUS = 3000, 8
_LOOKUP = 25  # Looking up one posting takes as long as sifting so many.
_PADDING = 20  # Added to the store's size, since in a store of two memories no word is rare.
_FULL_COVERAGE = 4  # Holding this many unique words covers any query.


class _Term:
    def __init__(self, postings: Sequence[int], weight: float) -> None:
        self.postings, self.weight = postings, weight
        # For a common term the occurrences are near enough, and counting its holders is slow.
        self.holders = len(postings) if len(postings) > _ENOUGH else len(set(postings))

    def within(self, n: int) -> Sequence[int]:
        start = bisect_left(self.postings, n << LENGTH_BITS)
        if start == len(self.postings) or self.postings[start] >> LENGTH_BITS != n:
            return []
        return self.postings[start : bisect_right(self.postings, self.postings[start], start)]

    def of(self, ns: Collection[int]) -> Iterable[int]:
        """Its postings in these memories: looked up if those are few, or else sifted."""
        if len(ns) * _LOOKUP < len(self.postings):
            return chain.from_iterable(map(self.within, ns))
        return [posting for posting in self.postings if posting >> LENGTH_BITS in ns]

    def among(self, known: Collection[int]) -> Iterable[int]:
        """The same for postings that are `known`, which are quicker to sift."""
        if len(known) * _LOOKUP < len(self.postings):
            return chain.from_iterable(self.within(each >> LENGTH_BITS) for each in known)
        return filter(known.__contains__, self.postings)


class KeywordSearch:
    def __init__(
        self, totals: Totals, words: Sequence[str], occurrences: Sequence[Sequence[int]]
    ) -> None:
        self._total, length = totals
        terms = [
            _Term(postings, _FRAMING_WEIGHT if word in FRAMING else 1.0)
            for word, postings in zip(words, occurrences, strict=True)
        ]
        self._terms = sorted(terms, key=lambda term: term.holders / term.weight)
        total = self._total + _PADDING
        self._weights = {t: t.weight * _rarity(t.holders or 1, total) for t in self._terms}
        self._asked = min(sum(self._weights.values()), _FULL_COVERAGE * _rarity(1, total))
        mean = max(length, 1) / max(self._total, 1)
        self._damping = [_K1 * (1 - _B + _B * each / mean) for each in LENGTHS]

    def top(self, count: int, allowed: Collection[int] | None) -> dict[int, float]:
        """The best `count` scores, best first."""
        scores: dict[int, float] = {}
        for term in self._terms:
            postings: Iterable[int] = term.postings
            if len(scores) + term.holders > _ENOUGH and len(scores) > count * _SURPLUS:
                postings = term.among(scores)
            elif allowed is not None:
                postings = term.of(allowed)
            self._add(term, postings, scores)
        least = nlargest(count, scores.values())[-1] if len(scores) > count else 0
        best = sorted([(score, posting) for posting, score in scores.items() if score >= least])
        return {posting >> LENGTH_BITS: score for score, posting in best[: -count - 1 : -1]}

    def gains(self, ns: Collection[int]) -> list[dict[int, float]]:
        """For each term, what it adds to the score of each of `ns` that holds it."""
        found = (self._add(term, term.of(ns), {}) for term in self._terms)
        return [{posting >> LENGTH_BITS: gain for posting, gain in each.items()} for each in found]

    def coverage(self, n: int) -> float:
        """The share of the query, by rarity, that a memory holds. A few rare words are enough."""
        held = sum(weight for term, weight in self._weights.items() if term.within(n))
        return min(1.0, held / self._asked) if held else 0.0

    def _add(
        self, term: _Term, postings: Iterable[int], scores: dict[int, float]
    ) -> dict[int, float]:
        weight = term.weight * _rarity(term.holders, self._total) * (_K1 + 1)
        damping, before = self._damping, scores.get
        for posting, times in Counter(postings).items():
            gain = weight / (1 + damping[posting & _LENGTH_MASK] / times)
            scores[posting] = before(posting, 0) + gain
        return scores


def _rarity(holders: int, total: int) -> float:
    return math.log(1 + (max(total - holders, 0) + 0.5) / (holders + 0.5))
