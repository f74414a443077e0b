"""Help, source and the list of variables. None of it calls the code that it looks at."""

import ast
import inspect
import reprlib
import sys
from collections import Counter
from collections.abc import Mapping, Sized
from contextlib import suppress
from typing import Any

import pandas as pd

from rlm_memory.repl.wire.values import excerpt
from rlm_memory.repl.worker import render, tracebacks
from rlm_memory.repl.worker.guards import attribute_refusal

_MOST_VARIABLES, _MOST_COLUMNS = 60, 40
_NOTEBOOK_OPTIONS = {"max_rows": 60, "min_rows": 10, "max_columns": 40, "max_colwidth": 240}
_MOST_LABELS = 10


def document(name: str, value: Any) -> str:
    head = f"{name}: {_shape(value)}"
    if not (callable(value) or inspect.ismodule(value)):
        table = isinstance(value, pd.DataFrame | pd.Series)
        return f"{head}\n{value if table else reprlib.repr(value)}"
    with suppress(TypeError, ValueError):
        signature = inspect.signature(value)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        head = f"{name}{inspect.Signature(bare)}"
    return f"{head}\n{inspect.getdoc(value) or ''}".rstrip()


def overview(variables: Mapping[str, Any]) -> str:
    lines = [f"{name}: {_shape(value)}" for name, value in variables.items()]
    if len(lines) > _MOST_VARIABLES:
        lines[1 : -_MOST_VARIABLES + 1] = [f"… {len(lines) - _MOST_VARIABLES} more"]
    return "\n".join(lines) or "No variables yet."


def beside_context(
    tables: Mapping[str, pd.DataFrame] | None = None, skipped: pd.DataFrame | None = None
) -> list[str]:
    """Lines on the tables found in a file or a folder, and on what was left out of it."""
    lines = []
    if tables:
        lines.append(f"tables: dict of {len(tables):,} DataFrames found in context")
        first = list(tables.items())[:_MOST_LABELS]
        lines += [f"  {name!r:.120}: {_shape(table):.300}" for name, table in first]
    if skipped is not None and len(skipped):
        lines.append(f"skipped: {_shape(skipped)}, on what is missing from context")
        groups = list(skipped.groupby("reason", sort=False)["path"])[:_MOST_LABELS]
        for reason, paths in groups:
            more = f" and {len(paths) - 1:,} more" * (len(paths) > 1)
            lines.append(f"  {paths.iloc[0]!r:.120}{more}: {reason!s:.160}")
    return lines


def profile(memories: pd.DataFrame) -> str:
    """The outline of the table: its size, its span and its commonest labels, but no content."""
    lines = [f"memories: DataFrame of {len(memories):,} rows"]
    if len(memories):
        times = memories["created_at"]
        span = f"{times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}"
        lines.append(f"  created_at: {span}; {memories['session_id'].nunique():,} sessions")
    for column in ("type", "speaker", "role", "project", "pool"):
        if len(counts := memories[column].value_counts()):
            common = [f"{str(k)[:40]!r} {n:,}" for k, n in counts.iloc[:_MOST_LABELS].items()]
            rest = f", and {len(counts) - len(common):,} more" * (len(counts) > len(common))
            lines.append(f"  {column}: {', '.join(common)}{rest}")
    sample = memories["metadata"].iloc[:: len(memories) // 200 + 1]
    if keys := Counter(key for each in sample for key in each).most_common(_MOST_LABELS):
        lines.append(f"  metadata keys: {', '.join(repr(key[:40]) for key, _ in keys)}")
    return "\n".join(lines)


def _shape(value: Any) -> str:
    kind = type(value).__name__
    if isinstance(value, pd.DataFrame):
        columns = ", ".join(str(name)[:40] for name in value.columns[:_MOST_COLUMNS])
        return f"DataFrame of {len(value):,} rows ({columns})"
    if isinstance(value, str):
        return f"str of {len(value):,} characters in {value.count(chr(10)) + 1:,} lines"
    if isinstance(value, list | tuple) and value and all(type(item) is str for item in value):
        return f"{kind} of {len(value):,} str, {sum(map(len, value)):,} characters in all"
    if isinstance(value, Sized):
        with suppress(TypeError, OverflowError):
            return f"{kind} of {len(value):,} items"
    return kind


def resolve(dotted: str, names: Mapping[str, Any]) -> Any:
    """Raises `LookupError`."""
    first, *rest = dotted.split(".")
    value = names[first]
    for name in rest:
        if attribute_refusal(name) or not hasattr(value, name):
            raise LookupError(name)
        value = getattr(value, name)
    return value


def source(value: Any) -> str:
    """The code that defines `value`, or "" if that is not to be had."""
    if inspect.isclass(value) and value.__module__ == "__main__":  # It has no file to look in.
        for text in tracebacks.cell_sources():
            with suppress(SyntaxError):
                for node in reversed(ast.parse(text).body):
                    if isinstance(node, ast.ClassDef) and node.name == value.__name__:
                        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                        return "\n".join(text.split("\n")[first - 1 : node.end_lineno])
    with suppress(OSError, TypeError):
        return inspect.getsource(value).rstrip()
    return ""


def as_pandas_shows(value: Any) -> dict[str, Any] | None:
    """A table's excerpt by pandas' display options. Those set for a model's sake count as unset."""
    if not isinstance(value, pd.DataFrame | pd.Series):
        return None
    asked = {name: pd.get_option(f"display.{name}") for name in _NOTEBOOK_OPTIONS}
    most, few, columns, width = (
        usual if asked[name] == render.OPTIONS[name] else asked[name] or sys.maxsize
        for name, usual in _NOTEBOOK_OPTIONS.items()
    )
    shown = excerpt(value, most, min(few, most), columns) or {}
    if spell := pd.get_option("display.float_format"):
        shown["table"] = shown["table"].map(
            lambda cell: spell(cell) if isinstance(cell, float) and cell == cell else cell
        )
    return shown | {"width": width, "precision": pd.get_option("display.precision")}
