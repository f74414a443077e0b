"""Two servers on one database, under a mix of writes, searches and cells. One is killed halfway.

It makes a database of its own on the PostgreSQL at --server. Without that, they share SQLite.
"""

import json
import os
import random
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from rlm_memory import MemoryStore
from rlm_memory.env import access_tokens
from rlm_memory.errors import StoreError
from rlm_memory.evals.figures import Figure, percentile
from rlm_memory.harness_bridges import require
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.settings import Settings

_WORDS = (
    *("ferry", "garden", "invoice", "piano", "dentist", "parking"),
    *("recipe", "flight", "budget", "tennis", "museum", "lease"),
)
_MIX = {"write": 45, "search": 50, "cell": 5}
_CELL = "print(sorted({text.split()[0] for text in memories.content}))"
_SEARCHES, _SEEDED, _TRIES = 300, 500, 40


def configure(parser: ArgumentParser) -> None:
    server = os.environ.get("RLM_TEST_POSTGRES")
    parser.add_argument(
        "--server", metavar="URL", default=server, help="default: RLM_TEST_POSTGRES"
    )
    parser.add_argument("--seconds", type=float, default=60, help="of load (default 60)")
    parser.add_argument("--users", type=int, default=200, help="(default 200)")
    parser.add_argument("--clients", type=int, default=32, help="(default 32)")


class _Launched(NamedTuple):
    process: psutil.Process
    port: int


@dataclass
class _Tally:
    acknowledged: list[tuple[str, str]] = field(default_factory=list)
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    events: list[str] = field(default_factory=list)


class _Client:
    """Tries a user's own server first, as a proxy that routes by user would, and then the other."""

    def __init__(self, servers: list[_Launched], token: str, tally: _Tally) -> None:
        self._lines = [HTTPConnection("127.0.0.1", each.port, timeout=60) for each in servers]
        self._token, self._tally, self._down = token, tally, set[int]()

    def close(self) -> None:
        for line in self._lines:
            line.close()

    def post(self, user: str, route: str, body: dict[str, Any], key: str = "") -> Any:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        headers |= {"X-Memory-User": user, "Idempotency-Key": key}
        for _ in range(_TRIES):
            chosen = sum(user.encode()) % 2
            chosen ^= chosen in self._down
            line = self._lines[chosen]
            try:
                line.request("POST", f"/v1/{route}", json.dumps(body).encode(), headers)
                response = line.getresponse()
                reply = json.loads(response.read())
            except (OSError, HTTPException):
                line.close()
                self._down = {chosen}
                self._tally.events.append("retried")
                continue
            if response.status != 429:
                return reply if response.status == 200 else None
            self._tally.events.append("limited")
            time.sleep(0.25)
        return None


def run(args: Namespace) -> list[Figure]:
    require("fastapi", "server")
    with TemporaryDirectory() as home, ExitStack() as stack:
        database = None
        if args.server:
            from rlm_memory.evals.servers import scratch_database

            database = stack.enter_context(scratch_database(args.server))
        semantic = settings_from(args).search.semantic
        settings = Settings(Path(home), database=database)
        settings = replace(
            settings, search=replace(settings.search, semantic=semantic, background=False)
        )
        store = stack.enter_context(MemoryStore(settings=settings))
        token = access_tokens.issue(store, service=True)
        servers = [stack.enter_context(_launched(settings)) for _ in range(2)]
        overhead = _overhead(store, servers, token)
        return [*overhead, *_load(store, servers, token, args)]


@contextmanager
def _launched(settings: Settings) -> Iterator[_Launched]:
    plain = {k: v for k, v in os.environ.items() if not k.startswith("RLM_MEMORY_")}
    plain |= {"RLM_MEMORY_DATABASE": settings.database or ""}
    command = [sys.executable, "-P", "-m", "rlm_memory", f"--home={settings.home}", "serve"]
    command += ["--port=0", f"--set=search.semantic={settings.search.semantic}"]
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdout=pipe, stderr=null, env=plain, text=True) as process:
        try:
            if not (process.stdout and (url := process.stdout.readline())):
                raise StoreError("`rlm-memory serve` did not start; run it to see why")
            port = int(url.rpartition(":")[2])
            while not _is_ready(port):
                time.sleep(0.2)
            yield _Launched(psutil.Process(process.pid), port)
        finally:
            process.terminate()


def _is_ready(port: int) -> bool:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as line:
        line.request("GET", "/readyz")
        return line.getresponse().status == 200


