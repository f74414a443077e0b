"""Which column or key holds which of a memory's fields. The rest go to its metadata.

A value that cannot be converted is passed on unchanged, so that the store's check reports it.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from rlm_memory.env.importing.dates import Dates
from rlm_memory.env.importing.shapes import as_dict, as_text, block_text
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import FIELDS, TIERS, TIMES, TYPES

_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})? ?(%?)")
_LEVELS = {"critical": 1.0, "high": 0.8, "medium": 0.5, "normal": 0.5, "low": 0.2}
_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "x"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "0"), False)
_BLANKS = {"", "null", "none", "nan", "nat", "n/a", "#n/a", "na", "-", "—", "\\n"}
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolresult"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}

Aliases = Mapping[str, str]
"""From a field to its other names, best first and parted by spaces."""

ALIASES: Aliases = {
    "content": "text message memory body note fact msg utterance observation comment notes "
    "message_text description summary value",
    "created_at": "timestamp datetime date_time created create_time created_on created_time "
    "sent_at date time ts when",
    "speaker": "author sender from speaker_name author_name sender_name username who user",
    "session_id": "session conversation_id conversation thread_id thread chat_id",
    "seq": "turn_index sequence",
    "type": "memory_type kind",
    "tags": "tag labels keywords",
}

# Other programs mean something else by these, so they count only beside `recorded_at`.
_BOOKKEEPING = ("origin", "status", "version")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AaPp]\.?[Mm]\.?)?( ?Z| ?[+-][\d:]+| [A-Z]+)?")
_MESSAGE_KINDS = ("message", "text", "chat")


class Columns:
    """`chosen` is the user's map from field to column, and overrides `aliases`."""

    def __init__(self, chosen: Mapping[str, str], dates: Dates, aliases: Aliases = ALIASES) -> None:
        for name in chosen:
            if name not in FIELDS:
                raise InputError(f"--map names the unknown field {name!r}. {suggest(name, FIELDS)}")
        self._chosen = {name: normal(column) for name, column in chosen.items()}
        self._dates = dates
        self._names = {name: [name, *aliases.get(name, "").split()] for name in FIELDS}
        self._plan = lru_cache(maxsize=256)(self._make_plan)

    def plan(self, names: Iterable[str]) -> dict[str, str]:
        """From column to field, for those of `names` that hold one."""
        return self._plan(tuple(names))

    def has_content(self, names: Iterable[str]) -> bool:
        return "content" in self.plan(names).values()

    def check_chosen(self, names: Iterable[str]) -> None:
        known = {normal(name) for name in names}
        for column in self._chosen.values():
            if column not in known:
                raise InputError(
                    f"--map names the missing column {column!r}. {suggest(column, known)}"
                )

    def fields(self, row: Mapping[str, Any]) -> dict[str, Any]:
        plan = self._plan(tuple(row))
        fields: dict[str, Any] = {}
        extra = {}
        for column, value in row.items():
            name = plan.get(column)
            if name is None:
                extra[column] = value
            elif value is None:
                continue
            elif name == "content":
                fields[name] = value if isinstance(value, str) else _as_content(value)
            elif convert := _CONVERTERS.get(name):
                if not _is_blank(value):
                    fields[name] = convert(value)
            elif value != "":
                fields[name] = value
        self._read_times(fields, extra)
        _settle_meanings(fields, extra)
        if extra:
            fields["metadata"] = extra | fields.get("metadata", {})
        return fields

    def _make_plan(self, names: tuple[str, ...]) -> dict[str, str]:
        free = {normal(name): name for name in reversed(names)}
        free |= {name: name for name in names if name in free}
        ours = "recorded_at" in free
        plan = {free.pop(c): name for name, c in self._chosen.items() if c in free}
        # `--map metadata=tier` only takes a column out of use.
        plan = {column: name for column, name in plan.items() if name != "metadata"}
        for name, spellings in self._names.items():
            if (name in self._chosen and name != "metadata") or (name in _BOOKKEEPING and not ours):
                continue
            if found := next((each for each in spellings if each in free), None):
                plan[free.pop(found)] = name
        spoken = "role" in plan.values() or any(normal(column) == "message" for column in plan)
        if spoken and "name" in free and "speaker" not in plan.values():
            plan[free["name"]] = "speaker"  # Elsewhere a name is as likely to be a title.
        return plan

    def _read_times(self, fields: dict[str, Any], extra: dict[str, Any]) -> None:
        if extra and isinstance(day := fields.get("created_at"), str) and ":" not in day:
            column = next((name for name in extra if normal(name) == "time"), "time")
            if _CLOCK.fullmatch(as_text(extra.get(column))):
                fields["created_at"] = f"{day} {extra.pop(column)}"
        for name in TIMES:
            if name in fields:
                fields[name] = self._dates.read(fields[name], name)


