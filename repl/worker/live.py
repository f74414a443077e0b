"""The store's tables: fetched when a cell first reads them, and again after it writes."""

from typing import Any

import pandas as pd
import pyarrow as pa

from rlm_memory.env.snapshot.frames import JSON_COLUMNS, copying_on_write, in_zone
from rlm_memory.env.snapshot.replica import Replica
from rlm_memory.env.snapshot.updates import COMPUTED, Update
from rlm_memory.memory import FIELDS
from rlm_memory.repl.worker import interrupts, pages, times
from rlm_memory.repl.worker.connection import HostConnection, to_value

TABLES = ("memories", "sessions", "actions")
_REBUILT = [name for name in (*FIELDS, *COMPUTED) if name != "id"]


class LiveTables:
    def __init__(self, host: HostConnection, variables: dict[str, Any]) -> None:
        self._host, self._variables = host, variables
        self._replica = Replica()
        self._fetched: dict[str, tuple[Any, pd.DataFrame]] = {}
        self._revision: Any = None
        self._seen = 0
        """How far the replica has been told of the cell's own writes."""
        self._stale: set[str] = set()
        self._given: dict[str, pd.DataFrame] = {}
        self._released: dict[str, pd.DataFrame] = {}

    def begin(self, revision: Any) -> None:
        self._revision, self._seen = revision, 0
        self._stale = set(TABLES)
        self._replica.unstage()

    def prepare(self, words: frozenset[str]) -> None:
        """Load what a cell names only in a string or an attribute, as in `query('@sessions')`."""
        self._replica.decode(*words.intersection(JSON_COLUMNS))
        for name in words.intersection(TABLES):
            self.refresh(name)

    def written(self) -> None:
        self._revision, self._stale = None, set(TABLES)

    def refresh(self, name: str) -> None:
        """Bind `name` to its table as it is now, unless this cell has bound it to another thing."""
        if name in self._stale and self._variables.get(name) is self._given.get(name):
            self._variables[name] = self._fetch(name)

    def current(self, name: str) -> pd.DataFrame:
        """The table, whatever its name is bound to."""
        self.refresh(name)
        return self._fetch(name) if name in self._stale else self._given[name]

    def end(self) -> list[str]:
        """Take back the names that the cell rebound, keeping the columns that it added."""
        notes = []
        for name in TABLES:
            if name == "actions" and not _is_calls(self._variables.get(name)):
                continue  # It is a natural name for a variable of one's own.
            bound, given = self._variables.pop(name, None), self._given.get(name)
            if bound is not None and bound is not given and not self._adopt(name, bound):
                notes.append(f"`{name}` is the whole table again in each cell; use another name")
            if name in self._given:
                self._variables[name] = self._given[name]
        return notes

    def release(self) -> None:
        """Drop a long `memories` but for the columns that cells added. Its next use rebuilds it."""
        if "memories" in self._given and self._replica.release():
            own = self._given["memories"].drop(columns=_REBUILT, errors="ignore")
            self._released["memories"] = own
            del self._given["memories"]
            self._variables.pop("memories", None)
            pa.default_memory_pool().release_unused()

    def _latest(self, name: str) -> pd.DataFrame | None:
        return self._given.get(name, self._released.get(name))

    def _adopt(self, name: str, bound: Any) -> bool:
        given = self._latest(name)
        if given is None or not isinstance(bound, pd.DataFrame) or "id" not in bound:
            return False
        if len(bound) == len(given):
            self._given[name] = bound
            return True
        new = [column for column in bound if column not in given]
        self._given[name] = _carried(bound, given.copy(deep=False), new)
        return False

    @interrupts.allowed(False)
    def _fetch(self, name: str) -> pd.DataFrame:
        frame = self._memories() if name == "memories" else self._whole(name)
        stored = set(frame.columns)
        if (old := self._latest(name)) is not None:
            frame = _carried(old, frame, [column for column in old if column not in stored])
        self._given[name] = frame
        self._released.pop(name, None)
        self._stale.discard(name)
        return frame

    def _memories(self) -> pd.DataFrame:
        for owner in pages.shared_owners:
            position = self._replica.shared[owner].position
            reply = self._host.call("<shared memories>", [owner, position], {})
            self._replica.apply_shared(owner, Update(*reply["value"]), reply["descriptor"])
        reply = self._host.call("<memories>", [self._replica.position, self._seen], {})
        update, pending, self._seen = reply["value"]
        self._replica.apply(Update(*update), reply["descriptor"])
        self._replica.stage(pending)
        return in_zone(self._replica.frame(), times.zone)

    def _whole(self, name: str) -> pd.DataFrame:
        known = self._fetched.get(name)
        if self._revision is None or not known or known[0] != self._revision:
            frame = self._actions() if name == "actions" else self._frame("<sessions>")
            known = self._fetched[name] = self._revision, frame
        return copying_on_write(known[1])

    def _actions(self) -> pd.DataFrame:
        pages = [self._frame("<actions>", 0)]
        while len(pages[-1]):
            pages.append(self._frame("<actions>", sum(map(len, pages))))
        # With missing values, only this type lets `~actions.ok` choose rows.
        return pd.concat([page.astype({"ok": "boolean"}) for page in pages], ignore_index=True)

    def _frame(self, function: str, *arguments: int) -> pd.DataFrame:
        frame: pd.DataFrame = to_value(self._host.call(function, list(arguments), {}))
        return frame


def _is_calls(value: Any) -> bool:
    return value is None or (isinstance(value, pd.DataFrame) and "result_id" in value)


def _carried(old: pd.DataFrame, new: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
    """`new` with these columns of `old`, aligned by id."""
    if not columns:
        return new
    if "id" not in old and old.index.name == "id":
        old = old.reset_index()
    if "id" not in old or not old.columns.is_unique:
        return new
    added = old[columns]
    if not old["id"].array.equals(new["id"].array):
        added = added.set_axis(pd.Index(old["id"]))
        added = added[~added.index.duplicated()].reindex(new["id"])
        # A flag must stay usable as a mask, which it would not be with NaN in the new rows.
        added = added.astype({name: "boolean" for name in columns if old[name].dtype == bool})
    return pd.concat([new, added.set_axis(new.index)], axis="columns")
