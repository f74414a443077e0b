"""Kill every kind of operation at random, fill the disk under each, and count what was lost."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.evals.crashes import kill_writer, missing, start_writer
from rlm_memory.evals.figures import Figure, measure_command
from rlm_memory.evals.retrieval.signals import stored_vectors

_WRITERS, _WRITES = 8, 200
# A mount namespace lets an ordinary user have a small disk that nothing else can see.
_OWN_MOUNTS = ("unshare", "--user", "--map-root-user", "--mount")
_FAULTS = {
    "lost": "times that something acknowledged was lost",
    "unsound": "stores unsound, work half done, or drafts left",
    "survived": "files that kept purged text",
    "unexplained": "errors that did not name the full disk",
}


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--kills", type=int, default=2000)
    add("--fills", type=int, help="times that the disk is filled (a tenth of the kills)")
    add("--embedding-kills", type=int, help="of writers that embed (a hundredth of the kills)")
    add("--seed", type=int, default=0)


def run(args: Namespace) -> list[Figure]:
    fills = args.kills // 10 if args.fills is None else args.fills
    embedding = args.kills // 100 if args.embedding_kills is None else args.embedding_kills
    if fills and not can_fill_a_disk():
        print("no disk is filled: that needs `unshare` and user namespaces", file=sys.stderr)
        fills = 0
    figures = _interruptions("kill", "Kills", args.kills, args.seed)
    figures += _interruptions("fill", "Full disks", fills, args.seed)
    with tempfile.TemporaryDirectory() as folder:
        if embedding:
            figures += _embedding_kills(Path(folder, "kills"), embedding, args.seed)
        return figures + _at_once(Path(folder, "crowd"))


def can_fill_a_disk() -> bool:
    probe = [*_OWN_MOUNTS, "true"]
    return (
        bool(shutil.which(probe[0])) and not subprocess.run(probe, capture_output=True).returncode
    )


def _interruptions(kind: str, name: str, count: int, seed: int) -> list[Figure]:
    if count <= 0:
        return []
    plain = {k: v for k, v in os.environ.items() if not k.startswith("RLM_MEMORY_")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", f"{__name__}.trials", kind, folder]
        ran = subprocess.run(
            [*_OWN_MOUNTS * (kind == "fill"), *command, str(count), str(seed)],
            env=plain | {"RLM_MEMORY_SEARCH_SEMANTIC": "false"},
            capture_output=True,
            text=True,
        )
    if ran.returncode:
        raise RuntimeError(f"the trials could not be run: {ran.stderr[-2000:]}")
    report = json.loads(ran.stdout)
    interrupted, faults = report["interrupted"], report["faults"]
    for _, fault in faults:
        print(f"{name}: {fault}", file=sys.stderr)
    return [
        Figure(f"{name} in mid-operation", sum(interrupted.values())),
        Figure(f"{name}: kinds of operation interrupted", sum(map(bool, interrupted.values()))),
        *(
            Figure(f"{name}: {what}", sum(each == fault for each, _ in faults), at_most=0)
            for fault, what in _FAULTS.items()
            if kind == "fill" or fault != "unexplained"
        ),
    ]


def _embedding_kills(home: Path, kills: int, seed: int) -> list[Figure]:
    chance = random.Random(seed)
    words = []
    for n in range(kills):
        words += kill_writer(home, f"w{n}", chance, semantic=True)
    with MemoryStore(home, settings={"search.semantic": True}) as store:
        store.sync()
        ids = [memory.id for memory in store.recall()]
        unembedded = len(ids) - len(stored_vectors(store, ids))
        faults = measure_command(home, "doctor", check=False).output["store"]["problems"]
        return [
            Figure(f"Writes acknowledged before {kills} kills of a writer that embeds", len(words)),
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
