"""A cell's value as a table."""

import numbers
import re
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from rlm_memory.display.markup import Html, tag, view
from rlm_memory.memory import FIELDS
from rlm_memory.repl.wire.values import excerpt
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    import pandas as pd

_MANY_COLUMNS = 12
_LONG_TEXT = 40
_MOST_ROWS, _MOST_COLUMNS, _MOST_DECIMALS = 2_000, 200, 20

Spell = Callable[[Any], str]


def value_html(value: Any) -> str | None:
    """None unless `value` is a table, or the sandbox's excerpt of one."""
    table = value_table(value)
    return table and view(table)


def value_table(value: Any) -> Html | None:
    """The same, for a page that has the style sheet already."""
    given = value if isinstance(value, dict) else excerpt(value) or {}
    # An excerpt from the jail is not trusted to be small, so it is cut again.
    if (own := excerpt(given.get("table"), _MOST_ROWS, _MOST_ROWS, _MOST_COLUMNS)) is None:
        return None
    frame = own["table"]
    if frame.ndim == 1:
        frame = frame.to_frame("" if frame.name is None else frame.name)
    defaults = {"rows": own["rows"], "columns": own["columns"], "width": 240, "precision": 6}
    rows, columns, width, precision = (
        given[key] if type(given.get(key)) is int and given[key] >= 0 else default
        for key, default in defaults.items()
    )
    spell = partial(_text, width=max(width, 2), precision=min(precision, _MOST_DECIMALS))
    return _table(frame, rows, columns, spell)


def is_memories(frame: "pd.DataFrame") -> bool:
    """Whether its rows are whole memories, which are wider than a screen."""
    return frame.shape[1] > _MANY_COLUMNS and "id" in frame and "content" in frame


def _table(shown: "pd.DataFrame", rows: int, columns: int, spell: Spell) -> Html:
    cut = rows > len(shown)
    filled = shown.notna().any().to_numpy()
    hidden = int((~filled).sum()) if len(filled) > _MANY_COLUMNS and filled.any() else 0
    shown = _reordered(shown.loc[:, filled] if hidden else shown)
    names = [tag("th", spell(name) if name is not None else "") for name in shown.index.names]
    names += [
        tag("th.number" if kind.kind in "iuf" else "th", spell(name))
        for name, kind in shown.dtypes.items()
    ]
    body = [
        tag("tr", _labels(label, shown.index.nlevels, spell), (_cell(v, spell) for v in values))
        for label, *values in shown.itertuples(name=None)
    ]
    if cut:
        body.insert(len(body) // 2, tag("tr", tag("td.dim", "…", colspan=len(names))))
    size = f"{counted(rows, 'row')} × {counted(columns, 'column')}"
    size += f" ({hidden} empty here, and not shown)" * bool(hidden)
    more = cut or columns > min(_MANY_COLUMNS, len(filled)) or not rows
    grid = tag("table", tag("thead", tag("tr", names)), tag("tbody", body))
    return tag("div", tag("div.wide", grid), tag("div.dim", size * more))


def _reordered(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Whole memories are wider than a screen, so the columns that matter most go first."""
    names = list(frame.columns)
    if not is_memories(frame):
        return frame
    added = [name for name in names if name not in (*FIELDS, "strength", "bucket")]
    first = ["id", "created_at", "speaker", "type", *added, "content"]
    rank = [first.index(name) if name in first else len(first) for name in names]
    return frame.iloc[:, sorted(range(len(names)), key=rank.__getitem__)]


def _labels(label: Any, levels: int, spell: Spell) -> list[Html]:
    return [tag("th", spell(part)) for part in (label if levels > 1 else [label])]


def _cell(value: Any, spell: Spell) -> Html:
    import pandas as pd

    if pd.isna(value) is True:
        return tag("td.dim", "–")
    text = spell(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return tag("td.number", text)
    return tag("td.long" if len(text) > _LONG_TEXT else "td", text)


def _text(value: Any, width: int, precision: int) -> str:
    if isinstance(value, float):
        if value and not 10**-precision <= abs(value) < 1e16 and precision:
            return f"{value:.{precision}g}"
        return re.sub(r"(\.\d+?)0+$", r"\1", f"{value:.{precision}f}")
    if isinstance(value, datetime) and value == value:  # NaT differs from itself.
        text = f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(":00")
        zone = value.tzname() or "UTC"
        return text.removesuffix(" 00:00") if zone == "UTC" else f"{text} {zone}"
    if isinstance(value, tuple):
        return shorten(", ".join(_text(each, width, precision) for each in value), width)
    return shorten(str(value), width)
