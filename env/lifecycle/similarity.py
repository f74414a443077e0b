"""Finds the notes that resemble a note: by meaning with an embedder, and else by their words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import NamedTuple

from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.search.query import STOP_WORDS
from rlm_memory.env.terms import pairs, pieces, stem
from rlm_memory.errors import EmbedderError
from rlm_memory.memory import Memory

_READ = 2000  # Characters of a note that are compared by words.
_BLOCK = 128
_COMMON = 500  # Notes that a word may be in and still point to its neighbours.


class Similar(NamedTuple):
    id: str
    score: float
    """A cosine, of the vectors or else of the sets of words."""


def content_words(text: str) -> frozenset[str]:
    words: set[str] = set()
    for word, unspaced in pieces(text[:_READ]):
        if unspaced:
            words.update(pairs(word) or [word])
        elif word not in STOP_WORDS:
            words.add(stem(word))
    return frozenset(words)


def nearest(
    run: Run, notes: Sequence[Memory], among: Sequence[str], floor: float, count: int
) -> dict[str, list[Similar]]:
    """For each of `notes`, up to `count` of `among` that are at least `floor` alike, best first."""
    if not notes or len({*among, notes[0].id}) < 2:
        return {}
    if run.store.settings.search.semantic:
        try:
            return dict(_by_meaning(run, notes, among, floor, count))
        except EmbedderError as error:
            run.skip(f"comparing notes by meaning, and compared their words: {error}")
    return dict(_by_words(run, notes, among, floor, count))


def _by_meaning(
    run: Run, notes: Sequence[Memory], among: Sequence[str], floor: float, count: int
) -> Iterator[tuple[str, list[Similar]]]:
    import numpy as np

    vectors = run.store.searcher.vectors({*among, *(note.id for note in notes)})
    ids = [id for id in among if id in vectors]
    asked = [note.id for note in notes if note.id in vectors]
    matrix = np.array([vectors[id] for id in ids])
    for start in range(0, len(asked) if ids else 0, _BLOCK):
        block = asked[start : start + _BLOCK]
        for id, row in zip(block, np.array([vectors[id] for id in block]) @ matrix.T, strict=True):
            close = np.flatnonzero(row >= floor)
            best = close[np.argsort(-row[close], kind="stable")[: count + 1]]
            yield id, [Similar(ids[at], float(row[at])) for at in best if ids[at] != id][:count]


def _by_words(
    run: Run, notes: Sequence[Memory], among: Sequence[str], floor: float, count: int
) -> Iterator[tuple[str, list[Similar]]]:
    words = {each.id: content_words(each.content) for each in run.current(among)}
    holders = defaultdict(list)
    for id, own in words.items():
        for word in own:
            holders[word].append(id)
    for note in notes:
        own = content_words(note.content)
        shared = Counter(id for word in own for id in holders[word][-_COMMON:] if id != note.id)
        likes = (
            Similar(id, len(own & words[id]) / (len(own) * len(words[id])) ** 0.5)
            for id, _ in shared.most_common(count * 4)
        )
        close = (like for like in likes if like.score >= floor)
        yield note.id, nlargest(count, close, key=lambda like: like.score)
