"""The one operation that erases.

One transaction deletes the rows and records a job. The job then clears every file that may still
hold their text. Any process can resume it, at any step, and it ends only when all are done.
"""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlm_memory.env import access_tokens, actions, backups
from rlm_memory.env.records import checked_text
from rlm_memory.env.search.notices import say_once
from rlm_memory.env.selection import Finder, Selection, Subject, to_purge
from rlm_memory.env.sharing import folders_to_purge
from rlm_memory.env.sql import access, erasure, heartbeats, injections, memories
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.erasure import PurgeJob, Scope
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, NotFoundError, StoreError
from rlm_memory.files import remove_folder
from rlm_memory.home import user_hash
from rlm_memory.memory import DERIVED_FROM
from rlm_memory.progress import progress


@dataclass(frozen=True)
class Purged:
    """`backups` were made before the purge, and may still hold what it erased."""

    memories: int
    backups: list[Path]
    selection: Selection
    dry_run: bool = False

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"selection": self.selection.to_dict()}


@dataclass(frozen=True)
class PurgeRequest:
    id: str | None
    about: str | None
    scope: Scope
    everything: bool

    def __post_init__(self) -> None:
        described = self.about is not None or bool(self.scope.conditions())
        if [self.id is not None, described, self.everything].count(True) != 1:
            raise InputError(
                "say what to purge: a memory's id, or everything=True, or any of about, "
                "session_id, project and before"
            )

    @property
    def whole(self) -> bool:
        """Whether all that is in its scope goes."""
        return self.id is None and self.about is None

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:16]


@progress("Purging")
def purge(
    store: Store,
    request: PurgeRequest,
    *,
    dry_run: bool,
    expected: Iterable[str] | None,
    resumed: list[PurgeJob],
    stop_repls: Callable[[], object],
) -> Purged:
    """`resumed` holds the jobs that this store has finished for others, as it does on opening."""
    user, key = store.settings.user, (user_hash(store.settings.user), request.digest)
    with store.db.reading() as connection:
        request = replace(request, scope=erasure.widened(connection, user, request.scope))
        select = _selector(user, request)
        selection, waiting = select(connection), erasure.unfinished(connection)
        found = bool(selection or _empties(connection, user, request, []))
        found = found or _was_prompted(connection, user, request)
    earlier = [job for job in resumed + waiting if (job.owner, job.request) == key]
    if not (found or earlier):
        _refuse_if_named(request)
    count = len(selection.ids)
    if not dry_run and (found or request.everything):
        with store.transaction("purge") as writer:
            selection = select(writer.connection)
            selection.check_within(expected)
            if request.everything:
                access_tokens.revoke(store)
            access.erase_replies(writer.connection, user)
            _erase(writer, request, selection)
            count = len(selection.ids)
            erasure.save_job(
                writer.connection, PurgeJob(key[0], os.urandom(8).hex(), key[1], count, 0)
            )
        finish(store, wait=True, first=stop_repls)
    elif not dry_run:  # A retry: the rows went the first time.
        count = sum(job.memories for job in earlier)
        finish(store, wait=True)
    if not dry_run:
        resumed.clear()
    return Purged(count, backups.known_backups(store.db, store.settings), selection, dry_run)


def finish(store: Store, *, wait: bool, first: Callable[[], object] = list) -> list[PurgeJob]:
    """Do what is left of every user's purges, and return them.

    Without `wait`, it leaves them to a process that is at it, and waits for no reader or writer.
    """
    try:
        first()
        with backups.administering(store.settings, store.db, wait=wait) as alone:
            if not alone:
                return []
            with store.db.writing(casual=not wait) as connection:
                jobs = erasure.unfinished(connection)
            _clear_files(store, jobs, backups.READER_SECONDS if wait else 0)
            backups.settle_drafts(store.db, store.settings)
            return jobs
    except (StoreError, OSError) as error:
        raise StoreError(
            f"a purge is unfinished: its memories are gone, but files may still hold their text "
            f"({error}). Repeating it finishes it, and so does the next opening of the store"
        ) from error


def resume(store: Store) -> list[PurgeJob]:
    """Finish what was cut short, if that takes no waiting. It warns, and never fails."""
    try:
        return finish(store, wait=False)
    except StoreError as error:
        with store.db.reading() as connection:
            if erasure.unfinished(connection):
                say_once(store.settings, "purge", str(error))
        return []


