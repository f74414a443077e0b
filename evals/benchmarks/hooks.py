"""Time Claude Code's command hooks as whole processes, started as the plugin starts them."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import uuid
import zlib
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.errors import StoreError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, percentile
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.hooks.handover import RESIDENTS
from rlm_memory.harness_bridges.installing import command_for

_TARGET = 4  # Times an empty Python process.
_PROJECTS = 5
_READING_SECONDS = 1.0  # The user reads the reply, and meanwhile the resident embeds the turn.
_PATIENCE_SECONDS = 60
_TURNS = 5  # In each session.
_BARE = "an empty Python process"
_NAMES = {
    "SessionStart": "session start",
    "UserPromptSubmit": "recall",
    "Stop": "capture",
    "SessionEnd": "session end",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--memories", type=int, default=50_000)
    parser.add_argument("--sessions", type=int, default=6, help=f"of {_TURNS} turns each")
    parser.add_argument(
        "--resident", action="store_true", help="embed everything, and run the MCP server too"
    )
    parser.add_argument("--keywords", action="store_true", help="with --resident, embed nothing")
    parser.add_argument("--folder", type=Path, help="keep the store here, to use it again")


def run(args: Namespace) -> list[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)).resolve()
        settings = {"search.semantic": args.resident and not args.keywords}
        with MemoryStore(folder / "home", settings=settings) as store:
            _fill(store, folder, args.memories)
            host = _Host(store, folder / "project-0", Path(scratch))
            with host.resident() if args.resident else nullcontext():
                host.session(corpus.queries(_TURNS, seed=1))
                host.times.clear()  # That one warmed the caches.
                prompts = corpus.queries(args.sessions * _TURNS)
                for start in range(0, len(prompts), _TURNS):
                    host.session(prompts[start : start + _TURNS])
            if failure := failures.last(store.settings):
                raise StoreError(f"a hook failed, so its time means nothing: {failure}")
    figures, bare = [], percentile([wall for wall, _ in host.times[_BARE]], 0.95)
    for name, times in host.times.items():
        walls, cpus = zip(*times, strict=True)
        figures += [
            Figure(f"{name}, median", percentile(walls, 0.5), "ms"),
            Figure(f"{name}, p95", percentile(walls, 0.95), "ms"),
            Figure(f"{name}, median CPU time", percentile(cpus, 0.5), "ms"),
        ]
        if name != _BARE:
            ratio = percentile(walls, 0.95) / bare
            figures.append(
                Figure(f"{name}, p95 against that process's", ratio, "x", at_most=_TARGET)
            )
    return figures


def _fill(store: MemoryStore, folder: Path, count: int) -> None:
    def project(record: dict[str, Any]) -> str:
        group = record.get("session_id") or record["content"]
        return str(folder / f"project-{zlib.crc32(group.encode()) % _PROJECTS}")

    (folder / "project-0" / ".git").mkdir(parents=True, exist_ok=True)
    if not store.count():
        store.add_many(record | {"project": project(record)} for record in corpus.records(count))
    store.sync()


def _wait_for(what: str, happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not happened():
        if time.monotonic() > deadline:
            raise StoreError(f"waited in vain for {what}")
        time.sleep(0.1)


class _Host:
    """Writes a transcript and runs the hooks. `times` holds wall and CPU milliseconds."""

    def __init__(self, store: MemoryStore, project: Path, scratch: Path) -> None:
        self.times: dict[str, list[tuple[float, float]]] = defaultdict(list)
        semantic = f"search.semantic={store.settings.search.semantic}"
        self._command = command_for(store.settings, [semantic, "lifecycle.maintain_minutes=0"])
        self._store, self._project, self._scratch = store, project, scratch
        # An installed package has its bytecode, and no variable of ours may switch hooks off.
        dropped = ("PYTHONDONTWRITEBYTECODE", "RLM_MEMORY_")
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}

    @contextmanager
    def resident(self) -> Iterator[None]:
        """The MCP server, which the plugin starts beside the hooks."""
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
        hello["clientInfo"] = {"name": "bench", "version": "1"}
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        pipe, folder = subprocess.PIPE, self._store.settings.home / RESIDENTS
        with subprocess.Popen(
            [*self._command, "mcp"], stdin=pipe, stdout=pipe, text=True, env=self._environment
        ) as server:
            print(json.dumps(request), file=server.stdin, flush=True)
            _wait_for("the MCP server", lambda: list(folder.glob(f"{server.pid}-*")))
            yield

    def session(self, prompts: Sequence[str]) -> None:
        id = str(uuid.uuid4())
        transcript = self._scratch / f"{id}.jsonl"
        place = {"session_id": id, "cwd": str(self._project), "transcript_path": str(transcript)}

        def fire(name: str, **fields: str) -> None:
            event = json.dumps({**place, "hook_event_name": name, **fields})
            self._time(_BARE, [sys.executable, "-c", ""], "")
            self._time(_NAMES[name], [*self._command, "hook", "claude"], event)
            if self._store.settings.search.semantic and name == "Stop":
                time.sleep(_READING_SECONDS)

        fire("SessionStart", source="startup")
        for prompt in prompts:
            fire("UserPromptSubmit", prompt=prompt)
            with transcript.open("a") as file:
                file.writelines(json.dumps(row) + "\n" for row in _rows(id, prompt))
            fire("Stop")
        fire("SessionEnd")
        # The last hook leaves a process behind to write it, which must not outlive the store.
        _wait_for("a handoff", lambda: self._store.recall(1, type="handoff", session_id=id))
        time.sleep(0.2)

    def _time(self, name: str, command: list[str], event: str) -> None:
        wall, cpu = time.perf_counter(), _children_cpu()
        ran = subprocess.run(
            command, input=event, capture_output=True, text=True, env=self._environment, check=True
        )
        self.times[name].append((1e3 * (time.perf_counter() - wall), 1e3 * (_children_cpu() - cpu)))
        if ran.stderr:
            raise StoreError(f"a hook failed, so its time means nothing: {ran.stderr}")


def _rows(session: str, prompt: str) -> Iterator[dict[str, Any]]:
    """A prompt, three tool calls with results of about 4 KB, and a reply."""
    texts = corpus.texts(61, seed=zlib.crc32(prompt.encode()))
    messages: list[tuple[str, Any]] = [("user", prompt)]
    for call in (str(uuid.uuid4()) for _ in range(3)):
        result = "\n".join(next(texts) for _ in range(20))
        reading = {"name": "Read", "input": {"file_path": f"src/{call[:2]}.py"}}
        messages += [
            ("assistant", [{"type": "tool_use", "id": call, **reading}]),
            ("user", [{"type": "tool_result", "tool_use_id": call, "content": result}]),
        ]
    for role, content in [*messages, ("assistant", next(texts))]:
        message = {"role": role, "content": content}
        yield {"type": role, "uuid": str(uuid.uuid4()), "sessionId": session, "message": message}


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
