"""A cell's memory writes, held back until it succeeds, so that a slow cell holds no lock."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rlm_memory.env.preview import Preview
from rlm_memory.env.records import checked_fields, complete, fingerprint
from rlm_memory.env.sql import changes, memories, snapshot
from rlm_memory.env.writer import Writer, checked_update
from rlm_memory.errors import ConflictError, InputError, NotFoundError
from rlm_memory.memory import Memory
from rlm_memory.text import shorten

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

_MOST_CHARS = 100_000_000
_LISTED = 5


@dataclass(frozen=True)
class _Write:
    verb: Literal["store", "update", "forget"]
    id: str
    fields: dict[str, Any]
    sources: tuple[str, ...] = ()

    def apply(self, actual: dict[str, str], writer: Writer) -> None:
        """`actual` gains each stored id, which differs if another writer had a duplicate first."""
        id = actual.get(self.id, self.id)
        if self.verb == "update":
            writer.update(id, **self.fields)
        elif self.verb == "forget":
            writer.forget(id)
        else:
            fields, sources = dict(self.fields), (actual.get(x, x) for x in self.sources)
            actual[self.id] = writer.derive(fields.pop("content"), sources, **fields).id

    def __str__(self) -> str:
        content = shorten(self.fields.get("content", ""), 41)
        action = self.verb if self.verb == "store" else f"{self.verb} {self.id}"
        return f"{action} {content!r}" if content else action


class Staging:
    """One cell's writes. Each is checked at once, and `commit` stores them as one change."""

    def __init__(self, store: "Store", most_writes: int) -> None:
        self._store, self._user, self._most = store, store.settings.user, most_writes
        self.revision = store.revision()
        self.writes: list[_Write] = []
        self.written: dict[str, Memory | None] = {}
        """Each memory that the cell wrote, as it will be. None if it will be forgotten."""
        self._ids: dict[str | int | None, str] = {}
        """The ids of the staged memories, by key or else by fingerprint."""
        self._chars = 0
        self._preview: Preview | None = None
        self._previewed = 0
        self._previewed_ids: dict[str, str] = {}

    def get(self, id: str) -> Memory | None:
        return self.written[id] if id in self.written else self._store.get(id)

    def known(self, ids: list[str]) -> list[str]:
        """Those of `ids` that are readable and not forgotten, counting the staged writes."""
        with self._store.db.reading() as connection:
            owners = (self._user, *self._store.shared)
            stored = {id for each in owners for id in snapshot.known_ids(connection, each, ids)}
        return [id for id in ids if self.written.get(id, id in stored)]

    def new_ids(self) -> set[str]:
        """The ids that will exist only if the writes are committed."""
        return {write.id for write in self.writes if "id" in write.fields}

    def add(self, record: dict[str, Any], sources: list[str]) -> str:
        """The id that the memory will have: an existing one, for a known key or a duplicate."""
        given = checked_fields(record, self._store.settings.zone, self._store.clock())
        cited = [self._current(source) for source in sources]
        # No link leads to another user's memory, so its lack of trust is passed on here.
        sources = [each.id for each in cited if each.user_id == self._user]
        if any(not each.trusted and each.user_id != self._user for each in cited):
            given["trusted"] = False
        memory = complete(given, self._user, self._store.clock())
        identity = memory.key if memory.key is not None else fingerprint(memory)
        existing = self._existing_id(identity)
        if existing is None:
            given["id"] = memory.id
        elif memory.key is None:
            memory = self._current(existing)
        else:
            memory = replace(memory, id=existing)
        self._stage(_Write("store", memory.id, given, tuple(sources)), memory)
        self._ids[identity] = memory.id
        return memory.id

    def update(self, id: str, content: str | None, fields: dict[str, Any]) -> None:
        self._store.check_own(id)
        old = self._current(id)
        given = checked_update(content, fields, self._store.settings.zone, self._store.clock())
        if not given:
            raise InputError("give the new content, or a field such as importance=0.9")
        self._stage(_Write("update", id, given), replace(old, **given, version=old.version + 1))

    def forget(self, id: str) -> bool:
        self._store.check_own(id)
        if self.get(id) is None:
            return False
        self._stage(_Write("forget", id, {}), None)
        return True

    def preview(self) -> Preview | None:
        """The store with the writes so far, or None if there are none."""
        for write in self.writes[self._previewed :]:
            preview = self._preview = self._preview or Preview(self._store)
            if write.verb == "forget":
                preview.fetch_dependants(write.id)
            else:
                stored = write.sources if "id" in write.fields else (write.id, *write.sources)
                preview.fetch(stored, write.fields.get("key"), write.fields.get("session_id"))
            preview.write(partial(write.apply, self._previewed_ids))
            self._previewed += 1
        return self._preview

    def commit(self) -> int | None:
        """The id of the change, or None if the writes changed nothing."""
        with self._store.transaction("cell", "written by a REPL cell") as writer:
            self._check_unchanged(writer)
            actual: dict[str, str] = {}
            for write in list(self.writes):
                write.apply(actual, writer)
        return writer.change_id

    def summary(self) -> str:
        more = f", and {len(self.writes) - _LISTED:,} more" * (len(self.writes) > _LISTED)
        return ", ".join(map(str, self.writes[:_LISTED])) + more

    def _current(self, id: str) -> Memory:
        if (memory := self.get(id)) is None:
            raise NotFoundError(f"there is no memory {id!r:.80}; ids are in the `id` column")
        return memory

    def _existing_id(self, identity: str | int | None) -> str | None:
        if identity is None:
            return None
        with self._store.db.reading() as connection:
            if isinstance(identity, str):
                stored = memories.by_key(connection, self._user, identity)
            else:
                stored = memories.by_fingerprint(connection, self._user, identity)
        id = self._ids.get(identity) or (stored.memory.id if stored else None)
        if id is None or id not in self.written:
            return id
        version = self.written[id]
        if isinstance(identity, str):
            return id if version is None or version.key == identity else None
        return id if version and fingerprint(version) == identity else None

    def _stage(self, write: _Write, version: Memory | None) -> None:
        self._chars += sum(len(str(value)) for value in write.fields.values())
        if len(self.writes) >= self._most or self._chars > _MOST_CHARS:
            raise InputError(
                f"a cell may make {self._most:,} writes (repl.max_writes), of {_MOST_CHARS:,} "
                "characters in all; spread them over several cells"
            )
        self.writes.append(write)
        self.written[write.id] = version

    def _check_unchanged(self, writer: Writer) -> None:
        """Refuse to overwrite a change made since the cell began, which it may not have seen."""
        if changes.revision(writer.connection, self._user).purges != self.revision.purges:
            raise ConflictError("memories were purged while the cell ran")
        for id in {
            write.id for write in self.writes if write.verb != "store" or "key" in write.fields
        }:
            stored = memories.by_id(writer.connection, self._user, id)
            if stored and stored.change_id > self.revision.change:
                raise ConflictError(
                    f"another writer changed the memory {id!r} while the cell ran; read it again, "
                    "and repeat the write"
                )
