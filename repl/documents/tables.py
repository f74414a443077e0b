"""Readers of the files that hold tables: CSV, XLSX, Parquet, SQLite and JSON."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from rlm_memory.env.sql.outside import read_only_tables
from rlm_memory.errors import InputError
from rlm_memory.repl.documents.cells import Row, to_frame
from rlm_memory.repl.documents.document import CELL_BYTES, Document, check_archive, check_size

_DELIMITERS = ",;\t|"
_SAMPLE_CHARS, _SAMPLE_ROWS = 1 << 16, 50
_BATCH_ROWS = 2_048
_FORMULA_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def read_csv(text: str, room: int) -> Document:
    text = text.removesuffix("\x1a")
    if text.startswith("```"):  # Pasted from a chat.
        text = text.partition("\n")[2].rstrip().removesuffix("```")
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):  # Excel's own convention.
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _regularity(text, each))
    check_size(len(text) + (text.count(delimiter) + text.count("\n")) * CELL_BYTES, room)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        rows = _rows(text, delimiter, csv.QUOTE_MINIMAL)
    except InputError:
        if delimiter != "\t":
            raise
        rows = _rows(text, delimiter, csv.QUOTE_NONE)  # Many programs never quote in TSV.
    _check_widths(rows, delimiter)
    # Semicolons are what a spreadsheet writes where the comma is the decimal mark.
    frame, skipped = to_frame(rows, None if delimiter == ";" else ".")
    if not len(frame.columns):
        raise InputError("it has no rows")
    return Document(tables={"": frame}, skipped=skipped)


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows split into the same number of cells, and that number."""
    sample = io.StringIO(text[:_SAMPLE_CHARS], newline="")
    rows = islice(csv.reader(sample, delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS)
    counts = Counter(map(len, rows))
    # Only split rows count if most are, since one column of prose has a comma here and there.
    split = [(count, width) for width, count in counts.items() if width > 1 and count >= counts[1]]
    return max(split, default=(0, 1))


def _rows(text: str, delimiter: str, quoting: Any) -> list[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows: list[Row] = []
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise InputError(f"row {len(rows) + 1:,} has a stray quote ({error})") from None
    return rows


def _check_widths(rows: list[Row], delimiter: str) -> None:
    """An unquoted delimiter would move the rest of its row into the wrong columns."""
    widths = Counter(len(row) for row in rows if row)
    usual = max(widths, key=widths.__getitem__, default=0)
    usual = max([usual, *(len(row) for row in rows[:1])])
    for number, row in enumerate(rows, 1):
        if len(row) > usual and any(row[usual:]):
            raise InputError(
                f"row {number:,} has {len(row)} cells and most have {usual}; put quotes around a "
                f"cell that holds {delimiter!r}"
            )


def read_workbook(path: Path, room: int) -> Document:
    """A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    check_archive(path, room)
    document = Document()
    with (
        warnings.catch_warnings(action="ignore"),  # About styles and extensions, never values.
        closing(load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        for sheet in book.worksheets:
            errors: list[str] = []
            frame, skipped = to_frame(list(_sheet_rows(sheet, room - document.size, errors)), None)
            if errors:
                skipped.append(
                    f"cells with an error such as {errors[0]} are empty: {len(errors):,}"
                )
            if len(frame.columns):
                document.tables[sheet.title] = frame
            if count := _formulas_without_values(sheet):
                skipped.append(f"formulas saved without a value are empty: {count:,}")
            document.skipped += [f"sheet {sheet.title!r}: {each}" for each in skipped]
    if not document.tables:
        raise InputError("; ".join(document.skipped) or "every sheet is empty")
    if len(document.tables) == 1:
        document.tables = {"": document.tables.popitem()[1]}
    return document


def _sheet_rows(sheet: Any, room: int, errors: list[str]) -> Iterator[Row]:
    sheet.reset_dimensions()  # Programs declare wrong ones, both too small and vast.
    rows = widest = 0
    for row in sheet.iter_rows(values_only=True):
        errors += (cell for cell in row if cell in _FORMULA_ERRORS)
        cells = ["" if cell is None or cell in _FORMULA_ERRORS else cell for cell in row]
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            rows, widest = rows + 1, max(widest, len(cells))
            check_size(rows * widest * CELL_BYTES, room)
            yield cells


def _formulas_without_values(sheet: Any) -> int:
    """Libraries save a formula without computing it, and openpyxl reads that as an empty cell."""
    with sheet._get_source() as source:
        return len(re.findall(rb"</f>(?:<v ?/>|<v></v>)?</c>", source.read()))


def read_parquet(path: Path, room: int) -> Document:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        size = file.metadata.num_rows * file.metadata.num_columns * CELL_BYTES
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_size(size + sum(group.total_byte_size for group in groups), room)
        batches = []
        for batch in file.iter_batches(_BATCH_ROWS):  # Repeated values grow only when decoded.
            batches.append(batch)
            check_size(size := size + batch.nbytes, room)
        return Document(tables={"": pa.Table.from_batches(batches, file.schema_arrow).to_pandas()})


def read_database(path: Path, room: int) -> Document:
    document = Document()
    with read_only_tables(path) as (tables, document.skipped):
        for name, columns, rows in tables:
            held = []
            for row in rows:
                room -= sum(CELL_BYTES + (len(c) if type(c) in (str, bytes) else 0) for c in row)
                check_size(0, room)
                held.append(row)
            frame = pd.DataFrame(held, columns=columns, dtype=object)
            document.tables[name] = pd.DataFrame({k: _exact(v) for k, v in frame.items()})
    if not document.tables:
        raise InputError("the database has no tables")
    return document


def _exact(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """pandas would make floats of integers with a gap, and long ids would lose digits."""
    if column.hasnans and pd.api.types.infer_dtype(column) == "integer":
        with suppress(OverflowError, TypeError):
            return column.astype("Int64")
        return column
    return column.infer_objects()


def read_json(text: str, room: int) -> Document:
    """The text itself, and as tables any lists of records at its top or just below."""
    check_size(len(text) + text.count(",") * CELL_BYTES, room)
    try:
        value = json.loads(text)
    except ValueError:
        try:
            value = [json.loads(line) for line in text.split("\n") if line.strip()]
        except ValueError:  # Many a settings file has comments, and is still good as text.
            return Document(text)
    document = Document(text)
    for name, records in value.items() if isinstance(value, dict) else [("", value)]:
        if isinstance(records, list) and records and all(type(each) is dict for each in records):
            keys = dict.fromkeys(key for each in records for key in each)
            check_size(document.size + len(keys) * len(records) * CELL_BYTES, room)
            columns = {k: pd.Series([each.get(k) for each in records], dtype=object) for k in keys}
            document.tables[name] = pd.DataFrame({k: _exact(v) for k, v in columns.items()})
    return document
