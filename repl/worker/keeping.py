"""Turns what a cell keeps into a bounded entry for the buffer, with the ids that it mentions."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from rlm_memory.repl.wire.values import plain
from rlm_memory.repl.worker import render

_MOST_ROWS, _MOST_CHARS, _MOST_IDS = 200, 100_000, 1_000

_GENERATED_ID = re.compile(r"\bm[a-z2-7]{9}\b")
_ALWAYS_KEPT = ("id", "created_at", "type", "speaker", "session_id", "content")
_LONGEST_ID, _DEEPEST = 100, 6


def entry(value: Any, note: Any) -> list[Any]:
    """The arguments of the host's `<keep>`: value, note, candidate ids, and text."""
    value = render.as_rows(list(value) if isinstance(value, Iterator) else value)
    if isinstance(value, pd.DataFrame) and value.columns.is_unique:
        wanted = {*render.shown_columns(value), *_ALWAYS_KEPT}
        columns, whole = [name for name in value.columns if name in wanted], value
        value = _bounded(value[columns])
        text = render.table(whole.iloc[: len(value)])
    else:
        value, text = _bounded(value), None
    data = plain(value)
    whole_text = json.dumps(data, ensure_ascii=False)
    text = text or (data if isinstance(data, str) else whole_text)
    if len(whole_text) > _MOST_CHARS:
        print(f"[keep: only the first {_MOST_CHARS:,} characters were kept]")
        data = (data if isinstance(data, str) else whole_text)[:_MOST_CHARS]
    return [data, None if note is None else str(note), cited_ids(value), text[:_MOST_CHARS]]


def cited_ids(value: Any) -> list[str]:
    """Whatever in `value` may be a memory's id. The host drops those that are not."""
    return list(dict.fromkeys(islice(_ids(value, _DEEPEST), 20 * _MOST_IDS)))[: 5 * _MOST_IDS]


def _bounded(value: Any) -> Any:
    if not isinstance(value, pd.DataFrame | pd.Series | list | tuple):
        return value
    rows: Any = getattr(value, "iloc", value)
    count = min(len(value), _MOST_ROWS)
    while count > 1 and len(json.dumps(plain(rows[:count]), ensure_ascii=False)) > _MOST_CHARS:
        count = count * 2 // 3
    if count < len(value):
        print(f"[keep: only the first {count} of {len(value):,} rows were kept; narrow them first]")
    return rows[:count]


def _ids(value: Any, room: int) -> Iterator[str]:
    if isinstance(value, str):
        if len(value) <= _LONGEST_ID and " " not in value:
            yield value
        yield from (found[0] for found in _GENERATED_ID.finditer(value))
    elif room:
        for part in _parts(value):
            yield from _ids(part, room - 1)


def _parts(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        head = value.iloc[:_MOST_IDS]
        if "id" in head:
            return [head["id"].to_numpy().tolist()]
        return [head.index.tolist(), *(column.tolist() for _, column in head.items())]
    if isinstance(value, pd.Series):
        if value.dtype == object and "id" in value.index and "content" in value.index:
            return [value["id"]]
        return [value.index[:_MOST_IDS].tolist(), value.iloc[:_MOST_IDS].tolist()]
    if isinstance(value, Mapping):
        return [value["id"]] if {"id", "content"} <= value.keys() else value.items()
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray) or hasattr(value, "flat"):
        return value.tolist() if value.ndim else ()
    return value if isinstance(value, list | tuple | set | frozenset) else ()
