"""What a server needs of a store beyond its public methods, so that any server can take any
request: writes that apply once, cursors, and the state of remote conversations."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rlm_memory.env.filters import Filters
from rlm_memory.env.projects import widened
from rlm_memory.env.sql import access
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import to_micros
from rlm_memory.env.store import Store
from rlm_memory.errors import ConflictError, InputError, RLMMemoryError, StoreError
from rlm_memory.memory import Memory, localized

KEY_LIFE = timedelta(hours=24)
_STATE_LIFE = timedelta(days=30)


@dataclass(frozen=True)
class IdempotencyKey:
    """`request` is a hash of all that was asked, since a key stands for one request only."""

    text: str
    request: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]


def once(store: Store, key: IdempotencyKey, write: Callable[[], str]) -> tuple[str, bool]:
    """The reply of `write`, and whether it is an earlier one. Key and write commit together."""
    with store.db.writing() as connection:
        if (earlier := _claim(store, connection, key, repeatable=False)) is not None:
            return earlier, True
        reply = write()
        access.save_reply(connection, store.settings.user, key.digest, reply)
    wake_embedder(store)  # The write woke it before there was anything to see.
    return reply, False


def once_unlocked(
    store: Store, key: IdempotencyKey, work: Callable[[], str], *, repeatable: bool
) -> tuple[str, bool]:
    """`once` for work that is too slow to hold a transaction. The key commits first.

    Work that never reported back is done again only if it is `repeatable`.
    """
    with store.db.writing() as connection:
        if (earlier := _claim(store, connection, key, repeatable)) is not None:
            return earlier, True
    try:
        reply = work()
    except RLMMemoryError as error:
        # After the database has failed, nobody knows whether the work was applied.
        if isinstance(error, ConflictError) or not isinstance(error, StoreError):
            with store.db.writing() as connection:
                access.release_key(connection, store.settings.user, key.digest)
        raise
    with store.db.writing() as connection:
        access.save_reply(connection, store.settings.user, key.digest, reply)
    return reply, False


def _claim(
    store: Store, connection: Connection, key: IdempotencyKey, repeatable: bool
) -> str | None:
    user, now = store.settings.user, store.clock()
    access.expire_keys(connection, user, now - KEY_LIFE)
    known = access.claim_key(connection, user, key.digest, key.request, bool(store.shared), now)
    if known is None:
        return None
    request, reply = known
    if not request:
        raise ConflictError("this Idempotency-Key was used, and a purge has erased its reply")
    if request != key.request:
        raise InputError("this Idempotency-Key was used for a different request; send a new one")
    if reply is None and not repeatable:
        raise ConflictError(
            "the request with this Idempotency-Key is still running, or its server died. Retry "
            "later; if this persists, see in /v1/changes whether it wrote, and use a new key"
        )
    return reply


def wake_embedder(store: Store) -> None:
    if store.settings.search.semantic:
        store.searcher.written()


def read_hook_state(store: Store, session_id: str) -> str | None:
    with store.db.reading() as connection:
        return access.hook_state(connection, store.settings.user, session_id)


def save_hook_state(store: Store, session_id: str, state: str) -> None:
    user, now = store.settings.user, store.clock()
    with store.db.writing() as connection:
        access.expire_hook_states(connection, user, now - _STATE_LIFE)
        access.save_hook_state(connection, user, session_id, state, now)


def page(
    store: Store, limit: int, cursor: str | None, newest: bool, criteria: Mapping[str, Any]
) -> tuple[list[Memory], str | None]:
    """Some of the user's own memories, and the cursor of the rest. Writes do not shift it."""
    if cursor is not None and not re.fullmatch(r"-?[0-9]{1,18}_[0-9]{1,18}", cursor):
        raise InputError(f"{cursor!r:.80} is not a cursor; pass a reply's next_cursor as it is")
    after = [int(part) for part in cursor.split("_")] if cursor else []
    user, zone = store.settings.user, store.settings.zone
    filters = widened(store, Filters.parse(user, store.clock().astimezone(zone), **criteria))
    with store.db.reading() as connection:
        found = access.page(connection, filters, after, newest, limit + 1)
    memory, n = found[limit - 1] if len(found) > limit else (None, 0)
    rest = f"{to_micros(memory.created_at)}_{n}" if memory else None
    return [localized(each, zone) for each, _ in found[:limit]], rest
