"""Keeps folders indexed as their files change. The files are only ever read.

Only the memories that a file brought in are ever changed or retired, and never turns: a transcript
that its program deletes after a month is still history.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing.front_matter import UNREAD
from rlm_memory.env.importing.items import Record
from rlm_memory.env.importing.reading import Options
from rlm_memory.env.importing.sources import Source, folder_sources
from rlm_memory.env.importing.storing import Checker, Entry, store_entry, store_record
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.env.records import is_turn
from rlm_memory.env.sql import imports, memories, transfer
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.memory import Memory

if TYPE_CHECKING:
    from rlm_memory.env.store import Store


_COUNTS = ("added", "updated", "moved", "retired", "restored")

_BATCH = 2_000
_FOLLOWED = ("tags", "metadata", "type", "pool", "importance", "confidence")

# A file this fresh could change again without its time moving on, so the next scan reads it too.
_SETTLED_SECONDS = 2

_TICK_MILLISECONDS = 500


def watch(store: "Store", folder: str | os.PathLike[str]) -> Path:
    """Have every later scan look at `folder`."""
    path = _absolute(folder)
    if not path.is_dir():
        raise InputError(f"{folder}: {'not a folder' if path.exists() else 'no such folder'}")
    if not str(path).isprintable():
        raise InputError(f"{folder!r}: a watched folder needs a printable name")
    with store.db.writing() as connection:
        imports.add_folder(connection, store.settings.user, str(path))
    return path


def unwatch(store: "Store", folder: str | os.PathLike[str]) -> None:
    """Stop looking at `folder`. Its memories stay."""
    path = _absolute(folder)
    with store.db.writing() as connection:
        if imports.remove_folder(connection, store.settings.user, str(path)):
            return
    if path in watched_folders(store):
        raise InputError(f"{folder} is watched by the setting imports.watch; remove it there")
    raise NotFoundError(f"{folder} is not watched; `watch --list` shows what is")


def watched_folders(store: "Store") -> list[Path]:
    """This user's own, and those in the settings, where a relative path starts at the home."""
    with store.db.reading() as connection:
        own = imports.folders(connection, store.settings.user)
    named = (store.settings.home / Path(each).expanduser() for each in store.settings.imports.watch)
    return sorted({*map(Path, own), *map(_absolute, named)})


@dataclass
class ScanSummary:
    files: int = 0
    """Those that were new, changed or deleted. A dry run counts only these."""
    added: int = 0
    updated: int = 0
    moved: int = 0
    retired: int = 0
    restored: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        return any(getattr(self, name) for name in _COUNTS)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        counts = [f"{getattr(self, name):,} {name}" for name in _COUNTS if getattr(self, name)]
        if counts:
            return f"Memories from watched folders: {', '.join(counts)}."
        return f"Watched files that changed: {self.files:,}." if self.files else "Nothing changed."


def scan_watched(store: "Store", *, dry_run: bool = False) -> ScanSummary:
    """Bring the memories into step with the watched folders. A bad file is only reported."""
    summary, user = ScanSummary(), store.settings.user
    found, seen = _files(store, summary)
    with store.db.reading() as connection:
        stamps = imports.stamps(connection, user) if seen else {}
        unsettled = bool(seen and imports.gone(connection, user))
    changed = [source for path, source in found.items() if stamps.get(path) != _stamp(source)]
    deleted = [p for p in stamps if p not in found and any(map(Path(p).is_relative_to, seen))]
    summary.files = len(changed) + len(deleted)
    if dry_run or not (summary.files or unsettled):
        return summary
    mirror = _Mirror(store, summary)
    for source in changed:
        fresh = (
            source.modified and abs(time.time() - source.modified.timestamp()) < _SETTLED_SECONDS
        )
        mirror.read(source, "" if fresh else _stamp(source))
    mirror.settle(deleted)
    return summary


def follow(store: "Store", stop: threading.Event | None = None) -> Iterator[ScanSummary]:
    """The first scan, and then each one that has something to report, until `stop` is set."""
    import watchfiles

    home = store.settings.home.resolve()
    yield (summary := scan_watched(store))
    reported = summary.problems
    folders = [folder for folder in watched_folders(store) if folder.is_dir()]
    # The store's own writes must not set off a scan, if its home lies in a watched folder.
    outside = [folder for folder in folders if home in folder.resolve().parents]
    events = watchfiles.watch(
        *folders,
        watch_filter=lambda _, path: not _within(path, [home]) or _within(path, outside),
        stop_event=stop,
        rust_timeout=_TICK_MILLISECONDS,
        yield_on_timeout=True,
    )
    # The first tick catches what changed before the system began to report. Later timed scans
    # cover network drives, which report nothing.
    due = 0.0
    for changes in events if folders else ():
        if not changes and time.monotonic() < due:
            continue
        summary = scan_watched(store)
        due = time.monotonic() + store.settings.imports.scan_minutes * 60
        if summary.changed or (summary.problems and summary.problems != reported):
            yield summary
        reported = summary.problems


def set_watched(store: "Store", folders: list[str], *, watched: bool) -> None:
    """Start or stop watching all of the folders, or if one is refused, none."""
    with store.db.writing():
        for folder in folders:
            (watch if watched else unwatch)(store, folder)


def _absolute(folder: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(folder).expanduser()))


