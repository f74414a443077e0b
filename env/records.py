"""Checks what callers want to store, and completes it to a Memory."""

import hashlib
import json
import numbers
import os
import random
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from rlm_memory.clock import time_ahead, to_utc
from rlm_memory.env.importance import rule_score
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import FIELDS, STATUSES, TIERS, TIMES, TURN_TYPES, Memory, from_fields

MAX_CONTENT = 10_000_000
MAX_METADATA = 1_000_000
MAX_TEXT = 4_096
MAX_TAGS = 1_000
_MAX_NESTING = 64
_BASE32 = b"abcdefghijklmnopqrstuvwxyz234567" * 8
# Not os.urandom, whose system call is a twentieth of a bulk import. Ids need not be secret.
_chance = random.Random()
os.register_at_fork(after_in_child=_chance.seed)


class Checked(dict[str, Any]):
    """A record that has passed `checked_fields`, and is not checked again when it is added."""


def draft(record: Mapping[str, Any], user: str, now: datetime) -> Memory:
    """The Memory that `record` describes, with a new id unless it has one. Writes nothing."""
    return complete(checked_fields(record), user, now)


def checked_fields(
    record: Mapping[str, Any], zone: tzinfo = UTC, now: datetime | None = None
) -> Checked:
    """The fields that `record` gives, each as a Memory holds it. None means not given.

    With `now`, an expiry may be a period.
    """
    if not isinstance(record, Mapping):
        raise InputError(f"a memory must be a mapping with 'content', not {record!r:.80}")
    if not record.keys() <= _CHECKS.keys():
        name = next(name for name in record if name not in _CHECKS)
        hint = suggest(str(name), FIELDS)
        raise InputError(f"unknown field {name!r}. {hint} Your own fields go in metadata.")
    if now and (expiry := record.get("expires_at")) is not None:
        record = {**record, "expires_at": time_ahead(expiry, now, "expires_at", zone)}
    if zone is not UTC:
        given = (name for name in TIMES if record.get(name) is not None)
        record = {**record, **{name: to_utc(record[name], name, zone) for name in given}}
    return Checked({k: _CHECKS[k](k, value) for k, value in record.items() if value is not None})


def complete(given: Mapping[str, Any], user: str, now: datetime) -> Memory:
    if "content" not in given:
        raise InputError("content is missing")
    if given.get("user_id", user) != user:
        raise InputError(f"user_id is {given['user_id']!r}, but the store is open for {user!r}")
    kind = given.get("type") or ("episode" if "role" in given or "speaker" in given else "fact")
    created_at = given.get("created_at", now)
    values: dict[str, Any] = _DEFAULTS | {
        "type": kind,
        "tags": [],
        "metadata": {},
        "user_id": user,
        "created_at": created_at,
        "recorded_at": now,
        "updated_at": now,
        "valid_from": created_at,
        "trusted": kind != "tool_result" and given.get("role") != "tool",
        **given,
        "id": given.get("id") or new_id(),
        "version": 1,
    }
    if "importance" not in given:
        values["importance"] = rule_score(given["content"], kind)
    return from_fields(values)


def new_id() -> str:
    """Short, because models read and write ids by the hundred."""
    return "m" + _chance.randbytes(9).translate(_BASE32).decode()


def is_turn(memory: Memory) -> bool:
    return memory.type in TURN_TYPES or memory.seq is not None


NOT_RELEVANT = "not_relevant"
"""In a memory's metadata, the occasions on which a person said that it was not relevant."""


