"""Kill writers at random, then run eight at once, and count what was lost."""

import random
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.evals.crashes import kill_writer, missing, start_writer
from rlm_memory.evals.figures import Figure, measure_command
from rlm_memory.evals.retrieval.signals import stored_vectors

_EMBEDDING_EVERY = 10  # A writer that embeds takes seconds to start.
_WRITERS, _WRITES = 8, 200


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)


def run(args: Namespace) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        return _kills(Path(folder, "kills"), args.kills, args.seed) + _at_once(
            Path(folder, "crowd")
        )


def _kills(home: Path, kills: int, seed: int) -> list[Figure]:
    chance = random.Random(seed)
    words = []
    for n in range(kills):
        words += kill_writer(home, f"w{n}", chance, semantic=n % _EMBEDDING_EVERY == 0)
    with MemoryStore(home, settings={"search.semantic": True}) as store:
        store.sync()
        ids = [memory.id for memory in store.recall()]
        unembedded = len(ids) - len(stored_vectors(store, ids))
        faults = measure_command(home, "doctor", check=False).output["store"]["problems"]
        return [
            Figure(f"Writes acknowledged before {kills} kills", len(words)),
            Figure("Of those, lost", len(missing(store, words)), at_most=0),
            Figure("Memories with no vector after `sync`", unembedded, at_most=0),
            Figure("Faults that `doctor` finds", len(faults), at_most=0),
        ]


def _at_once(home: Path) -> list[Figure]:
    writers = [start_writer(home, f"w{n}", _WRITES) for n in range(_WRITERS)]
    for writer in writers:
        writer.communicate()
    words = [f"w{n}x{number}x" for n in range(_WRITERS) for number in range(_WRITES)]
    with MemoryStore(home, settings={"search.semantic": False}) as store:
        lost = len(missing(store, words))
    failed = sum(writer.returncode != 0 for writer in writers)
    return [
        Figure(f"Of {_WRITERS} processes writing and searching at once, failed", failed, at_most=0),
        Figure(f"Of their {len(words):,} memories, lost", lost, at_most=0),
    ]
