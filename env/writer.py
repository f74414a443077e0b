"""One transaction on a user's memories: one entry in the log, and one step to undo."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal, NamedTuple

from rlm_memory.clock import TimeLike, to_utc
from rlm_memory.env.kinds import is_comparable
from rlm_memory.env.records import (
    Checked,
    checked_fields,
    checked_metadata,
    checked_text,
    complete,
    fingerprint,
    is_turn,
    new_id,
)
from rlm_memory.env.sql import changes, links, maintenance, memories, origins, sessions, versions
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.keywords import Indexed
from rlm_memory.env.sql.memories import Stored
from rlm_memory.errors import ConflictError, InputError, NotFoundError, suggest
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY, Link, Memory, from_fields

_INDEX_BATCH = 5_000
# A new version under a key inherits these fields unless it gives them.
_INHERITED = ("type", "importance", "pool", "tags", "project", "metadata", "pinned")
_KEPT = ("id", "recorded_at", "last_accessed", "access_count")
_CLOCKED = ("created_at", "updated_at", "valid_from", "version")
_FIXED = (
    *("id", "user_id", "origin", "version", "status", "valid_to"),
    *("recorded_at", "updated_at", "last_accessed", "access_count"),
)
_CLEARABLE = ("key", "pool", "project", "session_id", "seq", "role", "speaker", "source")


class Added(NamedTuple):
    """`known` means that its origin or id was stored before; `memory` is None if since purged."""

    memory: Memory | None
    outcome: Literal["added", "merged", "updated", "known"]


class Writer:
    """The only code that changes memories. A transaction that writes nothing is not logged."""

    def __init__(
        self,
        connection: Connection,
        user: str,
        now: datetime,
        action: str,
        reason: str,
        batch: str | None,
        zone: tzinfo = UTC,
    ) -> None:
        self.zone = zone
        """Of the times that callers give with none."""
        self.connection, self.user, self.now = connection, user, now
        self.change_id: int | None = None
        """None until something is written."""
        self.stated: dict[str, None] = {}
        """In order, the ids of the notes that were added, repeated or reworded."""
        self._restated = 0
        self.calls = 0
        """How many tool calls it has stored."""
        self._last_seq: dict[str, int] = {}
        self._entry = (action, reason, batch)
        self._unindexed: dict[int, tuple[Indexed | None, Indexed | None]] = {}

    def add(self, content: str, **fields: Any) -> Memory:
        memory = add_record(self, {"content": content, **fields}).memory
        if memory is None:
            raise NotFoundError(f"the origin {fields['origin']!r} was purged, and stays out")
        return memory

    def derive(self, content: str, sources: Iterable[str], /, **fields: Any) -> Memory:
        """Store what copies, quotes or sums up other memories, given by their ids.

        Everything that does so comes through here, since forgetting, purging and trust follow
        the links that this makes.
        """
        memory = self.add(content, **fields)
        # A copy that adds nothing is merged into its source.
        others = [source for source in dict.fromkeys(sources) if source != memory.id]
        for source in others:
            self.link(memory.id, DERIVED_FROM, source)
        return self._stored(memory.id).memory if others else memory

    def add_many(self, records: Iterable[Mapping[str, Any]]) -> list[Added]:
        added = []
        for index, record in enumerate(records):
            try:
                added.append(add_record(self, record))
            except InputError as error:
                raise InputError(f"record {index + 1}: {error}") from None
        return added

    def update(
        self,
        id: str,
        content: str | None = None,
        *,
        expected_version: int | None = None,
        **fields: Any,
    ) -> Memory:
        """New content holds from now, unless `valid_from` or `created_at` says from when."""
        stored = self._stored(id, expected_version)
        old = stored.memory
        if old.status != "current":
            raise NotFoundError(f"the memory {id!r} is {old.status}; restore it first")
        given = checked_update(content, fields, self.zone, self.now)
        changed = {name: value for name, value in given.items() if getattr(old, name) != value}
        if changed.get("key") and memories.by_key(self.connection, self.user, changed["key"]):
            raise ConflictError(f"the key {changed['key']!r} belongs to another memory")
        if "content" in changed or "created_at" in changed:
            since = changed.get("created_at", max(self.now, old.valid_from))
            changed["valid_from"] = given.get("valid_from", since)
        new = self.revise(stored, **changed) if changed else old
        if "content" in changed and is_comparable(new):
            self.stated[id] = None
        return new

    def forget(
        self,
        id: str,
        *,
        expected_version: int | None = None,
        at: datetime | None = None,
        derived: bool = True,
    ) -> bool:
        """Forget a memory and all that was derived from it. False if there is none to forget."""
        stored = memories.by_id(self.connection, self.user, checked_text("id", id))
        if stored is None or stored.memory.status == "forgotten":
            return False
        _check_version(stored.memory, expected_version)
        self._end(stored, "forgotten", at)
        queue = [id] if derived else []
        while queue:
            for link in self._links(kind=DERIVED_FROM, to_id=queue.pop()):
                copy = self._stored(link.from_id)
                if copy.memory.status != "forgotten":
                    self._end(copy, "forgotten", at)
                    self.reinstate_sources(link.from_id)
                    queue.append(link.from_id)
        return True

    def withdraw(self, id: str) -> None:
        """Forget a memory as if it had never been added, so that what it retired holds again."""
        stored = memories.by_id(self.connection, self.user, id)
        self.forget(id)
        if stored and stored.memory.status == "current":
            for link in self._links(kind=SUPERSEDED_BY, to_id=id):
                if self._stored(link.from_id).memory.status == "superseded":
                    self.restore(link.from_id)

    def reinstate_sources(self, id: str) -> None:
        """Make current again the sources for which a summary that is going stood in."""
        sources = {link.to_id for link in self._links(from_id=id, kind=DERIVED_FROM)}
        for link in self._links(kind=SUPERSEDED_BY, to_id=id):
            if link.from_id in sources and self._stored(link.from_id).memory.status == "superseded":
                self.restore(link.from_id)

    def restore(self, id: str) -> Memory:
        """Make a forgotten or superseded memory current again."""
        stored = self._stored(id)
        if stored.memory.status == "current":
            return stored.memory
        for link in self._links(from_id=id, kind=SUPERSEDED_BY):
            self.unlink(link.from_id, link.kind, link.to_id)
        return self.revise(stored, status="current", valid_to=None)

    def supersede(self, id: str, by: str, at: TimeLike | None = None) -> Memory:
        """Retire a memory in favour of another. It held until `at`, by default until now."""
        stored = self._stored(id)
        if stored.memory.status != "current":
            raise ConflictError(f"the memory {id!r} is already {stored.memory.status}")
        self.link(id, SUPERSEDED_BY, by)
        return self._end(stored, "superseded", at)

    def link(self, from_id: str, kind: str, to_id: str) -> None:
        """What is derived from an untrusted memory becomes untrusted."""
        start, end = self._stored(from_id), self._stored(to_id)
        if from_id == to_id:
            raise InputError(f"the memory {from_id!r} cannot be linked to itself")
        link = Link(from_id, checked_text("kind", kind), to_id)
        links.add(self.connection, self.user, link, self.change())
        if kind == DERIVED_FROM and start.memory.trusted and not end.memory.trusted:
            self.revise(start, trusted=False)

    def unlink(self, from_id: str, kind: str, to_id: str) -> None:
        links.remove(self.connection, self.user, Link(from_id, kind, to_id), self.change())

    def save_session(self, id: str, **fields: Any) -> None:
        """Set the given fields of a session, making it if it is new. None clears a field."""
        values = {name: _session_field(name, value, self.zone) for name, value in fields.items()}
        if sessions.save(self.connection, self.user, checked_text("session id", id), values):
            self.change()

    def change(self) -> int:
        """The id of this change in the log, where it is entered with its first write."""
        if self.change_id is None:
            self.change_id = changes.begin(self.connection, self.user, self.now, *self._entry)
        return self.change_id

    def next_seq(self, session_id: str) -> int:
        if session_id not in self._last_seq:
            last = memories.last_seq(self.connection, self.user, session_id)
            self._last_seq[session_id] = -1 if last is None else last
        return self._last_seq[session_id] + 1

    def restate(self, id: str) -> None:
        """Record that a note was said again. A microsecond each keeps one batch's in order."""
        at = self.now + timedelta(microseconds=self._restated)
        maintenance.restate(self.connection, self.user, id, at)
        self._restated += 1

    def insert(self, memory: Memory, mark: int | None) -> bool:
        """False if the id is taken. `mark` is the memory's fingerprint."""
        n = memories.insert(self.connection, memory, self.change(), mark)
        if n is not None:
            self._queue_for_index(n, None, _indexed(n, memory))
        return n is not None

    def revise(self, stored: Stored, past: Memory | None = None, **fields: Any) -> Memory:
        """A new version with `fields` changed. `past` is an older version that was learnt late."""
        old, version = stored.memory, stored.memory.version + 1
        versions.archive(self.connection, old, stored.change_id)
        if past is not None:
            past = replace(past, version=version, updated_at=self.now)
            versions.archive(self.connection, past, self.change())
            version += 1
        revived = old.status == "forgotten" != fields.get("status", "forgotten")
        if revived and old.expires_at and old.expires_at <= self.now:
            fields.setdefault("expires_at", None)  # Or it would be gone again at the next read.
        new = from_fields(vars(old) | fields | {"version": version, "updated_at": self.now})
        if new.valid_to is not None and new.valid_to != old.valid_to:
            versions.end_validity(self.connection, self.user, old.id, new.valid_to)
        elif new.valid_from != old.valid_from:
            versions.end_validity(self.connection, self.user, old.id, new.valid_from)
        memories.overwrite(self.connection, stored.n, new, self.change(), fingerprint(new))
        self._queue_for_index(stored.n, _indexed(stored.n, old), _indexed(stored.n, new))
        return new

    def flush(self) -> None:
        """Bring the keyword index and the embedding queue up to date with the writes so far."""
        changed = [pair for pair in self._unindexed.values() if pair[0] != pair[1]]
        self._unindexed.clear()
        if changed:
            removed = [old for old, _ in changed if old is not None]
            memories.reindex(
                self.connection, removed, [new for _, new in changed if new is not None]
            )

    def _queue_for_index(self, n: int, old: Indexed | None, new: Indexed | None) -> None:
        if new and new.seq is not None and new.session_id in self._last_seq:
            self._last_seq[new.session_id] = max(new.seq, self._last_seq[new.session_id])
        self._unindexed[n] = (self._unindexed[n][0] if n in self._unindexed else old, new)
        if len(self._unindexed) >= _INDEX_BATCH:
            self.flush()

    def _stored(self, id: str, expected_version: int | None = None) -> Stored:
        stored = memories.by_id(self.connection, self.user, checked_text("id", id))
        if stored is None:
            raise NotFoundError(f"there is no memory {id!r}")
        _check_version(stored.memory, expected_version)
        return stored

    def _links(self, **ends: str) -> list[Link]:
        return links.select(self.connection, self.user, **ends)

    def _end(self, stored: Stored, status: str, at: TimeLike | None = None) -> Memory:
        old = stored.memory
        end = max(self.now if at is None else to_utc(at, "at"), old.valid_from)
        return self.revise(stored, status=status, valid_to=min(end, old.valid_to or end))


