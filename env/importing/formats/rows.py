"""JSON and JSON Lines with one memory an object. Tables end up here too, a row at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlm_memory.env.exporting import ENVELOPE
from rlm_memory.env.importing.columns import Columns
from rlm_memory.env.importing.items import Exported, Item, Problem, Record, Repeats, digest
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.errors import InputError
from rlm_memory.memory import TURN_TYPES

_canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False, default=str).encode


def read(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    rows = RowReader(reading)
    for value in values:
        if isinstance(value.data, dict) and ENVELOPE in value.data:
            yield Exported(value.line, value.data)
        elif isinstance(value.data, dict):
            yield rows.record(value.data, value.line)
        elif isinstance(value.data, str) and value.group:
            yield rows.record(
                {reading.options.columns.get("content", "content"): value.data}, value.line
            )
        else:
            yield Problem(value.line, f"expected an object with `content`, not {value.data!r:.60}")


class RowReader:
    """Turns one file's rows into records. A row is known by what it says, not by where it is."""

    def __init__(self, reading: Reading) -> None:
        self.columns = Columns(reading.options.columns, reading.dates)
        self._source = reading.label
        self._repeats = Repeats()

    def record(self, row: Mapping[str, Any], line: int) -> Record | Problem:
        try:
            fields = self.columns.fields(row)
        except InputError as error:
            return Problem(line, str(error))
        if isinstance(fields.get("content", {}), dict):
            return Problem(line, no_content(row))
        if "origin" not in fields:
            fields["origin"] = origin = f"row:{_identity(fields)}"
            if "seq" not in fields and "id" not in fields and _may_be_a_turn(fields):
                fields["origin"] = self._repeats.numbered(origin)
        if "recorded_at" not in fields:
            fields.setdefault("source", self._source)
        return Record(line, fields)


def _identity(fields: dict[str, Any]) -> str:
    """The same however the row's columns are ordered and its values spelt."""
    names = sorted(fields)
    values = (fields[name] for name in names)
    return digest(*names, *[_canonical(v) if isinstance(v, dict | list) else v for v in values])


def no_content(names: Iterable[str]) -> str:
    found = f"{', '.join(names):.200}" or "nothing"
    return f"content is missing (found: {found}); name its column with --map content=COLUMN"


def _may_be_a_turn(fields: Mapping[str, Any]) -> bool:
    return "role" in fields or "speaker" in fields or fields.get("type") in TURN_TYPES
