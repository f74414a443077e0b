"""Stores made from conversations, and the recall of each way of ranking on them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlm_memory import MemoryStore, Repl
from rlm_memory.errors import EmbedderError, SandboxError
from rlm_memory.evals.retrieval.signals import MiniLM
from rlm_memory.evals.tasks.conversations import AnnotatedChat, ChatQuestion
from rlm_memory.tokens import count_tokens

_RESAMPLES = 2000


@dataclass(frozen=True)
class ChatStore:
    """A conversation, and the home of the store that holds it."""

    conversation: AnnotatedChat
    home: Path
    settings: dict[str, Any]

    @property
    def questions(self) -> list[ChatQuestion]:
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

    def printed_recalls(self, tokens: int) -> list[float]:
        """Counted over the memories whose ids a cell prints for one search within `tokens`."""
        # The budget under test must be the only limit on what is printed.
        with self.open({"repl.output_chars": 20 * tokens}) as store, Repl(store) as repl:
            refs = {memory.id: memory.metadata["ref"] for memory in store.recall()}
            values = []
            for question in self.questions:
                result = repl.run(f"memory_search({question.text!r}, tokens={tokens})")
                if not result.ok or count_tokens(result.output) > tokens:
                    raise SandboxError(f"a search failed or overran its budget: {result.text()}")
                shown = refs.keys() & re.findall(r"\w+", result.output)
                values.append(recall(question, map(refs.__getitem__, shown)))
        return values

    def peer_recalls(self, k: int, *, hybrid: bool) -> list[float]:
        search = self._peer.search if hybrid else self._peer.nearest
        refs = [record["metadata"]["ref"] for record in self.conversation.records]
        return [recall(q, (refs[row] for row in search(q.text, k))) for q in self.questions]

    @cached_property
    def _peer(self) -> "LanceHybrid":
        texts = [f"{each['speaker']}: {each['content']}" for each in self.conversation.records]
        return LanceHybrid(self.home / "peer", texts)


def recall(question: ChatQuestion, found: Iterable[str]) -> float:
    return len(question.evidence.intersection(found)) / len(question.evidence)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean's 95% bootstrap interval, resampling questions."""
    rng = np.random.default_rng(0)
    low, high = np.percentile(rng.choice(values, (_RESAMPLES, len(values))).mean(1), [2.5, 97.5])
    return float(low), float(high)


class LanceHybrid:
    """LanceDB's own hybrid search, set up as its documentation shows, with our default embedder."""

    def __init__(
        self,
        folder: Path,
        texts: Sequence[str],
        vectors: NDArray[np.float32] | None = None,
        *,
        indexed: bool = False,
    ) -> None:
        os.environ.setdefault("LANCEDB_LOG", "error")
        import lancedb
        from lancedb.index import FTS, IvfPq

        self.embedder = MiniLM()
        vectors = self.embedder.embed(texts) if vectors is None else vectors
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        rows = pa.table({"row": np.arange(len(texts)), "text": texts, "vector": column})
        self._table = lancedb.connect(folder).create_table("peer", rows, mode="overwrite")
        self._table.create_index("text", config=FTS())
        if indexed:
            self._table.create_index("vector", config=IvfPq())

    def nearest(self, query: str, count: int) -> list[int]:
        search = self._table.search(self.embedder.embed([query])[0])
        rows: list[int] = search.limit(count).to_arrow()["row"].to_pylist()
        return rows

    def search(self, query: str, count: int) -> list[int]:
        """The positions of the best texts."""
        vector = self.embedder.embed([query])[0]
        search = (
            self._table.search(query_type="hybrid").vector(vector).text(query.replace('"', " "))
        )
        rows: list[int] = search.limit(count).to_arrow()["row"].to_pylist()
        return rows
