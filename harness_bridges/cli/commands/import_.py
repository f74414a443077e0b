"""Import a history: files, folders or zips, recognised by their content.

Reads ChatGPT and Claude.ai exports, Claude Code transcripts, OpenClaw workspaces and sessions,
ClawVault vaults, mem0 dumps, message lists, Markdown, text, JSON, JSON Lines, CSV and TSV.
Importing again adds only what is new.

  rlm-memory import chatgpt-export.zip ~/.claude/projects notes/
  rlm-memory import log.csv --map content=Remark --date-order dmy
  rlm-memory import --undo
"""

import gc
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rlm_memory.errors import EmbedderError, InputError
from rlm_memory.harness_bridges.cli.output import emit, printable, progress
from rlm_memory.harness_bridges.cli.scope import open_store

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore

_PASSED_ON = (
    *("format", "date_order", "timezone", "encoding", "skip_bad", "dry_run"),
    *("from_user", "all_users", "type", "pool", "project", "tags"),
)


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file, a folder, a zip, or - for standard input")
    add("--dry-run", action="store_true", help="say what would be imported, and store nothing")
    add("--skip-bad", action="store_true", help="report bad records and import the rest")
    add("--no-wait", action="store_true", help="leave the embedding for later")
    add("--list", action="store_true", help="show past imports")
    add("--undo", nargs="?", const="", metavar="ID", help="take back an import (the latest)")

    add = parser.add_argument_group("how to read the files").add_argument
    add("--format", metavar="NAME", help="such as csv, jsonl, markdown or text, if not as detected")
    add("--map", action="append", metavar="FIELD=COLUMN", help="the column that holds a field")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 03/04/2025")
    add("--timezone", metavar="ZONE", help="of times that name none, such as Europe/Oslo (UTC)")
    add("--encoding", metavar="NAME", help="such as cp1251, if not as detected")
    add("--from-user", metavar="NAME", help="take only this user_id's records")
    add("--all-users", action="store_true", help="take the records of every user_id")

    add = parser.add_argument_group("fields for records that lack them").add_argument
    for name in ("type", "pool", "project"):
        add(f"--{name}", metavar="NAME")
    add("--tag", dest="tags", action="append", metavar="TAG", help="added to every record")


def run(args: Namespace) -> int:
    if [bool(args.paths), args.list, args.undo is not None].count(True) != 1:
        raise InputError("import takes paths, or --list, or --undo")
    if args.dry_run and args.undo is not None:
        raise InputError("--undo has no dry run; --list shows what can be undone")
    with open_store(args) as store:
        (_import if args.paths else _list if args.list else _undo)(store, args)
    return 0


def _import(store: "MemoryStore", args: Namespace) -> None:
    from rlm_memory.env.importing import import_paths

    options = {name: getattr(args, name) for name in _PASSED_ON}
    thresholds = gc.get_threshold()
    # Records make no cycles, and looking for them takes a tenth of the time.
    gc.set_threshold(200_000)
    try:
        with progress("Importing") as report:
            summary = import_paths(
                store, args.paths, progress=report, columns=_columns(args.map or []), **options
            )
    except KeyboardInterrupt:
        _warn("interrupted; the same command goes on from here")
        raise
    finally:
        gc.set_threshold(*thresholds)
    for line in summary.problem_lines() + summary.warnings:
        _warn(line)
    emit(args, summary.to_dict(), summary.text())
    sys.stdout.flush()
    if not (args.no_wait or args.dry_run):
        try:
            with progress("Embedding (keyword search works already)") as report:
                store.sync(report)
        except EmbedderError as error:
            _warn(f"the memories are stored, but not yet embedded: {error}")


def _columns(pairs: list[str]) -> dict[str, str]:
    from rlm_memory.memory import FIELDS

    columns = {}
    for pair in pairs:
        several = pair.count("=") > 1 and pair.count(",") == pair.count("=") - 1
        for each in pair.split(",") if several else [pair]:
            field, _, column = (part.strip() for part in each.partition("="))
            if not field or not column:
                raise InputError(f"--map takes FIELD=COLUMN, such as content=Remark, not {each!r}")
            if field not in FIELDS and column in FIELDS:
                field, column = column, field
            columns[field] = column
    return columns


def _list(store: "MemoryStore", args: Namespace) -> None:
    from rlm_memory.env.importing.run import past_imports

    past = past_imports(store)
    lines = [
        f"{each.id}  {each.at:%Y-%m-%d %H:%M}  {each.paths}"
        + ("  (undone)" if each.undone else "" if each.finished else "  (interrupted)")
        for each in past
    ]
    emit(args, [each._asdict() for each in past], "\n".join(lines) or "No imports yet.")


def _undo(store: "MemoryStore", args: Namespace) -> None:
    from rlm_memory.env.importing.run import undo_import
    from rlm_memory.env.importing.summary import plural

    id, count = undo_import(store, args.undo or None)
    text = f"Took back {id}, which had written {plural(count, 'memory', 'memories')}."
    emit(args, {"id": id, "memories": count}, text)


def _warn(message: str) -> None:
    print(f"rlm-memory: {printable(message)}", file=sys.stderr)
