"""A cell's value as a table."""

import numbers
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rlm_memory.display.markup import Html, tag, view
from rlm_memory.memory import FIELDS
from rlm_memory.repl.result import CellResult
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 40
_ROWS_AT_EACH_END = 5
_MOST_COLUMNS = 40
_MANY_COLUMNS = 12
_LONG_TEXT = 40
_LONGEST_TEXT = 240


def value_html(result: CellResult) -> str | None:
    """None unless the value is a table, or the sandbox's excerpt of one."""
    pandas = sys.modules.get("pandas")
    excerpt = result.value if isinstance(result.value, dict) else {"table": result.value}
    frame = excerpt.get("table")
    if pandas is None or not isinstance(frame, pandas.DataFrame | pandas.Series):
        return None
    if isinstance(frame, pandas.Series):
        frame = frame.to_frame("" if frame.name is None else frame.name)
    rows, columns = excerpt.get("rows"), excerpt.get("columns")
    whole = (rows, columns) if isinstance(rows, int) and isinstance(columns, int) else frame.shape
    return view(_table(frame, *whole))


def _table(frame: "pd.DataFrame", rows: int, columns: int) -> Html:
    cut = max(rows, len(frame)) > _MOST_ROWS and len(frame) >= 2 * _ROWS_AT_EACH_END
    ends = [*range(_ROWS_AT_EACH_END), *range(-_ROWS_AT_EACH_END, 0)]
    shown = frame.iloc[ends if cut else slice(None), :_MOST_COLUMNS]
    filled = shown.notna().any().to_numpy()
    hidden = int((~filled).sum()) if len(filled) > _MANY_COLUMNS and filled.any() else 0
    shown = _reordered(shown.loc[:, filled] if hidden else shown)
    names = [tag("th", _text(name) if name is not None else "") for name in shown.index.names]
    names += [
        tag("th.number" if kind.kind in "iuf" else "th", _text(name))
        for name, kind in shown.dtypes.items()
    ]
    body = [
        tag("tr", _labels(label, shown.index.nlevels), map(_cell, values))
        for label, *values in shown.itertuples(name=None)
    ]
    if cut:
        body.insert(_ROWS_AT_EACH_END, tag("tr", tag("td.dim", "…", colspan=len(names))))
    size = f"{counted(rows, 'row')} × {counted(columns, 'column')}"
    size += f" ({hidden} empty here, and not shown)" * bool(hidden)
    more = cut or columns > _MANY_COLUMNS or not rows
    grid = tag("table", tag("thead", tag("tr", names)), tag("tbody", body))
    return tag("div", tag("div", grid, style="overflow-x:auto"), tag("div.dim", size * more))


def _reordered(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Whole memories are wider than a screen, so the columns that matter most go first."""
    names = list(frame.columns)
    if len(names) <= _MANY_COLUMNS or "id" not in names or "content" not in names:
        return frame
    added = [name for name in names if name not in (*FIELDS, "strength", "bucket")]
    first = ["id", "created_at", "speaker", "type", *added, "content"]
    rank = [first.index(name) if name in first else len(first) for name in names]
    return frame.iloc[:, sorted(range(len(names)), key=rank.__getitem__)]


def _labels(label: Any, levels: int) -> list[Html]:
    return [tag("th", _text(part)) for part in (label if levels > 1 else [label])]


def _cell(value: Any) -> Html:
    import pandas as pd

    if pd.isna(value) is True:
        return tag("td.dim", "–")
    text = _text(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return tag("td.number", text)
    return tag("td.long" if len(text) > _LONG_TEXT else "td", text)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return format(value, ".6g" if abs(value) < 1e5 else ".2f" if abs(value) < 1e15 else "")
    if isinstance(value, datetime) and value == value:  # NaT differs from itself.
        return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
    if isinstance(value, tuple):
        return shorten(", ".join(map(_text, value)), _LONGEST_TEXT)
    return shorten(str(value), _LONGEST_TEXT)