def add_record(writer: Writer, record: Mapping[str, Any]) -> Added:
    """Store a record as a new memory, as a new version under its key, or into its duplicate."""
    connection, user = writer.connection, writer.user
    checked = isinstance(record, Checked)
    given = record if checked else checked_fields(record, writer.zone, writer.now)
    memory = complete(given, user, writer.now)
    if memory.origin and (holder := origins.holder(connection, user, memory.origin)) is not None:
        known = memories.by_id(connection, user, holder)
        return Added(known.memory if known else None, "known")
    added = _place(writer, memory, given)
    if added.memory and added.outcome != "known" and is_comparable(added.memory):
        writer.stated[added.memory.id] = None
    if memory.origin and added.memory:
        origins.claim(connection, user, memory.origin, added.memory.id, writer.change())
    return added


def _place(writer: Writer, memory: Memory, given: Mapping[str, Any]) -> Added:
    connection, user = writer.connection, writer.user
    if "id" in given and (stored := memories.by_id(connection, user, memory.id)):
        return _again(writer, stored, memory)
    if memory.key is not None and (stored := memories.by_key(connection, user, memory.key)):
        return _new_version(writer, stored, memory, given)
    mark = fingerprint(memory)
    if mark is not None and (stored := memories.by_fingerprint(connection, user, mark)):
        return Added(_merge(writer, stored, memory, given), "merged")
    if memory.seq is None and memory.session_id is not None and is_turn(memory):
        memory = from_fields(vars(memory) | {"seq": writer.next_seq(memory.session_id)})
    while not writer.insert(memory, mark):
        memory = replace(memory, id=new_id())
    return Added(memory, "added")


