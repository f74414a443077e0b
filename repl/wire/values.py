"""Python values as JSON trees, and back.

Anything that JSON lacks becomes `{"$": [tag, payload]}`. `decode` reads untrusted trees, and builds
only the types listed here. Neither direction imports pandas unless a table is crossing.
Tables leave a worker as JSON and not as Arrow, so that no native parser reads untrusted bytes.
"""

import base64
import dataclasses
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin
from zoneinfo import ZoneInfo

if TYPE_CHECKING:
    import pandas as pd


_Fallback = Callable[[Any], Any]

_DEEPEST = 150
_TYPES: dict[str, type] = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_AS_JSON = frozenset({str, int, float, bool, type(None)})
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "tuple": tuple,
    "set": set,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "bytes": base64.b64decode,
    "type": _TYPES.__getitem__,
    "list of": list.__class_getitem__,
    "literal": lambda options: Literal[tuple(options)],
}
_EXACT_DTYPES = re.compile(r"str|bool|boolean|u?int(8|16|32|64)|U?Int(8|16|32|64)|[fF]loat(32|64)")


def _refuse(value: Any) -> Any:
    raise TypeError(
        f"a {type(value).__name__} cannot cross the sandbox's boundary. Pass text, numbers, dates, "
        "lists, dicts, a DataFrame or a Series."
    )


def encode(value: Any, fallback: _Fallback = _refuse) -> Any:
    """`value` as a JSON tree. `fallback` gives the tree for a value of any other type."""
    if type(value) in _AS_JSON:
        return value
    if isinstance(value, Mapping):
        if "$" not in value and all(type(key) is str for key in value):
            return {key: encode(item, fallback) for key, item in value.items()}
        return tagged("dict", [_encode_all(pair, fallback) for pair in value.items()])
    if type(value).__module__.partition(".")[0] in ("pandas", "numpy") or _is_table(value):
        return _encode_scientific(value, fallback)
    if isinstance(value, tuple | set | frozenset):
        return tagged("tuple" if isinstance(value, tuple) else "set", _encode_all(value, fallback))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return {each.name: encode(getattr(value, each.name), fallback) for each in fields}
    if isinstance(value, Sequence | MappingView | Iterator) and not isinstance(value, str | bytes):
        return _encode_all(value, fallback)
    return _encode_scalar(value, fallback)


def decode(tree: Any) -> Any:
    """The value that `encode` was given. Raises `ValueError` on any other tree."""
    try:
        return _decode(tree, _DEEPEST)
    except Exception as error:  # noqa: BLE001 - pandas may raise anything on a forged table.
        raise ValueError(f"a malformed value ({type(error).__name__})") from None


