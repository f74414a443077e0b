"""Measure what many users cost one process, each of them writing and searching by meaning.

A second process does the same work as one user, which tells the users' cost from the work's.
"""

import multiprocessing
import tempfile
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import psutil

from rlm_memory import MemoryStore
from rlm_memory.errors import StoreError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, percentile

_TARGET_MB = 300
_SPARE_THREAD_SECONDS = 12  # LanceDB starts spare threads for a burst, and keeps each for ten.


class _Held(NamedTuple):
    megabytes: float
    threads: int
    descriptors: int


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--each", type=int, default=5, help="memories that each user writes")


def run(args: Namespace) -> list[Figure]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        first, many, times = fresh.submit(_work, args.users, args.each, apart=True).result()
        _, one, _ = fresh.submit(_work, args.users, args.each, apart=False).result()
    return [
        Figure("memory after the first user", first.megabytes, "MB"),
        Figure("more after all users", many.megabytes - first.megabytes, "MB", at_most=_TARGET_MB),
        Figure("more than one user doing all the work", many.megabytes - one.megabytes, "MB"),
        Figure("threads after the first user", first.threads),
        Figure("threads after all users", many.threads, at_most=one.threads),
        Figure("descriptors after the first user", first.descriptors),
        Figure("descriptors after all users", many.descriptors, at_most=one.descriptors),
        Figure("a user's first search, median", percentile(times, 0.5), "ms"),
    ]


def _work(count: int, each: int, *, apart: bool) -> tuple[_Held, _Held, list[float]]:
    """What is held after the first user and after all, and the times of the first searches."""
    texts, queries = corpus.texts(count * each), corpus.queries(count)
    settings = {"search.semantic": True, "database": None}
    handles, times, first = [], [], None
    with tempfile.TemporaryDirectory() as home, MemoryStore(home, settings=settings) as store:
        for number, query in enumerate(queries):
            handles.append(user := store.for_user(f"user-{number * apart}"))
            user.add_many({"content": next(texts), "type": "episode"} for _ in range(each))
            times.append(_searched(user, query))
            first = first or _held()
        store.sync()  # Moves the vectors to LanceDB, from which everyone then reads their own.
        for user, query in zip(handles, queries, strict=True):
            _searched(user, query)
        busy = _held()
        time.sleep(_SPARE_THREAD_SECONDS)
        return first or busy, busy._replace(threads=_held().threads), times


def _searched(user: MemoryStore, query: str) -> float:
    started = time.perf_counter()
    hits = user.search(query)
    took = 1e3 * (time.perf_counter() - started)
    if {hit.user_id for hit in hits if hit.similarity is not None} != {user.settings.user}:
        raise StoreError("a search by meaning did not give exactly its own user's memories")
    return took


def _held() -> _Held:
    own = psutil.Process()
    return _Held(own.memory_info().rss / 1e6, own.num_threads(), own.num_fds())
