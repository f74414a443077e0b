"""The public store. Its methods check their arguments, and hand the work to a module in `env`.

Most import that module on first use, because a hook is a whole process and cannot afford the rest.
"""

import copy
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO, Unpack, cast

from rlm_memory.arguments import (
    FilterArguments,
    HandoffState,
    ImportArguments,
    Lines,
    MemoryFields,
    SessionFields,
    UpdateFields,
)
from rlm_memory.asynchronous import threaded
from rlm_memory.clock import Clock, TimeLike, now, to_utc
from rlm_memory.display.lists import Hits, Memories, Versions
from rlm_memory.env import sharing
from rlm_memory.env.expiry import UserDatabase
from rlm_memory.env.filters import Filters
from rlm_memory.env.projects import widened
from rlm_memory.env.records import checked_count, checked_text
from rlm_memory.env.sql import actions, administration, changes, links, memories, sessions, versions
from rlm_memory.env.sql.database import Database
from rlm_memory.env.sql.opening import open_database
from rlm_memory.env.undo import undo
from rlm_memory.env.writer import Writer
from rlm_memory.errors import (
    InputError,
    ModelError,
    NotFoundError,
    PermissionDeniedError,
    StoreError,
    suggest,
)
from rlm_memory.memory import (
    SUPERSEDED_BY,
    Change,
    Dated,
    Hit,
    Link,
    Memory,
    Revision,
    Session,
    ToolCall,
    localized,
)
from rlm_memory.models import Completer, Embedder
from rlm_memory.progress import tracked
from rlm_memory.settings import Overrides, Settings, load_settings

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from rlm_memory.env.context.assembly import Context
    from rlm_memory.env.importing.summary import ImportSummary
    from rlm_memory.env.lifecycle.conflicts.resolution import Conflict
    from rlm_memory.env.lifecycle.handoffs import Slept
    from rlm_memory.env.lifecycle.recap import Recap
    from rlm_memory.env.lifecycle.reflection import Digest
    from rlm_memory.env.lifecycle.run import Report
    from rlm_memory.env.lifecycle.stats import Stats
    from rlm_memory.env.lifecycle.waking import Recovery, Waking
    from rlm_memory.env.purging import Purged
    from rlm_memory.env.search.engine import Searcher
    from rlm_memory.env.search.indexing import Synced
    from rlm_memory.env.selection import Selection
    from rlm_memory.env.sql.erasure import PurgeJob

# A transaction that states more notes than this is a bulk write, and maintenance compares them.
_SETTLED_AT_ONCE = 100