def _again(writer: Writer, stored: Stored, memory: Memory) -> Added:
    past = versions.history(writer.connection, writer.user, memory.id)
    if all(version.content != memory.content for version, _ in past):
        raise ConflictError(f"the id {memory.id!r} belongs to a memory with other content")
    undone = changes.action_of(writer.connection, stored.change_id) == "undo"
    if undone and stored.memory.status == "forgotten":
        return Added(writer.revise(stored, **vars(memory)), "added")
    return Added(stored.memory, "known")


def _merge(writer: Writer, stored: Stored, memory: Memory, given: Mapping[str, Any]) -> Memory:
    old = stored.memory
    fields = {
        "importance": max(old.importance, given.get("importance", 0)),
        "confidence": max(old.confidence, memory.confidence),
        "tags": list(dict.fromkeys(old.tags + memory.tags)),
        "pinned": old.pinned or memory.pinned,
        "expires_at": old.expires_at
        and memory.expires_at
        and max(old.expires_at, memory.expires_at),
    }
    memories.touch(writer.connection, writer.user, {old.id: 1}, writer.now)
    if old.created_at == old.recorded_at:
        # After "I live in Oslo", "I live in Graz" and "I live in Oslo", the third is merged into
        # the first. Without the time of the repetition, it would then lose to the second.
        writer.restate(old.id)
    old = replace(old, access_count=old.access_count + 1, last_accessed=writer.now)
    if all(getattr(old, name) == value for name, value in fields.items()):
        return old
    return writer.revise(stored._replace(memory=old), **fields)


