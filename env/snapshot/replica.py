"""One reader's copy of the table: a mapped file, and the changes that it has been sent since."""

import os
from typing import Any

import pandas as pd

from rlm_memory.env.snapshot import arrow
from rlm_memory.env.snapshot.frames import (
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
        elif accessed and self._frame is not None:
            table = arrow.with_accesses(self._table, list(self._accessed.values()))
            self._frame = self._frame.assign(**{n: to_column(n, table[n]) for n in _ACCESS})
        self.position, self._fading = Position(*update.position), update.fading

    def decode(self, *columns: str) -> None:
        """From now on, give these JSON columns as plain objects however long the table is."""
        self._decoded.update(columns)

    def stage(self, rows: list[Any]) -> None:
        """Show these rows, which are not stored yet, until `unstage`."""
        if rows:
            self._pending = arrow.with_rows(self._pending, rows)

    def unstage(self) -> None:
        self._pending = _EMPTY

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
        return to_frame(arrow.with_accesses(table, list(self._accessed.values())))


def _take(descriptor: int) -> Any:
    try:
        return arrow.mapped(descriptor)
    finally:
        os.close(descriptor)
