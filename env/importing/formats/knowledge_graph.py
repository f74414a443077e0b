"""The graph of the reference MCP memory server: its file, or what its `read_graph` returns."""

from collections.abc import Iterable, Iterator
from typing import Any

from rlm_memory.env.importing.items import Item, LeftOut, Problem, Record, digest
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_dict, as_list, as_name, as_text, as_time, present


def matches(data: dict[str, Any]) -> bool:
    return any(_is_entity(row) or _is_relation(row) for row in _rows(data)[:1])


def read(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    """An entity with no observation is a memory only if no relation names it."""
    bare: dict[str, Record] = {}
    related: set[str] = set()
    for line, row in ((value.line, row) for value in values for row in _rows(as_dict(value.data))):
        if _is_relation(row):
            start, end, kind = (as_name(row[name]) for name in ("from", "to", "relationType"))
            related |= {start, end}
            text = f"{start} {kind.replace('_', ' ')} {end}"
            yield _fact(line, text, row, reading, entity=start, relation=kind, to=end)
        elif _is_entity(row):
            name, kind = as_name(row["name"]), as_text(row.get("entityType"))
            lead = f"{name} ({kind})" if kind else name
            about = {"entity": name, "entity_type": kind}
            if not (observations := _observations(row)):
                bare[name] = _fact(line, lead, row, reading, **about)
            for text in observations:
                yield _fact(line, f"{lead}: {text}", row, reading, **about)
        elif row.get("type") in ("entity", "relation", None):
            yield Problem(line, "neither an entity with a `name` nor a relation with both ends")
        else:
            yield LeftOut("lines that are neither an entity nor a relation")
    yield from (record for name, record in bare.items() if name not in related)


def _rows(data: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(data.get("entities"), list):
        return list(map(as_dict, data["entities"] + as_list(data.get("relations"))))
    return [data]


def _is_entity(row: dict[str, Any]) -> bool:
    marked = "entityType" in row or (row.get("type") == "entity" and "observations" in row)
    return marked and bool(as_name(row.get("name")))


def _is_relation(row: dict[str, Any]) -> bool:
    return all(as_name(row.get(name)) for name in ("from", "to", "relationType"))


def _observations(entity: dict[str, Any]) -> list[str]:
    """The server stores what a model sent, so one may be an object or a number, or stand alone."""
    given = entity.get("observations")
    texts = []
    for each in given if isinstance(given, list) else [given]:
        inner = as_dict(each)
        said = inner.get("content") or inner.get("text") or each
        texts.append("" if said is None else str(said).strip())
    return list(filter(None, texts))


def _fact(line: int, text: str, row: dict[str, Any], reading: Reading, **about: str) -> Record:
    fields = present(
        content=text,
        type="fact",
        source=reading.label,
        origin=f"graph:{digest(text)}",
        created_at=as_time(row.get("createdAt")) or reading.source.modified,
        metadata=present(**about),
    )
    return Record(line, fields)
