"""mem0: what `get_all` returns, and the payloads in its vector store."""

from collections.abc import Iterable, Iterator
from typing import Any

from rlm_memory.env.importing.columns import as_words
from rlm_memory.env.importing.items import Item, Problem, Record, digest
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_dict, as_name, as_text, present
from rlm_memory.errors import InputError

_USED = {"memory", "data", "metadata", "created_at", "user_id", "run_id", "actor_id", "role"}
_USED |= {"categories", "hash"}


def matches(data: dict[str, Any]) -> bool:
    row = as_dict(data.get("payload")) or data
    if "hash" in row:
        return isinstance(row.get("memory", row.get("data")), str)
    return "memory" in row and "id" in row and bool({"user_id", "agent_id", "run_id"} & set(row))


def read(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    for value in values:
        row = as_dict(value.data)
        if payload := as_dict(row.get("payload")):
            row = {"id": row.get("id"), **payload}
        try:
            yield Record(value.line, _record(row, reading))
        except InputError as error:
            yield Problem(value.line, str(error))


def _record(row: dict[str, Any], reading: Reading) -> dict[str, Any]:
    text = as_text(row.get("memory") or row.get("data"))
    if not text:
        raise InputError("this mem0 record has no `memory` text")
    rest = {name: value for name, value in row.items() if name not in _USED and value is not None}
    return present(
        content=text,
        type="fact",
        source="mem0",
        origin=f"mem0:{digest(row.get('id'), row.get('user_id'), text)}",
        user_id=as_name(row.get("user_id")),
        session_id=as_name(row.get("run_id")),
        speaker=as_name(row.get("actor_id")),
        role=as_text(row.get("role")),
        tags=as_words(row.get("categories") or []),
        metadata=rest | as_dict(row.get("metadata")),
        created_at=reading.dates.read(row["created_at"]) if row.get("created_at") else None,
    )
