"""Tables as text for a model: no padding, ids and dates, and as much of each text as fits."""

import re
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from rlm_memory.env.evidence.listing import Room
from rlm_memory.env.snapshot.updates import COMPUTED
from rlm_memory.memory import FIELDS
from rlm_memory.repl.worker import pages
from rlm_memory.text import clip, counted

_PANDAS: dict[type, Any] = {pd.DataFrame: pd.DataFrame.__repr__, pd.Series: pd.Series.__repr__}
OPTIONS = {"max_rows": 120, "min_rows": 30, "max_columns": 40, "width": 200, "max_colwidth": 61}
_TABLE_OPTIONS = ("max_rows", "max_colwidth")
_SHORT = 60
"""A table with no longer text than this, and no times, is left to pandas."""
_WHOLE_ROW = 12
"""A frame with this many of a memory's fields counts as whole memories, and shows only a few."""
_ALL_ROWS, _HEAD, _TAIL = 60, 15, 5
_NARROWEST, _WIDEST, _WIDEST_OF_FEW, _FEW = 80, 400, 2_000, 5
_MANY_COLUMNS, _EMPTY = 6, ("", "[]", "{}")
_LONGEST_ECHO = 1_000_000
_CUT_MARK = len("…(+12345)")
_BREAKS = re.compile(r"\s*[\n\r]\s*")
_budget = 7_000
"""The characters that one table may take. It is global because pandas' `repr` has no arguments."""


class Verbatim(str):
    """Text that echoes without quotes."""

    def __repr__(self) -> str:
        return str(self)


def install() -> None:
    """Make `print(frame)` use this module."""
    for name, value in OPTIONS.items():
        pd.set_option(f"display.{name}", value)
    for kind in _PANDAS:
        kind.__repr__ = _repr  # type: ignore[assignment]


def set_budget(output_chars: int) -> None:
    global _budget
    _budget = output_chars * 8 // 10


def echo(value: Any) -> str:
    return clip(str(value) if isinstance(value, np.generic) else repr(value), _LONGEST_ECHO)


def table(frame: pd.DataFrame) -> str:
    shown = _shown_rows(frame)
    if shown.columns.is_unique and "snippet" in shown and "content" in shown:
        # Rows from a search, joined to those from `grep`, have no snippet.
        shown = shown.assign(
            snippet=shown["snippet"].where(shown["snippet"].notna(), shown["content"])
        )
    columns = shown_columns(shown)
    chosen = shown if len(columns) == shown.shape[1] else shown[columns]
    header = [str(name) for name in columns]
    if len(columns) < shown.shape[1] and "created_at" in columns:
        chosen = chosen.assign(created_at=_days_if_enough(chosen["created_at"]))
    rows = [[_cell(value) for value in row] for row in chosen.itertuples(index=False, name=None)]
    if "id" not in columns or frame.index.names != [None] or frame.index.dtype.kind != "i":
        header.insert(0, ", ".join(str(name) for name in frame.index.names if name is not None))
        rows = [[_cell(label), *row] for label, row in zip(shown.index, rows, strict=True)]
    empty = [name for at, name in enumerate(header) if all(row[at] in _EMPTY for row in rows)]
    if empty := empty if rows and len(header) > _MANY_COLUMNS else []:
        places = [at for at, name in enumerate(header) if name not in empty]
        header, *rows = ([row[at] for at in places] for row in (header, *rows))
    width = _width(rows)
    lines = [" | ".join(_cut(cell, width) for cell in row) for row in rows]
    footer = counted(len(frame), "row")
    if len(shown) < len(frame):
        lines.insert(_HEAD, "…")
        footer += f", {len(shown)} shown; .iloc[{_HEAD}:{_HEAD + _ALL_ROWS}] shows more"
    footer += f"; empty here: {', '.join(empty)}" if empty else ""
    return "\n".join([" | ".join(header), *lines, f"[{footer}]"])


def shown_columns(frame: pd.DataFrame) -> list[Any]:
    """All of them, unless these are whole memories: then id, date, who, added ones, and text."""
    if sum(name in FIELDS for name in frame.columns) < _WHOLE_ROW or not frame.columns.is_unique:
        return list(frame.columns)

    def filled(name: str) -> bool:
        return name in frame and bool(frame[name].notna().any())

    def varies(name: str) -> bool:
        return name in frame and frame[name].nunique() > 1

    who = [name for name in ("speaker", "role") if filled(name)][:1]
    names = ["id", "created_at", *(["session_id"] if varies("session_id") else []), *who]
    names += ["type"] if varies("type") or not who else []
    if filled("valid_to") or ("id" in frame and varies("version") and not varies("id")):
        names += ["version", "status", "valid_from", "valid_to"]
    if "user_id" in frame and frame["user_id"].isin(pages.shared_owners).any():
        names.append("user_id")
    names += ["trusted"] if "trusted" in frame and not frame["trusted"].all() else []
    names += [name for name in frame.columns if name not in (*FIELDS, *COMPUTED, "snippet")]
    return [
        name for name in (*names, "snippet" if "snippet" in frame else "content") if name in frame
    ]


