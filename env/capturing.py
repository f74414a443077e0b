"""What hosts need of a store beyond its public methods, chiefly to save each turn only once.

A turn is known by its `origin`, a string that is the same however often a host hands it over.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlm_memory.env import actions
from rlm_memory.env.sql import bridges, origins
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.store import Store

Turn = Mapping[str, Any]
"""A record for `add_many`, with a `role` and an `origin`, or a tool call for `actions.save`."""


def new_turns(store: Store, turns: Iterable[Turn]) -> list[Turn]:
    """Those that were neither stored nor skipped before."""
    user = store.settings.user
    with store.db.reading() as connection:
        return [turn for turn in turns if _adds_anything(connection, user, turn)]


def _adds_anything(connection: Connection, user: str, turn: Turn) -> bool:
    if not actions.is_action(turn):
        return bridges.is_new(connection, user, turn["origin"])
    left_out = (turn[name] for name in ("origin", "result") if name in turn)
    return actions.adds_anything(connection, user, turn) and not any(
        bridges.was_skipped(connection, user, origin) for origin in left_out
    )


def save_turns(store: Store, turns: Sequence[Turn]) -> None:
    """In one transaction, with the tool calls last, since they name their results."""
    with store.transaction("capture") as writer:
        writer.add_many(turn for turn in turns if not actions.is_action(turn))
        for call in filter(actions.is_action, turns):
            actions.save(writer, call)


def is_new(store: Store, origin: str) -> bool:
    return bool(new_turns(store, [{"origin": origin}]))


def skip_origins(store: Store, skipped: Iterable[str], copies: Iterable[str] = ()) -> None:
    """Capture will leave out `skipped`. Both capture and import will leave out `copies`."""
    with store.db.writing() as connection:
        bridges.skip(connection, store.settings.user, skipped)
        for origin in copies:
            origins.claim(connection, store.settings.user, origin, "", 0)


def keys_under(store: Store, prefix: str) -> list[str]:
    """The current memories' keys that start with `prefix`, oldest first. It must end in ASCII."""
    with store.db.reading() as connection:
        return bridges.keys_under(connection, store.settings.user, prefix)


def warm_search(store: Store) -> None:
    """Load the embedder and the vectors, so that the first real search is quick."""
    store.searcher.embed(["loads the embedder"])
    store.search("loads the vectors", 1, touch=False)
