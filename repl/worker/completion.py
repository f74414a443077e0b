"""What could follow half-typed code: a name, attribute, column, module or keyword argument."""

import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import pandas as pd

from rlm_memory.repl.worker.guards import MODULES

_COLUMN = re.compile(r"([\w.]+)(?:\[\[?|\.\w+\(\[?)(?:['\"][^'\"]*['\"],\s*)*['\"]([^'\"]*)\Z")
_DOTTED = re.compile(r"(?:([^\W\d][\w.]*)\.)?(\w*)\Z")
_MODULE = re.compile(r"^ *(?:from +|import +(?:[\w. ]+, *)*)([\w.]*)\Z", re.MULTILINE)
_IMPORTED = re.compile(r"^ *from +([\w.]+) +import +\(?(?:[\w ]+,\s*)*(\w*)\Z", re.MULTILINE)
_CLOSED = re.compile(r"""'[^'\n]*'|"[^"\n]*"|\([^()]*\)""")
_CALL = re.compile(r"([^\W\d][\w.]*)\((?:[^()]*,)?\s*\w*\Z")
_LOOK_BACK = 200

Find = Callable[[str], Any]
"""The value of a dotted name. Raises `LookupError`."""


def complete(
    code: str, names: Iterable[str], find: Find, reference: Mapping[str, list[str]]
) -> list[Any]:
    """The candidates for the end of `code`, and how many of its characters they replace."""
    tail = code[-_LOOK_BACK:]
    if module := _MODULE.search(tail):
        return _starting_with(module[1], [*MODULES, "matplotlib.pyplot"])
    with suppress(LookupError, ImportError):
        if imported := _IMPORTED.search(tail):
            allowed = imported[1] in MODULES or imported[1].partition(".")[0] in MODULES
            return _public(imported[2], dir(import_module(imported[1])) if allowed else [])
        if (column := _COLUMN.search(tail)) and isinstance(
            table := find(column[1]), pd.DataFrame | dict
        ):
            return _starting_with(column[2], [key for key in table if isinstance(key, str)])
        if dotted := _DOTTED.search(tail):
            if dotted[1]:
                return _public(dotted[2], dir(find(dotted[1])))
            keywords = _starting_with(dotted[2], _keyword_arguments(tail, find, reference))[0]
            others, typed = _public(dotted[2], [*names, *keyword.kwlist])
            return [keywords + others, typed]
    return [[], 0]


def _keyword_arguments(tail: str, find: Find, reference: Mapping[str, list[str]]) -> list[str]:
    """Those of the innermost call that is still open."""
    while (simpler := _CLOSED.sub("0", tail)) != tail:
        tail = simpler
    if not (call := _CALL.search(tail)):
        return []
    if call[1] in reference:  # A host function is here only a stub that takes anything.
        return [f"{name}=" for name in re.findall(r"[( ](\w+)[=,)]", reference[call[1]][0])]
    with suppress(LookupError, TypeError, ValueError):
        parameters = inspect.signature(find(call[1])).parameters.values()
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return [f"{each.name}=" for each in parameters if each.kind in named]
    return []


def _public(typed: str, options: Iterable[str]) -> list[Any]:
    return _starting_with(typed, [each for each in options if typed[:1] == "_" or each[:1] != "_"])


def _starting_with(typed: str, options: Iterable[str]) -> list[Any]:
    return [sorted({option for option in options if option.startswith(typed)}), len(typed)]
