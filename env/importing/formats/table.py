"""CSV and TSV, as spreadsheets save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self, TextIO

from rlm_memory.env.exporting import unguarded
from rlm_memory.env.importing import items
from rlm_memory.env.importing.columns import Columns, normal
from rlm_memory.env.importing.formats.rows import RowReader, no_content
from rlm_memory.env.importing.items import Item, LeftOut, Problem, UnrecognisedError
from rlm_memory.env.importing.reading import Reading
from rlm_memory.memory import FIELDS

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30
_LONGEST_HEADER = 20_000
_UNNAMED = "column_"
_CUT_OFF = "the file is cut off here, in the middle of a row"


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    names: list[str]
    fields: dict[str, str]
    """From name to field, for the columns that hold one."""

    @cached_property
    def width(self) -> int:
        return sum(not name.startswith(_UNNAMED) for name in self.names)

    @cached_property
    def content(self) -> str:
        return next(name for name, field in self.fields.items() if field == "content")


def find_header(head: str, columns: Columns) -> Header | None:
    """The first line that names a content column. A lone `Notes` above a wider one is a title."""
    lone = None
    for number, line in enumerate(head.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], 1):
        splits = {mark: _names(_split(line[:_LONGEST_HEADER], mark)) for mark in _DELIMITERS}
        headers = [
            Header(number, mark, names, columns.plan(names))
            for mark, names in splits.items()
            if columns.has_content(names)
        ]
        best = max(headers, key=lambda each: (len(each.fields), len(each.names)), default=None)
        if best and best.width > 1:
            return best
        lone = lone or best
    return lone


def fits(head: str, header: Header) -> bool:
    """Whether the next line is as wide as `header`, which prose that says "note, date" is not."""
    below = (line for line in head.split("\n")[header.line :] if line.strip())
    first = next(below, "")[:_LONGEST_HEADER]
    return '"' in first or len(_split(first, header.delimiter)) == len(header.names)


def read(reading: Reading, head: str) -> Iterator[Item]:
    rows = RowReader(reading)
    header = find_header(head, rows.columns)
    if header is None:
        lines = [line[:_LONGEST_HEADER] for line in head.split("\n")[:_HEADER_WITHIN]]
        widest = max((_split(line, mark) for line in lines for mark in _DELIMITERS), key=len)
        rows.columns.check_chosen(widest)
        raise UnrecognisedError(no_content(widest))
    rows.columns.check_chosen(header.names)
    csv.field_size_limit(max(csv.field_size_limit(), items.LARGEST_VALUE))
    with reading.open() as stream:
        titles = [
            line for line in islice(stream, header.line - 1) if line.strip(_DELIMITERS + " \n")
        ]
        if titles:
            yield LeftOut("lines above a table's header", len(titles))
        stream.readline()
        for line, cells in _Cells(stream, header).rows():
            if isinstance(cells, Problem):
                yield cells
            elif (row := _row(cells, header)) is None:
                yield Problem(line, _too_wide(cells, header))
            elif _repeats_header(cells, header):
                yield LeftOut("repeated header rows")
            elif cells == ["```"]:
                yield LeftOut("the end of a Markdown fence")
            elif row:
                yield rows.record(row, line)


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _names(cells: list[str]) -> list[str]:
    """One distinct name a cell, so that no column hides another."""
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = normal(cell) or f"{_UNNAMED}{number}"
        names[f"{name}_{number}" if name in names else name] = None
    return list(names)


def _repeats_header(cells: list[str], header: Header) -> bool:
    short = len(cells[0]) < 100 and normal(cells[0]) == header.names[0] if cells else False
    return short and header.width > 1 and _names(cells) == header.names


def _row(cells: list[str], header: Header) -> dict[str, str] | None:
    """The cells that hold something, by name. None if there are more than the header names."""
    if len(header.names) == 1:
        cells = [
            header.delimiter.join(cells).rstrip(_DELIMITERS) if len(cells) > 1 else "".join(cells)
        ]
    if any(cell.strip() for cell in cells[len(header.names) :]):
        return None
    # Our own export, whose spaces are meant. That of format 1 lacks the last column.
    if tuple(header.names) in (FIELDS, FIELDS[:-1]):
        return {name: unguarded(cell) for name, cell in zip(FIELDS, cells, strict=False) if cell}
    row = {
        name: text
        for name, cell in zip(header.names, cells, strict=False)
        if (text := cell.strip())
    }
    return row and {header.content: ""} | row


def _too_wide(cells: list[str], header: Header) -> str:
    return (
        f"{len(cells)} cells, but the header has {len(header.names)}; "
        f"put quotes around a cell that holds {header.delimiter!r}"
    )


class _Cells:
    """Each row's cells with its first line. Keeps the lines of a row, to judge a stray quote."""

    def __init__(self, stream: TextIO, header: Header) -> None:
        self._stream, self._header = stream, header
        self._taken: list[str] = []
        self._returned: deque[str] = deque()

    def rows(self) -> Iterator[tuple[int, list[str] | Problem]]:
        delimiter, line, ragged = self._header.delimiter, self._header.line + 1, False
        lone = len(self._header.names) == 1
        reader = csv.reader(self, delimiter=delimiter, skipinitialspace=not lone, strict=True)
        while True:
            self._taken = []
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield line, self._recover(line, str(error))
            else:
                short = any(cells) and cells != ["```"] and len(cells) < self._header.width
                # One short row at the very end, with no line ending, was not written in full.
                if short and not ragged and not self._taken[-1].endswith("\n"):
                    yield line, Problem(line, _CUT_OFF, cut_off=True)
                else:
                    yield line, cells
                ragged |= short
            line += len(self._taken)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        """The next line for the CSV reader, which may ask again after the end."""
        if self._returned:
            line = self._returned.popleft()
        elif not (line := self._stream.readline(items.LARGEST_VALUE).removesuffix("\x1a")):
            raise StopIteration
        self._taken.append(line)
        return line

    def _recover(self, line: int, error: str) -> list[str] | Problem:
        delimiter, width = self._header.delimiter, len(self._header.names)
        first, *later = self._taken
        if delimiter == "\t" and first.count("\t") == width - 1:
            # Many programs never quote in TSV, so a quote there is just a character.
            self._returned.extendleft(reversed(later))
            self._taken = [first]
            return first.rstrip("\n").split("\t")
        if "end of data" not in error:
            if not later and re.search(rf'" +({re.escape(delimiter)}|$)', first):
                return _split(first, delimiter)
            return Problem(line, f"a stray quote ({error}); write a quote inside a cell as two")
        swallowed = any(each.count(delimiter) >= width - 1 for each in later)
        if swallowed or self._taken[-1].endswith("\n"):
            return Problem(line, "a quote opens here and is never closed")
        return Problem(line, _CUT_OFF, cut_off=True)
