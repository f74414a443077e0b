"""The commands that import, export and watch files."""

import gc
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from rlm_memory.errors import EmbedderError, InputError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit, printable
from rlm_memory.harness_bridges.cli.scope import open_store
from rlm_memory.progress import drawing, progress

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.env.importing.summary import ImportSummary
    from rlm_memory.env.watching import ScanSummary

_PASSED_ON = (
    *("format", "date_order", "timezone", "encoding", "skip_bad", "dry_run"),
    *("from_user", "all_users", "type", "pool", "project", "tags"),
)


def _import_options(parser: ArgumentParser) -> None:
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


@command(_import_options)
def import_command(args: Namespace) -> int:
    """Import a history: files, folders or zips, recognised by their content.

    Reads ChatGPT and Claude.ai exports, Claude Code transcripts, OpenClaw workspaces and sessions,
    ClawVault and Obsidian vaults, Logseq graphs, git repositories, WhatsApp chats, mem0 dumps, the
    MCP memory server's file, message lists, Markdown, text, JSON, JSON Lines, CSV and TSV.
    Importing again adds only what is new.

      rlm-memory import chatgpt-export.zip ~/.claude/projects notes/
      rlm-memory import log.csv --map content=Remark --date-order dmy
      rlm-memory import --undo
    """
    check_import(args)
    with open_store(args) as store:
        (_import if args.paths else _list if args.list else _undo)(store, args)
    return 0


def check_import(args: Namespace) -> None:
    if [bool(args.paths), args.list, args.undo is not None].count(True) != 1:
        raise InputError("import takes paths, or --list, or --undo")
    if args.dry_run and args.undo is not None:
        raise InputError("--undo has no dry run; --list shows what can be undone")


def read_in(
    store: "MemoryStore", args: Namespace, import_paths: Callable[..., "ImportSummary"]
) -> "ImportSummary":
    options = {name: getattr(args, name) for name in _PASSED_ON}
    thresholds = gc.get_threshold()
    # Imported records hold no reference cycles, yet collecting garbage took a tenth of the time.
    gc.set_threshold(200_000)
    try:
        with progress("Importing") as report:
            summary = import_paths(
                args.paths, progress=report, columns=_columns(args.map or []), **options
            )
    except KeyboardInterrupt:
        _warn("interrupted; the same command goes on from here")
        raise
    finally:
        gc.set_threshold(*thresholds)
    if summary.id:
        from rlm_memory.env.projects import survey

        survey(store)
    return summary


def show_import(args: Namespace, summary: "ImportSummary") -> None:
    for line in summary.problem_lines() + summary.warnings:
        _warn(line)
    emit(args, summary.to_dict(), summary.text())
    sys.stdout.flush()


def _import(store: "MemoryStore", args: Namespace) -> None:
    show_import(args, read_in(store, args, store.import_paths))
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
    from rlm_memory.text import counted

    id, count = undo_import(store, args.undo or None)
    text = f"Took back {id}, which had written {counted(count, 'memory', 'memories')}."
    emit(args, {"id": id, "memories": count}, text)


def _warn(message: str) -> None:
    print(f"rlm-memory: {printable(message)}", file=sys.stderr)


def _export_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="a file, or a new folder for Markdown")
    add("-o", "--output", metavar="PATH", help="the same as PATH")
    add(
        "--format", choices=("jsonl", "markdown", "csv", "parquet"), help="by default, as PATH ends"
    )
    add("--forgotten", action="store_true", help="include forgotten memories (JSON Lines only)")


@command(_export_options)
def export_command(args: Namespace) -> int:
    """Export the memories: JSON Lines on standard output, or to a file or a folder.

    JSON Lines is lossless: versions, links and sessions come back with `import`. The other formats
    hold the current memories.

      rlm-memory export > memories.jsonl
      rlm-memory export memories.parquet
      rlm-memory export --format markdown vault/
    """
    with open_store(args) as store:
        write_out(store, args)
    return 0


def export_path(args: Namespace) -> str:
    if args.path and args.output:
        raise InputError("give one place to export to: PATH or --output")
    return str(args.path or args.output or "-")


def write_out(store: "MemoryStore", args: Namespace) -> None:
    path = export_path(args)
    target = sys.stdout if path == "-" else path
    on_screen = path == "-" and sys.stdout.isatty()  # A bar would be drawn among the records.
    with drawing(sys.stderr.isatty() and not on_screen):
        count = store.export(target, format=args.format, forgotten=args.forgotten)
    if path != "-":
        noun = "memory" if count == 1 else "memories"
        emit(args, {"path": path, "memories": count}, f"Exported {count:,} {noun} to {path}.")


def _watch_options(parser: ArgumentParser) -> None:
    parser.add_argument("folders", nargs="*", metavar="FOLDER", help="folders to start watching")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-f", "--follow", action="store_true", help="stay running until interrupted")
    add("--list", action="store_true", help="show the watched folders")
    add("--remove", action="store_true", help="stop watching FOLDER; its memories stay")


@command(_watch_options)
def watch_command(args: Namespace) -> int:
    """Keep folders indexed as their files are added, edited, moved and deleted.

    A folder stays watched: `maintain` and resident processes scan it too. Its files are never
    changed.

      rlm-memory watch ~/notes           watch it, and index it now
      rlm-memory watch --follow          stay running, and index each change as it happens
      rlm-memory watch --remove ~/notes
    """
    from rlm_memory.env.watching import follow, scan_watched, set_watched, watched_folders

    with open_store(args) as store:
        set_watched(store, args.folders, watched=not args.remove)
        folders = list(map(str, watched_folders(store)))
        if args.list or args.remove:
            emit(args, folders, "\n".join(folders) or "No folder is watched.")
        elif not folders:
            raise InputError("no folder is watched yet; name one: rlm-memory watch FOLDER")
        else:
            for summary in follow(store) if args.follow else [scan_watched(store)]:
                _show_scan(store, args, summary)
    return 0


def _show_scan(store: "MemoryStore", args: Namespace, summary: "ScanSummary") -> None:
    problems = list(summary.problems)
    emit(args, summary.to_dict(), summary.text())
    sys.stdout.flush()
    try:
        with progress("Embedding") as report:
            store.sync(report)
    except EmbedderError as error:
        problems.append(f"the memories are stored, but not yet embedded: {error}")
    for problem in problems:
        _warn(problem)
