"""The shapes that a reply or an answer may be required to have."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from rlm_memory.errors import InputError
from rlm_memory.subcalls.text import json_in

_NAMES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}
_WORDS = {kind.__name__: name for kind, name in _NAMES.items()} | {n: n for n in _NAMES.values()}
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
# The host checks replies, so a schema from a cell must not be able to make it spin or fetch.
_COSTLY = ("pattern", "patternProperties", "$ref", "$dynamicRef")
_LONGEST = 20_000


@dataclass(frozen=True)
class Schema:
    json: dict[str, Any]
    check: Callable[[Any], Any]
    """Gives the value in its final form, or raises `ValueError` with what is wrong."""

    def read(self, value: Any) -> Any:
        """`check`, forgiving the ways in which models write a value as text."""
        try:
            return self.check(value)
        except ValueError as error:
            for other in self._readings(value):
                try:
                    return self.check(other)
                except ValueError:
                    continue
            raise error from None

    def _readings(self, value: Any) -> list[Any]:
        if not isinstance(value, str):
            return [json.dumps(value)] if isinstance(value, int | float) else []
        word = value.strip().strip("\"'`*.").casefold()
        readings = [each for each in self.json.get("enum", ()) if str(each).casefold() == word]
        readings += [_TRUTHS[word]] if word in _TRUTHS else []
        try:
            return [*readings, json_in(value)]
        except ValueError:
            return readings


def cell_schema(given: Any) -> Schema:
    """From untrusted code: a type, labels, a dict of meanings or of fields, or a JSON Schema."""
    try:
        spec = _expand(given)
        text = json.dumps(spec)
    except (TypeError, RecursionError):
        raise InputError("a JSON Schema must hold only JSON values") from None
    if len(text) > _LONGEST:
        raise InputError(f"a schema may be at most {_LONGEST:,} characters long")
    _refuse_costly(spec)
    return _from_json(json.loads(text))


def answer_schema(given: Any) -> Schema:
    """From the host: the same forms, a pydantic model, or any type that pydantic can check."""
    if isinstance(given, Mapping | list | tuple):
        return _from_json(_expand(given))
    import pydantic

    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(given)
        spec = adapter.json_schema()
    except Exception as error:  # noqa: BLE001 - pydantic's errors here share no base.
        raise InputError(
            f"schema must be a pydantic model, a type or a JSON Schema: {error!s:.200}"
        ) from None

    def check(value: Any) -> Any:
        try:
            return adapter.validate_python(value)
        except pydantic.ValidationError as error:
            faults = (_at(each["loc"], each["msg"]) for each in error.errors()[:5])
            raise ValueError("; ".join(faults)) from None

    return Schema(spec, check)


def _expand(given: Any) -> dict[str, Any]:
    if isinstance(given, type) and given in _NAMES:
        return {"type": _NAMES[given]}
    if isinstance(given, str) and given in _WORDS:
        return {"type": _WORDS[given]}
    if get_origin(given) is list:
        return {"type": "array", "items": _expand(get_args(given)[0])}
    if get_origin(given) is Literal:
        return {"enum": list(get_args(given))}
    if isinstance(given, list | tuple | set) and given:
        options = sorted(given, key=str) if isinstance(given, set) else list(given)
        if all(isinstance(each, str | int | float | None) for each in options):
            return {"enum": options}
        if len(options) == 1:
            return {"type": "array", "items": _expand(options[0])}
    if isinstance(given, Mapping):
        if _defines_labels(given):
            meanings = " | ".join(f"{label}: {meaning}" for label, meaning in given.items())
            return {"enum": list(given), "description": meanings}
        if _is_json_schema(given):
            return dict(given)
        fields = {str(name): _expand(kind) for name, kind in given.items()}
        return {"type": "object", "properties": fields, "required": list(fields)}
    raise InputError(
        f"{given!r:.80} is not a schema. Use str, int, float, bool, list[str], a list of labels, "
        'two or more labels with their meanings as {"a": "...", "b": "..."}, '
        'fields such as {"city": str, "year": int}, or a JSON Schema'
    )


def _defines_labels(given: Mapping[Any, Any]) -> bool:
    """Fields map to types, and labels to meanings, of which one may be a word such as "number"."""
    meanings = list(given.values())
    if len(meanings) < 2 or not all(isinstance(each, str) for each in meanings):
        return False
    is_schema = given.get("type") in (*_NAMES.values(), "null") or {"$schema", "$ref"} & set(given)
    names_types = all(each in _WORDS for each in meanings) or {"str", "int", "bool"} & set(meanings)
    return not (is_schema or names_types)


def _is_json_schema(given: Mapping[Any, Any]) -> bool:
    kinds = given.get("type")
    named = kinds if isinstance(kinds, list) else [kinds]
    known = (*_NAMES.values(), "null")
    marks = {"enum", "const", "anyOf", "oneOf", "allOf", "properties", "$ref", "$schema"}
    return not given or all(each in known for each in named) or bool(marks & given.keys())


def _refuse_costly(spec: Any) -> None:
    if isinstance(spec, dict):
        for word, value in spec.items():
            if word in _COSTLY:
                raise InputError(f"a schema here cannot use {word!r}: check that in your own code")
            fields = word == "properties" and isinstance(value, dict)
            _refuse_costly(list(value.values()) if fields else value)
    elif isinstance(spec, list | tuple):
        for each in spec:
            _refuse_costly(each)


def _from_json(spec: dict[str, Any]) -> Schema:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = validator_for(spec, default=Draft202012Validator)
    try:
        kind.check_schema(spec)
    except SchemaError as error:
        raise InputError(f"the schema is malformed: {_at(error.path, error.message)}") from None
    validator = kind(spec, registry=Registry())  # An empty registry fetches no remote `$ref`.

    def check(value: Any) -> Any:
        try:
            fault = best_match(validator.iter_errors(value))
        except Unresolvable as error:
            raise InputError(f"the schema refers to something outside itself: {error}") from None
        if fault:
            raise ValueError(_at(fault.absolute_path, fault.message))
        return value

    return Schema(spec, check)


def _at(path: Any, message: str) -> str:
    place = ".".join(map(str, path))
    return f"{place}: {message:.300}" if place else f"{message:.300}"