def _words(chance: random.Random, count: int) -> str:
    return " ".join(chance.choices(_WORDS, k=count))


def _overhead(store: MemoryStore, servers: list[_Launched], token: str) -> list[Figure]:
    """The two take turns with the same queries, so that the machine's load falls on both."""
    chance, own = random.Random(0), store.for_user("reader")
    own.add_many({"content": _words(chance, 12), "role": "user"} for _ in range(_SEEDED))
    own.sync()
    here, there = [], []
    with closing(_Client(servers, token, _Tally())) as client:
        for number in range(_SEARCHES):
            query, started = f"{_words(chance, 3)} {number}", time.perf_counter()
            own.search(query)
            middle = time.perf_counter()
            if not client.post("reader", "search", {"query": query}):
                raise StoreError("a search over HTTP failed")
            here.append((middle - started) * 1000)
            there.append((time.perf_counter() - middle) * 1000)
    return [
        Figure("Median search in the process", median(here), "ms"),
        Figure("What HTTP adds to it", median(there) - median(here), "ms", at_most=5),
    ]


def _load(
    store: MemoryStore, servers: list[_Launched], token: str, args: Namespace
) -> list[Figure]:
    tally, users = _Tally(), [f"user{number}" for number in range(max(args.users, 1))]
    end, sizes = time.monotonic() + args.seconds, []

    def work(seed: int) -> None:
        chance = random.Random(seed)
        with closing(_Client(servers, token, tally)) as client:
            while time.monotonic() < end:
                _one_request(client, chance, chance.choice(users), tally)

    with ThreadPoolExecutor(max(args.clients, 1)) as pool:
        working = [pool.submit(work, seed) for seed in range(args.clients)]
        for step in range(20):
            time.sleep(max(0, end - time.monotonic()) / (20 - step))
            sizes.append(servers[1].process.memory_info().rss / 1e6)
            if step == 9:
                with suppress(psutil.Error):
                    servers[0].process.kill()
        for each in working:
            each.result()
    stored = Counter((user, m.content) for user in users for m in store.for_user(user).recall())
    events, times = Counter(tally.events), tally.seconds
    return [
        Figure("Requests answered", sum(map(len, times.values())) / args.seconds, "a second"),
        *(
            Figure(f"A {kind} under load, {name}", percentile(times[kind], share) * 1000, "ms")
            for kind in _MIX
            for name, share in (("median", 0.5), ("p95", 0.95))
            if times[kind]
        ),
        Figure("Writes acknowledged", len(tally.acknowledged)),
        Figure("Requests retried on the other server", events["retried"]),
        Figure("Requests told to wait, with a 429", events["limited"]),
        Figure("Requests that failed", events["failed"], at_most=0),
        Figure(
            "Acknowledged and lost", sum(w not in stored for w in tally.acknowledged), at_most=0
        ),
        Figure("Stored twice", sum(count > 1 for count in stored.values()), at_most=0),
        Figure("Read across users", events["crossed"], at_most=0),
        Figure("The survivor's memory before the kill", median(sizes[7:10]), "MB"),
        Figure("The survivor's memory at the end", median(sizes[17:]), "MB"),
        Figure(
            "Its growth after taking all the load",
            median(sizes[17:]) / median(sizes[11:14]),
            "x",
            at_most=1.05,
        ),
    ]


def _one_request(client: _Client, chance: random.Random, user: str, tally: _Tally) -> None:
    """Every memory starts with its user's name. Turns are never merged, so a double would show."""
    kind, started = chance.choices(list(_MIX), list(_MIX.values()))[0], time.perf_counter()
    owners: set[str] = set()
    if kind == "write":
        key = f"{chance.getrandbits(64):x}"
        content = f"{user} {_words(chance, 8)} {key}"
        if reply := client.post(user, "memories", {"content": content, "role": "user"}, key):
            tally.acknowledged.append((user, content))
    elif kind == "search":
        if reply := client.post(user, "search", {"query": _words(chance, 2)}):
            owners = {hit["content"].split()[0] for hit in reply["hits"]}
    elif reply := client.post(user, "run", {"code": _CELL, "repl": "bench"}):
        owners, reply = set(reply["output"].split("'")[1::2]), reply["ok"]
    tally.events += ["crossed"] * bool(owners - {user}) + ["failed"] * (not reply)
    if reply:
        tally.seconds[kind].append(time.perf_counter() - started)