def as_rows(value: Any) -> Any:
    """A frame in place of one whole memory or a list of them. Any other value stays as it is."""
    rows = value if type(value) is list else [value]
    if rows and all(isinstance(row, dict | pd.Series) and _is_whole(row.keys()) for row in rows):
        return pd.DataFrame(list(map(dict, rows)))
    return value


def _is_whole(labels: Any) -> bool:
    return len(labels) < 200 and "content" in labels and len({*labels} & {*FIELDS}) >= _WHOLE_ROW


def _days_if_enough(times: "pd.Series[Any]") -> "pd.Series[Any]":
    """Among several rows, the time of day shows only if it tells two rows of one day apart."""
    if times.dtype.kind != "M" or len(times) < 2:
        return times
    days = times.dt.normalize()
    return days if days.nunique() == times.dt.floor("min").nunique() else times


def _repr(data: Any) -> str:
    # Whoever has set pandas' options wants a table.
    is_default = all(pd.get_option(f"display.{name}") == OPTIONS[name] for name in _TABLE_OPTIONS)
    if is_default and isinstance(data, pd.DataFrame):
        page = pages.page(data, Room.of(None, _budget), table)
        if page is not None:
            return page
    frame = data if isinstance(data, pd.DataFrame) else data.to_frame(data.name or "")
    if frame is not data and data.dtype == object and _is_whole(data.index):
        frame = frame[[_cell(value) not in _EMPTY for value in data]]
        return "\n".join(f"{k}: {_cut(_cell(v), _WIDEST_OF_FEW)}" for k, v in frame.itertuples())
    dated = frame is data and any(isinstance(kind, pd.DatetimeTZDtype) for kind in frame.dtypes)
    if _is_memories(frame) or dated or _has_long_text(_shown_rows(frame)):
        return table(frame)
    text: str = _PANDAS[pd.DataFrame if frame is data else pd.Series](data)
    return text


def _is_memories(frame: pd.DataFrame) -> bool:
    names = set(frame.columns)
    return {"id", "content"} <= names or len(names.intersection(FIELDS)) >= _WHOLE_ROW


def _has_long_text(frame: pd.DataFrame) -> bool:
    texts = (column for _, column in frame.items() if column.dtype.kind == "O")
    return any(len(str(value)) > _SHORT for column in texts for value in column)


def _shown_rows(frame: pd.DataFrame) -> pd.DataFrame:
    asked = pd.get_option("display.max_rows")
    most = _ALL_ROWS if asked == OPTIONS["max_rows"] else asked
    if most is None or len(frame) <= max(most, _HEAD + _TAIL):
        return frame
    # Slices, because `take` would first join the chunks of every Arrow column.
    return pd.concat([frame.iloc[:_HEAD], frame.iloc[-_TAIL:]])


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _BREAKS.sub(" ⏎ ", value.strip())
    if value is None or value is pd.NaT or value is pd.NA:
        return ""
    if isinstance(value, datetime):
        # The weekday is what makes "last Friday" answerable.
        return f"{value:%Y-%m-%d %a %H:%M}".removesuffix(" 00:00")
    if isinstance(value, float):
        return "" if value != value else f"{value:.3g}" if abs(value) < 10 else f"{value:.10g}"
    return _BREAKS.sub(" ", str(value))


def _width(rows: list[list[str]]) -> int | None:
    """The longest that a cell may be, if the table is to fit."""
    asked: int | None = pd.get_option("display.max_colwidth")
    if asked != OPTIONS["max_colwidth"]:
        return asked
    lengths = np.array([len(cell) for row in rows for cell in row])
    width = _WIDEST_OF_FEW if len(rows) <= _FEW else _WIDEST
    while width > _NARROWEST:
        if (np.where(lengths > width, width + _CUT_MARK, lengths) + len(" | ")).sum() <= _budget:
            break
        width = width * 9 // 10
    return max(width, _NARROWEST)


def _cut(text: str, width: int | None) -> str:
    if width is None or len(text) <= width + _CUT_MARK:
        return text
    return f"{text[:width]}…(+{len(text) - width})"
