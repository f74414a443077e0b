"""Writes one user's memories out. docs/export.md describes the formats."""

import csv
import io
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import yaml

from rlm_memory.env.sql import actions, projects, transfer, versions
from rlm_memory.env.sql.database import Connection
from rlm_memory.errors import InputError, suggest
from rlm_memory.files import replacing
from rlm_memory.home import database_path
from rlm_memory.memory import FIELDS, TIMES, Memory
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.env.store import Store


ENVELOPE = "rlm_memory"
"""The key that holds the format's version and, in JSON Lines, all that is not a memory's field."""

VERSION = 1

# The start of a formula. Apostrophes before it count too, so that `unguarded` can undo `guarded`.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|[\s\x00\ufeff]*[=+\-@＝＋－＠])")

_EXTRAS_A_LINE = 100
_MOST_EXTRAS = 10_000
_encode = json.JSONEncoder(ensure_ascii=False).encode

_ROW_GROUP = 20_000

TURN_MARK = "<!-- rlm-memory "

_NO_POOL = "unpooled"
_LONGEST_NAME = 48
_DEFAULTS = {"tags": [], "metadata": {}, "access_count": 0, "pinned": False, "status": "current"}
_UNFIT_FOR_MARKDOWN = re.compile(rf"[\x00-\x08\x0b-\x1f]|^{re.escape(TURN_MARK)}", re.MULTILINE)

_FORMATS = ("jsonl", "markdown", "csv", "parquet")
_BY_SUFFIX = {".csv": "csv", ".parquet": "parquet"}


def export(
    store: "Store",
    target: str | os.PathLike[str] | TextIO,
    *,
    format: str | None = None,
    forgotten: bool = False,
) -> int:
    """Write the memories as they stand at one moment, and return how many were written."""
    path = Path(target).expanduser() if isinstance(target, str | os.PathLike) else None
    format = format or _format_of(target, path)
    _check(store, path, format, forgotten)
    with store.db.reading() as connection, progress("Exporting") as advance:
        total = transfer.count(connection, store.settings.user, forgotten)
        selection = _Selection(
            connection, store.settings.user, forgotten, lambda done: advance(done, total)
        )
        if path is None:
            assert not isinstance(target, str | os.PathLike)
            return _AS_TEXT[format](selection, target)
        if format == "markdown":
            with _new_folder(path) as folder:
                return _write_vault(selection, folder)
        with _new_file(path) as file:
            if format == "parquet":
                return _write_parquet(selection, file)
            with io.TextIOWrapper(file, "utf-8", newline="") as stream:
                return _AS_TEXT[format](selection, stream)


def _format_of(target: object, path: Path | None) -> str:
    if path and (path.is_dir() or str(target).endswith("/")):
        return "markdown"
    if path and path.suffix.lower() == ".md":
        raise InputError(f"{path}: a Markdown export is a folder; end its name with /")
    return _BY_SUFFIX.get(path.suffix.lower() if path else "", "jsonl")


def _check(store: "Store", path: Path | None, format: str, forgotten: bool) -> None:
    if format not in _FORMATS:
        raise InputError(f"unknown format {format!r}. {suggest(format, _FORMATS)}")
    if forgotten and format != "jsonl":
        raise InputError("only JSON Lines can hold forgotten memories")
    if path is None:
        if format not in _AS_TEXT:
            raise InputError(f"a {format} export needs a path to write to")
    elif str(path.resolve()).startswith(str(database_path(store.settings).resolve())):
        raise InputError(f"{path} is the store itself; export to another place")
    elif not path.absolute().parent.is_dir():
        raise InputError(f"{path.parent}: no such folder")
    elif format != "markdown" and path.is_dir():
        raise InputError(f"{path} is a folder, and a {format} export is a file")
    elif format == "markdown" and path.exists() and (not path.is_dir() or any(path.iterdir())):
        # Files left from an earlier export would keep what has since been forgotten.
        raise InputError(f"{path} is in the way; a Markdown export needs a new or empty folder")


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as file:
            yield file
        return
    with replacing(path.resolve()) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    path.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path, prefix=".rlm-memory-") as staging:
        yield Path(staging)
        for pool in Path(staging).iterdir():
            pool.rename(path / pool.name)


def guarded(text: str) -> str:
    """`text` with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class _Selection:
    """One user's rows inside one read transaction."""

    connection: Connection
    user: str
    forgotten: bool
    note_read: Callable[[int], None]

    def everything(self) -> Iterator[Memory]:
        memories = transfer.all_memories(self.connection, self.user, self.forgotten)
        for done, memory in enumerate(memories):
            self.note_read(done)
            yield memory

    def current(self) -> Iterator[Memory]:
        return (memory for memory in self.everything() if memory.status == "current")


def _write_json_lines(selection: _Selection, stream: TextIO) -> int:
    """What belongs to no memory is spread over the memories' lines, so each line is a memory."""
    extras: dict[str, Iterator[Any]] = {
        "sessions": transfer.saved_sessions(selection.connection, selection.user),
        "origins": transfer.unimplied_origins(
            selection.connection, selection.user, selection.forgotten
        ),
        "projects": (
            name._asdict() for name in projects.select(selection.connection, selection.user)
        ),
        "actions": (
            call.to_dict() for call in actions.select(selection.connection, selection.user)
        ),
    }
    memories, count = selection.everything(), 0
    memory = next(memories, None)
    while memory:
        following = next(memories, None)
        taken = _take(extras, _EXTRAS_A_LINE if following else _MOST_EXTRAS)
        _write_line(stream, memory.to_dict(), _history(selection, memory) | taken)
        memory, count = following, count + 1
    while taken := _take(extras, _MOST_EXTRAS):
        _write_line(stream, {}, taken)
    return count