def fingerprint(memory: Memory) -> int | None:
    """Equal for memories that say the same in the same setting. None for what is never merged.

    A time that the caller gave is part of the setting: moving to Oslo twice is two events.
    """
    if is_turn(memory) or memory.key is not None:
        return None
    words = " ".join(unicodedata.normalize("NFC", memory.content).casefold().split()).rstrip(".")
    dated = memory.created_at.isoformat() if memory.created_at != memory.recorded_at else None
    setting = [memory.type, memory.pool, memory.project, memory.session_id, memory.speaker, dated]
    metadata = {name: value for name, value in memory.metadata.items() if name != NOT_RELEVANT}
    text = json.dumps([words, setting, memory.trusted, metadata], sort_keys=True)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def checked_text(name: str, value: Any, limit: int = MAX_TEXT) -> str:
    if not isinstance(value, str):
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return str(value)
        raise InputError(f"{name} must be text, not {value!r:.80}")
    if len(value) > limit:
        raise InputError(f"{name} has {len(value):,} characters, and the limit is {limit:,}")
    if "\0" in value and limit == MAX_TEXT:
        raise InputError(f"{name} holds a NUL character: {value!r:.80}")
    return str(value) if value.isascii() else _encodable(value)


def checked_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r:.80}")
    return float(value)


def checked_count(name: str, value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {value!r:.80}")
    if not 0 <= int(value) < 2**62:
        raise InputError(f"{name} must be from 0 to 2**62, not {value!r:.80}")
    return int(value)


def checked_flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int) or hasattr(value, "dtype")) or value not in (0, 1):
        raise InputError(f"{name} must be true or false, not {value!r:.80}")
    return bool(value)


def checked_metadata(name: str, value: Any) -> dict[str, Any]:
    """As it will read back from JSON. Times become ISO 8601 text, and NaN becomes None."""
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a mapping, not {value!r:.80}")
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} must hold only what JSON can: {error}") from None
    if len(text) > MAX_METADATA:
        raise InputError(f"{name} takes {len(text):,} characters; the limit is {MAX_METADATA:,}")
    plain: dict[str, Any] = _decode(text if text.isascii() else _encodable(text))
    if text.count("{") + text.count("[") > _MAX_NESTING and _depth(plain) > _MAX_NESTING:
        raise InputError(f"{name} is nested more than {_MAX_NESTING} deep")
    return plain


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [x for each in level for x in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _as_json(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r:.80} is a {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, default=_as_json).encode
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode


def _encodable(text: str) -> str:
    """Half of a surrogate pair, which exports do hold, has no UTF-8 form: it becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _content(name: str, value: Any) -> str:
    text = checked_text(name, value, MAX_CONTENT)
    if not text or text.isspace():
        raise InputError("content is empty")
    return text


def _word(name: str, value: Any) -> str:
    if not (text := checked_text(name, value)).strip():
        raise InputError(f"{name} is empty")
    return text


def _tags(name: str, value: Any) -> list[str]:
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    tags = list(value) if many else [value]
    if len(tags) > MAX_TAGS:
        raise InputError(f"there are {len(tags):,} tags, and the limit is {MAX_TAGS:,}")
    return list(dict.fromkeys(checked_text("a tag", tag) for tag in tags))


def _one_of(*allowed: str) -> Callable[[str, Any], str]:
    def check(name: str, value: Any) -> str:
        if checked_text(name, value) not in allowed:
            raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r:.80}")
        return str(value)

    return check


def _time(name: str, value: Any) -> datetime:
    return to_utc(value, name)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(FIELDS, checked_text),
    **dict.fromkeys(("id", "key", "type", "origin"), _word),
    **dict.fromkeys(("importance", "confidence"), checked_share),
    **dict.fromkeys(("seq", "access_count", "version"), checked_count),
    **dict.fromkeys(("pinned", "trusted"), checked_flag),
    **dict.fromkeys(TIMES, _time),
    "content": _content,
    "tags": _tags,
    "metadata": checked_metadata,
    "tier": _one_of(*TIERS),
    "status": _one_of(*STATUSES),
}
_DEFAULTS: dict[str, Any] = dict.fromkeys(FIELDS) | {
    "confidence": 1.0,
    "tier": "hot",
    "access_count": 0,
    "status": "current",
    "pinned": False,
}
