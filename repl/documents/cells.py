"""Rows of cells, as people lay them out in a spreadsheet, made into a DataFrame.

A column gets a type only if every value fits it and can be read in only one way. Otherwise it
stays text, so that nothing is lost or guessed.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import pandas as pd

Row = Sequence[Any]

_HEADER_WITHIN = 30
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", r"\n")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")
_SAMPLE = 1_000
_SPACERS = " '’\u00a0\u202f"
# A leading zero or plus marks a code or a phone number, and longer integers do not fit 64 bits.
_NUMBER = (
    r"-?(?:(?:0|[1-9][0-9]{{0,17}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}}){{1,5}})"
    r"(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"
)
_GROUPS = {".": f",{_SPACERS}", ",": f".{_SPACERS}"}
"""From a decimal mark to what may separate the thousands beside it."""
_TIME = r"(?:[ T][0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AP]M)?)?"
_YEAR_FIRST = rf"[0-9]{{4}}[-/][0-9]{{2}}[-/][0-9]{{2}}{_TIME}(?:Z|[-+][0-9]{{2}}:?[0-9]{{2}})?"
_YEAR_LAST = rf"[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.][0-9]{{4}}{_TIME}"
_MONTH_NAMED = r"(?:[0-9]{1,2}[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} [0-9]{1,2}, )[0-9]{4}"


class _AmbiguousError(Exception):
    """A column looks like numbers or dates, but cannot be read as such without a guess."""


def to_frame(rows: Sequence[Row], decimal: str | None = ".") -> tuple[pd.DataFrame, list[str]]:
    """The table, and what was left out of it. An empty cell is "".

    `decimal` is the mark to assume where no value shows which it is, or None to assume neither.
    """
    rows = [row for row in rows if row.count("") < len(row)]
    if not rows:
        return pd.DataFrame(), []
    start = _header_row(rows)
    header, body = rows[start], [row for row in rows[start + 1 :] if row != rows[start]]
    skipped = [f"above the header: {_shown(rows[:start])}"] if start else []
    if all(_is_value(cell) for cell in header if cell != ""):
        header, body = [], list(rows[start:])
    elif len(body) < len(rows) - start - 1:
        skipped.append(f"rows that repeat the header: {len(rows) - start - 1 - len(body):,}")
    if len(body) > 2 and _is_total(body[-1]):
        skipped.append(f"the last row, a total: {_shown([body.pop()])}")
    columns = _columns(header, body)
    texts = {name: _values(column) for name, column in columns.items()}
    marks = {name: _decimal_marks(each) for name, each in texts.items()}
    shown = {each[0] for each in marks.values() if len(each) == 1}
    decimal = shown.pop() if len(shown) == 1 else decimal
    for name, column in columns.items():
        try:
            columns[name] = _typed(column, texts[name], marks[name], decimal)
        except _AmbiguousError as error:
            skipped.append(f"column {name!r:.60} is left as text: {error}")
    return pd.DataFrame(columns), skipped


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _header_row(rows: Sequence[Row]) -> int:
    """The first row that is about as full as most. Titles and notes above it are shorter."""
    widths = [_filled(row) for row in rows[:_HEADER_WITHIN]]
    usual = max(Counter(widths).items(), key=lambda pair: (pair[1], pair[0]))[0]
    last = max(_last_filled(row) for row in rows[:_HEADER_WITHIN] if _filled(row) == usual)
    # A header may leave columns unnamed, as pandas does with its index, but it reaches the last.
    return next(
        place
        for place, (row, width) in enumerate(zip(rows, widths, strict=False))
        if width >= usual - (usual > 3) or _last_filled(row) >= last
    )


def _last_filled(row: Row) -> int:
    return max(place for place, cell in enumerate(row) if cell != "")


def _is_value(cell: Any) -> bool:
    """Whether a cell is a number that is no year, and so hardly a column's name."""
    text = str(cell)
    return bool(re.fullmatch(r"-?[0-9.,]+", text)) and not re.fullmatch(r"(19|20)\d\d", text)


def _is_total(row: Row) -> bool:
    label, *rest = (str(cell).strip() for cell in row if cell != "")
    return bool(_TOTAL.fullmatch(label) and rest) and not any(each.isalpha() for each in rest)