def _history(selection: _Selection, memory: Memory) -> dict[str, Any]:
    past = (
        versions.history(selection.connection, selection.user, memory.id)
        if memory.version > 1
        else []
    )
    parts = {
        "versions": [version.to_dict() for version, _ in past[:-1]],
        "links": transfer.links_from(
            selection.connection, selection.user, memory.id, selection.forgotten
        ),
    }
    return {name: part for name, part in parts.items() if part}


def _take(extras: dict[str, Iterator[Any]], room: int) -> dict[str, Any]:
    return {name: taken for name, rest in extras.items() if (taken := list(islice(rest, room)))}


def _write_line(stream: TextIO, fields: dict[str, Any], extra: dict[str, Any]) -> None:
    line = _encode(fields | {ENVELOPE: {"version": VERSION} | extra})
    if not line.isascii():  # JSON allows these raw, but many readers take them for line endings.
        for mark in "\x85\u2028\u2029":
            line = line.replace(mark, f"\\u{ord(mark):04x}")
    stream.write(line + "\n")


def _write_csv(selection: _Selection, stream: TextIO) -> int:
    # Every cell is quoted, so that a semicolon or a tab in the text can start no cell of its own.
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
    writer.writerow(FIELDS)
    count = 0
    for memory in selection.current():
        writer.writerow(map(_cell, memory.to_dict().values()))
        count += 1
    return count


def _write_parquet(selection: _Selection, file: BinaryIO) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {
        **dict.fromkeys(TIMES, pa.timestamp("us", "UTC")),
        **dict.fromkeys(("importance", "confidence"), pa.float64()),
        **dict.fromkeys(("seq", "access_count", "version"), pa.int64()),
        **dict.fromkeys(("pinned", "trusted"), pa.bool_()),
        "tags": pa.list_(pa.string()),
    }
    schema = pa.schema([(name, types.get(name, pa.string())) for name in FIELDS])
    rows = (
        vars(m) | {"metadata": json.dumps(m.metadata, ensure_ascii=False)}
        for m in selection.current()
    )
    count = 0
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        while group := list(islice(rows, _ROW_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
            count += len(group)
    return count


def _cell(value: object) -> str:
    if isinstance(value, str):
        return guarded(value)
    return "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only the double-quoted style carries every character through unchanged.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", data, None if data.isprintable() else '"'
        )


_Dumper.add_representer(str, _Dumper.represent_str)


def _write_vault(selection: _Selection, root: Path) -> int:
    count, taken = 0, set[str]()
    everything = transfer.current_by_place(selection.connection, selection.user)
    for pool, members in groupby(everything, lambda memory: memory.pool):
        folder = _unused_path(root, _NO_POOL if pool is None else _slug(pool), "", taken)
        for session, group in groupby(members, lambda m: None if m.seq is None else m.session_id):
            if session is None:
                count += sum(_write_note(memory, folder, taken) for memory in group)
            else:
                saved = next(
                    transfer.saved_sessions(selection.connection, selection.user, session), {}
                )
                count += _write_session(session, saved, list(group), folder / "sessions", taken)
    return count


def _write_note(memory: Memory, folder: Path, taken: set[str]) -> int:
    path = _unused_path(folder, _slug(memory.key or memory.content), ".md", taken)
    _save(path, _fields(memory), [_readable(memory.content)])
    return 1


def _write_session(
    id: str, saved: dict[str, Any], turns: list[Memory], folder: Path, taken: set[str]
) -> int:
    front = {"session_id": id} | {k: saved[k] for k in ("title", "parent_id") if k in saved}
    name = f"{turns[0].created_at:%Y-%m-%d}-{_slug(saved.get('title') or id)}"
    _save(_unused_path(folder, name, ".md", taken), front, map(_turn, turns))
    return len(turns)


def _turn(memory: Memory) -> str:
    # Two hyphens would end the comment. In JSON they can only be inside a string.
    fields = json.dumps(_fields(memory), ensure_ascii=False).replace("--", "-\\u002d")
    who = _readable(" ".join((memory.speaker or memory.role or memory.type).split()))
    heading = f"### {who}, {memory.created_at:%Y-%m-%d %H:%M}"
    return f"{TURN_MARK}{fields} -->\n{heading}\n\n{_readable(memory.content)}"


def _fields(memory: Memory) -> dict[str, Any]:
    """Those that differ from the default, and the content if Markdown cannot hold it exactly."""
    fields = {k: v for k, v in memory.to_dict().items() if v is not None and v != _DEFAULTS.get(k)}
    del fields["version"]
    if _readable(memory.content) == memory.content:
        del fields["content"]
    return fields


def _readable(text: str) -> str:
    return _UNFIT_FOR_MARKDOWN.sub("\ufffd", text.replace("\r\n", "\n").strip())


def _save(path: Path, front: dict[str, Any], parts: Iterable[str]) -> None:
    front = {ENVELOPE: VERSION} | front
    head = yaml.dump(front, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=1_000_000)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"---\n{head}---\n" + "\n\n".join(parts) + "\n", "utf-8", newline="\n")


def _slug(text: str) -> str:
    words = "-".join(re.findall(r"[^\W_]+", text[: _LONGEST_NAME * 4]))
    return words[:_LONGEST_NAME].strip("-").lower() or "untitled"


def _unused_path(folder: Path, name: str, suffix: str, taken: set[str]) -> Path:
    number, path = 1, folder / f"{name}{suffix}"
    while str(path) in taken:
        # Jumps ahead, because counting up would be quadratic over thousands of like notes.
        number = number + 1 if number < 9 else max(number + 1, len(taken))
        path = folder / f"{name}-{number}{suffix}"
    taken.add(str(path))
    return path


_AS_TEXT = {"jsonl": _write_json_lines, "csv": _write_csv}
