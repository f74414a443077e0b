"""Keeps the Arrow file, and says what a replica lacks. Only rewriting the file needs pyarrow."""

import os
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rlm_memory.env.snapshot.updates import Position, Update
from rlm_memory.env.sql import changes, memories, snapshot
from rlm_memory.env.sql.database import Connection
from rlm_memory.errors import StoreError
from rlm_memory.files import replacing
from rlm_memory.home import make_private, user_path
from rlm_memory.memory import Memory
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

MOST_CHANGED = 1_000
"""With more rows changed than this, the file is rewritten. With fewer in all, there is none."""

_MOST_CHANGED_CHARS = 10_000_000
_FORMAT = 3
_MAGIC = b"ARROW1"

_locks: dict[Path, threading.Lock] = {}


class _Stamp(NamedTuple):
    """What a cached file's name says. `change_time` tells apart two stores made at one path."""

    format: int = _FORMAT
    purges: int = 0
    change: int = 0
    change_time: int = 0
    accessed: int = 0

    @property
    def name(self) -> str:
        return "_".join(map(str, self)) + ".arrow"

    @property
    def position(self) -> Position:
        return Position(self.change, self.change, self.accessed)


def update_for(store: "Store", position: Position | None) -> tuple[Update, int | None]:
    """What brings a replica at `position` up to date.

    With it may come the descriptor of a new file to start from, which the caller then owns.
    """
    if position is not None and (update := _if_small(store, position)):
        return update, None
    # Threads that open REPLs together wait for one rewrite, and do not each make their own.
    with _locks.setdefault(_folder(store), threading.Lock()), store.db.reading() as connection:
        stamp, descriptor = _open_latest(store, connection)
        try:
            if (update := _if_small(store, stamp.position)) is None:
                # If the disk is full, or a rival rewrite deleted the draft, the rows are sent.
                with suppress(OSError, StoreError):
                    stamp, new = _rewrite(store, connection, stamp, descriptor)
                    _close(descriptor)
                    descriptor = new
                update = _changes_after(store, stamp.position)
        except BaseException:
            _close(descriptor)
            raise
    if stamp.change and store.revision().purges != stamp.purges:
        # A purge came meanwhile, and may have emptied the folder before the file was in it.
        (_folder(store) / stamp.name).unlink(missing_ok=True)
    return update._replace(restart=True), descriptor


def refresh(store: "Store") -> None:
    """Rewrite the file now, if the next replica would have to wait for that."""
    _close(update_for(store.own, None)[1])


def _changes_after(store: "Store", position: Position) -> Update:
    user, now, lifecycle = store.settings.user, store.clock(), store.settings.lifecycle
    with store.db.reading() as connection:
        batches = snapshot.changed(connection, user, position.change)
        rows = [row for batch in batches for row in batch]
        accessed = snapshot.accessed(connection, user, position.accessed)
        change = changes.revision(connection, user).change
        reached = Position(position.base, change, memories.last_access(connection, user))
    fading = (round(now.timestamp() * 1e6), lifecycle.decay, lifecycle.critical)
    return Update(reached, False, rows, accessed, fading)


def rows_of(unstored: Iterable[Memory]) -> list[list[Any]]:
    """Memories that are not stored yet, as an `Update` holds them."""
    return list(map(snapshot.unstored_row, unstored))


def _if_small(store: "Store", position: Position) -> Update | None:
    with store.db.reading() as connection:
        if snapshot.more_changed_than(connection, store.settings.user, position.base, MOST_CHANGED):
            return None
    update = _changes_after(store, position)
    size = sum(len(value) for row in update.rows for value in row if type(value) is str)
    return update if size <= _MOST_CHANGED_CHARS else None


def _folder(store: "Store") -> Path:
    return user_path(store.settings) / "snapshot"


def _open_latest(store: "Store", connection: Connection) -> tuple[_Stamp, int | None]:
    user = store.settings.user
    purges = changes.revision(connection, user).purges
    for path in _folder(store).glob("*.arrow"):
        with suppress(OSError, TypeError, ValueError):
            stamp = _Stamp(*map(int, path.stem.split("_")))
            time = snapshot.time_of_change(connection, user, stamp.change)
            if (stamp.format, stamp.purges, stamp.change_time) == (_FORMAT, purges, time):
                with path.open("rb") as file:
                    file.seek(-len(_MAGIC), os.SEEK_END)
                    if file.read() == _MAGIC:
                        return stamp, os.dup(file.fileno())
    return _Stamp(purges=purges), None


@progress("Preparing the table of memories")
def _rewrite(
    store: "Store", connection: Connection, old: _Stamp, descriptor: int | None
) -> tuple[_Stamp, int]:
    from rlm_memory.env.snapshot import arrow

    user = store.settings.user
    table = arrow.from_batches(snapshot.changed_columns(connection, user, old.change))
    if descriptor is not None:
        table = arrow.spliced(arrow.mapped(descriptor), table)
        table = arrow.with_accesses(table, snapshot.accessed(connection, user, old.accessed))
    change = changes.revision(connection, user).change
    stamp = old._replace(
        change=change,
        change_time=snapshot.time_of_change(connection, user, change) or 0,
        accessed=memories.last_access(connection, user),
    )
    return stamp, _save(table, make_private(_folder(store)) / stamp.name)


def _save(table: Any, path: Path) -> int:
    """Returns a descriptor that can only read, since a jailed worker will hold it."""
    from rlm_memory.env.snapshot import arrow

    earlier = list(path.parent.iterdir())
    with ExitStack() as stack:
        with replacing(path) as draft, draft.open("wb") as file:
            reader = stack.enter_context(draft.open("rb"))
            arrow.write(table, file)
            file.flush()
            os.fsync(file.fileno())
        for other in set(earlier) - {path}:
            other.unlink(missing_ok=True)
        return os.dup(reader.fileno())


def _close(descriptor: int | None) -> None:
    if descriptor is not None:
        os.close(descriptor)
