"""The store as it will be once a cell's writes commit, without taking its lock.

Each write is made once, by the real `Writer`, in a scratch database in memory that is first given
the rows which the write depends on. A read takes those rows from there, and the rest from the
store. So a cell that writes and reads in turn does work in proportion to its calls.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from rlm_memory.clock import TimeLike, to_utc
from rlm_memory.env import sharing
from rlm_memory.env.evidence.titles import titled
from rlm_memory.env.filters import Filters
from rlm_memory.env.projects import widened
from rlm_memory.env.records import checked_count, checked_text
from rlm_memory.env.search.query import STOP_WORDS
from rlm_memory.env.sql import changes, links, memories, scratch, sessions, snapshot, versions
from rlm_memory.env.sql.rows import to_memory
from rlm_memory.env.writer import Writer
from rlm_memory.errors import NotFoundError
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY, Hit, Link, Memory, Session, localized

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

Found = TypeVar("Found", bound=Memory)


class _UnindexedWriter(Writer):
    def flush(self) -> None:
        """Nothing searches the scratch database."""
        self._unindexed.clear()


class Preview:
    """Its readers are those of `MemoryStore`."""

    def __init__(self, store: "Store") -> None:
        self._store, self._user, self._zone = store, store.settings.user, store.settings.zone
        self._scratch = scratch.create()
        self._held: set[str] = set()
        """The ids for which the scratch database has the last word."""
        self.written: dict[str, Memory] = {}
        """What the writes altered, those that a forgetting took with it included."""
        self._texts: dict[str, str] = {}
        """Their contents without case, for `matches`."""
        self._copied_sessions: set[str] | None = None

    def write(self, apply: Callable[[Writer], object]) -> None:
        """All of it or none. `fetch` what it depends on first."""
        before = max(scratch.FIRST, changes.revision(self._scratch, self._user).change)
        now = self._store.clock()
        with scratch.transaction(self._scratch):
            apply(_UnindexedWriter(self._scratch, self._user, now, "cell", "", None, self._zone))
        for memory in map(to_memory, self.rows_after(before)[0]):
            self.written[memory.id] = memory
            self._texts[memory.id] = memory.content.casefold()
            self._held.add(memory.id)

    def fetch(self, ids: Iterable[str], key: str | None = None, session: str | None = None) -> None:
        """Copy in these memories, the one that has `key`, and the last turn of `session`."""
        with self._store.db.reading() as connection:
            wanted = list(ids)
            if key is not None and (stored := memories.by_key(connection, self._user, key)):
                wanted.append(stored.memory.id)
            if session is not None:
                wanted += scratch.last_turn(connection, self._user, session)
            if wanted := [id for id in wanted if id not in self._held]:
                scratch.copy_memories(connection, self._scratch, self._user, wanted)
                self._held.update(memories.by_ids(self._scratch, self._user, wanted))

    def fetch_dependants(self, id: str) -> None:
        """Copy in all that forgetting a memory may forget or restore."""
        self._fetch_linked(id, DERIVED_FROM, SUPERSEDED_BY)

    def rows_after(self, change: int) -> tuple[list[Any], int]:
        """The rows written since, as a snapshot has them, and the `change` to ask with next."""
        batches = snapshot.changed(self._scratch, self._user, max(change, scratch.FIRST))
        rows = [row for batch in batches for row in batch]
        return rows, changes.revision(self._scratch, self._user).change

    def get(self, id: str | None = None, *, key: str | None = None) -> Memory | None:
        found = self._store.get(id, key=key)
        if key is None:
            own = memories.by_id(self._scratch, self._user, checked_text("id", id))
        else:
            own = memories.by_key(self._scratch, self._user, checked_text("key", key))
        if own and own.memory.status == "current":
            return localized(own.memory, self._zone)
        return None if found is None or found.id in self._held else found

    def recall(self, limit: int, *, order: str = "newest", **criteria: Any) -> list[Memory]:
        limit = checked_count("limit", limit)
        stored = besides(
            self._held, limit, lambda n: self._store.recall(n, order=order, **criteria)
        )
        own = self._passing(criteria, order, limit)
        return sharing.merged([stored, own] if order == "oldest" else [own, stored], order, limit)

    def matches(self, query: str, count: int, score: float, criteria: dict[str, Any]) -> list[Hit]:
        """The written memories that share most of the query's words, and of those the newest."""
        words = set(re.findall(r"\w+", query.casefold()))
        words = words.difference(STOP_WORDS) or words
        shared = Counter(id for word in words for id, text in self._texts.items() if word in text)
        # The sort is stable, so the later of two equals stays first.
        ranked = sorted(filter(shared.get, reversed(self._texts)), key=lambda id: -shared[id])
        hits: list[Hit] = []
        start, end = 0, count
        while len(hits) < count and (ids := ranked[start:end]):
            passing = {each.id: each for each in self._passing(criteria, among=ids)}
            hits += [
                Hit(**vars(passing[id]), score=score, relevance=shared[id] / len(words))
                for id in ids
                if id in passing
            ]
            start, end = end, 4 * end
        return hits[:count]

    def _passing(
        self,
        criteria: dict[str, Any],
        order: str = "newest",
        limit: int | None = None,
        among: Sequence[str] = (),
    ) -> list[Memory]:
        """The rows of the scratch database alone that pass the filters."""
        if (criteria.get("user_id") or criteria.get("user")) not in (None, self._user):
            return []
        now = self._store.clock().astimezone(self._zone)
        filters = widened(self._store, Filters.parse(self._user, now, **criteria))
        if among:
            allowed = tuple(set(among).intersection(filters.choices.get("id", among)))
            filters = replace(filters, choices={**filters.choices, "id": allowed})
        return self._local(memories.select(self._scratch, filters, order, limit))

    def versions(self, id: str) -> list[Memory]:
        replaced = self._fetch_linked(id, SUPERSEDED_BY) - {id}
        if id not in self._held:
            return self._store.versions(id)
        earlier = self._passing({"id": replaced, "status": "superseded"}, "oldest")
        return self._local(
            memory
            for each in [*(memory.id for memory in earlier), id]
            for memory, _ in versions.history(self._scratch, self._user, each)
        )

    def as_of(self, time: TimeLike, recorded: bool = False) -> list[Memory]:
        stored = [each for each in self._store.as_of(time, recorded) if each.id not in self._held]
        own = versions.as_of(self._scratch, self._user, to_utc(time, zone=self._zone), recorded)
        return sorted(
            stored + self._local(own),
            key=lambda m: (m.created_at, m.session_id or "", -1 if m.seq is None else m.seq),
        )

    def around(self, id: str, n: int = 2) -> list[Memory]:
        n = checked_count("n", n)
        self.fetch([id])
        if (stored := memories.by_id(self._scratch, self._user, id)) is None:
            return self._store.around(id, n)
        if stored.memory.status == "forgotten":
            raise NotFoundError(f"there is no memory {id!r}")
        reach, lost = -1, 0
        while reach < n + lost:  # A stored neighbour that was written may have moved or gone.
            reach = n + 2 * lost
            with self._store.db.reading() as connection:
                near = sessions.around(connection, stored, reach)
            lost = sum(each.id in self.written for each in near)
        self.fetch(each.id for each in near)
        self._fetch_sessions(())
        return self._local(sessions.around(self._scratch, stored, n))

    def links(self, **ends: str | None) -> list[Link]:
        stored = [
            x for x in self._store.links(**ends) if self._held.isdisjoint((x.from_id, x.to_id))
        ]
        return stored + links.select(self._scratch, self._user, **ends)

    def sessions(self) -> list[Session]:
        with self._store.db.reading() as connection:
            before = memories.by_ids(connection, self._user, self.written)
        touched = {m.session_id for m in [*before.values(), *self.written.values()] if m.session_id}
        self._fetch_sessions(touched)
        own = (each for id in touched for each in sessions.select(self._scratch, self._user, id))
        found = [each for each in self._store.sessions() if each.id not in touched]
        found += [localized(titled(self._scratch, self._user, each), self._zone) for each in own]
        return sorted(found, key=lambda s: (s.started_at is not None, s.started_at, s.id))

    def _fetch_linked(self, id: str, *kinds: str) -> set[str]:
        """Copy in a memory and all that lead to it by such links, and give their ids."""
        seen, level = {id}, {id}
        while level:
            self.fetch(level)
            into = (x for to in level for x in links.select(self._scratch, self._user, to_id=to))
            level = {link.from_id for link in into if link.kind in kinds} - seen
            seen |= level
        return seen

    def _fetch_sessions(self, whole: Iterable[str]) -> None:
        """Copy in the list of sessions, and all the memories of some."""
        with self._store.db.reading() as connection:
            if self._copied_sessions is None:
                scratch.copy_sessions(connection, self._scratch, self._user)
                self._copied_sessions = set()
            new = set(whole) - self._copied_sessions
            ids = [
                id for each in new for id in scratch.ids_in_session(connection, self._user, each)
            ]
        self.fetch(ids)
        self._copied_sessions |= new

    def _local(self, found: Iterable[Memory]) -> list[Memory]:
        return [localized(memory, self._zone) for memory in found]


def besides(ids: Container[str], count: int, find: Callable[[int], Sequence[Found]]) -> list[Found]:
    """The first `count` that `find` gives, leaving out those with these ids."""
    asked = count
    while True:
        found = find(asked)
        kept = [each for each in found if each.id not in ids]
        if len(kept) >= count or len(found) < asked:
            return kept[:count]
        asked *= 4
