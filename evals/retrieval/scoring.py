"""Stores made from conversations, and the recall of each way of ranking on them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlm_memory import MemoryStore
from rlm_memory.env.search.ranking import WEIGHTS
from rlm_memory.errors import EmbedderError
from rlm_memory.evals.datasets.conversations import Conversation, Question

if TYPE_CHECKING:
    from rlm_memory.evals.retrieval.peer import LanceHybrid

_RESAMPLES = 2000


@dataclass(frozen=True)
class Bench:
    """A conversation, and the home of the store that holds it."""

    conversation: Conversation
    home: Path
    settings: dict[str, Any]

    @property
    def questions(self) -> list[Question]:
        return [question for question in self.conversation.questions if question.evidence]

    @contextmanager
    def open(self, changes: dict[str, Any] | None = None) -> Iterator[MemoryStore]:
        settings = {"search.semantic": True, **self.settings, **(changes or {})}
        with MemoryStore(self.home, "eval", "eval", settings=settings) as store:
            yield store

    def fill(self) -> None:
        with self.open() as store:
            if not store.recall(limit=1):
                store.add_many([each for each in self.conversation.records if each["content"]])
            if problem := store.sync().problem:
                raise EmbedderError(problem)

    def recalls(self, k: int, changes: dict[str, Any]) -> list[float]:
        with self.open(changes) as store:
            found = (store.search(each.text, k, touch=False) for each in self.questions)
            refs = [[hit.metadata["ref"] for hit in hits] for hits in found]
        return list(map(recall, self.questions, refs))

    def peer_recalls(self, k: int, *, hybrid: bool) -> list[float]:
        search = self._peer.search if hybrid else self._peer.nearest
        refs = [record["metadata"]["ref"] for record in self.conversation.records]
        return [recall(q, (refs[row] for row in search(q.text, k))) for q in self.questions]

    @cached_property
    def _peer(self) -> "LanceHybrid":
        from rlm_memory.evals.retrieval.peer import LanceHybrid

        texts = [f"{each['speaker']}: {each['content']}" for each in self.conversation.records]
        return LanceHybrid(self.home / "peer", texts)


def only(signal: str) -> dict[str, Any]:
    return {"search.weights": {name: float(name == signal) for name in WEIGHTS}}


def recall(question: Question, found: Iterable[str]) -> float:
    return len(question.evidence.intersection(found)) / len(question.evidence)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean's 95% bootstrap interval, resampling questions."""
    rng = np.random.default_rng(0)
    low, high = np.percentile(rng.choice(values, (_RESAMPLES, len(values))).mean(1), [2.5, 97.5])
    return float(low), float(high)
