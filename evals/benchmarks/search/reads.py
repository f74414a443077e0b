"""Search latency, and what approximate search misses."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np

from rlm_memory.env.search.ranking import WEIGHTS
from rlm_memory.evals import corpus
from rlm_memory.evals.benchmarks.search.stores import Subject
from rlm_memory.evals.figures import Figure, percentile
from rlm_memory.evals.retrieval.peer import LanceHybrid

_TARGET_SIZE = 50_000
_WARM_UP, _ROUND = 20, 25
_CHECKED = 100


def measure(subject: Subject, count: int, scratch: Path) -> list[Figure]:
    queries = corpus.queries(count + _WARM_UP)
    label = f"{subject.size:,} memories{', synthetic vectors' * subject.synthetic}"
    large = subject.size > _TARGET_SIZE
    with subject.open() as store:
        searches: dict[str, Callable[[str], object]] = {"ours": store.search}
        if not large:
            memories = store.recall(limit=subject.size)
            found = store.searcher.vectors(memory.id for memory in memories)
            vectors = np.array([found[memory.id] for memory in memories])
            peer = LanceHybrid(scratch, [each.content for each in memories], vectors, indexed=True)
            searches["peer"] = partial(peer.search, count=10)
            del memories, found, vectors
        searches["keywords"] = partial(store.search, semantic=False)
        searches["filtered"] = partial(store.search, type="preference")
        times = _timed(searches, queries)
    middle = {name: median(each) for name, each in times.items()}
    tail = {name: percentile(each, 0.95) for name, each in times.items()}
    figures = [
        Figure(f"Search, median ({label})", middle["ours"], "ms"),
        Figure("Search, p95", tail["ours"], "ms", at_most=100 if large else 40),
        Figure("Search by keyword alone, p95", tail["keywords"], "ms"),
        Figure("Search with a filter that 3% pass, p95", tail["filtered"], "ms"),
        Figure("On disk", subject.megabytes(), "MB", at_most=None if large else 300),
    ]
    if not large:
        figures += [
            Figure("LanceDB's hybrid search with the same embedding, median", middle["peer"], "ms"),
            Figure("Search against LanceDB's", middle["ours"] / middle["peer"], "x", at_most=2),
        ]
    if not subject.synthetic:
        figures += [
            Figure("`search` in a new process", _fresh(subject, queries), "ms"),
            Figure(
                "`search --keywords` in a new one", _fresh(subject, queries, "--keywords"), "ms"
            ),
        ]
    overlap = _overlap(subject, queries[:_CHECKED], scratch / "copy")
    return [*figures, Figure("Exact top 10 that approximate search finds", overlap, at_least=0.95)]


def _timed(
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


def _fresh(subject: Subject, queries: Sequence[str], *options: str) -> float:
    scope = ["--home", str(subject.home), "--agent", "bench", "--user", "bench"]
    command = [sys.executable, "-m", "rlm_memory", *scope, "--set", "search.semantic=true"]
    times = []
    for query in queries[:5]:
        started = time.perf_counter()
        subprocess.run([*command, "search", query, *options], check=True, capture_output=True)
        times.append((time.perf_counter() - started) * 1000)
    return median(times)


def _overlap(subject: Subject, queries: Sequence[str], scratch: Path) -> float:
    """On a copy, where the index is built even if the store is too small to need one."""
    shutil.copytree(subject.home, scratch)
    copy = Subject(scratch, subject.size, subject.synthetic)
    weights = {name: float(name == "meaning") for name in WEIGHTS}
    tops = []
    for limit in (0, subject.size):
        with copy.open(exact_limit=limit, weights=weights) as store:
            store.sync()
            tops.append([{hit.id for hit in store.search(query, 10)} for query in queries])
    return fmean(len(found & exact) / len(exact) for found, exact in zip(*tops, strict=True))
