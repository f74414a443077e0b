"""Search, writes and disk use at scale, beside LanceDB's own indexed hybrid search.

Embedding takes a few minutes for 50,000 memories on two cores: `--keep` saves doing it again.
"""

import sys
import tempfile
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from rlm_memory import MemoryStore
from rlm_memory.errors import EmbedderError, InputError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, measure_command, percentile
from rlm_memory.evals.retrieval.recall import LanceHybrid
from rlm_memory.evals.retrieval.signals import STOP_WORDS, MiniLM, only, stored_vectors
from rlm_memory.settings import load_settings

_TARGET_SIZE = 50_000
_WARM_UP, _ROUND = 20, 25
_CHECKED = 100
_ADDS = 300
_MOST_IMPORTED = 100_000


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--memories", type=int, default=5000, help="the targets are for 50000")
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument(
        "--synthetic",
        action="store_true",
        help="make the memories' vectors from their words' vectors, as for 1000000 memories",
    )
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the store here for reuse")


def run(args: Namespace) -> list[Figure]:
    if args.memories < 300 or not 1 <= args.queries <= 10_000:
        raise InputError("--memories must be at least 300, and --queries from 1 to 10000")
    with tempfile.TemporaryDirectory() as scratch:
        name = f"{args.memories}{'-synthetic' * args.synthetic}"
        bench = BenchStore((args.keep or Path(scratch)) / name, args.memories, args.synthetic)
        return [
            *bench.fill(),
            *_reads(bench, args.queries, Path(scratch) / "peer"),
            *_writes(args.memories, Path(scratch) / "writes"),
        ]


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


class SyntheticStore(MemoryStore):
    def _make_embedder(self, name: str) -> "WordSums":
        return WordSums()


@dataclass(frozen=True)
class BenchStore:
    """The store that is searched."""

    home: Path
    size: int
    synthetic: bool

    def open(self, **search: Any) -> MemoryStore:
        search = {"semantic": True, "background": False, **search}
        if self.synthetic:
            search["embedder"] = "openai/synthetic"
        changes = {f"search.{key}": value for key, value in search.items()}
        settings = load_settings(self.home, changes, agent="bench", user="bench")
        return SyntheticStore(settings=settings)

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


def _reads(bench: BenchStore, count: int, scratch: Path) -> list[Figure]:
    queries = corpus.queries(count + _WARM_UP)
    label = f"{bench.size:,} memories{', synthetic vectors' * bench.synthetic}"
    large = bench.size > _TARGET_SIZE
    with bench.open() as store:
        searches: dict[str, Callable[[str], object]] = {"ours": store.search}
        if not large:
            memories = store.recall(limit=bench.size)
            found = stored_vectors(store, (memory.id for memory in memories))
            vectors = np.array([found[memory.id] for memory in memories])
            peer = LanceHybrid(scratch, [each.content for each in memories], vectors, indexed=True)
            searches["peer"] = partial(peer.search, count=10)
            del memories, found, vectors
        searches["keywords"] = partial(store.search, semantic=False)
        searches["filtered"] = partial(store.search, type="preference")
        store.search(queries[0])
        started = time.perf_counter()
        searches["filtered"](queries[0])
        first_filtered = (time.perf_counter() - started) * 1000
        times = timed(searches, queries)
    middle = {name: median(each) for name, each in times.items()}
    tail = {name: percentile(each, 0.95) for name, each in times.items()}
    figures = [
        Figure(f"Search, median ({label})", middle["ours"], "ms"),
        Figure("Search, p95", tail["ours"], "ms", at_most=100 if large else 40),
        Figure("Search by keyword alone, p95", tail["keywords"], "ms"),
        Figure("Search with a filter that 3% pass, p95", tail["filtered"], "ms"),
        Figure(
            "That against the unfiltered p95", tail["filtered"] / tail["ours"], "x", at_most=1.2
        ),
        Figure("The first search with that filter", first_filtered, "ms"),
        Figure("On disk", bench.megabytes(), "MB", at_most=None if large else 300),
    ]
    if not large:
        figures += [
            Figure("LanceDB's hybrid search with the same embedding, median", middle["peer"], "ms"),
            Figure("Search against LanceDB's", middle["ours"] / middle["peer"], "x", at_most=1),
        ]
    if not bench.synthetic:
        figures += [
            Figure("`search` in a new process", _fresh(bench, queries), "ms"),
            Figure("`search --keywords` in a new one", _fresh(bench, queries, "--keywords"), "ms"),
        ]
    overlap = _overlap(bench, queries[:_CHECKED])
    return [*figures, Figure("Exact top 10 that approximate search finds", overlap, at_least=0.95)]


def timed(
    searches: dict[str, Callable[[str], object]], queries: Sequence[str]
) -> dict[str, list[float]]:
    """Milliseconds for each query. The searches take turns, so that a busy spell slows them all."""
    times: dict[str, list[float]] = {name: [] for name in searches}
    for start in range(0, len(queries), _ROUND):
        for name, search in searches.items():
            for query in queries[start : start + _ROUND]:
                started = time.perf_counter()
                search(query)
                times[name].append((time.perf_counter() - started) * 1000)
    return {name: each[_WARM_UP:] for name, each in times.items()}


def _fresh(bench: BenchStore, queries: Sequence[str], *options: str) -> float:
    words = ["--agent=bench", "--user=bench", "--set=search.semantic=true", "search", *options]
    return 1000 * median(measure_command(bench.home, *words, each).seconds for each in queries[:5])


def _overlap(bench: BenchStore, queries: Sequence[str]) -> float:
    """Even if the store is small enough to be searched exactly."""
    weights = only("meaning")
    tops = []
    for limit in (bench.size, 0):
        with bench.open(exact_limit=limit, weights=weights) as store:
            tops.append([{hit.id for hit in store.search(query, 10)} for query in queries])
    return fmean(len(found & exact) / len(exact) for exact, found in zip(*tops, strict=True))


def _writes(size: int, home: Path) -> list[Figure]:
    records = list(corpus.records(min(size, _MOST_IMPORTED)))
    with MemoryStore(home, settings={"search.background": False}) as store:
        started = time.perf_counter()
        with _resident_sizes() as sizes:
            store.add_many(iter(records))
        rate = len(records) / (time.perf_counter() - started)
        adds = []
        for text in corpus.texts(_ADDS, seed=1):
            started = time.perf_counter()
            store.add(text)
            adds.append((time.perf_counter() - started) * 1000)
    return [
        Figure(f"`add_many` of {len(records):,}", rate, "rows/s", at_least=10_000),
        Figure("Growth of resident memory meanwhile", (max(sizes) - sizes[0]) / 1e6, "MB"),
        Figure("`add`, median", median(adds), "ms", at_most=5),
        Figure("`add`, p95", percentile(adds, 0.95), "ms"),
    ]


@contextmanager
def _resident_sizes() -> Iterator[list[int]]:
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.05):
            sizes.append(process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield sizes
    finally:
        done.set()
        thread.join()
