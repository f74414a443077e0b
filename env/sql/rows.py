"""A Memory as a row and back, and filters as a WHERE clause whose values are only parameters."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any

from rlm_memory.clock import EPOCH
from rlm_memory.env.filters import Filters
from rlm_memory.env.sql.dialect import either
from rlm_memory.memory import FIELDS, TIMES, Memory, from_fields

COLUMNS = ", ".join(FIELDS)
"""What to select for `to_memory`."""

_MICROSECOND = timedelta(microseconds=1)
_TIME_INDEXES = [FIELDS.index(name) for name in TIMES]
_TAGS, _METADATA = FIELDS.index("tags"), FIELDS.index("metadata")
_values = itemgetter(*FIELDS)
to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

IN_LIST = "IN (SELECT value FROM json_each(?))"
"""Matches a list of any length, passed as one JSON parameter."""


# PostgreSQL's JSON refuses NUL too, so it becomes the pair that stands for it in text. Escaped
# backslashes are respelled first, so that none is taken for the start of an escape.
_JSONB = (
    r"replace(replace(replace({}, '\\', '\u005c'), '\u0001', '\u0001\u0002'), "
    r"'\u0000', '\u0001\u0001')::jsonb"
)
_HAS_TAG = either(
    "EXISTS (SELECT 1 FROM json_each(memories.tags) WHERE value = ?)",
    f"jsonb_exists({_JSONB.format('memories.tags')}, ?)",
)
_HAS_ENTRY = either(
    "EXISTS (SELECT 1 FROM json_each(memories.metadata) e "
    "WHERE e.key = ? AND e.value IS json_extract(?, '$'))",
    f"{_JSONB.format('memories.metadata')} -> CAST(? AS text) = {_JSONB.format('?')}",
)


def to_micros(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(microseconds=micros)


def to_fields(row: Sequence[Any]) -> dict[str, Any]:
    """The fields of a row that starts with `COLUMNS`."""
    values = dict(zip(FIELDS, row, strict=False))
    for name in TIMES:
        if values[name] is not None:
            values[name] = from_micros(values[name])
    values["tags"] = [] if values["tags"] == "[]" else json.loads(values["tags"])
    values["metadata"] = {} if values["metadata"] == "{}" else json.loads(values["metadata"])
    values["pinned"], values["trusted"] = bool(values["pinned"]), bool(values["trusted"])
    return values


def to_memory(row: Sequence[Any]) -> Memory:
    return from_fields(to_fields(row))


def to_row(memory: Memory) -> list[Any]:
    """The values for `COLUMNS`."""
    row = list(_values(vars(memory)))
    for index in _TIME_INDEXES:
        if row[index] is not None:
            row[index] = (row[index] - EPOCH) // _MICROSECOND
    row[_TAGS] = to_json(memory.tags) if memory.tags else "[]"
    row[_METADATA] = to_json(memory.metadata) if memory.metadata else "{}"
    return row


def where(filters: Filters) -> tuple[str, list[Any]]:
    """The condition, without the word WHERE, and its parameters."""
    parts: list[tuple[str, list[Any]]] = [("memories.user_id = ?", [filters.user_id])]
    for name, values in {**filters.choices, "status": filters.status}.items():
        parts.append(_one_of(f"memories.{name}", values))
    if filters.without:
        parts.append((f"memories.id NOT {IN_LIST}", [to_json(list(filters.without))]))
    if filters.tags:  # This lets the index of tagged memories serve.
        parts.append(("memories.tags != '[]'", []))
    parts += [(_HAS_TAG, [tag]) for tag in filters.tags]
    parts += [(_HAS_ENTRY, [key, to_json(value)]) for key, value in filters.metadata.items()]
    bounds = {
        "created_at >=": filters.since and to_micros(filters.since),
        "created_at <": filters.before and to_micros(filters.before),
        "importance >=": filters.min_importance,
        "importance <=": filters.max_importance,
        "trusted =": filters.trusted,
        "pinned =": filters.pinned,
    }
    parts += [
        (f"memories.{test} ?", [bound]) for test, bound in bounds.items() if bound is not None
    ]
    return " AND ".join(sql for sql, _ in parts), [value for _, own in parts for value in own]


def _one_of(column: str, values: tuple[str | None, ...]) -> tuple[str, list[Any]]:
    named = [value for value in values if value is not None]
    sql, parameter = ("= ?", named[0]) if len(named) == 1 else (IN_LIST, to_json(named))
    if None in values:
        return f"({column} {sql} OR {column} IS NULL)", [parameter]
    return f"{column} {sql}", [parameter]
