"""What hosts need of a store beyond its public methods, chiefly to save each turn only once.

A turn is known by its `origin`, a string that is the same however often a host hands it over.
"""

from collections.abc import Iterable

from rlm_memory.env.sql import bridges, origins
from rlm_memory.env.store import Store


def new_origins(store: Store, given: Iterable[str]) -> set[str]:
    """Those that were neither stored nor skipped before."""
    with store.db.reading() as connection:
        return {each for each in given if bridges.is_new(connection, store.settings.user, each)}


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
