"""Import a generated ChatGPT export, and one a tenth its size, before embedding."""

import json
import random
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, MeasuredCommand, measure_command

_MB = 1_000_000
_STOCK = 20_000


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--megabytes", type=int, default=100, help="the target is set at 1000")
    parser.add_argument("--rows", type=int, default=50_000, help="for the JSON Lines import")


def run(args: Namespace) -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), args.megabytes
        stock = list(corpus.texts(_STOCK))
        small = _import(write_export(folder / "small.json", size * _MB // 10, stock))
        export = write_export(folder / "large.json", size * _MB, stock)
        large, again = _import(export), _import(export)
        rows = _import(_write_lines(folder / "rows.jsonl", corpus.records(args.rows)))
    added = rows.output["added"]
    return [
        Figure(f"Messages in a {size:,} MB ChatGPT export", large.output["added"]),
        Figure("Time to import it", large.seconds, "s"),
        Figure("Peak memory", large.peak_mb, "MB", at_most=500),
        Figure(
            "Time, against a tenth of the input", large.seconds / small.seconds, "x", at_most=12
        ),
        Figure("CPU time, against a tenth", large.cpu_seconds / small.cpu_seconds, "x", at_most=12),
        Figure("Time to import it again", again.seconds, "s"),
        Figure("Memories added by importing it again", again.output["added"], at_most=0),
        Figure(f"{added:,} JSON Lines", added / rows.seconds, "rows/s", at_least=10_000),
    ]


def write_export(path: Path, size: int, stock: list[str]) -> Path:
    """One line of JSON, as the real export is, with short questions and long answers."""
    chance = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        written = file.write("[")
        while written < size:
            written += file.write(", " * (written > 1) + json.dumps(_conversation(chance, stock)))
        file.write("]")
    return path


def _conversation(chance: random.Random, stock: list[str]) -> dict[str, Any]:
    def new_id() -> str:
        return str(UUID(int=chance.getrandbits(128)))

    start, last = chance.uniform(1.68e9, 1.76e9), new_id()
    nodes: dict[str, Any] = {last: {"id": last, "parent": None, "children": [], "message": None}}
    for turn in range(2 * chance.randint(1, 15)):
        parent, answer = last, turn % 2 == 1
        for _ in range(2 if answer and chance.random() < 0.1 else 1):  # Some were regenerated.
            text = "\n\n".join(chance.choices(stock, k=chance.randint(2, 14) if answer else 1))
            last = new_id()
            message = _message(last, "assistant" if answer else "user", text, start + 30 * turn)
            nodes[last] = {"id": last, "parent": parent, "children": [], "message": message}
            nodes[parent]["children"].append(last)
    return {
        "title": chance.choice(stock)[:40],
        "create_time": start,
        "mapping": nodes,
        "current_node": last,
        "conversation_id": new_id(),
    }


def _message(id: str, role: str, text: str, created: float) -> dict[str, Any]:
    return {
        "id": id,
        "author": {"role": role, "name": None, "metadata": {}},
        "create_time": created,
        "update_time": None,
        "content": {"content_type": "text", "parts": [text]},
        "status": "finished_successfully",
        "end_turn": role == "assistant",
        "weight": 1.0,
        "metadata": {"model_slug": "gpt-4o", "citations": [], "finish_details": {"type": "stop"}},
        "recipient": "all",
    }


def _write_lines(path: Path, records: Iterable[dict[str, Any]]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(each, default=datetime.isoformat) + "\n" for each in records)
    return path


def _import(path: Path) -> MeasuredCommand:
    return measure_command(Path(f"{path}.home"), "--set=search.semantic=false", "import", str(path))
