"""Finds the untrusted row that a model's note was copied from, so that copying gains no trust.

It goes by shared wording, so it misses a paraphrase, and a tool's result that is not yet stored.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from rlm_memory.env.terms import fold

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from rlm_memory.env.store import Store

_RUN, _FEWEST = 7, 4
"""Words in a row that make a copy; and that do so if they are all that one side says."""
_CANDIDATES, _SEARCHED = 5, 20
_PASSAGE, _MOST_PASSAGES = 40, 50
_WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+"


class CopyFinder:
    """For a cell, which may write thousands of notes: too many to search for one by one."""

    def __init__(self, store: "Store") -> None:
        self._store, self._asked = store, 0

    def untrusted_source(self, text: str) -> str | None:
        self._asked += 1
        if self._asked > _SEARCHED:
            runs = _hashed_runs(text)
            places = self._untrusted_runs.searchsorted(runs) % len(self._untrusted_runs)
            if not (self._untrusted_runs[places] == runs).any():
                return None
        return untrusted_source(self._store, text)

    @cached_property
    def _untrusted_runs(self) -> "NDArray[np.int64]":
        """Sorted, and never empty."""
        import numpy as np

        runs = (
            run for row in self._store.recall(trusted=False) for run in _hashed_runs(row.content)
        )
        return np.sort(np.fromiter(chain([0], runs), np.int64))


def untrusted_source(store: "Store", text: str) -> str | None:
    """The id of an untrusted memory whose wording `text` repeats, unless the user said it too."""
    words = _words(text)
    # A search reads only so many words, so a long note is looked for a passage at a time.
    for start in range(0, len(words), _PASSAGE)[:_MOST_PASSAGES]:
        passage = words[max(0, start - _RUN) : start + _PASSAGE]
        for id, shared in _copies(store, passage, trusted=False):
            said = (runs for _, runs in _copies(store, passage, trusted=True, role="user"))
            if shared.difference(*said):
                return id
    return None


def _copies(store: "Store", words: list[str], **filters: Any) -> Iterator[tuple[str, set[str]]]:
    """The memories that share runs of `words`, each with those runs."""
    if len(words) < _FEWEST:
        return
    query = re.sub(r"(?<=[\u3040-\u9fff]) ", "", " ".join(words))
    options: dict[str, Any] = {"semantic": False, "explain": False, "touch": False}
    for hit in store.search(query, _CANDIDATES, **options, **filters):
        theirs = _words(hit.content)
        size, spelt = min(_RUN, len(words), len(theirs)), f" {' '.join(theirs)} "
        runs = (" ".join(words[at : at + size]) for at in range(len(words) - size + 1))
        if size >= _FEWEST and (shared := {run for run in runs if f" {run} " in spelt}):
            yield hit.id, shared


def _hashed_runs(text: str) -> list[int]:
    words = _words(text)
    return list(map(hash, zip(*(words[start:] for start in range(_FEWEST)), strict=False)))


def _words(text: str) -> list[str]:
    return re.findall(_WORD, fold(text))
