"""What the evals need from inside search: its signals, its embedder and its stored vectors.

Comparing rankings and fitting their weights cannot be done through `MemoryStore.search` alone, so
this module, alone in its package, uses search's internals.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlm_memory import MemoryStore
from rlm_memory.env.filters import Filters
from rlm_memory.env.search.embedders import Encoder
from rlm_memory.env.search.embedders import MiniLM as MiniLM
from rlm_memory.env.search.query import STOP_WORDS as STOP_WORDS
from rlm_memory.env.search.ranking import SCALE, WEIGHTS
from rlm_memory.evals.tasks.conversations import ChatQuestion
from rlm_memory.settings.sections import SearchSettings

Array = NDArray[np.float64]

SIGNALS = tuple(WEIGHTS)
UNIT_WEIGHTS = dict.fromkeys(WEIGHTS, SCALE)
"""Under these, a hit's explanation is its raw signals."""

# These keep their default weights.
# Too few questions quote anything to fit `exact`. `context` includes `keywords`, which keeps a
# small weight so that a turn that holds a word ranks above its neighbours. Recall on
# conversations is best with `meaning` around 2, and paraphrases of short notes need that much.
FIXED = ("exact", "keywords", "meaning")
_RIDGE = 0.002
_STEPS = 12


@dataclass(frozen=True)
class RankingExample:
    signals: Array
    """A row for each candidate, and a column for each of `WEIGHTS`."""
    credit: Array
    """The recall that each candidate earns."""
    importance: float

    def recall(self, weights: Array, k: int) -> float:
        return float(self.credit[np.argsort(-self.signals @ weights, kind="stable")[:k]].sum())


def only(signal: str) -> dict[str, float]:
    """Weights that switch off every other signal."""
    return {name: float(name == signal) for name in WEIGHTS}


def stored_vectors(store: MemoryStore, ids: Iterable[str]) -> Mapping[str, NDArray[np.float32]]:
    return store.searcher.vectors(ids)


def default_chunks(texts: Iterable[str]) -> list[str]:
    encoder = Encoder(MiniLM(), SearchSettings())
    return [chunk for text in texts for chunk in encoder.chunks(text)]


def example(store: MemoryStore, question: ChatQuestion, importance: float) -> RankingExample:
    """All of a search's candidates. `store` must have been opened with `UNIT_WEIGHTS`."""
    everything = Filters(store.settings.user)
    hits = store.searcher.search(question.text, 10, everything, explain=True, cut=False)
    signals = [[hit.explanation.get(name, 0.0) for name in WEIGHTS] for hit in hits]
    found = np.array([hit.metadata["ref"] in question.evidence for hit in hits])
    return RankingExample(np.array(signals), found / len(question.evidence), importance)


def fit(training: Sequence[RankingExample]) -> Array:
    """The weights, by Newton's method on a softmax over each question's candidates."""
    free = np.array([name not in FIXED for name in WEIGHTS])
    weights = np.where(free, 0.0, list(WEIGHTS.values()))
    total = sum(example.importance for example in training)
    for _ in range(_STEPS):
        gradient, hessian = _RIDGE * weights, _RIDGE * np.eye(len(weights))
        for example in training:
            signals, share = example.signals, example.importance / total
            scores = signals @ weights
            chance = np.exp(scores - scores.max())
            chance /= chance.sum()
            centred = signals - chance @ signals
            gradient -= share * example.credit @ centred
            hessian += share * example.credit.sum() * (centred.T * chance) @ centred
        step = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        weights[free] -= step / max(1.0, np.abs(step).max())  # A full step can overshoot.
    return weights
