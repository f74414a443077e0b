"""The one operation that erases: a memory, a session or a user, with all that came of it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rlm_memory.env.records import checked_text
from rlm_memory.env.sql import administration, erasure, memories, sessions
from rlm_memory.env.sql.database import Connection
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.home import user_path

if TYPE_CHECKING:
    from rlm_memory.env.store import Store


@dataclass(frozen=True)
class Purged:
    """`backups` were made before the purge, and may still hold what it erased."""

    memories: int
    backups: list[Path]


def purge(
    store: "Store",
    id: str | None,
    session_id: str | None,
    everything: bool,
    stop_repls: Callable[[], object],
) -> Purged:
    if [id is not None, session_id is not None, everything].count(True) != 1:
        raise InputError("say what to purge: one of a memory's id, session_id, or everything=True")
    user = store.settings.user
    with store.transaction("purge") as writer:
        connection = writer.connection
        ids = erasure.with_derived(connection, user, _chosen(connection, user, id, session_id))
        for each in [] if everything else ids:
            writer.reinstate_sources(each)
        writer.flush()
        writer.change()
        numbers = erasure.erase_memories(connection, user, ids)
        if session_id is not None:
            erasure.erase_session(connection, user, session_id)
        if everything:
            erasure.erase_user(connection, user)
        erasure.finish(connection, user, store.clock())
        known = administration.known_backups(connection)
    stop_repls()
    drop_folder(user_path(store.settings))
    try:
        store.searcher.purge(numbers)
    finally:
        administration.rewrite(store.db)
    return Purged(len(numbers), known)


def drop_folder(folder: Path) -> None:
    # A process that is still writing there can make the first pass fail.
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder)


def _chosen(connection: Connection, user: str, id: str | None, session_id: str | None) -> list[str]:
    if id is not None:
        if memories.by_id(connection, user, checked_text("id", id)) is None:
            raise NotFoundError(f"there is no memory {id!r}")
        return [id]
    if session_id is None:
        return erasure.ids_of(connection, user)
    ids = erasure.ids_of(connection, user, checked_text("session_id", session_id))
    if not ids and not sessions.select(connection, user, session_id):
        raise NotFoundError(f"there is no session {session_id!r}")
    return ids
