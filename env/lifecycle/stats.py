"""How much a user's memory holds."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from rlm_memory.env.importance import bucket
from rlm_memory.env.sql import heartbeats, maintenance, sessions
from rlm_memory.env.store import Store
from rlm_memory.home import user_path, vectors_path


@dataclass(frozen=True)
class Stats:
    """The tables count current memories. The database and the vectors are shared by all users."""

    memories: int
    superseded: int
    forgotten: int
    types: dict[str, int]
    tiers: dict[str, int]
    pools: dict[str, int]
    buckets: dict[str, int]
    sessions: int
    open_sessions: int
    awaiting_extraction: int
    conflicts: int
    bytes: dict[str, int]
    maintained_at: datetime | None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"maintained_at": self.maintained_at and self.maintained_at.isoformat()}

    def text(self) -> str:
        sizes = ", ".join(f"{name} {size / 1e6:,.1f} MB" for name, size in self.bytes.items())
        when = self.maintained_at
        rows = {
            "Memories": f"{self.memories:,} current, {self.superseded:,} superseded, "
            f"{self.forgotten:,} forgotten",
            "Types": _listed(self.types),
            "Tiers": _listed(self.tiers),
            "Pools": _listed(self.pools),
            "Importance": _listed(self.buckets),
            "Sessions": f"{self.sessions:,} ({self.open_sessions:,} open, "
            f"{self.awaiting_extraction:,} awaiting extraction)",
            "Conflicts": f"{self.conflicts:,} to review",
            "Size": sizes,
            "Maintained": f"{when:%Y-%m-%d %H:%M} UTC" if when else "never",
        }
        return "\n".join(f"{name:<12}{text}" for name, text in rows.items() if text)


def gather(store: Store) -> Stats:
    user = store.settings.user
    statuses, types, tiers, pools, buckets = (Counter[str]() for _ in range(5))
    with store.db.reading() as connection:
        for group in maintenance.census(connection, user):
            statuses[group.status] += group.memories
            if group.status == "current":
                types[group.type] += group.memories
                tiers[group.tier] += group.memories
                buckets[bucket(group.importance)] += group.memories
                if group.pool is not None:
                    pools[group.pool] += group.memories
        last = maintenance.marks(connection, user).get("pass")
        return Stats(
            memories=statuses["current"],
            superseded=statuses["superseded"],
            forgotten=statuses["forgotten"],
            types=dict(types.most_common()),
            tiers={tier: tiers[tier] for tier in ("hot", "warm", "cold")},
            pools=dict(pools.most_common()),
            buckets={name: buckets[name] for name in ("structural", "potential", "contextual")},
            sessions=len(sessions.select(connection, user)),
            open_sessions=len(heartbeats.select(connection, user)),
            awaiting_extraction=len(heartbeats.wanted(connection, user)),
            conflicts=len(maintenance.open_conflicts(connection, user)),
            bytes={
                "database": store.db.size(),
                "vectors": _size(vectors_path(store.settings)),
                "caches": _size(user_path(store.settings)),
            },
            maintained_at=last.at if last else None,
        )


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _size(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):
            total += file.stat().st_size if file.is_file() else 0
    return total
