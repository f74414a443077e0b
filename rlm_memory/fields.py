"""Settings declared once, as dataclass fields that carry their description and their range.

pydantic-settings would do this, but it takes longer to import than a whole hook may run.
"""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from rlm_memory.errors import ConfigError

_WORDS: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "a list",
    Mapping: "a table",
}


def setting(
    default: Any,
    doc: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    secret: bool = False,
) -> Any:
    """A field of a `Section`. Type lists as `tuple[T, ...]` and tables as `Mapping[str, T]`."""
    metadata = {"doc": doc, "minimum": minimum, "maximum": maximum}
    if isinstance(default, Mapping):
        return field(default_factory=lambda: dict(default), metadata=metadata)
    return field(default=default, metadata=metadata, repr=not secret)


@dataclass(frozen=True)
class Section:
    """A group of settings that checks its values when it is made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.metadata:
                object.__setattr__(self, each.name, checked(each, getattr(self, each.name)))


def checked(spec: Field[Any], value: Any, name: str | None = None) -> Any:
    """`value` as `spec` holds it, or an error that says what `name` must be."""
    name = name or spec.name
    if not fits(value, spec.type):
        given = f", not {value!r}" if spec.repr else ""
        raise ConfigError(f"{name} must be {describe(spec.type)}{given}")
    if isinstance(value, int | float):
        minimum, maximum = spec.metadata["minimum"], spec.metadata["maximum"]
        if minimum is not None and value < minimum:
            raise ConfigError(f"{name} must be at least {minimum}, not {value}")
        if maximum is not None and value > maximum:
            raise ConfigError(f"{name} must be at most {maximum}, not {value}")
    return tuple(value) if isinstance(value, list) else value


def fits(value: Any, kind: Any) -> bool:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(fits(value, arg) for arg in args)
    if origin is Literal:
        return value in args
    if origin is tuple:
        return isinstance(value, list | tuple) and all(fits(item, args[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(fits(item, args[1]) for item in value.values())
    if kind in (int, float):
        number = isinstance(value, int | kind) and not isinstance(value, bool)
        return number and math.isfinite(value)
    return kind is Any or isinstance(value, kind)


def describe(kind: Any) -> str:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(describe(arg) for arg in args if arg is not NoneType)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if origin in (tuple, Mapping) and (item := args[origin is Mapping]) is not Any:
        return f"{_WORDS[origin]} in which each is {describe(item)}"
    return _WORDS[origin or kind]
