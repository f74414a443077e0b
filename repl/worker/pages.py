"""How the results of `memory_search`, `grep` and `outline` print.

They are ordinary DataFrames. What printing needs beyond their rows travels in `attrs`, which pandas
hands on to frames made from them, so a result that is sorted or filtered keeps its budget.
"""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from rlm_memory.env.evidence.duplicates import repeats_mark, wording
from rlm_memory.env.evidence.excerpts import Excerpter, snippet, tidy
from rlm_memory.env.evidence.listing import Line, Room, listing
from rlm_memory.env.snapshot.updates import COMPUTED
from rlm_memory.memory import FIELDS, shared_mark
from rlm_memory.text import clip, counted

_KEY = "rlm_memory"
_PRINTED = ("id", "created_at", "session_id", "speaker", "role", "type", "trusted", "content")
_KNOWN = frozenset({*FIELDS, *COMPUTED, "snippet", "score", "marks", "hit"})
_NARROWER, _NEIGHBOUR_WIDTH, _LONGEST_SNIPPET = (60, 40), 160, 4_000
_COMPARED_CHARS = 1_000_000  # Among more text than this, only exact repeats are folded.

shared_owners: list[str] = []
"""The other users whose memories this REPL reads."""


def remember(frame: pd.DataFrame, **facts: Any) -> pd.DataFrame:
    """`facts` are the `text` that the host printed, or a grep's `pattern`; `tokens`; `around`."""
    if "text" in facts:
        facts["rows"] = _fingerprint(frame)
    frame.attrs = {_KEY: facts}
    return frame


def page(frame: pd.DataFrame, room: Room, table: Callable[[pd.DataFrame], str]) -> str | None:
    """The frame's printed form, or None if it is no such result. `room` is the default."""
    facts = frame.attrs.get(_KEY, {})
    room = Room(facts["tokens"]) if facts.get("tokens") else room
    if not _is_result(frame):
        return _head(frame, room, table) if facts.get("tokens") and "snippet" in frame else None
    if "text" in facts and facts["rows"] == _fingerprint(frame):
        return str(facts["text"])
    return _Matches(frame, facts).page(room)


def _is_result(frame: pd.DataFrame) -> bool:
    """A column that a cell has added is one that it wants to see, in a table."""
    return (
        frame.columns.is_unique
        and {*_PRINTED, "seq", "snippet"} <= {*frame.columns} <= _KNOWN
        and frame["created_at"].dtype.kind == "M"
        and not frame[["id", "created_at", "content"]].isna().any(axis=None)
    )


def _fingerprint(frame: pd.DataFrame) -> int:
    cells = frame[["id", "snippet"]].to_numpy().tolist(), str(frame["created_at"].dtype)
    return zlib.crc32(ascii(cells).encode())


def _head(frame: pd.DataFrame, room: Room, table: Callable[[pd.DataFrame], str]) -> str:
    """Matches in a text or a table have no time to be spread over."""

    def text(count: int) -> str:
        rows = table(frame.head(count)).rpartition("\n")[0]
        return f"{rows}\n[{counted(len(frame), 'row')}, the first {count} shown]"

    if room.holds(whole := table(frame)):
        return whole
    count = room.most(min(len(frame), 60), text)
    return text(count) if count else room.refusal()