def _new_version(writer: Writer, stored: Stored, new: Memory, given: Mapping[str, Any]) -> Added:
    old = stored.memory
    live = old.status == "current"
    kept = [*_KEPT, *(name for name in _INHERITED if live and name not in given)]
    new = replace(new, **{name: getattr(old, name) for name in kept})
    unclocked = replace(new, **{name: getattr(old, name) for name in _CLOCKED})
    if unclocked == old and new.valid_from >= old.valid_from:
        return Added(old, "merged")
    if not (live and "created_at" in given and new.valid_from < old.valid_from):
        return Added(writer.revise(stored, **vars(new)), "updated")
    # It happened before the current version did, so it joins the history.
    same_time = versions.starting_at(writer.connection, writer.user, old.id, new.valid_from)
    if new.content in same_time:
        return Added(old, "merged")
    following = versions.next_start(writer.connection, writer.user, old.id, new.valid_from)
    end = min(following or old.valid_from, old.valid_from)
    return Added(writer.revise(stored, past=replace(new, valid_to=end)), "updated")


def _indexed(n: int, memory: Memory) -> Indexed | None:
    if memory.status != "current":
        return None
    return Indexed(n, memory.user_id, memory.content, memory.speaker, memory.session_id, memory.seq)


def checked_update(
    content: str | None, fields: Mapping[str, Any], zone: tzinfo, now: datetime
) -> dict[str, Any]:
    """The fields that an update sets. None clears one that may be empty, and leaves any other."""
    if fixed := [name for name in fields if name in _FIXED]:
        raise InputError(f"{fixed[0]} is kept by the store, and cannot be updated")
    cleared = {name: None for name in _CLEARABLE if fields.get(name, "") is None}
    lasting = {"expires_at": None} if "expires_at" in fields else {}  # Given as None or "never".
    return lasting | checked_fields({**fields, "content": content}, zone, now) | cleared


def _check_version(memory: Memory, expected: int | None) -> None:
    if expected is not None and memory.version != expected:
        raise ConflictError(
            f"the memory {memory.id!r} was changed meanwhile (it is at version {memory.version}, "
            f"not {expected}); read it again"
        )


def _session_field(name: str, value: Any, zone: tzinfo) -> Any:
    if name not in sessions.SESSION_FIELDS:
        raise InputError(
            f"unknown session field {name!r}. {suggest(name, sessions.SESSION_FIELDS)}"
        )
    if name == "metadata":
        return checked_metadata(name, value or {})
    if value is None:
        return None
    return to_utc(value, name, zone) if name.endswith("_at") else checked_text(name, value)
