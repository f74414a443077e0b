"""PostgreSQL beside SQLite: search, recall, writes, many users, and kills.

It makes a database of its own on the server at --server, and drops it afterwards.
"""

import os
import random
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.evals import corpus, crashes
from rlm_memory.evals.benchmarks.search import BenchStore, SyntheticStore, timed
from rlm_memory.evals.figures import Figure
from rlm_memory.evals.retrieval.recall import ChatStore
from rlm_memory.evals.tasks.conversations import AnnotatedChat, load_locomo, read_beam
from rlm_memory.settings import load_settings

_FEW_USERS, _EACH = 100, 100
_WRITERS = 4
_PARTS = ("search", "recall", "users", "kills")
# Each table's columns that must differ for the copy `i` of a user, whose name is `other-i`.
_OWNER = "left(encode(sha256(('other-' || i)::bytea), 'hex'), 12)"
_USER, _NUMBER = "'other-' || i", "n + i * 1000"
_CLONED = {
    "memories": {"user_id": _USER, "n": _NUMBER},
    "changes": {"user_id": _USER, "id": "id + i * 1000"},
    "keyword_totals": {"user_id": _USER},
    "postings": {"term": f"{_OWNER} || substr(term, 13)"},
    "vectors": {"owner": _OWNER, "n": _NUMBER},
    "vector_owners": {"owner": _OWNER},
}


def configure(parser: ArgumentParser) -> None:
    add, server = parser.add_argument, os.environ.get("RLM_TEST_POSTGRES")
    add("--server", metavar="URL", default=server, help="default: RLM_TEST_POSTGRES")
    add("--only", choices=_PARTS, action="append", help="one part; repeat it for more")
    add("--memories", type=int, default=5000, help="the target is for 50000")
    add("--users", type=int, default=1000, help="the target is for 10000")
    add("--queries", type=int, default=200)
    add("--kills", type=int, default=5, help="for each of the four writers")
    add("--locomo", metavar="PATH", type=Path, help="for recall, as `eval locomo` takes it")
    add("--beam", metavar="PATH", type=Path, help="for recall, as `eval beam` takes it")
    add("--keep", metavar="DIR", type=Path, help="keep the SQLite stores here for reuse")


def run(args: Namespace) -> list[Figure]:
    if not args.server:
        print("NOT RUN: it needs --server", file=sys.stderr)
        return []
    from rlm_memory.evals.servers import scratch_database

    parts = dict(zip(_PARTS, (_search, _recall, _users, _kills), strict=True))
    figures: list[Figure] = []
    for name in args.only or _PARTS:
        with scratch_database(args.server) as url, tempfile.TemporaryDirectory() as scratch:
            figures += parts[name](args, url, Path(scratch))
    return figures


def _search(args: Namespace, url: str, scratch: Path) -> Iterator[Figure]:
    bench = BenchStore((args.keep or scratch) / f"{args.memories}-synthetic", args.memories, True)
    bench.fill()
    seconds = _copy(bench.home, "bench", url)
    with bench.open() as ours, _open(scratch, url, "bench") as server:
        stores = {"SQLite": ours, "PostgreSQL": server}
        searches: dict[str, Callable[[str], object]] = {k: s.search for k, s in stores.items()}
        times = {k: median(v) for k, v in timed(searches, corpus.queries(args.queries)).items()}
        size = server.stats().bytes["database"] / args.memories
    for name, middle in times.items():
        yield Figure(f"Search at {args.memories:,} memories, {name}, median", middle, "ms")
    yield Figure("Search against SQLite's", times["PostgreSQL"] / times["SQLite"], "x", at_most=2)
    yield Figure("On disk in PostgreSQL, a memory", size, "bytes")
    yield Figure("`copy`, with vectors and verification", args.memories / seconds, "memories/s")
    for name, database in (("SQLite", None), ("PostgreSQL", url)):
        with _open(scratch, database, "writes") as store:
            records = list(corpus.records(min(args.memories, 5000)))
            rate = len(records) / _seconds(store.add_many, records)
            adds = [_seconds(store.add, text) for text in corpus.texts(100, seed=1)]
        yield Figure(f"`add_many`, {name}", rate, "rows/s")
        yield Figure(f"`add`, {name}, median", 1000 * median(adds), "ms")