class MemoryStore:
    """One user's memories in one agent's store. `settings` overrides the configuration.

    Threads may share it, and many processes may open it at once.
    """

    caller: int | None = None
    """The process that owns the sessions opened here, if it is not this one."""
    own: "MemoryStore"
    """This user without the shared memories. Whatever derives, changes or erases works on it."""
    shared: Mapping[str, "MemoryStore"]
    writable: tuple[str, ...]

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        agent: str | None = None,
        user: str | None = None,
        *,
        settings: Overrides | Settings | None = None,
        clock: Clock = now,
    ) -> None:
        loaded = load_settings(home, settings, agent=agent, user=user)
        self.clock: Clock = lambda: to_utc(clock())
        self._root, self._database = self, open_database(loaded)
        self._resumed: list[PurgeJob] = []
        self._become(loaded)
        if loaded.search.semantic or loaded.search.weights:
            _ = self.searcher  # It embeds in the background, and checks the weights.
        self._resume()

    def for_user(
        self,
        name: str,
        *,
        shared: Iterable[str] = (),
        writable: Iterable[str] = (),
        timezone: str | None = None,
    ) -> "MemoryStore":
        """Another user's memories, through this store's connections, embedder and threads.

        It also reads the memories of the users in `shared` and `writable`, and may write to the
        latter through `writing_to`. It need not be closed, and closing it closes nothing else.
        """
        if not isinstance(name, str):
            raise InputError(f"a user's name must be text, not {name!r:.80}")
        settings = self._root.settings.for_user(name, timezone)
        own = self._handle(settings)
        writable = sharing.checked_owners("writable", writable, name)
        if not (shared := (*sharing.checked_owners("shared", shared, name), *writable)):
            return own
        both, zone = copy.copy(own), str(settings.zone)
        both.shared = {each: self._handle(settings.for_user(each, zone)) for each in shared}
        both.writable = writable
        return both

    def writing_to(self, owner: str) -> "MemoryStore":
        """The memories of `owner` alone, if `for_user` gave the right to write there."""
        if owner == self._user:
            return self.own
        if owner not in self.writable:
            raise PermissionDeniedError(
                f"{self._user!r} may not write to the memories of {owner!r:.80}; "
                "the application grants that with `writable`"
            )
        return self.shared[owner]

    @cached_property
    def searcher(self) -> "Searcher":
        """Internal. Loaded on first use, since a hook that only captures never searches."""
        from rlm_memory.env.search.engine import Searcher

        if self._root is not self:
            return self._root.searcher.for_user(self.settings)
        return Searcher(self._database, self.settings, self.clock, self._make_embedder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.db.name} user={self._user!r}>"

    def _repr_html_(self) -> str | None:
        from rlm_memory.display.store import store_html

        return store_html(self)

    def close(self) -> None:
        """Stop the background work and close the database. `with` does this too."""
        self.touch(())
        if self._root is not self:
            self.db.close()
            return
        try:
            if "searcher" in vars(self):
                self.searcher.close()
        finally:
            self._database.close()

    # Writing

    @contextmanager
    def transaction(
        self, action: str, reason: str = "", batch: str | None = None
    ) -> Iterator[Writer]:
        """Internal. Every write passes through here, and commits as one logged change.

        A `batch` names a group of changes, such as an import, which maintenance compares later.
        """
        self._expire()
        with self.db.writing() as connection:
            writer = Writer(connection, self._user, self.clock(), action, reason, batch, self._zone)
            yield writer
            writer.flush()
            if batch is None and 0 < len(writer.stated) <= _SETTLED_AT_ONCE:
                from rlm_memory.env.lifecycle.conflicts.detection import settle_reversals

                settle_reversals(self.own, connection, writer.stated)
        if writer.change_id is not None and "searcher" in vars(self._root):
            self._root.searcher.written()

    def add(self, content: str, **fields: Unpack[MemoryFields]) -> Memory:
        """Store a memory.

        A duplicate is merged into the memory that it repeats, and a plain reversal supersedes
        what it reverses.
        """
        with self.transaction("add") as writer:
            memory = writer.add(content, **fields)
        return self._as_settled(writer, [memory])[0]

    def add_many(self, records: Iterable[Mapping[str, Any]]) -> list[Memory]:
        """Store all of the records as `add` would, or none of them.

        Reversals among more than 100 notes are left to the next maintenance.
        """
        with self.transaction("add") as writer:
            added = [each.memory for each in writer.add_many(records) if each.memory]
        return self._as_settled(writer, added)

    def update(self, id: str, content: str | None = None, **fields: Unpack[UpdateFields]) -> Memory:
        """Make a new version. With `expected_version`, fail if another writer was first."""
        self.check_own(id)
        with self.transaction("update") as writer:
            memory = writer.update(id, content, **fields)
        return self._as_settled(writer, [memory])[0]

    def forget(self, id: str) -> bool:
        """Take a memory, and what was derived from it, out of use. `restore` brings it back."""
        self.check_own(id)
        with self.transaction("forget") as writer:
            return writer.forget(id)

    def forget_about(
        self,
        about: str,
        *,
        session_id: str | None = None,
        project: str | None = None,
        before: TimeLike | None = None,
        dry_run: bool = False,
        expected: Iterable[str] | None = None,
    ) -> "Selection":
        """Forget every memory with the words of `about`, its source turns, and what came of them.

        It is one change, which `undo` takes back. The other arguments are those of `purge`.
        """
        from rlm_memory.env.selection import checked_scope, forget_about

        scope = checked_scope(session_id, project, before, self.clock().astimezone(self._zone))
        return forget_about(self.own, about, scope, dry_run, expected)

    def restore(self, id: str) -> Memory:
        """Make a forgotten or superseded memory current again."""
        self.check_own(id)
        with self.transaction("restore") as writer:
            return writer.restore(id)

    def undo(self, change: int | str) -> list[Change]:
        """Take back one change by its id, or a whole batch by its name. Returns what was undone."""
        return undo(self.own, change)

    def save_session(self, id: str, **fields: Unpack[SessionFields]) -> None:
        """Set a session's parent_id, title, project, status, started_at, ended_at or metadata."""
        with self.transaction("session") as writer:
            writer.save_session(id, **fields)

    def observe(self, lines: str, **fields: Unpack[MemoryFields]) -> list[Memory]:
        """Store observations written as `- [decision|c=0.9|i=0.85] text`, one a line."""
        from rlm_memory.env.lifecycle.observations import observe

        return observe(self.own, lines, **fields)

    def touch(self, ids: Iterable[str]) -> None:
        """Internal. Record that memories were used. If a writer is busy, it catches up later."""
        with self._touching, suppress(StoreError):
            self._touched.update(ids)
            if self._touched:
                with self.db.writing(casual=True) as connection:
                    memories.touch(connection, self._user, self._touched, self.clock())
                self._touched.clear()

    # Reading

    def get(self, id: str | None = None, *, key: str | None = None) -> Memory | None:
        """A current memory, by its id or by its key."""
        if (id is None) == (key is None):
            raise InputError("get takes a memory's id or its key")
        with self.db.reading() as connection:
            if key is None:
                stored = memories.by_id(connection, self._user, checked_text("id", id))
            else:
                stored = memories.by_key(connection, self._user, checked_text("key", key))
        current = stored and stored.memory.status == "current"
        if stored and current and stored.memory.id not in self._expiry.overdue:
            return localized(stored.memory, self._zone)
        holder = self._holder(id) if id and not stored else self
        return None if holder is self else holder.get(id)

    def recall(
        self, limit: int | None = None, *, order: str = "newest", **filters: Unpack[FilterArguments]
    ) -> list[Memory]:
        """The memories that pass the filters. `order` is newest, oldest or importance."""
        if order not in memories.ORDERS:
            raise InputError(f"unknown order {order!r}. {suggest(str(order), memories.ORDERS)}")
        limit = None if limit is None else checked_count("limit", limit)
        found = []
        for store, chosen in self._owners(filters):
            with store.db.reading() as connection:
                found.append(list(memories.select(connection, chosen, order, limit)))
        return Memories(self._local(sharing.merged(found, order, limit)))

    def count(self, **filters: Unpack[FilterArguments]) -> int:
        """How many memories pass the filters."""
        owners = self._owners(filters)
        with self.db.reading() as connection:
            return sum(memories.count(connection, chosen) for _, chosen in owners)

    def search(
        self,
        query: str,
        top_k: int | None = None,
        *,
        around: int = 0,
        tokens: int | None = None,
        recursive: bool = False,
        explain: bool = True,
        semantic: bool | None = None,
        fusion: str | None = None,
        touch: bool = True,
        **filters: Unpack[FilterArguments],
    ) -> list[Hit]:
        """The best matches among the memories that pass the filters.

        `around` adds that many turns on each side of a hit, marked `neighbour`, and puts the list
        in reading order. `tokens` gives as many hits as fit. With either, near-duplicates are
        folded, `str(result)` is the text for a prompt, and `passage` is a hit's part of it.

        A hit counts as a use, unless `touch` is false. With `recursive`, a model splits a question
        that finds too little into sub-queries. `semantic` and `fusion` override those settings.
        """
        if not isinstance(query, str):
            raise InputError(f"the query must be text, not {query!r:.80}")
        count = self.settings.search.top_k if top_k is None else checked_count("top_k", top_k)
        owners = self._owners(filters)

        def find(text: str, count: int) -> list[Hit]:
            found = [
                store.searcher.search(
                    text, count, chosen, explain=explain, semantic=semantic, fusion=fusion
                )
                for store, chosen in owners
            ]
            return sharing.merged_hits(found, count, self._user)

        def best(count: int) -> list[Hit]:
            if not recursive:
                return self._local(find(query, count))
            from rlm_memory.subcalls.retrieval import recursive_search

            if (completer := self.completer()) is None:
                raise ModelError("a recursive search needs a model: set `model` in config.toml")
            depth = self.settings.budget.max_depth
            return self._local(recursive_search(find, completer, query, count, depth))

        if around or tokens is not None:
            from rlm_memory.env.evidence.listing import Room
            from rlm_memory.env.evidence.results import search_page, turns_beside

            most = None if top_k is None and tokens is not None else count
            beside = turns_beside(self, around, filters)
            page = search_page(best, query, most, Room.of(tokens), beside)
            hits = Hits(page.rows, query, page.text)
        else:
            hits = Hits(best(count), query)
        if touch:
            self.touch(hit.id for hit in hits if not hit.neighbour)
        return hits

    def versions(self, id: str) -> list[Memory]:
        """Every version of a memory, oldest first, after those of what it superseded."""
        if (holder := self._holder(checked_text("id", id))) is not self:
            return holder.versions(id)
        with self.db.reading() as connection:
            return Versions(
                localized(memory, self._zone)
                for each in [*self._predecessors(id), id]
                for memory, _ in versions.history(connection, self._user, each)
            )

    def as_of(self, time: TimeLike, recorded: bool = False) -> list[Memory]:
        """What held at `time`, or with `recorded`, what the store believed then. Oldest first."""
        with self.db.reading() as connection:
            return Memories(
                self._local(
                    versions.as_of(connection, self._user, to_utc(time, zone=self._zone), recorded)
                )
            )

    def around(self, id: str, n: int = 2) -> list[Memory]:
        """A memory with the `n` turns on each side of it."""
        if (holder := self._holder(id)) is not self:
            return holder.around(id, n)
        with self.db.reading() as connection:
            stored = memories.by_id(connection, self._user, checked_text("id", id))
            if stored is None or stored.memory.status == "forgotten":
                raise NotFoundError(f"there is no memory {id!r}")
            return Memories(self._local(sessions.around(connection, stored, checked_count("n", n))))

    def sessions(self, id: str | None = None) -> list[Session]:
        """All sessions, oldest first, or only the one named. One with no title gets its opening."""
        from rlm_memory.env.evidence.titles import titled

        with self.db.reading() as connection:
            found = sessions.select(connection, self._user, id)
            listed = tracked("Listing the sessions", found)
            return self._local([titled(connection, self._user, each) for each in listed])

    def actions(self, session_id: str | None = None) -> list[ToolCall]:
        """The tool calls that agents made, oldest first: all, or a session's and its subagents'."""
        with self.db.reading() as connection:
            if session_id is None:
                return self._local(list(actions.select(connection, self._user)))
            id = checked_text("session_id", session_id)
            chosen = sessions.with_subagents(connection, self._user, id)
            return self._local(list(actions.select(connection, self._user, chosen)))

    def links(
        self, *, from_id: str | None = None, kind: str | None = None, to_id: str | None = None
    ) -> list[Link]:
        """The links between memories, such as `derived_from` and `superseded_by`."""
        with self.db.reading() as connection:
            return links.select(connection, self._user, from_id=from_id, kind=kind, to_id=to_id)

    def changes(
        self, limit: int | None = None, *, memory_id: str | None = None, batch: str | None = None
    ) -> list[Change]:
        """The log, newest first."""
        limit = None if limit is None else checked_count("limit", limit)
        with self.db.reading() as connection:
            return self._local(
                changes.select(
                    connection, self._user, memory_id=memory_id, batch=batch, limit=limit
                )
            )

    def revision(self) -> Revision:
        """Internal. Differs whenever this user's memories do, and at a purge of shared ones."""
        with self.db.reading() as connection:
            own = changes.revision(connection, self._user)
            others = sum(changes.revision(connection, each).purges for each in self.shared)
        return Revision(own.change, own.purges + others)

    def to_pandas(self) -> "pd.DataFrame":
        """The current memories, as `memories` in the REPL shows them."""
        from rlm_memory.env.snapshot import to_pandas

        return to_pandas(self)

    def plot(self, every: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Memories over time by type. `every` is hour, day, week, month, quarter or year."""
        from rlm_memory.display.store import count_over_time, plot

        return plot(count_over_time(self.to_pandas(), every), ax)

    def stats(self) -> "Stats":
        """Counts by type, tier, pool and importance, and the size on disk."""
        from rlm_memory.env.lifecycle.stats import gather

        return gather(self.own)

    def context(
        self,
        task: str | None = None,
        *,
        budget: int | None = None,
        max_chars: int | None = None,
        profile: str = "default",
        strategy: str | None = None,
        project: str | None = None,
        exclude: Iterable[str] = (),
        exclude_sessions: Iterable[str] = (),
        relevant_only: bool = False,
        fast: bool = False,
    ) -> "Context":
        """What to know for `task`, in at most `budget` tokens, each item with its reason.

        `relevant_only` gives only what the task itself calls for, and so often nothing. `fast`
        loads no model: it searches by keyword, and counts each byte as a token.
        """
        from rlm_memory.env.context.assembly import assemble

        return assemble(
            self,
            task,
            budget=budget,
            max_chars=max_chars,
            profile=profile,
            strategy=strategy,
            project=project,
            exclude=exclude,
            exclude_sessions=exclude_sessions,
            relevant_only=relevant_only,
            fast=fast,
        )

    # Sessions

    def wake(
        self,
        session_id: str | None = None,
        *,
        project: str | None = None,
        pid: int | None = None,
        parent_id: str | None = None,
    ) -> "Waking":
        """Start a session, and learn where you left off and which sessions died."""
        from rlm_memory.env.lifecycle.waking import wake

        caller = self.caller or os.getpid()
        return wake(
            self.own, session_id, project=project, pid=pid, caller=caller, parent_id=parent_id
        )

    def checkpoint(
        self,
        working_on: Lines,
        *,
        done: Lines = None,
        session_id: str | None = None,
        project: str | None = None,
        **state: Unpack[HandoffState],
    ) -> Memory:
        """Save where the session stands. Takes the same arguments as `sleep`."""
        from rlm_memory.env.lifecycle.handoffs import SessionChoice, checkpoint

        given: dict[str, Any] = {**state, "working_on": working_on}
        caller = self.caller or os.getpid()
        return checkpoint(self.own, given, done, SessionChoice(session_id, project, caller))

    def sleep(
        self,
        working_on: Lines = None,
        *,
        done: Lines = None,
        session_id: str | None = None,
        project: str | None = None,
        **state: Unpack[HandoffState],
    ) -> "Slept":
        """End the session with a handoff, and take observations from its turns.

        `state` is `blocked`, `next_steps`, `decisions` and `open_questions`, each a text or a list
        of them. `done` names the commitments that were kept.
        """
        from rlm_memory.env.lifecycle.handoffs import SessionChoice, sleep

        given: dict[str, Any] = {**state, "working_on": working_on}
        caller = self.caller or os.getpid()
        return sleep(self.own, given, done, SessionChoice(session_id, project, caller))

    def recover(
        self, session_id: str | None = None, *, project: str | None = None
    ) -> "Recovery | None":
        """What a session that died left behind, or None if none did. Changes nothing."""
        from rlm_memory.env.lifecycle.waking import recover

        return recover(self.own, session_id, project)

    def recap(self, session_id: str | None = None, *, project: str | None = None) -> "Recap":
        """The last handoffs, open commitments, and recent decisions and lessons."""
        from rlm_memory.env.lifecycle.recap import recap

        return recap(self.own, session_id, project)

    # Maintenance

    def extract(
        self,
        session_id: str | None = None,
        *,
        dry_run: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> "Report":
        """Have the model take observations from a session's unread turns, or from all of them.

        It stops at the configured budget, and goes on from there next time. A `dry_run` estimates
        the calls and tokens. `progress` gets the turns done and their total.
        """
        from rlm_memory.env.lifecycle.observations import extract, extract_all
        from rlm_memory.env.lifecycle.run import Run

        run = Run(self.own, "extract", dry_run)
        if session_id is None:
            extract_all(run, progress)
        else:
            extract(run, session_id)
        return run.report

    def maintain(
        self, *, dry_run: bool = False, full: bool = False, stop: threading.Event | None = None
    ) -> "Report":
        """Do what is due for the notes that are new, or with `full`, for all of them."""
        from rlm_memory.env.lifecycle.maintenance import maintain

        return maintain(self.own, dry_run=dry_run, full=full, stop=stop)

    def maintain_if_due(self, stop: threading.Event | None = None) -> "Report | None":
        """For idle moments. None, at once, if it is too soon or another process is at it."""
        from rlm_memory.env.lifecycle.maintenance import maintain_if_due

        self._resume()
        return maintain_if_due(self.own, stop)

    def reflect(
        self, week: str | None = None, *, project: str | None = None, dry_run: bool = False
    ) -> "Digest":
        """Write a cited digest of the last seven days, or of an ISO week such as 2026-W10."""
        from rlm_memory.env.lifecycle.reflection import reflect
        from rlm_memory.env.lifecycle.run import Run

        return reflect(Run(self.own, "reflect", dry_run), week, project)

    def conflicts(self) -> "list[Conflict]":
        """The pairs that may contradict each other and wait for review, oldest first."""
        from rlm_memory.env.lifecycle.conflicts.resolution import queue

        return queue(self.own)

    def resolve(self, id: str, keep: str = "this") -> list[Memory]:
        """Settle a memory's conflicts by keeping `this` one, the `newest`, `both`, or a `merge`."""
        from rlm_memory.env.lifecycle.conflicts.resolution import resolve

        return resolve(self.own, id, keep)

    def sync(self, progress: Callable[[int, int], None] | None = None) -> "Synced":
        """Return once all is embedded and indexed, or with the `problem` that prevents it.

        `progress` gets (done, total).
        """
        return self.searcher.sync(progress)

    # Moving and erasing data

    def import_paths(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        **options: Unpack[ImportArguments],
    ) -> "ImportSummary":
        """Import a file or folder, or several. The options are those of `rlm-memory import`."""
        from rlm_memory.env.importing.run import import_paths
        from rlm_memory.env.lifecycle.run import Run
        from rlm_memory.env.lifecycle.standing import find_standing

        summary = import_paths(self.own, paths, **options)
        if summary.id is not None:
            find_standing(Run(self.own, "import"))
        return summary

    def export(
        self,
        target: str | os.PathLike[str] | TextIO,
        *,
        format: str | None = None,
        forgotten: bool = False,
    ) -> int:
        """Write the memories out, and say how many. The options are `rlm-memory export`'s."""
        from rlm_memory.env.exporting import export

        return export(self.own, target, format=format, forgotten=forgotten)

    def backup(self, target: str | os.PathLike[str] | None = None) -> Path:
        """Copy the whole store, every user included, while writers go on."""
        from rlm_memory.env.backups import back_up

        return back_up(self.db, self.settings, target, self.clock())

    def purge(
        self,
        id: str | None = None,
        *,
        about: str | None = None,
        session_id: str | None = None,
        project: str | None = None,
        before: TimeLike | None = None,
        everything: bool = False,
        dry_run: bool = False,
        expected: Iterable[str] | None = None,
    ) -> "Purged":
        """Erase for good a memory, everything of this user's, or what fits all the other arguments.

        `dry_run` only lists it. Given that list's ids as `expected`, a purge that would now erase
        more is refused.
        """
        from rlm_memory.env.purging import PurgeRequest, purge
        from rlm_memory.env.selection import checked_scope
        from rlm_memory.repl.named.registry import stop_all

        scope = checked_scope(session_id, project, before, self.clock().astimezone(self._zone))
        return purge(
            self.own,
            PurgeRequest(id, about, scope, everything),
            dry_run=dry_run,
            expected=expected,
            resumed=self._resumed,
            stop_repls=lambda: stop_all(self.settings),
        )

    def finish_purges(self) -> None:
        """Internal. Finish any purge that was cut short, or raise what prevents it."""
        from rlm_memory.env.purging import finish

        finish(self.own, wait=True)

    def completer(self) -> Completer | None:
        """Internal. The configured model with a fresh budget, or None if there is no model."""
        from rlm_memory.subcalls.completer import make_completer

        return make_completer(self.settings)

    def check_own(self, id: str) -> None:
        """Internal. Refuse to change a shared memory as if it were this user's."""
        if (holder := self._holder(id)) is not self:
            owner = holder.settings.user
            remedy = "name that owner" if owner in self.writable else "you may only read it"
            raise PermissionDeniedError(f"the memory {id!r} belongs to {owner!r}: {remedy}")

    aadd = threaded(add)
    aadd_many = threaded(add_many)
    aupdate = threaded(update)
    aforget = threaded(forget)
    aget = threaded(get)
    arecall = threaded(recall)
    asearch = threaded(search)

    def _become(self, settings: Settings) -> None:
        """Set all that differs between the users of one open store."""
        self.settings, self._user, self._zone = settings, settings.user, settings.zone
        self.own, self.shared, self.writable = self, {}, ()
        self._expiry = UserDatabase(self._database, settings, self.clock, self.transaction)
        self.db = cast(Database, self._expiry)
        self._touched: Counter[str] = Counter()
        self._touching = threading.Lock()

    def _handle(self, settings: Settings) -> Self:
        handle = copy.copy(self)
        vars(handle).pop("searcher", None)
        handle._become(settings)
        return handle

    def _owners(self, criteria: Mapping[str, Any]) -> list[tuple["MemoryStore", Filters]]:
        """Whose memories a read covers, each with the filters. `user_id` narrows it to one."""
        named = criteria.get("user_id") or criteria.get("user")
        stores: dict[str, MemoryStore] = {self._user: self, **self.shared}
        if named is not None:
            stores = {name: each for name, each in stores.items() if name == named} or {"": self}
        return [(each, each._filters(criteria)) for each in stores.values()]

    def _holder(self, id: str) -> "MemoryStore":
        """The store that has the memory `id`: this one, unless only a shared one has it."""
        for each in (self, *self.shared.values()) if self.shared else ():
            with each.db.reading() as connection:
                if memories.by_id(connection, each.settings.user, checked_text("id", id)):
                    return each
        return self

    def _resume(self) -> None:
        """Take up a purge or a backup that was cut short, or a purge from another machine."""
        if self.db.shared:
            from rlm_memory.env.machines import follow_purges

            follow_purges(self._database, self.settings)
        with self.db.reading() as connection:
            unfinished = administration.has_unfinished_work(connection)
        if unfinished:
            from rlm_memory.env.purging import resume

            self._resumed += resume(self.own)

    def _make_embedder(self, name: str) -> Embedder:
        from rlm_memory.subcalls.backends.hosted import hosted_embedder

        return hosted_embedder(name, self.settings)

    def _filters(self, criteria: Mapping[str, Any]) -> Filters:
        filters = Filters.parse(self._user, self.clock().astimezone(self._zone), **criteria)
        self._expire()
        return widened(self, replace(filters, without=self._expiry.overdue))

    def _expire(self) -> None:
        with self.db.reading():
            pass  # Whatever has expired is forgotten as a read begins.

    def _local(self, values: Iterable[Dated]) -> list[Dated]:
        return [localized(value, self._zone) for value in values]

    def _as_settled(self, writer: Writer, written: list[Memory]) -> list[Memory]:
        """Read again the notes that were compared, since one dated early may be retired at once."""
        if not 0 < len(writer.stated) <= _SETTLED_AT_ONCE:
            return self._local(written)
        with self.db.reading() as connection:
            latest = memories.by_ids(connection, self._user, writer.stated)
        retired = {id: each for id, each in latest.items() if each.status != "current"}
        return self._local(retired.get(each.id, each) for each in written)

    def _predecessors(self, id: str) -> list[str]:
        """The memories that `id` superseded, and those that they did, oldest first."""
        found: set[str] = set()
        level = {id}
        while level:
            into = (link for each in level for link in self.links(to_id=each, kind=SUPERSEDED_BY))
            level = {link.from_id for link in into} - found - {id}
            found |= level
        earlier = self.own.recall(id=found, status="superseded", order="oldest") if found else []
        return [each.id for each in earlier]
