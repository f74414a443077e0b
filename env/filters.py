"""The one set of filters that recall and search share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from rlm_memory import clock
from rlm_memory.clock import span_of
from rlm_memory.env.records import checked_flag, checked_metadata, checked_share, checked_text
from rlm_memory.errors import InputError, PermissionDeniedError, suggest
from rlm_memory.memory import STATUSES, TIERS

_CHOICES = (
    "id",
    "key",
    "type",
    "tier",
    "pool",
    "project",
    "session_id",
    "role",
    "speaker",
    "source",
)
_ALIASES = {
    "ids": "id",
    "types": "type",
    "tag": "tags",
    "session": "session_id",
    "after": "since",
    "importance": "min_importance",
    "user": "user_id",
}
_OTHERS = (
    *("tags", "since", "before", "until", "min_importance", "max_importance", "metadata"),
    *("trusted", "pinned", "status", "user_id"),
)


@dataclass(frozen=True)
class Filters:
    """A memory passes if it meets every condition. The user is always one of them."""

    user_id: str
    choices: Mapping[str, tuple[str | None, ...]] = field(default_factory=dict)
    """For each of `CHOICES` that is filtered, the values allowed. None allows an empty field."""
    tags: tuple[str, ...] = ()
    since: datetime | None = None
    before: datetime | None = None
    min_importance: float | None = None
    max_importance: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    trusted: bool | None = None
    pinned: bool | None = None
    status: tuple[str, ...] = ("current",)
    without: frozenset[str] = frozenset()
    """Ids that do not pass."""

    @property
    def narrows(self) -> bool:
        """Whether anything but the user is asked for."""
        return self != Filters(self.user_id)

    @classmethod
    def parse(cls, owner: str, now: datetime | None = None, /, **criteria: Any) -> "Filters":
        """Filters from a caller's keywords. Those that are None are left out.

        Days, and times such as `last week`, are read in the zone of `now`.
        """
        given = {_known(name): value for name, value in criteria.items() if value is not None}
        if given.pop("user_id", owner) != owner:
            raise PermissionDeniedError(
                f"this store is open for the user {owner!r}; open another for another user"
            )
        choices = {name: _values(name, given.pop(name)) for name in _CHOICES if name in given}
        now = now or clock.now()
        for name in {"since", "before"} & given.keys():
            given[name] = span_of(given[name], now, name)[0]
        if "until" in given:
            given["before"] = span_of(given.pop("until"), now, "until")[1]
        return cls(owner, choices, **{name: _read(name, value) for name, value in given.items()})


def _known(name: str) -> str:
    name = _ALIASES.get(name, name)
    if name not in _CHOICES and name not in _OTHERS:
        raise InputError(f"unknown filter {name!r}. {suggest(name, _CHOICES + _OTHERS)}")
    return name


def _read(name: str, value: Any) -> Any:
    if name in ("since", "before"):
        return value
    if name in ("tags", "status"):
        return _values(name, value)
    if name == "metadata":
        return checked_metadata(name, value)
    return (checked_flag if name in ("trusted", "pinned") else checked_share)(name, value)


def _values(name: str, value: Any) -> tuple[str | None, ...]:
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = value if many else [value]
    values = tuple(None if item is None else checked_text(name, item) for item in items)
    allowed = {"tier": TIERS, "status": STATUSES}.get(name)
    for item in values:
        if allowed and item not in allowed:
            raise InputError(f"unknown {name} {item!r}. {suggest(str(item), allowed)}")
    return values
