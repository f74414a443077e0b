"""Errors as a model should read them: the cell's own lines, the cause, and what to write."""

import linecache
import re
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from itertools import groupby
from typing import Any

import pandas as pd

from rlm_memory.repl.worker.guards import MODULES

_CELL = "<cell "
_MOST_FRAMES, _LONGEST_LINE, _LONGEST_MESSAGE, _MOST_COLUMNS = 8, 200, 2_000, 40
_HINTS = {
    r"Invalid comparison between dtype=datetime64|(offset|tz)-naive and (offset|tz)-aware": (
        "Times here have a zone. For now, write pd.Timestamp.now('UTC'); for a day, "
        "pd.Timestamp('2024-05-01', tz=memories.created_at.dt.tz)."
    ),
    r"^PermissionError|^FileNotFoundError|URLError": (
        "The sandbox has no files and no network. The data is in `memories` and `context`; to "
        "parse text, wrap it in io.StringIO."
    ),
    r"truth value of a (Series|DataFrame)": (
        "Join conditions with & and |, each in parentheses; test for no rows with .empty."
    ),
    r"between instances of 'datetime.date(time)?' and 'str'": (
        "Compare the column itself with text, as in memories.created_at >= '2024-05-01'."
    ),
    r"string indices must be|'str' object has no attribute '(content|id|speaker|score|get)'": (
        "Looping over a DataFrame gives its column names. For rows, use df.itertuples() or "
        "df.to_dict('records')."
    ),
    r"'tabulate'": "Use print(df).",
    r"can't start new thread": "For parallel model calls use llm_query_batched(prompts).",
    r"'await' outside": "Nothing here is async: call the function without `await`.",
    r"'return' outside": "End the cell with the value itself, or with FINAL(value).",
    r"^SystemExit": "The REPL is still running. To finish, use FINAL(value).",
    r"unhashable type: '(list|dict)'": (
        "`tags` holds lists and `metadata` holds dicts: use .explode('tags') or "
        ".metadata.str['key']."
    ),
}
_UNBOUND = re.compile(r"name '(\w+)' is not defined")
_SYNONYMS = {
    **dict.fromkeys(("text", "message", "body", "memory"), "content"),
    **dict.fromkeys(("date", "time", "timestamp", "datetime", "when"), "created_at"),
    **dict.fromkeys(("df", "data", "mem"), "memories"),
    "search": "memory_search",
    "recall": "memory_recall",
}


def explain(error: BaseException, names: Iterable[str], absent: Mapping[str, str]) -> str:
    """`absent` says why this REPL lacks a name that others have."""
    headline = _headline(error)
    lines = [*_places(error), headline]
    with suppress(Exception):  # A hint looks at the cell's own objects, which may do anything.
        lines += filter(None, [_advice(headline, error) or _nearest(error, names, absent)])
    if (cause := error.__cause__) is not None and _is_the_cells_own(error):
        lines.append(f"Caused by {_headline(cause)}")
    return "\n".join(lines)


def remember(number: int, source: str) -> str:
    """The cell's file name. Two cells may have one number, and each keeps its own lines."""
    name = f"{_CELL}{number}>"
    if name in linecache.cache:
        name = f"{_CELL}{number}#{len(linecache.cache)}>"
    linecache.cache[name] = (len(source), None, [f"{line}\n" for line in source.split("\n")], name)
    return name


def cell_sources() -> Iterator[str]:
    """The latest first."""
    names = [name for name in linecache.cache if name.startswith(_CELL)]
    return ("".join(linecache.getlines(name)) for name in reversed(names))


def shorten_warnings() -> None:
    def one_line(message: Any, category: type, *_: Any, **__: Any) -> str:
        return f"{category.__name__}: {' '.join(str(message).split())[:300]}\n"

    warnings.formatwarning = one_line
    for about_the_future in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.simplefilter("ignore", about_the_future)
    for harmless in ("This pattern is interpreted as a regular", "Converting to Period"):
        warnings.filterwarnings("ignore", harmless)


def _headline(error: BaseException) -> str:
    try:
        text = error.msg if isinstance(error, SyntaxError) else str(error)
    except Exception:  # noqa: BLE001 - the cell's own class may be broken.
        text = ""
    text = str(text).replace("Toolkit.", "")
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[:_LONGEST_MESSAGE]}…"
    name = "MemoryError" if isinstance(error, MemoryError) else type(error).__name__
    return f"{name}: {text}" if text else name


