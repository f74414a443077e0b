"""A user's current memories as a table: a cached Arrow file, plus the rows changed since."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from rlm_memory.env.store import Store


def to_pandas(store: "Store") -> "pd.DataFrame":
    """The current memories, owner by owner in the order in which they were stored."""
    from rlm_memory.env.snapshot.cache import update_for
    from rlm_memory.env.snapshot.frames import in_zone
    from rlm_memory.env.snapshot.replica import Replica

    replica = Replica()
    replica.apply(*update_for(store.own, None))
    for owner, shared in store.shared.items():
        replica.apply_shared(owner, *update_for(shared, None))
    replica.decode("tags", "metadata")
    return in_zone(replica.frame(), store.settings.zone)
