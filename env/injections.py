"""The record of what agents were told, and what a person says of it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from rlm_memory.env.context.occasions import dismissals, occasion_of
from rlm_memory.env.records import NOT_RELEVANT
from rlm_memory.env.redaction import redact
from rlm_memory.env.sql import injections, memories, versions
from rlm_memory.env.sql.database import BusyError
from rlm_memory.env.sql.injections import InjectionRecord, Told
from rlm_memory.env.store import Store
from rlm_memory.errors import ConflictError, NotFoundError
from rlm_memory.memory import Memory
from rlm_memory.text import clip

KEPT, KEPT_DAYS = 1_000, 30
_PROMPT, _REDACTED = 2_000, 20_000  # Characters that are kept, and that are searched for keys.
_TRIES, _PAUSE = 10, 0.002
_MOST_DISMISSALS = 20

__all__ = ["InjectionRecord", "Told", "dismiss", "latest", "mark_wrong", "record"]


def record(
    store: Store,
    block: str,
    items: Sequence[Told],
    *,
    session_id: str,
    project: str | None,
    host: str,
    event: str,
    prompt: str,
    keep_prompt: bool,
) -> None:
    """Gives up if another writer stays busy, since the person's prompt waits for this."""
    now, user = store.clock(), store.settings.user
    said = None
    if prompt and keep_prompt:
        said = clip(redact(prompt[:_REDACTED]), _PROMPT).encode(errors="replace").decode()
    occasion = occasion_of(project, prompt)
    about = (os.urandom(6).hex(), session_id, project or None, host, event, occasion)
    entry = InjectionRecord(now, list(items), *about, said, block)
    for _ in range(_TRIES):
        with suppress(BusyError):
            with store.db.writing(casual=True) as connection:
                injections.insert(connection, user, entry)
                injections.trim(connection, user, KEPT, now - timedelta(days=KEPT_DAYS))
            return
        time.sleep(_PAUSE)


def latest(
    store: Store,
    limit: int = KEPT,
    *,
    offset: int = 0,
    session_id: str | None = None,
    memory_id: str | None = None,
) -> list[InjectionRecord]:
    """Newest first: all, or those of a session, or those that held a memory."""
    user = store.settings.user
    with store.db.reading() as connection:
        return injections.select(
            connection, user, limit, offset=offset, session_id=session_id, memory_id=memory_id
        )


def dismiss(store: Store, injection_id: str, memory_id: str) -> int | None:
    """Withhold a memory on occasions like that injection's. Returns the change, if it made one."""
    with store.transaction("feedback", "marked not relevant") as writer:
        occasion, memory = _as_told(store, injection_id, memory_id)
        occasions = list(dict.fromkeys([*dismissals(memory), occasion]))[-_MOST_DISMISSALS:]
        writer.update(memory_id, metadata=memory.metadata | {NOT_RELEVANT: occasions})
    return writer.change_id


def mark_wrong(store: Store, injection_id: str, memory_id: str) -> int | None:
    """Forget a memory that was injected. Returns the change, if it made one."""
    with store.transaction("feedback", "marked wrong") as writer:
        _as_told(store, injection_id, memory_id)
        writer.forget(memory_id)
    return writer.change_id


def _as_told(store: Store, injection_id: str, memory_id: str) -> tuple[str, Memory]:
    """A verdict on the old words must not fall on a memory that has been corrected since."""
    user = store.settings.user
    with store.db.reading() as connection:
        found = injections.select(connection, user, 1, id=injection_id)
        told = {item.id: item.version for each in found for item in each.items}
        stored = memories.by_id(connection, user, memory_id)
        if memory_id not in told or stored is None:
            raise NotFoundError(f"the record has no injection {injection_id!r} of {memory_id!r}")
        history = versions.history(connection, user, memory_id)
    now = stored.memory
    if any(m.version == told[memory_id] and m.content != now.content for m, _ in history):
        raise ConflictError(f"the memory {memory_id!r} was reworded after the agent was told it")
    return found[0].occasion, now
