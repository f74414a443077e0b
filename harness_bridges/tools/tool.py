"""A tool is a function. Its signature gives the schema, and its docstring the description."""

import inspect
import json
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, get_args

from rlm_memory.errors import InputError, suggest

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.harness_bridges.tools.repls import ReplPool

_TYPES: dict[Any, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    list[str]: {"type": "array", "items": {"type": "string"}},
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Call:
    """What the host fixes for one call. No argument of the model's can change any of it."""

    store: "MemoryStore"
    repls: "ReplPool"
    session: str | None
    project: str | None
    cancel: threading.Event
    progress: Callable[[str], None]

    @property
    def user(self) -> str:
        return self.store.settings.user


@dataclass(frozen=True)
class ToolResult:
    """`text` is for the model, also when the call failed. `data` is the same for a program."""

    text: str
    ok: bool = True
    data: dict[str, Any] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    writes: bool
    function: Callable[..., ToolResult]

    def schema(self, key: str = "parameters") -> dict[str, Any]:
        """The tool as hosts list it. Their formats differ in the `key` of the parameters."""
        return {"name": self.name, "description": self.description, key: deepcopy(self.parameters)}

    def checked(self, arguments: Mapping[str, Any] | str | None) -> dict[str, Any]:
        """The arguments, from a mapping or JSON text, as the model meant them."""
        from jsonschema import Draft202012Validator

        known, given = self.parameters["properties"], {}
        for name, sent in _mapping(arguments).items():
            value = _as_type(sent, known.get(name, {}).get("type"))
            optional = name not in self.parameters["required"]
            if not (value is None or (optional and _is_empty(value, known.get(name, {})))):
                given[name] = value
        for name in given:
            if name not in known:
                raise InputError(f"there is no argument {name!r:.80}. {suggest(str(name), known)}")
        for error in Draft202012Validator(self.parameters).iter_errors(given):
            where = f"{error.path[0]}: " if error.path else ""
            raise InputError(f"{where}{error.message[-300:]}")
        return {k: int(v) if known[k]["type"] == "integer" else v for k, v in given.items()}


def declare(
    function: Callable[..., ToolResult], *, writes: bool, prefix: str, description: str = ""
) -> Tool:
    """Each parameter after `call` is `Annotated[TYPE, DESCRIPTION, MORE OF ITS SCHEMA]`."""
    properties, required = {}, []
    for each in list(inspect.signature(function).parameters.values())[1:]:
        kind, about, *more = get_args(each.annotation)
        schema = _TYPES.get(kind) or _TYPES[get_args(kind)[0]]
        properties[each.name] = {**schema, "description": about, **dict(*more)}
        if each.default is each.empty:
            required.append(each.name)
        elif each.default is not None:
            properties[each.name]["default"] = each.default
    parameters = {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
    about = description or " ".join((function.__doc__ or "").split())
    return Tool(prefix + function.__name__, about, parameters, writes, function)


def _as_type(value: Any, kind: str | None) -> Any:
    """Models send "5" for 5, and the reverse. What fits no reading is left as it is."""
    if kind == "string" and type(value) in (int, float):
        return str(value)
    if kind == "array" and isinstance(value, str | list) and not _is_empty(value, {}):
        from rlm_memory.env.importing.columns import as_words

        return as_words(value.strip() if isinstance(value, str) else value)
    if kind == "boolean" and isinstance(value, str | int):
        return _FLAGS.get(str(value).strip().lower(), value)
    if kind in ("integer", "number") and isinstance(value, str):
        with suppress(ValueError):
            return number if math.isfinite(number := float(value)) else value
    return value


def _is_empty(value: Any, schema: Mapping[str, Any]) -> bool:
    """Whether it is what models send for an argument that they leave out."""
    if isinstance(value, str):
        return value.strip() in ("", "null", "None", "undefined")
    if value == []:
        return schema.get("type") != "array"
    return bool(value == {} or (value == 0 and schema.get("minimum", 0) > 0))


def _mapping(arguments: object) -> Mapping[str, Any]:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.strip() or "{}", strict=False)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the arguments are not JSON: {error}") from None
    if not isinstance(arguments, Mapping | None):
        raise InputError(f"the arguments must be a JSON object, not {arguments!r:.80}")
    return arguments or {}
