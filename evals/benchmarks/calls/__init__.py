"""Sub-calls against a scripted loopback model, beside `rlms` if installed.

This measures the engine's overhead, packing and retries. It says nothing of any model's accuracy.
"""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlm_memory import Budget, Repl
from rlm_memory.errors import RLMMemoryError
from rlm_memory.evals.benchmarks.calls.server import LABELS, Server, label_of
from rlm_memory.evals.corpus import queries
from rlm_memory.evals.figures import Figure
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings

Batch = Callable[[list[str]], Any]

_CONCURRENCY = 64
_OURS = "rlm-memory"
# 60 tokens.
_INSTRUCTION = (
    "Classify the question by the kind of answer that it asks for, and not by its own topic. Use "
    "description for definitions and reasons, entity for things, abbreviation for short forms and "
    "their expansions, human for people and groups, location for places, and number for any "
    "count, date or measure."
)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--calls", type=int, default=512, help="calls in the batch")
    add("--latency", type=float, default=1.0, metavar="SECONDS", help="of each call in the batch")
    add("--repeats", type=int, default=3, help="batches, of which the median counts")
    add("--rlms-python", type=Path, metavar="PATH", help="a Python that has rlms, if not this one")
    add(
        "--data", type=Path, help="TREC's coarse file, `LABEL question` a line; else generated rows"
    )
    add("--rows", type=int, help="rows to label (default: all of --data, or 1,000)")


def run(args: Namespace) -> list[Figure]:
    if args.data:
        lines = args.data.read_text("latin-1").split("\n")
        rows = [line.partition(" ")[2] for line in lines if line.strip()][: args.rows]
    else:
        rows = [f"{text} ({n})" for n, text in enumerate(queries(args.rows or 1000, 0))]
    return [*_batches(args), *_labelling(rows)]


def _batches(args: Namespace) -> Iterator[Figure]:
    floor = math.ceil(args.calls / _CONCURRENCY) * args.latency
    yield Figure(f"{args.calls} calls, {_CONCURRENCY} at a time: the floor", floor, "s")
    with Server(latency=args.latency) as server, ExitStack() as stack:
        repl = stack.enter_context(_repl(server, concurrency=_CONCURRENCY))
        clients: dict[str, Batch] = {_OURS: lambda each: _value(repl, f"llm_query_batched({each})")}
        if args.rlms_python or find_spec("rlm"):
            clients["rlms"] = stack.enter_context(_peer(args.rlms_python or sys.executable, server))
        else:
            print("rlms is not installed, so it is left out: see --rlms-python", file=sys.stderr)
        runs: dict[str, list[tuple[float, int, int]]] = {name: [] for name in clients}
        for batch in clients.values():
            batch(["This loads the client."])
        cpu = time.process_time()  # The server and the peer have processes of their own.
        for repeat in range(args.repeats):  # In turn, so that both meet the same load.
            prompts = [f"question {repeat} {n}" for n in range(args.calls)]
            for name, batch in clients.items():
                runs[name].append(_timed(batch, prompts, server))
        cpu = (time.process_time() - cpu) / (args.repeats * args.calls)
    yield Figure(f"{_OURS}: CPU time a call", cpu * 1000, "ms")
    for name, each in runs.items():
        seconds, lost, connections = zip(*each, strict=True)
        over, ours = statistics.median(seconds) / floor, name == _OURS
        yield Figure(f"{name}: over the floor", over, "x", at_most=1.15 if ours else None)
        yield Figure(f"{name}: replies lost in all", sum(lost), at_most=0 if ours else None)
        yield Figure(f"{name}: connections opened in all", sum(connections))


def _timed(batch: Batch, prompts: list[str], server: Server) -> tuple[float, int, int]:
    """The seconds that it took, the replies lost and the connections opened."""
    before, started = server.counts().connections, time.perf_counter()
    replies = batch(prompts)
    seconds = time.perf_counter() - started
    return seconds, _wrong(prompts, replies), server.counts().connections - before


def _labelling(rows: list[str]) -> Iterator[Figure]:
    with Server() as server, _repl(server, rows, concurrency=_CONCURRENCY) as repl:
        # Each row has its own sample number, so that repeated rows are not merged into one call.
        prompts = f"[{_INSTRUCTION!r} + '\\n' + row for row in context]"
        _value(repl, f"llm_query_batched({prompts}, sample=list(range(len(context))))")
        single = server.counts()
    yield Figure(f"{len(rows):,} rows, one call a row: calls", single.calls)
    yield Figure("One call a row: tokens", single.tokens)
    for name, share in (("llm_map", 0.0), ("llm_map, a tenth of replies bad", 0.1)):
        with Server(share) as server, _repl(server, rows) as repl:
            labels = _value(repl, f"llm_map(context, {_INSTRUCTION!r}, {LABELS})")
            packed = server.counts()
        yield Figure(f"{name}: calls", packed.calls, at_most=single.calls // 40)
        yield Figure(f"{name}: share of the tokens", packed.tokens / single.tokens, at_most=0.5)
        yield Figure(f"{name}: rows lost or misplaced", _wrong(rows, labels), at_most=0)
    yield Figure("Bad replies served", packed.faults)


def _wrong(rows: list[str], labels: list[Any]) -> int:
    return sum(label != label_of(row) for row, label in zip(rows, labels, strict=True))


@contextmanager
def _repl(server: Server, context: Any = None, **options: Any) -> Iterator[Repl]:
    calls = CallSettings(parameters={"api_key": "unused"}, **options)
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(Path(home), api_base=server.api_base, calls=calls)
        with Repl(None, context, "openai/scripted", Budget(None, None), settings=settings) as repl:
            yield repl


def _value(repl: Repl, expression: str) -> Any:
    result = repl.run(f"FINAL({expression})")
    if result.final is None:
        raise RLMMemoryError(f"the benchmark's cell failed: {result.text()}")
    return result.final.value


@contextmanager
def _peer(python: str | Path, server: Server) -> Iterator[Batch]:
    script = Path(__file__).with_name("peer.py")
    command = [str(python), "-P", str(script), server.api_base, str(_CONCURRENCY)]
    pipe = subprocess.PIPE
    # No key is passed on, and rlms is kept from reading one out of a .env file.
    environment = {"PYTHON_DOTENV_DISABLED": "1"}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as peer:

        def batch(prompts: list[str]) -> Any:
            assert peer.stdout
            print(json.dumps(prompts), file=peer.stdin, flush=True)
            if not (line := peer.stdout.readline()):
                raise RLMMemoryError(f"rlms did not run under {python}; is it installed there?")
            return json.loads(line)

        yield batch