def _clear_files(store: Store, jobs: list[PurgeJob], reader_seconds: float) -> None:
    def drop_user_folders() -> None:
        for owner in {job.owner for job in jobs if not job.steps_done}:
            for folder in folders_to_purge(store.db, store.settings, owner):
                remove_folder(folder)

    def clear_derived_files() -> None:
        drop_user_folders()  # First, since it needs no space and may free some.
        store.searcher.purge(())
        drop_user_folders()  # Again, since until now a search could cache the old vectors there.

    steps: list[Callable[[], None]] = [clear_derived_files, store.db.rewrite]
    for number, step in enumerate(steps, 1):
        if due := [job for job in jobs if job.steps_done < number]:
            step()
            with store.db.writing() as connection:
                for job in due:
                    erasure.save_job(connection, job._replace(steps_done=number))
    if jobs:
        store.db.empty_log(reader_seconds)
        with store.db.writing() as connection:
            for job in jobs:
                erasure.end_job(connection, job)


def _selector(user: str, request: PurgeRequest) -> Callable[[Connection], Selection]:
    subject = None if request.about is None else Subject(request.about)
    find = subject and Finder(user, subject, request.scope, history=True)

    def select(connection: Connection) -> Selection:
        if find:
            matches, calls = find(connection), find.calls
        elif request.id is None:
            matches = erasure.ids_in(connection, user, request.scope)
            calls = [
                each._replace(text="") for each in erasure.calls(connection, user, request.scope)
            ]
        else:
            matches = list(memories.by_ids(connection, user, [checked_text("id", request.id)]))
            calls = erasure.calls_among(connection, user, [request.id.partition(".")[0]])
        if request.everything:
            ids, titles = list({each.id: None for each in calls}), erasure.titles(connection, user)
            return Selection(matches, [], [], [], [], ids, list(titles))
        return to_purge(connection, user, matches, calls, subject, request.scope)

    return select


def _refuse_if_named(request: PurgeRequest) -> None:
    """A search that finds nothing is an answer, but an unknown name is a mistake."""
    if request.id is not None:
        raise NotFoundError(f"there is no memory {request.id!r}")
    if request.whole and len(request.scope.conditions()) == 1:
        for kind, names in (
            ("session", request.scope.sessions),
            ("project", request.scope.projects),
        ):
            if names:
                raise NotFoundError(f"there is no {kind} {names[0]!r}")


def _empties(
    connection: Connection, user: str, request: PurgeRequest, touched: Iterable[str]
) -> list[str]:
    """The sessions that hold no memory, of those `touched` and those in a scope that goes whole.

    One that is running stays, unless it was named.
    """
    inside = erasure.sessions_in(connection, user, request.scope) if request.whole else []
    ids = {*touched, *inside}
    if not (request.whole and request.scope.sessions):
        ids -= {each.session_id for each in heartbeats.select(connection, user)}
    return [
        id
        for id in ids
        if not (
            erasure.session_size(connection, user, id) or erasure.has_calls(connection, user, id)
        )
    ]


def _was_prompted(connection: Connection, user: str, request: PurgeRequest) -> bool:
    """Whether it covers a recorded injection, whose prompt may never have become a memory."""
    subject, scope = None if request.about is None else Subject(request.about), request.scope
    return request.id is None and any(
        each.session_id in (scope.sessions or [each.session_id])
        and each.project in (scope.projects or [each.project])
        and (scope.before is None or each.created_at < scope.before)
        and (subject is None or subject.is_in(each.prompt or ""))
        for each in injections.select(connection, user, sys.maxsize)
    )


def _erase(writer: Writer, request: PurgeRequest, selection: Selection) -> None:
    connection, user, ids = writer.connection, writer.user, selection.ids
    touched = erasure.sessions_of(connection, user, ids)
    erased = set(ids)
    sources = erasure.linked(connection, user, ids, DERIVED_FROM)
    for summary in {id for id, source in sources if source not in erased}:
        writer.reinstate_sources(summary)
    writer.flush()
    writer.change()
    erasure.erase_memories(connection, user, ids)
    injections.erase(connection, user)  # All of them: any prompt may repeat what is erased.
    actions.erase(writer, [] if request.everything else selection.actions)
    for session in [] if request.everything else selection.titles:
        erasure.erase_title(connection, user, session)
    erasure.erase_sessions(connection, user, _empties(connection, user, request, touched))
    if request.whole:
        erasure.erase_scope(connection, user, request.scope)
        for name in request.scope.sessions + request.scope.projects:
            erasure.erase_from_log(connection, user, name)
    erasure.record_purge(connection, user, writer.now)