def plain(value: Any) -> Any:
    """`value` as strict JSON data for a reader: dates as text, and tables as lists of rows."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if type(value) in _AS_JSON:
        return well_formed(value) if type(value) is str else value
    if isinstance(value, Mapping):
        return {_key(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [plain(item) for item in value]
    if _is_table(value):
        return plain(_records(value))
    simple = decode(encode(value, str))
    if isinstance(simple, date | time):
        return simple.isoformat()
    return plain(simple) if type(simple) in {*_AS_JSON, list, dict} else str(simple)


def excerpt(
    value: Any, most_rows: int = 60, rows_if_cut: int = 10, most_columns: int = 40
) -> dict[str, Any] | None:
    """A table's size and the part that a notebook draws: all of it, or its two ends."""
    if not _is_table(value):
        return None
    import pandas as pd

    rows, columns = len(value), 1 if value.ndim == 1 else value.shape[1]
    if rows > most_rows:
        end = max(rows_if_cut // 2, 1)
        # Slices, because `take` would first join the chunks of every Arrow column.
        value = pd.concat([value.iloc[:end], value.iloc[-end:]])
    table = value if value.ndim == 1 else value.iloc[:, :most_columns]
    return {"rows": rows, "columns": columns, "table": table}


def well_formed(text: str) -> str:
    """`text` without lone surrogates, which could be neither printed nor stored."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def tagged(tag: str, payload: Any) -> dict[str, Any]:
    return {"$": [tag, payload]}


def _encode_all(items: Any, fallback: _Fallback) -> list[Any]:
    return [item if type(item) in _AS_JSON else encode(item, fallback) for item in items]


def _encode_scalar(value: Any, fallback: _Fallback) -> Any:
    for kind in (datetime, date, time):
        if isinstance(value, kind):
            return tagged(kind.__name__, kind.isoformat(value))  # type: ignore[arg-type]
    if isinstance(value, timedelta):
        return tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, bytes):
        return tagged("bytes", base64.b64encode(value).decode())
    if isinstance(value, Enum):
        return encode(value.value, fallback)
    if isinstance(value, str | int | float):
        return next(base(value) for base in (str, int, float) if isinstance(value, base))
    if isinstance(value, Decimal):
        return float(value)
    return _encode_type(value, fallback)


def _encode_type(value: Any, fallback: _Fallback) -> Any:
    """Types cross so that a schema can be written as `{"label": str}`."""
    if isinstance(value, type) and value in _TYPES.values():
        return tagged("type", value.__name__)
    if get_origin(value) is list:
        return tagged("list of", encode(get_args(value)[0], fallback))
    if get_origin(value) is Literal:
        return tagged("literal", _encode_all(get_args(value), fallback))
    return fallback(value)


def _encode_scientific(value: Any, fallback: _Fallback) -> Any:
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        columns = [_encode_column(column, fallback) for _, column in value.items()]
        labels = _encode_all(value.columns, str)
        return tagged("frame", [_encode_index(value.index), labels, columns])
    if isinstance(value, pd.Series):
        column = _encode_column(value, fallback)
        return tagged("series", [_encode_index(value.index), encode(value.name, str), column])
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return encode(pd.Series([value]).iloc[0], fallback)
    if isinstance(value, datetime | timedelta):
        return _encode_scalar(value, fallback)
    if isinstance(value, pd.Period | pd.Interval | np.longdouble | np.clongdouble):
        return str(value)
    if isinstance(value, np.ndarray | np.generic | pd.Index | pd.api.extensions.ExtensionArray):
        return encode(value.tolist(), fallback)
    return fallback(value)


def _encode_index(index: "pd.Index[Any]") -> list[Any]:
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return [[encode(each.name, str), _encode_column(each, str)] for each in levels]


def _encode_column(column: "pd.Series[Any] | pd.Index[Any]", fallback: _Fallback) -> list[Any]:
    import pandas as pd

    if column.dtype.kind == "M":
        times = pd.DatetimeIndex(column)
        ticks = times.as_unit("us").to_numpy("datetime64[us]").view("int64").tolist()
        if times.tz is None:
            return ["time", ticks]
        offset = times.tz.utcoffset(None)
        name = getattr(times.tz, "key", None) or getattr(times.tz, "zone", None)
        if name or offset is not None:
            return ["utc", ticks, name or offset.total_seconds()]  # type: ignore[union-attr]
    kind = str(column.dtype) if _EXACT_DTYPES.fullmatch(str(column.dtype)) else "object"
    if kind == "object" and isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        kind = "inferred"
    return [kind, _encode_all(column.to_numpy(object).tolist(), fallback)]


def _decode(tree: Any, room: int) -> Any:
    if not room:
        raise RecursionError
    room -= 1
    if type(tree) is list:
        return [item if type(item) in _AS_JSON else _decode(item, room) for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: _decode(item, room) for key, item in tree.items()}
    tag, payload = tree["$"]
    if tag in _DECODERS:
        return _DECODERS[tag](_decode(payload, room))
    if tag not in ("frame", "series"):
        raise KeyError(tag)
    return _decode_table(tag, _decode(payload, room))


def _decode_table(tag: str, payload: Any) -> "pd.DataFrame | pd.Series[Any]":
    import pandas as pd

    levels, labels, body = payload
    arrays = [pd.Index(_decode_column(*column), name=name) for name, column in levels]
    # Labels become the keys of dicts, so one that cannot be is refused here and not there.
    for names in (labels if tag == "frame" else [labels], *arrays):
        if not isinstance(names, pd.Index) or names.dtype.kind == "O":
            hash(tuple(names))
    index = arrays[0] if len(arrays) == 1 else pd.MultiIndex.from_arrays(arrays)
    if tag == "series":
        series: pd.Series[Any] = _decode_column(*body).set_axis(index)
        series.name = labels
        return series
    columns = {place: _decode_column(*column) for place, column in enumerate(body)}
    if any(len(column) != len(index) for column in columns.values()):
        raise ValueError("columns of different lengths")
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(pd.Index(labels), axis="columns")


def _decode_column(kind: str, items: list[Any], zone: str | float = 0) -> "pd.Series[Any]":
    import numpy as np
    import pandas as pd

    if type(items) is not list:
        raise TypeError("a column is a list")
    if kind in ("time", "utc"):
        times = pd.Series(np.array(items, "int64").view("datetime64[us]"))
        if kind == "time":
            return times
        # Not by pandas' own names, some of which make it open any file.
        own = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
        return pd.Series(pd.DatetimeIndex(times, tz="UTC").tz_convert(own))
    if kind == "inferred":
        return pd.Series(items)
    return pd.Series(items, dtype=kind if _EXACT_DTYPES.fullmatch(kind) else object)


def _key(key: Any) -> str:
    return " / ".join(map(_key, key)) if isinstance(key, tuple) else str(plain(key))


def _is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    # Another thread may be halfway through importing it.
    kinds = tuple(getattr(pandas, name, ()) for name in ("DataFrame", "Series"))
    return isinstance(value, kinds)


def _records(table: "pd.DataFrame | pd.Series[Any]") -> Any:
    """A frame as a list of rows, and a Series as a list or, if its index has meaning, a dict."""
    import pandas as pd

    if isinstance(table, pd.Series):
        return table.to_dict() if table.index.is_unique and _labelled(table) else table.tolist()
    if _labelled(table):
        table = table.reset_index(allow_duplicates=True)
    rows = table.itertuples(index=False, name=None)
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


def _labelled(table: "pd.DataFrame | pd.Series[Any]") -> bool:
    return table.index.names != [None] or table.index.dtype.kind != "i"