def _is_blank(value: object) -> bool:
    """Whether a cell that should hold a number, a time or a choice says that it has none."""
    return value != value or (isinstance(value, str) and value.strip().lower() in _BLANKS)


def _as_content(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(block, dict | str) for block in value):
        return block_text(value)
    return str(value) if isinstance(value, float) and value == value else value


def _as_share(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if found := _NUMBER.fullmatch(" ".join(value.split())):
        return float(found[1].replace(",", ".") + (found[2] or "")) / (100 if found[3] else 1)
    return _LEVELS.get(value.strip().lower(), value)


def _as_count(value: Any) -> Any:
    text = value.strip() if isinstance(value, str) and len(value) < 30 else ""
    if re.fullmatch(r"\d{1,3}([,. '\u00a0\u202f]\d{3})+", text):
        return int(re.sub(r"\D", "", text))
    whole = re.fullmatch(r"\+?(\d+)([.,]0+)?", text)
    return int(whole[1]) if whole else value


def _as_flag(value: Any) -> Any:
    return _FLAGS.get(value.strip().lower(), value) if isinstance(value, str) else value


def _as_choice(value: Any) -> Any:
    """A built-in type or a tier, in any case."""
    word = value.strip().lower() if isinstance(value, str) else ""
    return word if word in TYPES or word in TIERS else value


def _as_role(value: Any) -> Any:
    return _ROLES.get(value.strip().lower(), value) if isinstance(value, str) else value


def as_words(value: Any) -> list[Any]:
    """Tags or triggers: a list, its JSON or Python spelling, `a, b`, `a; b` or `#a #b`."""
    value = _as_json(value)
    if isinstance(value, list):
        scalars = (word for word in value if word is not None and word != "")
        return [word if isinstance(word, list | dict) else str(word) for word in scalars]
    if not isinstance(value, str):
        return [value if isinstance(value, dict) else str(value)]
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    words = (word.strip().strip("'\"").removeprefix("#") for word in re.split(r"[,;|]| #", value))
    return [word for word in words if word]


def _as_json(value: Any) -> Any:
    """The list or object that a cell spells out, if it does."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("importance", "confidence"), _as_share),
    **dict.fromkeys(("seq", "access_count", "version"), _as_count),
    **dict.fromkeys(("pinned", "trusted"), _as_flag),
    **dict.fromkeys(("type", "tier"), _as_choice),
    **dict.fromkeys(TIMES, lambda value: value),  # Read later, once a time column is joined on.
    "role": _as_role,
    "tags": as_words,
    "metadata": _as_json,
}


@lru_cache(maxsize=4096)
def normal(name: str) -> str:
    """`Created At`, `createdAt` and `created-at` are all `created_at`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_")


def _settle_meanings(fields: dict[str, Any], extra: dict[str, Any]) -> None:
    """Move to `extra` what has a field's name but plainly another meaning."""
    if isinstance(fields.get("session_id"), dict | list):
        extra["session"] = fields.pop("session_id")
    if not isinstance(fields.get("metadata", {}), dict):
        extra["metadata"] = fields.pop("metadata")
    if "id" in fields and "recorded_at" not in fields and not _is_name(fields["id"]):
        extra["id"] = fields.pop("id")
    if author := as_dict(fields.get("speaker")):
        extra["author"] = fields.pop("speaker")
        if name := author.get("name") or author.get("username"):
            fields["speaker"] = name
    if "role" not in fields and (role := _ROLES.get(as_text(fields.get("speaker")).lower())):
        fields["role"] = role
    if fields.get("type") in _MESSAGE_KINDS and ("role" in fields or "speaker" in fields):
        extra["type"] = fields.pop("type")
    if fields.get("role") == "tool":
        fields.setdefault("type", "tool_result")
    for holder in (extra, fields.get("metadata", {})):
        if holder.get("triggers") is not None and "recorded_at" not in fields:
            holder["triggers"] = as_words(holder["triggers"])


def _is_name(id: object) -> bool:
    """A row number is no id: the next file will have it too."""
    return isinstance(id, str) and not id.isdigit()
