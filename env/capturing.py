"""What hosts need of a store beyond its public methods, chiefly to save each turn only once.

A turn is known by its `origin`, a string that is the same however often a host hands it over.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from rlm_memory.env.sql import bridges, origins
from rlm_memory.env.store import Store

Turn = Mapping[str, Any]
"""A record for `add_many`, with a `role` and an `origin`."""


def new_turns(store: Store, turns: Iterable[Turn]) -> list[Turn]:
    """Those that were neither stored nor skipped before."""
    user = store.settings.user
    with store.db.reading() as connection:
        return [turn for turn in turns if bridges.is_new(connection, user, turn["origin"])]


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
