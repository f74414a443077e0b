"""The user's own functions, as a cell calls them. They run on the host, outside the jail."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from rlm_memory.errors import InputError
from rlm_memory.repl import reference
from rlm_memory.repl.host_function import HostReply
from rlm_memory.repl.wire.values import encode, plain
from rlm_memory.subcalls.functions import declarations
from rlm_memory.subcalls.secrets import Secrets
from rlm_memory.subcalls.storage import digest
from rlm_memory.subcalls.workspace import CallContext, SubCall

Functions = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
"""A list of functions, or a mapping to them from the names that cells call them by."""


def user_functions(given: Functions | None) -> list[SubCall]:
    """Raises `InputError` for one that a cell could not call."""
    if given is None:
        return []
    if callable(given) or isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"functions must be a list of functions, or a dict, not {given!r:.60}")
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [(getattr(_unwrapped(each), "__name__", None), each) for each in given]
    taken = {part for each in reference.names(declarations()) for part in each.name.split(", ")}
    for name, function in pairs:
        if not callable(function):
            raise InputError(f"functions holds {function!r:.60}, which cannot be called")
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            fault = "has no name that code could call it by"
        elif name in taken or name.startswith("__"):
            fault = "has a name that is already taken in the REPL"
        else:
            taken.add(name)
            continue
        raise InputError(
            f"the function {name or function!r:.60} {fault}. Name it: functions={{'my_name': f}}"
        )
    return [_checked(name, function) for name, function in pairs]


def recorded_functions(entries: Iterable[Mapping[str, str]]) -> list[SubCall]:
    """Those that a trajectory lists. A replay supplies their results, so they never run."""
    return [_sub_call(reference.Name(**entry), lambda: None) for entry in entries]


def _checked(name: str, function: Callable[..., Any]) -> SubCall:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions do not tell theirs.
        signature = inspect.signature(lambda *args, **keywords: None)
    shown = name + str(signature).replace("typing.", "")
    checks = {key: _check(each, function) for key, each in signature.parameters.items()}

    def run(*args: Any, **keywords: Any) -> Any:
        try:
            bound = signature.bind(*args, **keywords)
            bound.arguments.update({key: checks[key](it) for key, it in bound.arguments.items()})
        except TypeError as error:
            raise TypeError(f"{shown}: {error}") from None
        result = function(*bound.args, **bound.kwargs)
        if inspect.iscoroutine(result):
            import asyncio

            return asyncio.run(result)
        return result

    doc = inspect.getdoc(_unwrapped(function)) or ""
    return _sub_call(reference.Name(name, shown, doc, reference.USER_FUNCTIONS), run)


def _check(parameter: inspect.Parameter, function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Checks an argument against its annotation, and converts it, as a dict to a dataclass."""
    import pydantic

    kind: Any = Any
    if parameter.annotation is not parameter.empty:
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        names = getattr(inspect.unwrap(_unwrapped(function)), "__globals__", {})
        with suppress(NameError):  # A type that was imported only for type checkers.
            kind = get_type_hints(holder, names, include_extras=True)["it"]
    if parameter.kind is parameter.VAR_POSITIONAL:
        kind = tuple[kind, ...]
    elif parameter.kind is parameter.VAR_KEYWORD:
        kind = dict[str, kind]
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(tuple[kind], config=config)

    def check(value: Any) -> Any:
        try:
            return adapter.validate_python((value,))[0]
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            path = ".".join(map(str, (parameter.name, *first["loc"][1:])))
            raise TypeError(f"{path}: {first['msg']}") from None

    return check


def _sub_call(entry: reference.Name, run: Callable[..., Any]) -> SubCall:
    def function(call: CallContext, /, *args: Any, **keywords: Any) -> HostReply:
        def outcome() -> dict[str, Any]:
            try:
                return {"value": encode(run(*args, **keywords), _encode_model)}
            except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the cell's error.
                text = error.args[0] if isinstance(error, KeyError) and error.args else error
                safe = Secrets(call.workspace.settings).out_of_error(str(text))
                return {"raised": type(error).__name__, "error": safe}

        position, key = call.position, digest(entry.name, plain(args), plain(keywords))
        with call.caller.trace.start(
            "function", position.parent, position.depth, name=entry.name, key=key
        ) as span:
            span.result |= call.caller.function_result(key, outcome, position.stop)
        if "raised" in span.result:
            # Only an error's class name and text cross to the cell, and a replay has no more.
            raise type(span.result["raised"], (Exception,), {})(span.result["error"])
        return HostReply(span.result["value"])

    function.__name__ = entry.name
    vars(function)["entry"] = entry
    return function


def _encode_model(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return encode(value.model_dump(), _encode_model)
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return encode(to_jsonable_python(value))
    except PydanticSerializationError:
        return encode(value)  # Raises, and says which types can cross.


def _unwrapped(function: Any) -> Any:
    return function.func if isinstance(function, partial) else function