def _shown(rows: Sequence[Row]) -> str:
    return repr(" ".join(str(cell) for row in rows for cell in row if cell != "")[:300])


def _columns(header: Row, body: list[Row]) -> "dict[str, pd.Series[Any]]":
    columns: dict[str, pd.Series[Any]] = {}
    for number, (title, *cells) in enumerate(zip_longest(header, *body, fillvalue=""), 1):
        name = " ".join(str(title).split())
        if not name and cells.count("") == len(cells):
            continue
        name = name or f"column_{number}"
        while name in columns:
            name = f"{name}_{number}"
        column = pd.Series(cells, dtype=object)
        columns[name] = column.mask(column == "").infer_objects()
    return columns


def _values(column: "pd.Series[Any]") -> "pd.Series[str]":
    """The texts of a column that has no type yet, without the words for a missing value."""
    if column.dtype.kind != "O":
        return pd.Series(dtype="str")
    texts = column.dropna().astype("str").str.strip()
    if not texts.str.isascii().all() and texts.str.match("[０-９－]").any():
        texts = texts.str.translate(_FULL_WIDTH)
    return texts[(texts != "") & ~texts.str.lower().isin(_MISSING)]


def _all_match(texts: "pd.Series[str]", pattern: str) -> bool:
    return len(texts) > 0 and all(each.str.fullmatch(pattern).all() for each in (texts[:9], texts))


def _decimal_marks(texts: "pd.Series[str]") -> list[str]:
    """Those with which every value reads as a number."""
    return [
        mark
        for mark, group in _GROUPS.items()
        if _all_match(texts, _NUMBER.format(mark=mark, group=group))
    ]


def _typed(
    column: "pd.Series[Any]", texts: "pd.Series[str]", marks: list[str], decimal: str | None
) -> "pd.Series[Any]":
    if marks:
        typed = _numbers(texts, marks, decimal)
    elif _all_match(texts, "(?i:true|false)"):
        typed = (texts.str.lower() == "true").astype("boolean")
    elif (dates := _dates(texts)) is not None:
        typed = dates
    else:
        _check_for_stray_text(texts)
        return column.str.strip() if column.dtype == "str" else column
    if typed.dtype.kind == "i" and len(typed) < len(column):
        typed = typed.astype("Int64")  # As floats, long ids would lose digits.
    return typed.reindex(column.index)


def _check_for_stray_text(texts: "pd.Series[str]") -> None:
    """Adding up a column of numbers that is text for one cell's sake would join them instead."""
    number = r"-?[0-9][0-9.,]*"
    mostly = texts[:_SAMPLE].str.fullmatch(number).mean() > 0.7
    if mostly and len(stray := texts[~texts.str.fullmatch(number)]):
        raise _AmbiguousError(f"most values are numbers, but not {stray.iloc[0]!r:.60}")


def _numbers(texts: "pd.Series[str]", marks: list[str], decimal: str | None) -> "pd.Series[Any]":
    mark = marks[0]
    if len(marks) > 1 and len(marked := texts[texts.str.contains("[.,]")]):
        if decimal is None:
            raise _AmbiguousError(f"the mark in {marked.iloc[0]} may be for decimals or thousands")
        mark = decimal
    plain = texts.str.replace(f"[{_GROUPS[mark]}]", "", regex=True).str.replace(mark, ".")
    return plain.astype(float if plain.str.contains("[.eE]").any() else "int64")


def _dates(texts: "pd.Series[str]") -> "pd.Series[Any] | None":
    with suppress(ValueError):  # No such day, or several offsets from UTC.
        if _all_match(texts, _YEAR_FIRST):
            return pd.to_datetime(texts, format="ISO8601")
        if _all_match(texts, _MONTH_NAMED):
            return pd.to_datetime(texts, format="mixed")
        if _all_match(texts, _YEAR_LAST):
            parts = texts.drop_duplicates().str.extract(r"(\d+)\D(\d+)").astype(int)
            day_first, month_first = (parts > 12).any()
            day_first |= not month_first and "." in texts.iloc[0][:3]
            if day_first == month_first:
                raise _AmbiguousError(f"in {texts.iloc[0]}, the day or the month may come first")
            return pd.to_datetime(texts, format="mixed", dayfirst=bool(day_first))
    return None
