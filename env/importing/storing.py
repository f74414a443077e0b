"""Checks a file's items and reports the bad ones, and stores each good one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from rlm_memory.env import actions
from rlm_memory.env.importing import own_export
from rlm_memory.env.importing.detection import FileReader
from rlm_memory.env.importing.items import (
    Called,
    Exported,
    Item,
    LeftOut,
    Notice,
    Problem,
    Record,
    SessionFacts,
    UnrecognisedError,
    digest,
)
from rlm_memory.env.importing.reading import Options
from rlm_memory.env.importing.shapes import as_name, present
from rlm_memory.env.importing.sources import Source
from rlm_memory.env.importing.summary import ImportSummary
from rlm_memory.env.records import MAX_TEXT, checked_fields, checked_text
from rlm_memory.env.sql import bridges, imports, memories, origins, versions
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.writer import Added, Writer, add_record
from rlm_memory.errors import InputError


@dataclass(slots=True)
class Entry:
    what: Record | Called | own_export.Archived | SessionFacts
    owner: str | None = None
    """The user that the file names for it."""


@dataclass(frozen=True)
class Checker:
    options: Options
    user: str
    now: datetime
    summary: ImportSummary
    cut_off: set[str] = field(default_factory=set)
    """The files that stop in the middle of a record."""
    _first_names: dict[str, str] = field(default_factory=dict)
    """By origin. "Loved it" is one note in Dune.md and another in Emma.md."""

    def entries(self, source: Source) -> Iterator[Entry]:
        if source.passed_over:
            self.summary.skipped_files[source.name] = source.passed_over
            return
        reader, count, cut = FileReader(source, self.options), 0, None
        try:
            for item in reader:
                if isinstance(item, Problem) and item.cut_off:
                    cut = item
                elif entry := self._entry(item, source):
                    count += 1
                    yield entry
        except UnrecognisedError as error:
            if not source.named:
                self.summary.skipped_files[source.name] = str(error)
                return
            self.summary.reject(f"{source.name}: {error}")
        self.summary.formats[reader.format] += 1
        if source.named and not source.size:
            self.summary.warnings.append(f"{source.name} is empty")
        elif cut and source.named and not count:
            self.summary.reject(_placed(source, cut.line, cut.message))
        elif cut:
            self.cut_off.add(source.name)
            message = f"{cut.message}; what comes before it was read"
            self.summary.warnings.append(_placed(source, cut.line, message))

    def _entry(self, item: Item, source: Source) -> Entry | None:
        if isinstance(item, LeftOut):
            self.summary.left_out[item.reason] += item.count
            return None
        if isinstance(item, Called):
            item.fields = present(project=self.options.project) | item.fields
            return Entry(item, item.fields.pop("user_id", None))
        if isinstance(item, Notice):
            self.summary.warnings.append(f"{source.name}: {item.message}")
            return None
        if isinstance(item, SessionFacts):
            return _session(item)
        if isinstance(item, Problem):
            self.summary.reject(_placed(source, item.line, item.message))
            return None
        try:
            if isinstance(item, Exported):
                owner = as_name(item.data.get("user_id")) or None
                return Entry(own_export.checked(item.data, self.user, self.now), owner)
            if name := item.file_name:
                origin = item.fields["origin"]
                if self._first_names.setdefault(origin, name) != name:
                    item.fields["origin"] = f"{origin}:{digest(name)}"
            item.fields = checked_fields(self._with_defaults(item.fields))
            if "content" not in item.fields:
                raise InputError("content is missing")
            return Entry(item, item.fields.pop("user_id", None))
        except InputError as error:
            self.summary.reject(_placed(source, item.line, str(error)))
            return None

    def _with_defaults(self, fields: dict[str, Any]) -> dict[str, Any]:
        options = self.options
        if options.type or options.pool or options.project:
            fields = present(type=options.type, pool=options.pool, project=options.project) | fields
        if options.tags and isinstance(tags := fields.get("tags", []), list):
            fields["tags"] = [*tags, *options.tags]
        return fields


def _session(facts: SessionFacts) -> Entry | None:
    try:
        title = facts.title and checked_text("title", facts.title[:MAX_TEXT].replace("\0", ""))
        parent = facts.parent_id and checked_text("parent", facts.parent_id)
        return Entry(SessionFacts(checked_text("session", facts.id), title, parent))
    except InputError:
        return None  # Its turns have the same id, and were each reported.


def _placed(source: Source, line: int, message: str) -> str:
    return f"{source.name}, line {line}: {message}" if line else f"{source.name}: {message}"


def store_entry(
    writer: Writer, entry: Entry, local_ids: dict[str, str], began: datetime
) -> str | None:
    """The outcome, if the entry is a memory. `local_ids` is as in `own_export.store`."""
    if isinstance(entry.what, Record):
        memory, outcome = store_record(writer, entry.what)
        # A copy of something that this very import brought in was not "already imported".
        return "merged" if outcome == "known" and memory and memory.recorded_at > began else outcome
    if isinstance(entry.what, Called):
        actions.save(writer, entry.what.fields)
        return None
    if not isinstance(entry.what, SessionFacts):
        return own_export.store(writer, entry.what, local_ids)
    # Neither a session nor a title that was purged may come back.
    purged = origins.holder(writer.connection, writer.user, origins.title_origin(entry.what.id))
    facts = present(
        title=None if purged == "" else entry.what.title, parent_id=entry.what.parent_id
    )
    if facts and imports.has_turns(writer.connection, writer.user, entry.what.id):
        own_export.fill_session(writer, {"id": entry.what.id} | facts)
    return None


def store_record(writer: Writer, record: Record) -> Added:
    connection, user, fields = writer.connection, writer.user, record.fields
    if record.mark and bridges.was_skipped(connection, user, record.mark):
        return Added(None, "known")
    if "id" in fields and (stored := memories.by_id(connection, user, fields["id"])):
        if added := _same_memory(writer, stored, fields):
            return added
        # Two files can use one id for different things, and neither may be lost.
        fields = fields | {
            "id": None,
            "metadata": {"id": fields["id"]} | fields.get("metadata", {}),
        }
    if record.in_sequence and "session_id" in fields:
        last = memories.last_seq(connection, user, fields["session_id"])
        fields = fields | {"seq": 0 if last is None else last + 1}
    return add_record(writer, fields)


def _same_memory(writer: Writer, stored: Stored, fields: dict[str, Any]) -> Added | None:
    """The outcome, if the record is the stored memory as it was or as someone has edited it."""
    memory = stored.memory
    past = versions.history(writer.connection, memory.user_id, memory.id)
    unchanged = any(version.content == fields["content"] for version, _ in past)
    if own_export.was_taken_back(writer.connection, stored):
        return add_record(writer, fields) if unchanged else None
    if fields.get("recorded_at") == memory.recorded_at:  # It came from this store's own export.
        if unchanged or memory.status != "current":
            return Added(memory, "known")
        return Added(writer.update(memory.id, fields["content"]), "updated")
    same = unchanged and fields.get("session_id") == memory.session_id
    return Added(memory, "known") if same else None
