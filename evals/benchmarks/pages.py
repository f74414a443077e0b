"""Time each page of the web app over HTTP, as `rlm-memory ui` serves it from a large store."""

import json
import os
import subprocess
import sys
import tempfile
import time
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil

from rlm_memory import MemoryStore
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, percentile
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

_TARGET_MS = 300
_PROJECTS, _BATCH, _PROMPTS = 5, 4_000, 40
_SETTINGS = {"search.semantic": False, "database": None}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--memories", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=7, help="requests for each page")
    parser.add_argument("--folder", type=Path, help="keep the store here, to use it again")


def run(args: Namespace) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        home = (args.folder or Path(scratch)).resolve()
        with MemoryStore(home, settings=_SETTINGS) as store:
            _fill(store, args.memories)
            pages = _pages(store, args.repeats)
        with _signed_in(home) as fetch:
            times = {name: list(map(fetch, paths)) for name, paths in pages.items()}
    figures = []
    for name, own in times.items():
        walls, cpus = zip(*own, strict=True)
        figures += [
            Figure(f"{name}, median", percentile(walls, 0.5), "ms", at_most=_TARGET_MS),
            Figure(f"{name}, the server's median CPU time", percentile(cpus, 0.5), "ms"),
        ]
    slowest = max(times, key=lambda name: max(times[name]))
    name = f"the slowest request of all, first ones included ({slowest})"
    return [*figures, Figure(name, max(times[slowest])[0], "ms", at_most=_TARGET_MS)]


def _fill(store: MemoryStore, count: int) -> None:
    def project(record: dict[str, Any]) -> str:
        group = record.get("session_id") or record["content"]
        return f"project-{zlib.crc32(group.encode()) % _PROJECTS}"

    if not store.recall(1):
        records = (record | {"project": project(record)} for record in corpus.records(count))
        while batch := list(islice(records, _BATCH)):
            store.add_many(batch)


def _pages(store: MemoryStore, repeats: int) -> dict[str, list[str]]:
    """Filters that match nothing are the worst case, since nothing ends their search early."""
    turns = [
        store.recall(1, type="episode", before=f"2024-{1 + n % 12:02}-01")[0]
        for n in range(repeats)
    ]
    sessions = [str(turn.session_id) for turn in turns]
    with Bridge(store, resident=False) as bridge:
        for number, prompt in enumerate(corpus.queries(_PROMPTS, seed=1)):
            bridge.prompt(
                Conversation(sessions[number % repeats], project_name="project-1"), prompt
            )
    same = {
        "overview": "/",
        "overview of a project": "/?project=project-1",
        "browse": "/memories",
        "browse by type and project": "/memories?type=decision&project=project-2",
        "browse, an old page": "/memories?until=2023-02-01&page=20",
        "browse, no such type": "/memories?type=handoff",
        "browse, no such project": "/memories?project=none",
        "browse, nothing forgotten": "/memories?show=forgotten",
        "browse, nothing untrusted": "/memories?show=untrusted",
        "browse, no such tag": "/memories?tag=none",
        "sessions": "/sessions",
        "sessions of a project, a late page": "/sessions?project=project-3&page=50",
        "what agents were told": "/injections",
        "conflicts": "/conflicts",
        "log": "/log",
        "erase": "/erase",
        "import": "/import",
        "console": "/console",
        "runs": "/runs",
    }
    queries = corpus.queries(2 * repeats)
    return {name: [path] * repeats for name, path in same.items()} | {
        "search": [f"/memories?q={quote(query)}" for query in queries[:repeats]],
        "search with filters": [
            f"/memories?{urlencode({'q': query, 'type': 'decision', 'project': 'project-2'})}"
            for query in queries[repeats:]
        ],
        "a memory": [f"/memories/{turn.id}" for turn in turns],
        "a session": [f"/sessions/{id}" for id in sessions],
    }


@contextmanager
def _signed_in(home: Path) -> Iterator[Callable[[str], tuple[float, float]]]:
    """Gives a function that fetches a page, and returns wall and CPU milliseconds."""
    command = [sys.executable, "-P", "-m", "rlm_memory", f"--home={home}", "--json"]
    command += ["--set=search.semantic=false", "ui", "--no-browser"]
    plain = {k: v for k, v in os.environ.items() if not k.startswith("RLM_MEMORY_")}
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    with psutil.Popen(command, stdout=subprocess.PIPE, env=plain) as server:

        def fetch(path: str) -> tuple[float, float]:
            wall, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
            with browser.open(urljoin(link, path)) as response:  # Any status but success raises.
                response.read()
            return 1e3 * (time.perf_counter() - wall), 1e3 * (sum(server.cpu_times()[:2]) - cpu)

        try:
            link = json.loads(server.stdout.readline())["url"]
            fetch(link)
            yield fetch
        finally:
            server.terminate()
