"""The YAML at the top of a note, and which of it can be a memory's fields."""

import re
from typing import Any

import yaml

from rlm_memory.env.importing import items
from rlm_memory.env.importing.columns import Columns
from rlm_memory.env.importing.dates import Dates
from rlm_memory.env.records import checked_fields
from rlm_memory.errors import InputError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_OPENING = re.compile(r"\s*?^---[ \t]*\n(?=(?:[ \t]*\n|#.*\n)*(?:[^\s:#][^:\n]*:\s|---))", re.M)
_CLOSING = re.compile(r"^(---|\.\.\.)[ \t]*(\n|\Z)", re.MULTILINE)
# `title: Plan: phase 2` and `tags: #a #b` are not YAML, but people type them and mean the obvious.
_UNQUOTED = re.compile(r"^([\w-]+): +([^\s\"'\[{|>&*!].*: .*|[@`].*)$", re.MULTILINE)
_HASH_TAGS = re.compile(r"^(tags?): +(#\w[^\n']*)$", re.MULTILINE)
_MOST_ALIASES = 12
_ALIASES = {
    "type": "memory_type",
    "created_at": "created date timestamp",
    "tags": "tag keywords",
}
_LINK = re.compile(r"\[\[([^\[\]|]*)(?:\|[^\[\]]*)?\]\]")

UNREAD = "unread_front_matter"
"""In the metadata of a note that was imported as text."""


class FrontMatterError(InputError):
    """It is not YAML, or not within the limits."""


def split_front_matter(text: str) -> tuple[dict[str, Any] | None, str, int]:
    """The front matter if there is any, the body, and the line on which the body starts."""
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if not opening or not closing:
        return None, text, 1
    block = text[opening.end() : closing.start()]
    if len(block) > items.LARGEST_FRONT_MATTER:
        raise InputError(f"front matter over {items.LARGEST_FRONT_MATTER:,} characters")
    data = _parse(_HASH_TAGS.sub(r"\1: '\2'", block))
    if not isinstance(data, dict | None):
        return None, text, 1
    fields = {str(name): value for name, value in (data or {}).items()}
    return fields, text[closing.end() :], text.count("\n", 0, closing.end()) + 1


def fields_of(front: dict[str, Any], dates: Dates) -> tuple[dict[str, Any], list[str]]:
    """The memory's fields, and why any property that is named like one became metadata.

    People name properties for their own ends, so `importance: 7` must not refuse a note.
    """
    columns, causes = Columns({}, dates, _ALIASES), []
    usable, extra = dict(front), {}
    for name, field in columns.plan(front).items():
        if field == "created_at" and isinstance(front[name], str):
            usable[name] = _LINK.sub(r"\1", front[name])
        try:
            value = checked_fields(columns.fields({name: usable[name]})).get(field)
        except InputError as error:
            if not isinstance(front[name], list | dict):
                causes.append(f"{error}; it was kept as metadata")
        else:
            if not _means_otherwise(field, value):
                continue
        extra[name] = front[name]
        del usable[name]
    if extra:
        fields, more = fields_of(usable, dates)  # Another property may stand for the same field.
        causes += more
    else:
        fields = columns.fields(usable)
    if metadata := _as_json(extra | fields.get("metadata", {})):
        fields["metadata"] = metadata
    return fields, causes


def _means_otherwise(field: str, value: Any) -> bool:
    """A person's `role: CTO` makes no turn of their note, and `type: [[Books]]` is a link."""
    if field == "role":
        return value not in ("user", "assistant", "tool", "system")
    return field in ("type", "project", "pool", "key") and bool(_LINK.search(value or ""))


def _as_json(value: Any) -> Any:
    """YAML also has sets, bytes, and dates as keys."""
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list | set | tuple):
        return list(map(_as_json, value))
    return repr(value) if isinstance(value, bytes) else value


def _parse(block: str) -> object:
    try:
        try:
            return _load(block)
        except yaml.YAMLError:
            return _load(_UNQUOTED.sub(_quoted, block.expandtabs(2)))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" on line {mark.line + 2}" if mark else ""
        cause = getattr(error, "problem", None) or error
        raise FrontMatterError(f"the front matter is not valid YAML{place}: {cause}") from None


def _quoted(found: re.Match[str]) -> str:
    value = found[2].rstrip().replace("'", "''")
    return f"{found[1]}: '{value}'"


def _load(block: str) -> object:
    """Aliases multiply and nesting recurses in C, so both are counted before anything is built."""
    depth = aliases = 0
    for event in yaml.parse(block, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > items.DEEPEST_FRONT_MATTER or aliases > _MOST_ALIASES:
            raise ValueError(f"over {items.DEEPEST_FRONT_MATTER} levels or {_MOST_ALIASES} aliases")
    return yaml.load(block, _LOADER)
