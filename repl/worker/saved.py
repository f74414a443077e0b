"""Functions that the user's earlier cells saved. One is defined only when a cell calls it."""

import ast
import builtins
import linecache
import symtable
import textwrap
from collections.abc import Callable, Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.repl.worker.connection import HostConnection, to_value

Define = Callable[[str, str, dict[str, Any]], None]
"""Runs source under a file name, as a cell would be run, binding its names in the mapping."""


class SavedFunctions:
    """Each gets a stand-in among the builtins, so that a variable of the same name hides it."""

    def __init__(self, host: HostConnection, given: dict[str, Any], define: Define) -> None:
        self._host, self._given, self._define = host, given, define
        self._stand_ins: set[str] = set()
        self._defined: dict[str, Callable[..., Any]] = {}

    def begin(self) -> None:
        """Another REPL may have saved a new version since the last cell."""
        self._defined.clear()

    def offer(self, source: str, variables: Collection[str]) -> None:
        """Make callable the saved functions that `source` names and nothing else defines."""
        unknown = [n for n in _free_names(source) if n not in variables and n not in self._given]
        for name in self._sources(unknown) if unknown else ():
            self._stand_in(name)

    def save(self, function: Any, variables: dict[str, Any]) -> str:
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise InputError("save_function takes a function that a cell made with `def`")
        name = function.__name__
        if self._given.get(name) is function and name in self._stand_ins:
            source = self._sources([name])[name]
        elif name in self._given and name not in self._stand_ins:
            raise InputError(f"`{name}` is a built-in name here; call the function something else")
        else:
            source = _source_of(function)
            source = "".join(self._imports(source, variables)) + source
        id: str = to_value(self._host.call("<save function>", [name, source], {}))
        self._defined.pop(name, None)
        self._stand_in(name)
        return id

    def help(self, name: str | None = None) -> str:
        """One function's source, or a line on each. Empty if there is nothing to tell."""
        sources = self._sources(None if name is None else [name])
        if name is not None:
            return sources.get(name, "")
        lines = [_summary(each, source) for each, source in sorted(sources.items())]
        return "\n".join(["# Saved functions", *lines, ""]) if lines else ""

    def _sources(self, names: list[str] | None) -> dict[str, str]:
        found: dict[str, str] = to_value(self._host.call("<saved functions>", [names], {}))
        return found

    def _stand_in(self, name: str) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            if name not in self._defined:
                self._defined[name] = self._load(name)
            return self._defined[name](*args, **kwargs)

        call.__name__ = call.__qualname__ = name
        self._stand_ins.add(name)
        self._given[name] = call

    def _load(self, name: str) -> Callable[..., Any]:
        if (source := self._sources([name]).get(name)) is None:
            raise NameError(f"the saved function `{name}` has been forgotten")
        self.offer(source, ())
        bound: dict[str, Any] = {}
        self._define(source, f"<cell saved as {name}>", bound)
        function = bound.pop(name, None)
        self._given |= bound | self._given  # Its imports, which must hide nothing.
        if not callable(function):
            raise InputError(f"the memory under the key function:{name} does not define `{name}`")
        return function  # type: ignore[no-any-return]

    def _imports(self, source: str, variables: dict[str, Any]) -> Iterator[str]:
        """The lines that give a later REPL the modules that the function uses."""
        for name in sorted(_free_names(source) & variables.keys() - _IN_EVERY_REPL):
            value = variables[name]
            home = getattr(value, "__module__", None)
            if isinstance(value, ModuleType):
                yield f"import {value.__name__}{f' as {name}' * (value.__name__ != name)}\n"
            elif home not in (None, "__main__") and getattr(value, "__name__", "") == name:
                yield f"from {home} import {name}\n"
            elif not (callable(value) and self._sources([name])):
                remedy = "save it first" if callable(value) else "make it a parameter"
                raise InputError(f"the function uses `{name}`, which later REPLs lack; {remedy}")


_IN_EVERY_REPL = frozenset({"memories", "sessions", "actions", "context", "answer"})


def _free_names(source: str) -> set[str]:
    """The global names that `source` reads and does not bind."""
    try:
        top = symtable.symtable(source, "<cell>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return set()
    read, tables = set(), [top]
    while tables:
        tables += (table := tables.pop()).get_children()
        read |= {each.get_name() for each in table.get_symbols() if each.is_global()}
    bound = {e.get_name() for e in top.get_symbols() if e.is_assigned() or e.is_imported()}
    return read - bound - vars(builtins).keys()


def _source_of(function: FunctionType) -> str:
    code = function.__code__
    lines = linecache.getlines(code.co_filename) if code.co_filename.startswith("<cell") else []
    if code.co_freevars:
        raise InputError("a function made inside another cannot be saved; define it on its own")
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.FunctionDef) and node.name == function.__name__:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first == code.co_firstlineno:
                return textwrap.dedent("".join(lines[first - 1 : node.end_lineno]))
    raise InputError("save_function takes a function that a cell made with `def`")


def _summary(name: str, source: str) -> str:
    try:
        node = next(n for n in reversed(ast.parse(source).body) if isinstance(n, ast.FunctionDef))
    except (SyntaxError, ValueError, RecursionError, StopIteration):
        return f"{name}: cannot be read"
    about = " ".join((ast.get_docstring(node) or "").partition("\n\n")[0].split())
    return f"{name}({ast.unparse(node.args)}): {about}".removesuffix(": ")[:300]
