"""The long lists that searches read again and again: common words' postings, and what filters pass.

A kept list is brought up to date from the memories changed since, so a write does not cost a search
the whole list again, whichever process made it.
"""

import threading
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rlm_memory.env.filters import Filters
from rlm_memory.env.sql import candidates, changes, keywords
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.keywords import LENGTH_BITS, Indexed
from rlm_memory.memory import Revision

_WORTH_KEEPING = 1000  # Postings.
_MOST_LISTS, _MOST_NUMBERS = 2000, 4_000_000
# After more changes than these, reading a list afresh is about as quick.
_MOST_CHANGED, _MOST_CHANGED_CHARACTERS = 500, 200_000

_Key = tuple[str, str, str]


class _Kept(NamedTuple):
    revision: Revision
    numbers: "array[int]"


class ListCache:
    """Every user's lists, of which those used longest ago are dropped first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_Key, _Kept] = {}
        self._size = 0

    def get(self, key: _Key) -> _Kept | None:
        return self._kept.get(key)

    def put(self, key: _Key, kept: _Kept) -> None:
        with self._lock:
            self._drop(key)
            self._kept[key] = kept
            self._size += len(kept.numbers)
            while self._size > _MOST_NUMBERS or len(self._kept) > _MOST_LISTS:
                self._drop(next(iter(self._kept)))

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()
            self._size = 0

    def _drop(self, key: _Key) -> None:
        if dropped := self._kept.pop(key, None):
            self._size -= len(dropped.numbers)


class Lists:
    """One user's lists, as one transaction sees them."""

    def __init__(self, cache: ListCache, connection: Connection, user: str) -> None:
        self._cache, self._connection, self._user = cache, connection, user
        self._changes: dict[int, dict[int, Indexed | None] | None] = {}

    def postings(self, terms: Sequence[str]) -> list[Sequence[int]]:
        """For each term, a posting for each time that it occurs, in order."""
        found: dict[str, Sequence[int]] = {}
        for term in terms:
            if known := self._known(key := (self._user, "term", term)):
                numbers, changed = known
                fresh = {n: _postings(memory, term) for n, memory in changed.items()}
                found[term] = self._keep(key, _patched(numbers, fresh, LENGTH_BITS))
        missing = [term for term in terms if term not in found]
        read = keywords.occurrences(self._connection, self._user, missing) if missing else []
        for term, postings in zip(missing, read, strict=True):
            found[term] = postings
            if len(postings) >= _WORTH_KEEPING:
                self._keep((self._user, "term", term), array("q", postings))
        return [found[term] for term in terms]

    def has(self, filters: Filters) -> bool:
        """Whether what the filters pass is known without reading every memory."""
        return self._known((self._user, "filters", repr(filters))) is not None

    def passing(self, filters: Filters) -> set[int]:
        if known := self._known(key := (self._user, "filters", repr(filters))):
            numbers, changed = known
            passed = candidates.passing(self._connection, filters, changed) if changed else set()
            fresh = {n: [n] if n in passed else [] for n in changed}
            return set(self._keep(key, _patched(numbers, fresh, 0)))
        passed = candidates.passing(self._connection, filters)
        self._keep(key, array("q", sorted(passed)))
        return passed

    @cached_property
    def _revision(self) -> Revision:
        return changes.revision(self._connection, self._user)

    def _keep(self, key: _Key, numbers: "array[int]") -> "array[int]":
        self._cache.put(key, _Kept(self._revision, numbers))
        return numbers

    def _known(self, key: _Key) -> "tuple[array[int], Mapping[int, Indexed | None]] | None":
        """A kept list that can be brought up to date, and the memories changed since."""
        if (kept := self._cache.get(key)) is None:
            return None
        if kept.revision == self._revision:
            return kept.numbers, {}
        since = kept.revision.change
        # Another thread's transaction may have begun later than this one.
        if kept.revision.purges != self._revision.purges or since > self._revision.change:
            return None
        if since not in self._changes:
            self._changes[since] = keywords.changed(
                self._connection, self._user, since, _MOST_CHANGED, _MOST_CHANGED_CHARACTERS
            )
        changed = self._changes[since]
        return None if changed is None else (kept.numbers, changed)


def _postings(memory: Indexed | None, term: str) -> list[int]:
    if memory is None:
        return []
    posting, terms = keywords.entry(memory)
    return [posting] * terms.split().count(keywords.owner_of(memory.user_id) + term)


def _patched(numbers: "array[int]", fresh: Mapping[int, Iterable[int]], shift: int) -> "array[int]":
    """A copy, as other threads may be reading, with each memory in `fresh` replaced."""
    if not fresh:
        return numbers
    patched, done = array("q"), 0
    for n in sorted(fresh):
        patched += numbers[done : bisect_left(numbers, n << shift, done)]
        patched.extend(fresh[n])
        done = bisect_left(numbers, (n + 1) << shift, done)
    return patched + numbers[done:]
