"""Sub-calls against a scripted loopback model with 100 ms latency, beside `rlms` if installed.

This measures the engine's overhead, packing and retries. It says nothing of any model's accuracy.
"""

import math
import statistics
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlm_memory import Budget, Repl
from rlm_memory.errors import RLMMemoryError
from rlm_memory.evals.benchmarks.calls.server import LABELS, LATENCY, Server, label_of
from rlm_memory.evals.corpus import queries
from rlm_memory.evals.figures import Figure
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings

_CONCURRENCY = 16
_BASELINE_CONCURRENCY = 64
# 60 tokens.
_INSTRUCTION = (
    "Classify the question by the kind of answer that it asks for, and not by its own topic. Use "
    "description for definitions and reasons, entity for things, abbreviation for short forms and "
    "their expansions, human for people and groups, location for places, and number for any "
    "count, date or measure."
)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--calls", type=int, default=256, help="calls in the batch")
    add("--repeats", type=int, default=5, help="batches, of which the median counts")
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
    return [*_batches(args.calls, args.repeats), *_labelling(rows)]


def _batches(calls: int, repeats: int) -> Iterator[Figure]:
    floor = math.ceil(calls / _CONCURRENCY) * LATENCY
    with Server() as server:
        with _repl(server) as repl:
            seconds, lost = _timed(lambda prompts: _ours(repl, prompts), calls, repeats)
        yield Figure(f"{calls} calls, {_CONCURRENCY} at a time", seconds, "s")
        yield Figure("The same, over the floor", seconds / floor, "x", at_most=1.15)
        yield Figure(f"Replies lost in {repeats} batches", lost, at_most=0)
        if find_spec("rlm") is None:
            print("rlms is not installed, so it is left out: pip install rlms", file=sys.stderr)
            return
        with _peer(server) as batch:
            seconds, lost = _timed(batch, calls, repeats)
        yield Figure("rlms, over the floor", seconds / floor, "x")
        yield Figure(f"rlms, replies lost in {repeats} batches", lost)


def _timed(batch: Callable[[list[str]], Any], calls: int, repeats: int) -> tuple[float, int]:
    batch([f"warm {n}" for n in range(_CONCURRENCY)])
    times, lost = [], 0
    for repeat in range(repeats):
        prompts = [f"question {repeat} {n}" for n in range(calls)]
        started = time.perf_counter()
        replies = batch(prompts)
        times.append(time.perf_counter() - started)
        lost += _wrong(prompts, replies)
    return statistics.median(times), lost


def _labelling(rows: list[str]) -> Iterator[Figure]:
    with Server() as server, _repl(server, rows, concurrency=_BASELINE_CONCURRENCY) as repl:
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
    calls = CallSettings(
        parameters={"api_key": "unused"}, **{"concurrency": _CONCURRENCY, **options}
    )
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(Path(home), api_base=server.api_base, calls=calls)
        with Repl(None, context, "openai/scripted", Budget(None, None), settings=settings) as repl:
            yield repl


def _ours(repl: Repl, prompts: list[str]) -> Any:
    return _value(repl, f"llm_query_batched({prompts})")


def _value(repl: Repl, expression: str) -> Any:
    result = repl.run(f"FINAL({expression})")
    if result.final is None:
        raise RLMMemoryError(f"the benchmark's cell failed: {result.text()}")
    return result.final.value


@contextmanager
def _peer(server: Server) -> Iterator[Callable[[list[str]], Any]]:
    from rlm.clients.openai import OpenAIClient
    from rlm.core.lm_handler import LMHandler
    from rlm.environments.local_repl import LocalREPL

    client = OpenAIClient(api_key="unused", model_name="scripted", base_url=server.api_base)
    with (
        LMHandler(client, batch_max_concurrent=_CONCURRENCY) as handler,
        LocalREPL(lm_handler_address=handler.address) as repl,
    ):
        yield lambda prompts: repl.execute_code(f"r = llm_query_batched({prompts})").locals["r"]