def _is_the_cells_own(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and frames[-1].f_code.co_filename.startswith(_CELL)


def _places(error: BaseException) -> Iterator[str]:
    if isinstance(error, SyntaxError) and (error.filename or "").startswith(_CELL):
        yield _place(error.filename or "", error.lineno or 1, "<module>", error.offset)
        return
    frames = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename.startswith(_CELL)
    ]
    places = [_place(*list(same)[-1]) for _, same in groupby(frames, lambda each: each[:2])]
    if len(places) > _MOST_FRAMES:
        places[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = ["…"]
    yield from places


def _place(file: str, line: int, function: str, column: int | None = None) -> str:
    text = linecache.getline(file, line)
    start = max(0, (column or 0) - _LONGEST_LINE // 2) if len(text) > _LONGEST_LINE else 0
    where = f"{file.strip('<>').partition('#')[0].capitalize()}, line {line}"
    where += f", column {column}" if column else ""
    where += "" if function.startswith("<") else f", in {function}"
    return f"{where}: {text[start : start + _LONGEST_LINE].strip()}"


def _advice(headline: str, error: BaseException) -> str:
    if isinstance(error, SyntaxError) and (error.text or "").lstrip().startswith(("!", "%")):
        return "A cell is plain Python, with no shell commands or magics."
    return next((hint for pattern, hint in _HINTS.items() if re.search(pattern, headline)), "")


def _nearest(error: BaseException, names: Iterable[str], absent: Mapping[str, str]) -> str:
    if isinstance(error, NameError) and (unbound := _UNBOUND.search(str(error))):
        name = unbound[1]
        if name in absent or name in MODULES:
            return absent.get(name) or f"Write `import {name}` first."
        if _columns(error) and not _is_the_cells_own(error):
            return _among_columns([name], error) + " In a query, a variable is written @name."
        return _did_you_mean(name, [*names, *_local_names(error)]) or "help() lists the names."
    if isinstance(error, AttributeError) and "Did you mean" not in str(error):
        owner = error.obj
        if isinstance(owner, pd.DataFrame) and error.name:
            return _did_you_mean(error.name, dir(owner)) or _listing(list(owner.columns))
        wanted = error.name or "".join(re.findall(r"no attribute '(\w+)'", str(error))[:1])
        return _did_you_mean(wanted, dir(owner)) if wanted else ""
    if isinstance(error, KeyError) and error.args and _columns(error):
        key = error.args[0]
        if type(key) is int:
            return f"For a row by its position, use .iloc[{key}]."
        quoted = re.findall(r"'([^']+)'", key) if isinstance(key, str) else key
        wanted_keys = quoted if quoted and isinstance(quoted, list | pd.Index) else [key]
        return _among_columns([str(each).split(": ")[-1] for each in wanted_keys], error)
    return ""


def _among_columns(wanted: list[str], error: BaseException) -> str:
    columns = _columns(error)
    known = [str(column) for column in columns]
    hints = (_did_you_mean(name, known) for name in wanted if name not in known)
    return next(filter(None, hints), "") or _listing(columns)


def _columns(error: BaseException) -> list[Any]:
    """The labels of the table on which pandas was at work."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("pandas."):
            table = frame.f_locals.get("self")
            table = table if isinstance(table, pd.DataFrame | pd.Series) else _wrapped(table)
            if isinstance(table, pd.DataFrame) and frame.f_code.co_name != "apply":
                return list(table.columns)
            if isinstance(table, pd.Series) and table.index.dtype.kind == "O":
                return list(table.index[:1000])
    return []


def _wrapped(accessor: Any) -> Any:
    """The table behind a `groupby`, a `loc` or the like."""
    applying = type(accessor).__module__ == "pandas.core.apply"
    return None if applying else getattr(accessor, "obj", None)


def _listing(columns: list[Any]) -> str:
    more = ", …" * (len(columns) > _MOST_COLUMNS)
    return f"It has: {', '.join(map(str, columns[:_MOST_COLUMNS]))}{more}."


def _local_names(error: BaseException) -> list[str]:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return list(frames[-1].f_code.co_varnames) if _is_the_cells_own(error) else []


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    folded = {each.lower(): each for each in known if not each.startswith("_") and each != name}
    if (synonym := _SYNONYMS.get(name.lower())) in folded:
        return f"Did you mean {synonym!r}?"
    nearest = get_close_matches(name.lower(), folded, n=1, cutoff=0.7)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else ""
