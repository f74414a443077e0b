"""The operations to interrupt, each as a user runs it, and the homes that they start from."""

import gzip
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from rlm_memory import MemoryStore
from rlm_memory.harness_bridges.cli.main import main
from rlm_memory.home import user_folder

USERS = ("ada", "bob")
SECRET_ID, CANARY = "secret", "xylograph7"
"""Every home has this memory of Ada's, which holds this word."""

CELL = "for n in range(50):\n    memory_store(f'cell note {n}')\nmemory_forget('plain')"


@dataclass(frozen=True)
class Operation:
    """`words` are a command line, or none for a cell. One that is `atomic` is one transaction."""

    name: str
    words: tuple[str, ...]
    start: str = "usual"
    atomic: bool = True
    share: int = 8
    """How often it is chosen. The slow ones have less."""


def prepare(home: Path, work: Path) -> list[Operation]:
    """Make the starting homes in `work`, each at `home` first, since a store records paths."""
    small, large, older = (_history(work, *each) for each in (("a", 300), ("b", 4200), ("c", 1200)))
    change, backup = _fill(home, work / "notes")
    shutil.copytree(home, work / "usual")
    command(home, "import", str(older), "--no-wait")
    shutil.copytree(home, work / "imported")
    (work / "format 1").mkdir()
    released = gzip.decompress(Path(__file__).with_name("format-1.sqlite.gz").read_bytes())
    (work / "format 1" / "default.sqlite").write_bytes(released)
    return [
        Operation("add", ("add", "The ferry leaves at nine")),
        Operation("update", ("update", "plain", "The door is green")),
        Operation("forget", ("forget", "plain")),
        Operation("forget --about", ("forget", "--about", "parcel", "--yes")),
        Operation("undo", ("undo", str(change))),
        Operation("import", ("import", str(small), "--no-wait")),
        Operation("large import", ("import", str(large), "--no-wait"), atomic=False, share=2),
        Operation("import --undo", ("import", "--undo"), "imported", atomic=False, share=3),
        Operation("watch", ("watch",), atomic=False),
        Operation("checkpoint", ("checkpoint", "Mending the gate", "--session", "open")),
        Operation("sleep", ("sleep", "--session", "open"), atomic=False),
        Operation("maintain", ("maintain",), atomic=False, share=5),
        Operation("backup", ("backup",)),
        Operation("restore", ("restore", str(backup))),
        Operation("purge", ("purge", SECRET_ID, "--yes")),
        Operation("purge --about", ("purge", "--about", CANARY, "--yes")),
        Operation("cell", (), share=2),
        Operation("migration", ("add", "The format is new"), "format 1"),
    ]


def command(home: Path, *words: str) -> int:
    return main([f"--home={home}", f"--user={USERS[0]}", *words])


def _history(work: Path, name: str, rows: int) -> Path:
    path = work / f"{name}.jsonl"
    turns = (
        {"content": f"turn {n} of {name}", "role": "user", "session_id": f"{name}{n // 50}"}
        for n in range(rows)
    )
    path.write_text("\n".join(map(json.dumps, turns)))
    return path


def _fill(home: Path, notes: Path) -> tuple[int, Path]:
    """Leaves work for every operation. Returns a change that can be undone, and a backup."""
    notes.mkdir()
    for n in range(10):
        (notes / f"{n}.md").write_text(f"Shelf {n} holds jam.")
    command(home, "watch", str(notes))
    with MemoryStore(home, user=USERS[1]) as other:
        other.add_many({"content": f"Hive {n} has a queen"} for n in range(50))
    with MemoryStore(home, user=USERS[0]) as store:
        store.add("The door is red", id="plain")
        store.add(f"The safe opens with {CANARY}", id=SECRET_ID)
        store.update(SECRET_ID, f"The safe still opens with {CANARY}")
        (user_folder(store.settings, "trajectories") / "run.jsonl").write_text(CANARY)
        backup = store.backup()
        store.add_many({"content": f"parcel {n} came", "role": "user"} for n in range(100))
        change = store.changes(1)[0].id
        # More than a write compares at once, so that maintenance finds reversals to settle.
        notes_to_compare = [f"I {verb} {x}" for verb in ("love", "hate") for x in ("jazz", "figs")]
        notes_to_compare += [f"Locker {n} is empty" for n in range(100)]
        store.add_many({"content": text} for text in notes_to_compare)
        store.checkpoint("Painting the fence", session_id="open")
    for n in range(5):
        (notes / f"{n}.md").write_text(f"Shelf {n} holds honey now.")
        (notes / f"new {n}.md").write_text(f"Crate {n} holds apples.")
    os.unlink(notes / "9.md")
    return change, backup
