"""List the changes to the store, newest first, with their reasons."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store

if TYPE_CHECKING:
    from rlm_memory.memory import Change


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="only the changes to this memory")
    parser.add_argument("--limit", "-n", type=int, default=20, help="how many (default 20)")


def run(args: Namespace) -> None:
    with open_store(args) as store:
        found = store.changes(args.limit, memory_id=args.id)
    emit(args, [asdict(change) for change in found], "\n".join(map(_line, found)))


def _line(change: "Change") -> str:
    parts = [
        f"{change.id}  {change.at:%Y-%m-%d %H:%M}  {change.action}",
        f"{change.memories} memor{'y' if change.memories == 1 else 'ies'}",
        change.reason,
        change.batch and f"[{change.batch}]",
        change.undone_by and f"(undone by {change.undone_by})",
    ]
    return "  ".join(str(part) for part in parts if part)
