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


class Replica:
    def __init__(self) -> None:
        self.position: Position | None = None
        self._base = self._table = arrow.from_rows([])
        self._rows: dict[int, Any] = {}
        self._accessed: dict[int, Any] = {}
        self._frame: pd.DataFrame | None = None
        self._decoded: set[str] = set()
        self._fading = (0, 1.0, 0.0)

    def apply(self, update: Update, descriptor: int | None = None) -> None:
        """Takes over the descriptor."""
        if update.restart:
            self._base = arrow.from_rows([]) if descriptor is None else _take(descriptor)
            self._rows, self._accessed = {}, {}
        for row in update.rows:
            self._rows[row[-1]] = row
            self._accessed.pop(row[-1], None)
        accessed = {row[0]: row for row in update.accessed if self._accessed.get(row[0]) != row}
        self._accessed |= accessed
        if update.restart or update.rows:
            self._table = self._spliced(self._rows)
            self._frame = None
        elif accessed and self._frame is not None:
            table = arrow.with_accesses(self._table, list(self._accessed.values()))
            self._frame = self._frame.assign(**{n: to_column(n, table[n]) for n in _ACCESS})
        self.position, self._fading = Position(*update.position), update.fading

    def decode(self, *columns: str) -> None:
        """From now on, give these JSON columns as plain objects however long the table is."""
        self._decoded.update(columns)

    def frame(self, pending: list[Any] | None = None) -> pd.DataFrame:
        """The table, the caller's to change. `pending` rows show in this frame alone."""
        if pending:
            frame = self._to_frame(self._spliced(self._rows | {row[-1]: row for row in pending}))
        else:
            frame = self._frame = (
                self._to_frame(self._table) if self._frame is None else self._frame
            )
        for name in self._decoded:
            if isinstance(column := frame[name].array, JsonColumn):
                frame[name] = column.decoded()
        return with_strength(copying_on_write(frame), *self._fading)

    def _spliced(self, rows: dict[int, Any]) -> Any:
        return arrow.spliced(self._base, arrow.from_rows([rows[n] for n in sorted(rows)]))

    def _to_frame(self, table: Any) -> pd.DataFrame:
        return to_frame(arrow.with_accesses(table, list(self._accessed.values())))


def _take(descriptor: int) -> Any:
    try:
        return arrow.mapped(descriptor)
    finally:
        os.close(descriptor)