class _Matches:
    """Rows that are all wanted alike. If they do not fit, a spread of them stands for all."""

    def __init__(self, frame: pd.DataFrame, facts: dict[str, Any]) -> None:
        self._frame, self._around = frame, facts.get("around", 0)
        self._regex = re.compile(*facts["pattern"]) if "pattern" in facts else None
        is_hit = frame["hit"].ne(False) if "hit" in frame else pd.Series(True, frame.index)
        self._is_hit = is_hit.to_numpy(bool) | (not self._around or not is_hit.any())
        self._times = frame["created_at"].to_numpy("M8[us]").view("int64")
        self._hits = np.flatnonzero(self._is_hit)
        self._hits = self._hits[np.argsort(self._times[self._hits], kind="stable")]
        self._repeats = self._folded()
        self._distinct = np.array(list(self._repeats), int)
        self._row = cache(self._read)

    def page(self, room: Room) -> str:
        total = len(self._distinct)
        if not total:
            advice = "no matches; memory_search(...) finds it in other words"
            text = listing([], advice if self._regex else "no rows")
            return text if room.holds(text) else room.refusal()
        # A full list is worth more than wide snippets, as it is what a count rests on.
        for width in (None, *(_NARROWER if self._regex else ())):
            if total <= room.tokens // 10 and room.holds(text := self._text(total, width)):
                return text
        for width in (None, *(_NARROWER if self._regex else ())):
            if count := room.most(total - 1, lambda count: self._text(count, width)):  # noqa: B023
                return self._text(count, width)
        return next(filter(room.holds, [f"[{self._footer(0)}]"]), room.refusal())

    def _folded(self) -> dict[int, list[int]]:
        """The position of each earliest hit, with those of all its near-duplicates."""
        if self._around:  # The same words may answer different questions.
            return {at: [at] for at in self._hits.tolist()}
        rows = self._frame[["speaker", "role", "trusted", "project", "content"]].iloc[self._hits]
        if rows["content"].str.len().sum() <= _COMPARED_CHARS:
            rows = rows.assign(content=rows["content"].map(wording))
        kinds = rows.groupby(list(rows.columns), dropna=False, sort=False).ngroup()
        alike: dict[int, list[int]] = {}
        for kind, at in zip(kinds.tolist(), self._hits.tolist(), strict=True):
            alike.setdefault(kind, []).append(at)
        return {same[0]: same for same in alike.values()}

    def _spread(self, count: int) -> list[int]:
        """Even by the calendar and by number at once, so a busy day cannot hide a quiet month."""
        if count >= len(self._distinct):
            return list(self._repeats)
        times = self._times[self._distinct]
        along = (times - times[0]) / max(times[-1] - times[0], 1) + np.linspace(0, 1, len(times))
        nearest = np.interp(np.linspace(0, along[-1], count), along, np.arange(len(times))).round()
        # Where several fall in one gap of time, the later ones move on to the next free rows.
        steps = np.arange(count)
        free = np.minimum(np.maximum.accumulate(nearest - steps), len(times) - count) + steps
        return list(self._distinct[free.astype(int)].tolist())

    def _text(self, count: int, width: int | None) -> str:
        chosen = self._spread(count)
        shown = {near for at in chosen for near in self._window(at)}
        # Rows that a cell has sorted, or that stand in windows, keep their order.
        by_time = self._regex and not self._around and self._frame.index.is_monotonic_increasing
        order = chosen if by_time else sorted(shown)
        matched = " ".join(self._matched(at) for at in chosen) if self._around else ""
        excerpter = Excerpter(matched, [self._row(at).content for at in order if self._around])
        lines = [self._line(at, width, excerpter) for at in order]
        return listing(self._joined(order, lines), self._footer(count))

    def _window(self, at: int) -> list[int]:
        reach = range(max(at - self._around, 0), min(at + self._around + 1, len(self._frame)))
        return [near for near in reach if near == at or self._are_near(at, near, self._around)]

    def _are_near(self, first: int, second: int, turns: int) -> bool:
        a, b = self._row(first), self._row(second)
        is_close = a.seq is None or b.seq is None or abs(a.seq - b.seq) <= turns
        return a.session_id is not None and a.session_id == b.session_id and is_close

    def _joined(self, order: Sequence[int], lines: list[Line]) -> list[Line]:
        return [
            replace(line, follows=self._row(at - 1).id)
            if self._around and at and self._are_near(at - 1, at, 1)
            else line
            for at, line in zip(order, lines, strict=True)
        ]

    def _matched(self, at: int) -> str:
        found = self._regex and self._regex.search(self._row(at).snippet or "")
        return found[0] if found else ""

    def _line(self, at: int, width: int | None, excerpter: Excerpter) -> Line:
        row = self._row(at)
        text = row.snippet or excerpter.cut(row.content, _NEIGHBOUR_WIDTH)
        if width and self._regex and (found := self._regex.search(text)):
            text = re.sub("…+", "…", snippet(found, width))
        marks = [mark for mark in (getattr(row, "marks", None) or "").split("; ") if mark]
        if (owner := getattr(row, "user_id", None)) in shared_owners:
            marks = list(dict.fromkeys([shared_mark(str(owner)), *marks]))
        if len(same := self._repeats.get(at, [])) > 1:
            marks += repeats_mark(len(same), self._row(same[-1]).created_at)
        return Line.of(
            row,
            tidy(clip(text, _LONGEST_SNIPPET)),
            [mark for mark in marks if mark != "weak"],
            weak="weak" in marks,
            neighbour=not self._is_hit[at],
        )

    def _read(self, at: int) -> Any:
        names = [
            name
            for name in (*_PRINTED, "seq", "snippet", "marks", "user_id")
            if name in self._frame
        ]
        values = {name: self._frame[name].array[at] for name in names}
        return SimpleNamespace(**{k: None if pd.isna(v) else v for k, v in values.items()})

    def _footer(self, shown: int) -> str:
        count = len(self._hits)
        said = counted(count, "match", "matches") if self._regex else counted(count, "row")
        if shown == len(self._distinct):
            return said
        first, last = (self._row(at).created_at for at in self._hits[[0, -1]].tolist())
        sessions = self._frame["session_id"].iloc[self._hits].nunique()
        said += f" in {counted(sessions, 'session')}" * (sessions > 1)
        return f"{said}, {first:%Y-%m-%d} to {last:%Y-%m-%d}; {shown} shown, spread over time"
