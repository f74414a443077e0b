"""Regular expressions over rows and text, with a snippet around each match."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlm_memory.env.evidence.excerpts import snippet
from rlm_memory.env.evidence.listing import checked_around, checked_tokens
from rlm_memory.env.filters import Filters
from rlm_memory.errors import InputError
from rlm_memory.repl.worker import lines, pages, times

# Patterns on which Arrow's engine, many times faster, finds at least all that Python's does.
_PLAIN = re.compile(r"(?:[\w |.,'\"@#:/-]|\((?!\?)|\)|\\b(?![*+?])|(?<![*+?])[*+?])*")
_ARROW_FROM_ROWS, _MOST_MARKED = 2_000, 5_000
_PLACE = ("id", "session_id", "seq", "created_at")


def grep(
    pattern: Any, data: Any, case: bool, width: int, file_name: str = "", /, **filters: Any
) -> pd.DataFrame:
    regex = _compiled(pattern, case)
    if data is None:
        raise InputError("this REPL has no store and no context; write grep(pattern, data)")
    if filters:
        data = _filtered(data, filters)
    in_line = partial(snippet, width=width, within_line=True)
    if isinstance(data, str):
        return lines.grep_text(regex, data, file_name, in_line)
    if lines.is_folder(data):
        return lines.grep_folder(regex, data, in_line)
    if isinstance(data, dict) and {type(each) for each in data.values()} == {pd.DataFrame}:
        found = {name: grep(pattern, table, case, width) for name, table in data.items()}
        found = {name: rows for name, rows in found.items() if len(rows)} or found
        joined: pd.DataFrame = pd.concat(found, names=["table"])
        return joined.reset_index("table", allow_duplicates=True)
    frame = _as_frame(data)
    texts = row_texts(frame).reset_index(drop=True)
    if len(texts) > _ARROW_FROM_ROWS and isinstance(pattern, str) and _PLAIN.fullmatch(pattern):
        texts = texts[texts.str.contains(pattern.replace(r"\b", ""), case=case)]
    texts = texts.dropna()
    searched = enumerate(map(regex.search, texts.tolist()))
    snippets = {place: snippet(match, width) for place, match in searched if match}
    rows: pd.DataFrame = frame.iloc[texts.index.to_numpy()[np.array(list(snippets), int)]]
    return rows.assign(snippet=pd.array(list(snippets.values()), dtype="str"))


def with_view(
    found: pd.DataFrame, pattern: Any, case: bool, table: Any, around: Any, tokens: Any
) -> pd.DataFrame:
    """A grep's rows with their neighbours in `table`, set to print within `tokens`."""
    regex, around = _compiled(pattern, case), checked_around(around)
    return pages.remember(
        _with_neighbours(found, table, around) if around else found,
        pattern=[regex.pattern, regex.flags],
        around=around,
        tokens=None if tokens is None else checked_tokens(tokens),
    )


def with_marks(found: pd.DataFrame, ask: Callable[[list[str]], dict[str, str]]) -> pd.DataFrame:
    """With a column `marks`, if the host has any for these memories."""
    if not (len(found) and {*_PLACE} <= {*found} and found["id"].dtype == "str"):
        return found
    marks = ask(found["id"].tail(_MOST_MARKED).dropna().tolist())
    return found.assign(marks=found["id"].map(marks).fillna("")) if marks else found


def _with_neighbours(found: pd.DataFrame, table: Any, count: int) -> pd.DataFrame:
    """`found` with the `count` turns of `table` on each side of each row, in order of time."""
    if not (
        isinstance(table, pd.DataFrame) and all({*_PLACE} <= {*each} for each in (found, table))
    ):
        raise InputError(
            "around= needs whole memories. For text, raise width= or use read_lines(start, end)"
        )
    is_near = table["session_id"].isin(found["session_id"].dropna()) & ~table["id"].isin(
        found["id"]
    )
    rows = pd.concat([found.assign(hit=True), table[is_near].assign(hit=False)])
    rows = rows.sort_values(["session_id", "seq", "created_at"], kind="stable")
    session = pd.factorize(rows["session_id"])[0]
    places = pd.Series(np.arange(len(rows)))
    hits = places.where(rows["hit"].to_numpy()).groupby(session)
    reach = np.fmin(places - hits.ffill(), hits.bfill() - places)
    rows = rows[np.asarray(reach <= count)]
    began = rows.groupby("session_id")["created_at"].transform("min").to_numpy("M8[us]")
    began = np.where(np.isnat(began), rows["created_at"].to_numpy("M8[us]"), began)
    return rows.iloc[np.argsort(began, kind="stable")]


def row_texts(frame: pd.DataFrame) -> "pd.Series[str]":
    """Each row's text: its `content` or `text`, or else all of its values."""
    for name in ("content", "text"):
        if name in frame:
            return frame[name].astype("str")
    joined = (" ".join(map(str, row)) for row in frame.itertuples(index=False, name=None))
    return pd.Series(joined, index=frame.index, dtype="str")


def _filtered(frame: Any, criteria: dict[str, Any]) -> pd.DataFrame:
    if not (isinstance(frame, pd.DataFrame) and "user_id" in frame):
        raise InputError("filters need whole memories; filter other data with pandas first")
    user = criteria.get("user_id") or criteria.get("user") or ""
    mask = frame["user_id"].eq(user) if user else pd.Series(True, frame.index)
    for condition in _conditions(frame, Filters.parse(user, times.now(), **criteria)):
        mask &= condition.to_numpy(bool)
    return frame[mask]


def _conditions(frame: pd.DataFrame, filters: Filters) -> Iterator["pd.Series[Any]"]:
    for name, allowed in filters.choices.items():
        yield frame[name].isin(allowed)
    for column, compare, bound in (
        ("created_at", "ge", filters.since),
        ("created_at", "lt", filters.before),
        ("importance", "ge", filters.min_importance),
        ("importance", "le", filters.max_importance),
        ("trusted", "eq", filters.trusted),
        ("pinned", "eq", filters.pinned),
    ):
        if bound is not None:
            yield getattr(frame[column], compare)(bound)
    if filters.tags:
        yield frame["tags"].map(set(filters.tags).issubset)
    if wanted := filters.metadata.items():
        yield frame["metadata"].map(lambda own: all(own.get(k) == v for k, v in wanted))


def _compiled(pattern: Any, case: bool) -> re.Pattern[str]:
    if isinstance(pattern, re.Pattern):
        return pattern
    if not isinstance(pattern, str):
        raise InputError(f"the pattern comes first and is text, not a {type(pattern).__name__}")
    try:
        return re.compile(pattern, re.MULTILINE | (0 if case else re.IGNORECASE))
    except re.error as error:
        raise InputError(
            f"{pattern!r:.80} is no regular expression: {error}. For literal text, write "
            "grep(re.escape(text))."
        ) from None


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | Mapping):
        return pd.Series(data).map(str, na_action="ignore").to_frame("text")
    items = list(data)
    if items and all(isinstance(item, dict) for item in items):
        return pd.DataFrame(items)
    return pd.DataFrame({"text": list(map(str, items))})