class _Mirror:
    def __init__(self, store: "Store", summary: ScanSummary) -> None:
        self._store, self._summary, self._user = store, summary, store.settings.user
        self._batch = f"watch-{secrets.token_hex(4)}"

    def read(self, source: Source, stamp: str) -> None:
        path, report, local_ids = source.label, ImportSummary(), dict[str, str]()
        checker = Checker(Options(), self._user, self._store.clock(), report)
        entries = self._own(checker, source)
        present: set[str] = set()
        more = True
        while more:
            batch = list(islice(entries, _BATCH))
            if batch and self._is_mid_edit(path, batch[0]):
                break
            more = len(batch) == _BATCH
            with self._store.transaction("watch", path, self._batch) as writer:
                for entry in batch:
                    if not isinstance(entry.what, Record):
                        self._count(store_entry(writer, entry, local_ids, writer.now))
                    elif memory := self._follow(writer, entry.what):
                        present.add(memory.id)
                if not more:
                    transfer.settle_links(writer.connection, self._user, self._batch, local_ids)
                    # An entry that cannot be read just now has not been deleted.
                    self._compare(writer, path, present, whole=not (report.bad or checker.cut_off))
                    imports.set_stamp(writer.connection, self._user, path, stamp)
        self._summary.problems += report.problem_lines() + report.warnings

    def settle(self, deleted: list[str]) -> None:
        """Retire what left its file. This comes last, when it is known what merely moved."""
        with self._store.transaction("watch", "no longer in a watched file", self._batch) as writer:
            for path in deleted:
                self._compare(writer, path, set(), whole=True)
                imports.set_stamp(writer.connection, self._user, path, None)
            for path, id, elsewhere in imports.gone(writer.connection, self._user):
                version = self._leave(writer, path, id, elsewhere)
                imports.settle(writer.connection, self._user, path, id, version)

    def _own(self, checker: Checker, source: Source) -> Iterator[Entry]:
        strangers = 0
        for entry in checker.entries(source):
            if entry.owner in (None, self._user):
                yield entry
            else:
                strangers += 1
        if strangers:
            self._summary.problems.append(
                f"{source.name}: left out {strangers:,} of other users' records; import takes them"
            )

    def _is_mid_edit(self, path: str, entry: Entry) -> bool:
        """A slip in front matter that was sound must not cost a note its fields."""
        if not (isinstance(entry.what, Record) and UNREAD in entry.what.fields.get("metadata", {})):
            return False
        with self._store.db.reading() as connection:
            ids = imports.present_in(connection, self._user, path)
        return any(UNREAD not in memory.metadata for memory in self._store.recall(id=ids))

    def _count(self, outcome: str | None) -> None:
        self._summary.added += outcome == "added"
        self._summary.updated += outcome == "updated"

    def _follow(self, writer: Writer, record: Record) -> Memory | None:
        """Store a record, and return its memory if that is one to keep in step with the file."""
        memory, outcome = store_record(writer, record)
        self._count(outcome)
        fields = record.fields
        if memory is None or is_turn(memory):
            return None
        brought_in = memory.origin == fields["origin"]
        if not brought_in and not imports.is_mirrored(writer.connection, self._user, memory.id):
            return None
        if imports.was_retired_at(writer.connection, self._user, memory.id, memory.version):
            memory = writer.restore(memory.id)
            self._summary.restored += 1
        if outcome == "known" and memory.status == "current":
            given = {name: fields[name] for name in _FOLLOWED if name in fields}
            # A note with a key may have gone back to the words of an earlier version.
            content = fields["content"] if "key" in fields or _was_renamed(memory, record) else None
            updated = writer.update(memory.id, content, **given)
            self._summary.updated += updated.version > memory.version
        return memory

    def _compare(self, writer: Writer, path: str, present: set[str], *, whole: bool) -> None:
        before = imports.present_in(writer.connection, self._user, path)
        gone, new = before - present if whole else set(), present - before
        imports.mark(writer.connection, self._user, path, new, "present")
        imports.mark(writer.connection, self._user, path, gone, "gone")
        if len(gone) == len(new) == 1:
            imports.set_successor(writer.connection, self._user, path, gone.pop(), new.pop())

    def _leave(self, writer: Writer, path: str, id: str, elsewhere: str | None) -> int | None:
        """The version that retired the memory, if it was retired."""
        stored = memories.by_id(writer.connection, self._user, id)
        if stored is None or stored.memory.status == "forgotten":
            return None
        current = stored.memory.status == "current"
        if elsewhere:
            if current and stored.memory.source == path:
                writer.update(id, source=elsewhere)
                self._summary.moved += 1
            return None
        self._summary.retired += 1
        if current and (successor := imports.successor(writer.connection, self._user, id)):
            return writer.supersede(id, by=successor).version
        writer.forget(id)
        return stored.memory.version + 1


def _was_renamed(memory: Memory, record: Record) -> bool:
    """Whether the memory is led by the name that its file used to have."""
    name = Path(memory.source or "").stem
    return memory.source != record.fields.get("source") and memory.content.startswith(f"{name}\n\n")


def _files(store: "Store", summary: ScanSummary) -> tuple[dict[str, Source], list[Path]]:
    """The files by path, and the folders that could be seen."""
    found: dict[str, Source] = {}
    seen = []
    for folder in watched_folders(store):
        try:
            sources = folder_sources(folder, store.settings.home)
        except OSError as error:
            # A drive that is not mounted is no reason to forget what was on it.
            summary.problems.append(f"{error.filename}: {error.strerror}; its memories are kept")
            continue
        found |= {source.label: source for source in sources if not source.passed_over}
        seen.append(folder)
    return found, seen


def _stamp(source: Source) -> str:
    return f"{source.size} {source.modified}"


def _within(path: str, folders: list[Path]) -> bool:
    return any(Path(path).resolve().is_relative_to(folder.resolve()) for folder in folders)
