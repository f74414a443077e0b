"""Fits the signals' weights: a softmax over each question's candidates, by Newton's method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rlm_memory.env.filters import Filters
from rlm_memory.env.search.ranking import SCALE, WEIGHTS
from rlm_memory.evals.retrieval.scoring import Bench

Array = NDArray[np.float64]

# Too few questions quote anything to fit `exact`. `context` includes `keywords`, which keeps a
# small weight so that a turn that holds a word comes before one that borrows it. Recall on
# conversations is level for `meaning` from 2 to 3, and paraphrases of short notes need the top end.
FIXED = ("exact", "keywords", "meaning")
_RIDGE = 0.002
_STEPS = 12


@dataclass(frozen=True)
class Example:
    signals: Array
    """A row for each candidate, and a column for each of `WEIGHTS`."""
    credit: Array
    """The recall that each candidate earns."""
    importance: float

    def recall(self, weights: Array, k: int) -> float:
        return float(self.credit[np.argsort(-self.signals @ weights, kind="stable")[:k]].sum())


def examples(bench: Bench, importance: float) -> list[Example]:
    made = []
    with bench.open({"search.weights": dict.fromkeys(WEIGHTS, SCALE)}) as store:
        everything = Filters(store.settings.user)
        for question in bench.questions:
            hits = store.searcher.search(question.text, 10, everything, explain=True, cut=False)
            signals = [[hit.explanation.get(name, 0.0) for name in WEIGHTS] for hit in hits]
            found = np.array([hit.metadata["ref"] in question.evidence for hit in hits])
            made.append(Example(np.array(signals), found / len(question.evidence), importance))
    return made


def fit(training: Sequence[Example]) -> Array:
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
