"""A cell's value as a table."""

import numbers
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rlm_memory.display.markup import Html, tag, view
from rlm_memory.memory import FIELDS
from rlm_memory.repl.result import CellResult
from rlm_memory.repl.wire.values import excerpt
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    import pandas as pd

_MANY_COLUMNS = 12
_LONG_TEXT = 40
_LONGEST_TEXT = 240


def value_html(result: CellResult) -> str | None:
    """None unless the value is a table, or the sandbox's excerpt of one."""
    given = result.value if isinstance(result.value, dict) else {"table": result.value}
    # An excerpt from the jail is not trusted to be small, so it is cut again.
    if (own := excerpt(given.get("table"))) is None:
        return None
    frame = own["table"]
    if frame.ndim == 1:
        frame = frame.to_frame("" if frame.name is None else frame.name)
    size = given if all(isinstance(given.get(key), int) for key in ("rows", "columns")) else own
    return view(_table(frame, size["rows"], size["columns"]))


def _table(shown: "pd.DataFrame", rows: int, columns: int) -> Html:
    cut = rows > len(shown)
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
        body.insert(len(body) // 2, tag("tr", tag("td.dim", "…", colspan=len(names))))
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
