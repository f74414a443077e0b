"""An Arrow table of memories as a DataFrame.

In a long table, tags and metadata are decoded only when they are read: parsing the metadata of
500,000 memories takes longer than all the rest of opening a REPL.
"""

import json
import math
import sys
from collections.abc import Iterator
from datetime import UTC, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from rlm_memory.env.importance import DAY, POTENTIAL, STRUCTURAL, bucket
from rlm_memory.env.snapshot.arrow import FLAGS
from rlm_memory.memory import FIELDS, TIMES

JSON_COLUMNS = ("tags", "metadata")
MOST_DECODED = 20_000
"""In a longer table, tags and metadata stay JSON text until they are asked for."""

_TEXT: Any = pd.StringDtype("pyarrow", na_value=np.nan)
_UTC = pd.DatetimeTZDtype("us", "UTC")
_USED = ("recorded_at", "last_accessed")
_BUCKETS = pd.CategoricalDtype([bucket(each) for each in (0, POTENTIAL, STRUCTURAL)], ordered=True)
_LASTING_REFERENCE = pd.RangeIndex(0)


def to_frame(table: Any) -> pd.DataFrame:
    """It shares the table's memory, which is read-only: see `copying_on_write`."""
    columns = {name: to_column(name, table[name]) for name in FIELDS}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)


def copying_on_write(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy that costs nothing until it is written to, however long it outlives `frame`.

    pandas writes in place once nothing else refers to an array, which a read-only mapping cannot
    bear, so each array is given a reference that never goes away.
    """
    try:
        for block in frame._mgr.blocks:
            block.refs.add_index_reference(_LASTING_REFERENCE)
    except AttributeError:  # Another release of pandas, with other internals.
        return frame.copy()
    return frame.copy(deep=False)


def with_strength(frame: pd.DataFrame, now: int, decay: float, critical: float) -> pd.DataFrame:
    """Add what `importance.strength` and `importance.bucket` give, for every row at once."""
    importance = frame["importance"].to_numpy()
    recorded, accessed = (frame[name].to_numpy("M8[us]").view("int64") for name in _USED)
    strength = np.subtract(now, np.maximum(recorded, accessed), dtype=float).clip(0)
    strength[frame["pinned"].to_numpy() | (importance >= critical)] = 0
    strength *= math.log(max(decay, sys.float_info.min)) / (DAY * 1e6)
    np.exp(strength, out=strength)
    strength *= importance
    codes = (importance >= POTENTIAL).astype("int8") + (importance >= STRUCTURAL)
    frame["strength"] = pd.Series(strength, copy=False)
    frame["bucket"] = pd.Categorical.from_codes(codes, dtype=_BUCKETS)
    return frame


def to_column(name: str, values: Any) -> Any:
    if name in JSON_COLUMNS:
        column = JsonColumn(_TEXT.__from_arrow__(values))
        return column if len(column) > MOST_DECODED else column.decoded()
    if name in TIMES:
        return pd.DatetimeIndex(values.to_numpy(), dtype=_UTC, copy=False).array
    if name in FLAGS:
        return values.to_numpy().view(bool)
    if name == "seq":
        if not values.null_count:
            return pd.arrays.IntegerArray(values.to_numpy(), np.zeros(len(values), bool))
        return pd.arrays.IntegerArray(values.fill_null(0).to_numpy(), values.is_null().to_numpy())
    if str(values.type) == "large_string":
        return pd.arrays.ArrowStringArray(values, dtype=_TEXT)  # type: ignore[call-arg]
    return values.to_numpy()


class _JsonDtype(ExtensionDtype):
    name = "json"
    type = object

    @classmethod
    def construct_array_type(cls) -> Any:
        return JsonColumn


class JsonColumn(ExtensionArray):
    def __init__(self, texts: Any) -> None:
        self._texts = texts

    def decoded(self) -> Any:
        """An ordinary array of objects."""
        values = json.loads(f"[{','.join(self._texts.to_numpy(object, na_value='null'))}]")
        return np.fromiter(values, object, len(values))

    @property
    def dtype(self) -> _JsonDtype:
        return _JsonDtype()

    @property
    def nbytes(self) -> int:
        return int(self._texts.nbytes)

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, key: Any) -> Any:
        found = self._texts[key]
        if isinstance(found, ExtensionArray):
            return JsonColumn(found)
        return json.loads(found) if isinstance(found, str) else None

    def __setitem__(self, key: Any, value: Any) -> None:
        many = isinstance(value, ExtensionArray | np.ndarray)
        self._texts[key] = [json.dumps(item) for item in value] if many else json.dumps(value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.decoded()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.decoded().astype(dtype or object, copy=False)

    def __eq__(self, other: object) -> Any:
        return self.decoded() == other

    def isna(self) -> Any:
        return self._texts.isna()

    def copy(self) -> "JsonColumn":
        return JsonColumn(self._texts.copy())

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        return JsonColumn(self._texts.take(indices, allow_fill=allow_fill))

    def _explode(self) -> Any:
        exploded = pd.Series(self.decoded()).explode()
        return exploded.to_numpy(), np.bincount(exploded.index, minlength=len(self))

    def _values_for_factorize(self) -> Any:
        return self._texts.to_numpy(object), np.nan

    @classmethod
    def _from_factorized(cls, values: Any, original: Any) -> "JsonColumn":
        return cls(pd.array(values, dtype="str"))

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "JsonColumn":
        if not all(each is None or isinstance(each, list | dict) for each in scalars):
            raise TypeError("only lists and dicts belong in this column")
        return cls(pd.array([json.dumps(each) for each in scalars], dtype="str"))

    @classmethod
    def _concat_same_type(cls, to_concat: Any) -> "JsonColumn":
        texts = [each._texts for each in to_concat]
        return cls(texts[0]._concat_same_type(texts))


def in_zone(frame: pd.DataFrame, zone: tzinfo) -> pd.DataFrame:
    """Put the frame's times on the clock of `zone`, in place. No values are copied."""
    for name, kind in frame.dtypes.items() if zone is not UTC else ():
        if isinstance(kind, pd.DatetimeTZDtype):
            frame[name] = frame[name].dt.tz_convert(zone)
    return frame
