"""Embedding a long history: `sync`, against fastembed with its defaults on the same chunks."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from platformdirs import user_cache_path

from rlm_memory import MemoryStore
from rlm_memory.errors import EmbedderError, InputError
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure
from rlm_memory.evals.retrieval.signals import default_chunks
from rlm_memory.evals.tasks.conversations import read_beam
from rlm_memory.settings.sections import DEFAULT_EMBEDDER

# fastembed runs this model in full precision. In int8, the peer differs from us only in batching.
_PEERS = {"fastembed": "onnx/model.onnx", "fastembed in int8": "onnx/model_quantized.onnx"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--beam", metavar="PATH", type=Path, help="in place of generated turns")
    parser.add_argument("--messages", type=int, default=200, help="to embed (default 200)")


def run(args: Namespace) -> list[Figure]:
    if args.messages < 1:
        raise InputError("--messages must be at least 1")
    records = _history(args.beam, args.messages)
    chunks = default_chunks(record["content"] for record in records)
    with (
        TemporaryDirectory() as home,
        MemoryStore(home, settings={"search.background": False, "search.semantic": True}) as store,
    ):
        store.add("Loads the model and LanceDB, as the peers are loaded before they are timed.")
        if problem := store.sync().problem:
            raise EmbedderError(problem)
        store.add_many(records)
        seconds, cpu = _timed(store.sync)
    figures = [
        Figure("Chunks", len(chunks)),
        Figure("`sync`, with chunking and storing", len(chunks) / seconds, "chunks/s"),
    ]
    for name, target in zip(_PEERS, (1.5, None), strict=True):
        peer_seconds, peer_cpu = _peer_timed(name, chunks)
        figures += [
            Figure(f"Speed against {name}", peer_seconds / seconds, "x", at_least=target),
            Figure(f"The same in CPU time, against {name}", peer_cpu / cpu, "x"),
        ]
    return figures


def _history(beam: Path | None, count: int) -> list[dict[str, Any]]:
    if beam:
        return list(islice((turn for chat in read_beam(beam) for turn in chat.records), count))
    texts = list(corpus.texts(count * 10))
    # Short requests and long replies, in turn.
    return [{"content": "\n\n".join(texts[n * 10 :][: 19 if n % 2 else 1])} for n in range(count)]


def _peer_timed(name: str, chunks: list[str]) -> tuple[float, float]:
    source = ModelSource(hf=DEFAULT_EMBEDDER)
    TextEmbedding.add_custom_model(
        name, PoolingType.MEAN, True, source, 384, model_file=_PEERS[name]
    )
    model = TextEmbedding(name, cache_dir=str(user_cache_path("rlm-memory") / "models"))
    return _timed(lambda: list(model.embed(chunks)))


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    started, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - started, time.process_time() - cpu
