"""Keep folders indexed as their files are added, edited, moved and deleted.

A folder stays watched: `maintain` and resident processes scan it too. Its files are never changed.

  rlm-memory watch ~/notes           watch it, and index it now
  rlm-memory watch --follow          stay running, and index each change as it happens
  rlm-memory watch --remove ~/notes
"""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rlm_memory.errors import EmbedderError, InputError
from rlm_memory.harness_bridges.cli.output import emit, printable, progress
from rlm_memory.harness_bridges.cli.scope import open_store

if TYPE_CHECKING:
    from rlm_memory.env.watching import ScanSummary
    from rlm_memory.memory_store import MemoryStore


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("folders", nargs="*", metavar="FOLDER", help="folders to start watching")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-f", "--follow", action="store_true", help="stay running until interrupted")
    add("--list", action="store_true", help="show the watched folders")
    add("--remove", action="store_true", help="stop watching FOLDER; its memories stay")


def run(args: Namespace) -> int:
    from rlm_memory.env.watching import follow, scan_watched, unwatch, watch, watched_folders

    with open_store(args) as store:
        with store.db.writing():
            for folder in args.folders:
                (unwatch if args.remove else watch)(store, folder)
        folders = list(map(str, watched_folders(store)))
        if args.list or args.remove:
            emit(args, folders, "\n".join(folders) or "No folder is watched.")
        elif not folders:
            raise InputError("no folder is watched yet; name one: rlm-memory watch FOLDER")
        else:
            for summary in follow(store) if args.follow else [scan_watched(store)]:
                _show(store, args, summary)
    return 0


def _show(store: "MemoryStore", args: Namespace, summary: "ScanSummary") -> None:
    problems = list(summary.problems)
    emit(args, summary.to_dict(), summary.text())
    sys.stdout.flush()
    try:
        with progress("Embedding") as report:
            store.sync(report)
    except EmbedderError as error:
        problems.append(f"the memories are stored, but not yet embedded: {error}")
    for problem in problems:
        print(f"rlm-memory: {printable(problem)}", file=sys.stderr)
