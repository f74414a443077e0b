"""The store that the search benchmark reads."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlm_memory.env.search.embedders import MiniLM
from rlm_memory.env.search.query import STOP_WORDS
from rlm_memory.errors import EmbedderError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure
from rlm_memory.memory_store import MemoryStore
from rlm_memory.settings import load_settings


class WordSums:
    """Synthetic vectors, many times quicker to make: the sum of the words' own vectors.

    Unlike random ones they cluster by topic, as real ones do. Queries go through the real model.
    """

    name = "word sums"
    window = MiniLM.window

    def __init__(self) -> None:
        self._model = MiniLM()
        self._word = cache(lambda word: self._model.embed([word])[0])

    def count_tokens(self, text: str) -> int:
        return len(text) // 4

    def embed(self, texts: Sequence[str], *, query: bool = False) -> NDArray[np.float32]:
        if query:
            return self._model.embed(texts)
        return np.array([self._sum(text) for text in texts], np.float32)

    def _sum(self, text: str) -> NDArray[np.float32]:
        words = (word.strip(".,;?").partition("-")[0] for word in text.lower().split())
        vectors = [self._word(word) for word in words if word not in STOP_WORDS]
        total: NDArray[np.float32] = np.sum(vectors or [self._word("")], axis=0)
        return total


class _SyntheticStore(MemoryStore):
    def _make_embedder(self, name: str) -> "WordSums":
        return WordSums()


@dataclass(frozen=True)
class Subject:
    home: Path
    size: int
    synthetic: bool

    def open(self, **search: Any) -> MemoryStore:
        search = {"semantic": True, "background": False, **search}
        if self.synthetic:
            search["embedder"] = "openai/synthetic"
        changes = {f"search.{key}": value for key, value in search.items()}
        settings = load_settings(self.home, changes, agent="bench", user="bench")
        return _SyntheticStore(settings=settings)

    def fill(self) -> list[Figure]:
        with self.open() as store:
            if not store.recall(limit=1):
                store.add_many(corpus.records(self.size))
            print(f"embedding {self.size:,} memories", file=sys.stderr)
            started = time.perf_counter()
            synced = store.sync()
            seconds = time.perf_counter() - started
        if synced.problem:
            raise EmbedderError(synced.problem)
        if self.synthetic or synced.embedded < self.size:
            return []
        return [Figure("Embedding and indexing", self.size / seconds, "memories/s")]

    def megabytes(self) -> float:
        return sum(file.stat().st_size for file in self.home.rglob("*") if file.is_file()) / 1e6
