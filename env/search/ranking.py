"""From candidates to scores, each the sum of its parts, and the optional cross-encoder pass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rlm_memory.env.search.candidates import Candidates
from rlm_memory.env.search.notices import say_once
from rlm_memory.env.search.query import Query
from rlm_memory.env.search.signals import SIGNALS, Evidence, Values
from rlm_memory.errors import ConfigError, suggest
from rlm_memory.memory import Hit
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import SearchSettings

if TYPE_CHECKING:
    from rlm_memory.env.search.fastembed_models import CrossEncoder


Parts = dict[str, Values]
"""For each signal, what it adds to each memory's score."""

WEIGHTS = {signal.__name__: weight for signal, weight in SIGNALS.items()}
SCALE = 20
"""Weights are in log-odds. Divided by this, scores mostly lie between 0 and 1."""
_RETIRED = ("time_words",)  # Settings may still name these signals, to no effect.

_FUSED = 32  # Of each order. Deeper, what is middling in both overtakes the best of one.
RERANKED = 30
_RERANKER_WEIGHT = 0.25
_SOFTENING = 4  # Cross-encoders' logits run from about -12 to 12.


def checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    for name in weights:
        if name not in WEIGHTS and name not in _RETIRED:
            raise ConfigError(f"search.weights has no signal {name!r}. {suggest(name, WEIGHTS)}")
    return {**WEIGHTS, **weights}


def by_signals(query: Query, pool: Candidates, weights: Mapping[str, float]) -> Parts:
    evidence = Evidence(query, pool)
    return {
        signal.__name__: {n: value * weight for n, value in signal(evidence).items()}
        for signal in SIGNALS
        if (weight := weights[signal.__name__] / SCALE)
    }


def by_rank(pool: Candidates, settings: SearchSettings, count: int) -> Parts:
    """Weighted reciprocal rank fusion. Exact matches lead the keyword order."""
    literal = sorted(set().union(*pool.literals), key=lambda n: -pool.by_keyword.get(n, 0))
    share = settings.semantic_weight if pool.by_meaning else 0
    ranks = range(1, max(_FUSED, count) + 1)
    orders = {
        "keywords": (dict.fromkeys([*literal, *pool.by_keyword]), 1 - share),
        "meaning": (dict.fromkeys(pool.by_meaning), share),
    }
    return {
        name: {n: weight / (settings.rrf_k + rank) for rank, n in zip(ranks, order, strict=False)}
        for name, (order, weight) in orders.items()
    }


def totals(pool: Candidates, parts: Parts, boosts: Mapping[str, float]) -> Values:
    """The scores, best first and newest first among equals. Adds the part `tier` to `parts`."""
    scores = dict.fromkeys(pool.features, 0.0)
    for values in parts.values():
        for n in values.keys() & scores.keys():
            scores[n] += values[n]
    parts["tier"] = {n: scores[n] * (boosts[each.tier] - 1) for n, each in pool.features.items()}
    order = sorted(
        ((scores[n] + parts["tier"][n], each.timestamp, n) for n, each in pool.features.items()),
        reverse=True,
    )
    return {n: score for score, _, n in order if score > 0}


class Reranker:
    """Adds to the scores, as the model sees neither the surrounding turns nor the dates."""

    def __init__(self, settings: Settings, model: str) -> None:
        self._settings, self._name = settings, model
        self._model: CrossEncoder | None = None
        self._broken = False

    def rerank(self, query: str, hits: Sequence[Hit]) -> list[Hit]:
        texts = [f"{hit.speaker}: {hit.passage}" if hit.speaker else hit.passage for hit in hits]
        logits = self._logits(query, texts[:RERANKED])
        gains = [_RERANKER_WEIGHT * (1 + math.tanh(logit / _SOFTENING / 2)) / 2 for logit in logits]
        raised = [
            replace(
                hit,
                score=hit.score + gain,
                explanation=hit.explanation and {**hit.explanation, "reranker": gain},
            )
            for hit, gain in zip(hits, gains, strict=False)
        ]
        return [*sorted(raised, key=lambda hit: -hit.score), *hits[len(raised) :]]

    def _logits(self, query: str, texts: list[str]) -> list[float]:
        if self._broken or not texts:
            return []
        try:
            if self._model is None:
                from rlm_memory.env.search.fastembed_models import CrossEncoder

                self._model = CrossEncoder(self._name)
            return self._model.logits(query, texts)
        except Exception as error:  # noqa: BLE001 - fastembed has no error class of its own.
            self._broken = self._model is None
            message = f"the reranker {self._name} is unavailable ({error}); searching without it"
            say_once(self._settings, "reranker", message)
            return []