def _recall(args: Namespace, url: str, scratch: Path) -> Iterator[Figure]:
    from rlm_memory.evals.retrieval.commands import filled_stores

    sets: dict[str, list[AnnotatedChat]] = {}
    if args.locomo:
        sets["LoCoMo"] = load_locomo(args.locomo)
    if args.beam:
        sets["BEAM"] = list(read_beam(args.beam))
    for name, conversations in sets.items():
        with filled_stores(args, name, conversations) as chats:
            ours = fmean(value for chat in chats for value in chat.recalls(10, {}))
            theirs = fmean(value for chat in chats for value in _recalls_on(args.server, chat))
        yield Figure(f"Recall@10 on {name}, SQLite", ours)
        yield Figure(f"Recall@10 on {name}, PostgreSQL", theirs)
        yield Figure(f"Their difference on {name}", abs(ours - theirs), at_most=0.01)


def _recalls_on(server: str, chat: ChatStore) -> list[float]:
    from rlm_memory.evals.servers import scratch_database

    with scratch_database(server) as url, tempfile.TemporaryDirectory() as home:
        _copy(chat.home, "eval", url)
        return replace(chat, home=Path(home)).recalls(10, {"database": url})


def _users(args: Namespace, url: str, scratch: Path) -> Iterator[Figure]:
    """The other users are the first one's rows under other names, as writing them takes long."""
    with _open(scratch, url, "few") as few, _open(scratch, url, "many") as many:
        for store, users in ((few, _FEW_USERS), (many, args.users)):
            store.add_many(corpus.records(_EACH))
            store.sync()
            _clone(url, store.settings.agent, users - 1)
        searches: dict[str, Callable[[str], object]] = {"few": few.search, "many": many.search}
        times = {k: median(v) for k, v in timed(searches, corpus.queries(args.queries)).items()}
        size = many.stats().bytes["database"] / args.users / 1e3
    yield Figure(f"One user's search among {_FEW_USERS} users, median", times["few"], "ms")
    yield Figure(f"Among {args.users:,} users", times["many"], "ms")
    yield Figure("The second against the first", times["many"] / times["few"], "x", at_most=1.5)
    yield Figure(f"On disk, a user with {_EACH} memories", size, "kB")


def _clone(url: str, agent: str, copies: int) -> None:
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        for name, changed in _CLONED.items():
            table = f"rlm_memory_{agent}.{name}"
            columns = connection.execute(f"SELECT * FROM {table} LIMIT 0".encode()).description
            values = ", ".join(changed.get(each.name, each.name) for each in columns or ())
            source = f"generate_series(1, {copies}) i, LATERAL (SELECT {values} FROM {table}) made"
            connection.execute(f"INSERT INTO {table} SELECT made.* FROM {source}".encode())
            connection.execute(f"ANALYZE {table}".encode())


def _kills(args: Namespace, url: str, scratch: Path) -> Iterator[Figure]:
    def work(user: str) -> list[str]:
        kill = partial(crashes.kill_writer, chance=random.Random(user), user=user, database=url)
        return [word for n in range(args.kills) for word in kill(scratch / user, f"{user}k{n}")]

    users = [f"w{number}" for number in range(_WRITERS)]
    with ThreadPoolExecutor(_WRITERS) as threads:
        written = dict(zip(users, threads.map(work, users), strict=True))
    lost = crossed = 0
    with MemoryStore(scratch, settings={"database": url, "search.semantic": False}) as store:
        for user, words in written.items():
            own = store.for_user(user)
            lost += len(crashes.missing(own, words))
            crossed += sum(f" {user}k" not in each.content for each in own.recall())
            others = [word for other in users if other != user for word in written[other]]
            crossed += len(others) - len(crashes.missing(own, others))
    label = f"Writes acknowledged by {_WRITERS} processes, over {_WRITERS * args.kills} kills"
    yield Figure(label, sum(map(len, written.values())), at_least=1)
    yield Figure("Of those, lost", lost, at_most=0)
    yield Figure("Read by another user", crossed, at_most=0)


def _open(home: Path, database: str | None, agent: str) -> MemoryStore:
    search = {"semantic": True, "background": False, "embedder": "openai/synthetic"}
    changes = {"search": search, "database": database}
    return SyntheticStore(settings=load_settings(home, changes, agent=agent, user="bench"))


def _copy(home: Path, agent: str, url: str) -> float:
    from rlm_memory.env.copying import copy_store

    settings = load_settings(home, {"database": None}, agent=agent)
    return _seconds(lambda to: copy_store(settings, to, lambda done, total: None), url)


def _seconds(work: Callable[[Any], object], given: object) -> float:
    started = time.perf_counter()
    work(given)
    return time.perf_counter() - started
