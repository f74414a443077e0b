"""One reader's copy of the table: a mapped file, and the changes that it has been sent since."""

import os
from collections import defaultdict
from typing import Any

import pandas as pd
import pyarrow as pa

from rlm_memory.env.snapshot import arrow
from rlm_memory.env.snapshot.frames import (
    MOST_DECODED,
    JsonColumn,
    copying_on_write,
    to_column,
    to_frame,
    with_strength,
)
from rlm_memory.env.snapshot.updates import Position, Update

_ACCESS = ("last_accessed", "access_count")
_EMPTY = arrow.from_rows([])


class Replica:
    def __init__(self) -> None:
        self.position: Position | None = None
        self._base = self._table = self._changed = self._pending = _EMPTY
        self._accessed: dict[int, Any] = {}
        self._frame: pd.DataFrame | None = None
        self._decoded: set[str] = set()
        self._fading = (0, 1.0, 0.0)
        self.shared: defaultdict[str, Replica] = defaultdict(Replica)
        """By owner, the copies of other users' tables. Their rows come first in a frame."""

    def apply(self, update: Update, descriptor: int | None = None) -> None:
        """Takes over the descriptor."""
        if update.restart:
            self._base = _EMPTY if descriptor is None else _take(descriptor)
            self._changed, self._accessed = _EMPTY, {}
        for row in update.rows:
            self._accessed.pop(row[-1], None)
        accessed = {row[0]: row for row in update.accessed if self._accessed.get(row[0]) != row}
        self._accessed |= accessed
        if update.restart or update.rows:
            self._changed = arrow.with_rows(self._changed, update.rows)
            self._table = arrow.spliced(self._base, self._changed)
            self._frame = None
        elif accessed and self.shared:
            self._frame = None
        elif accessed and self._frame is not None:
            table = arrow.with_accesses(self._table, list(self._accessed.values()))
            self._frame = self._frame.assign(**{n: to_column(n, table[n]) for n in _ACCESS})
        self.position, self._fading = Position(*update.position), update.fading

    def apply_shared(self, owner: str, update: Update, descriptor: int | None) -> None:
        self.shared[owner].apply(update, descriptor)
        if update.restart or update.rows or update.accessed:
            self._frame = None

    def decode(self, *columns: str) -> None:
        """From now on, give these JSON columns as plain objects however long the table is."""
        self._decoded.update(columns)

    def stage(self, rows: list[Any]) -> None:
        """Show these rows, which are not stored yet, until `unstage`."""
        if rows:
            self._pending = arrow.with_rows(self._pending, rows)

    def unstage(self) -> None:
        self._pending = _EMPTY

    def release(self) -> bool:
        """Forget a long frame, unless it has decoded columns, which are slow to make again."""
        rows = sum(len(each._table) for each in (self, *self.shared.values()))
        if rows <= MOST_DECODED or self._decoded:
            return False
        self._frame = None
        return True

    def frame(self) -> pd.DataFrame:
        """The table, the caller's to change."""
        if len(self._pending):
            frame = self._to_frame(arrow.spliced(self._table, self._pending))
        else:
            frame = self._frame = (
                self._to_frame(self._table) if self._frame is None else self._frame
            )
        for name in self._decoded:
            if isinstance(column := frame[name].array, JsonColumn):
                frame[name] = column.decoded()
        return with_strength(copying_on_write(frame), *self._fading)

    def _to_frame(self, table: Any) -> pd.DataFrame:
        parts = [*((each, each._table) for each in self.shared.values()), (self, table)]
        tables = [arrow.with_accesses(rows, list(each._accessed.values())) for each, rows in parts]
        return to_frame(pa.concat_tables(tables))


def _take(descriptor: int) -> Any:
    try:
        return arrow.mapped(descriptor)
    finally:
        os.close(descriptor)
