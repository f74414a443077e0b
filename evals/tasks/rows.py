"""Streams the rows of a JSON, JSON Lines, Parquet, CSV or TSV file, or of a folder of them."""

import csv
import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from rlm_memory.decoding import open_text
from rlm_memory.env.importing.items import LARGEST_VALUE, Problem
from rlm_memory.env.importing.json_values import document_values
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.repl.documents import reading
from rlm_memory.repl.wire.values import well_formed as well_formed

TABLES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv")
UNTRIED = "This reader follows the published format, and was never tested on the official file."
_LARGEST_FOLDER = 1 << 30
_HEAD = 65_536
_HEADER_WITHIN = 30


class InputRow(dict[str, Any]):
    """A record with its file and line, for error messages. Its names are in lower case."""

    place = ""

    def first(self, *names: str) -> Any:
        """The first of these fields that holds something, or None."""
        return next((self[name] for name in names if self.get(name) not in (None, "")), None)

    def need(self, *names: str) -> Any:
        if (value := self.first(*names)) is None:
            has = ", ".join(name for name in self if self.first(name) is not None) or "nothing"
            raise self.fault(f"it has no {' or '.join(map(repr, names))}. It has {has:.200}")
        return value

    def text(self, *names: str) -> str:
        value = self.need(*names)
        if not isinstance(value, str | int | float) or not str(value).strip():
            raise self.fault(f"{names[0]!r} must be text, not {value!r:.60}")
        return well_formed(str(value))

    def fault(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def shaped_as(self, data_set: str) -> AbstractContextManager[None]:
        return expecting(data_set, self.place)


@contextmanager
def expecting(data_set: str, place: object) -> Iterator[None]:
    """Turns the errors that data of another shape causes into one that names the format."""
    try:
        yield
    except InputError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        SyntaxError,
    ) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{place} is not in {data_set}'s format: {problem:.200}") from None


def text_in(record: Mapping[str, Any], name: str) -> str:
    """A field of a nested record, which may be empty. For use inside `expecting`."""
    if not isinstance(text := record[name], str):
        raise TypeError(f"{name!r} must be text, not {text!r:.40}")
    return well_formed(text)


def read_rows(path: Path, wanted: Collection[str], *, only: bool = False) -> Iterator[InputRow]:
    """A table's header is known by the `wanted` names. With `only`, no other column is needed."""
    for file in _files(path):
        suffix = file.suffix.lower()
        if suffix == ".parquet":
            records = _parquet(file, wanted if only else None)
        else:
            records = _table(file, wanted) if suffix in (".csv", ".tsv") else _json(file)
        for place, record in records:
            if not isinstance(record, dict):
                raise InputError(f"{file}, {place}: expected an object, not {record!r:.60}")
            row = InputRow({_name(name): _as_meant(value) for name, value in record.items()})
            row.place = f"{file}, {place}"
            yield row


def read_folder(folder: Path) -> dict[str, str]:
    """Its texts by path, as the REPL's `context` has them: without secrets or what git ignores."""
    documents = reading.read_folder(folder, _LARGEST_FOLDER).documents
    if not documents:
        raise InputError(f"{folder} holds no text files")
    return {path: document.text or "" for path, document in documents.items()}


def fingerprint(path: Path) -> str:
    """Changes with the contents of a file, or of any file in a folder."""
    if not path.exists():
        raise NotFoundError(f"{path} does not exist")
    total = hashlib.sha256()
    for file in visible_files(path) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        total.update(digest.digest())
    return (total if path.is_dir() else digest).hexdigest()


def visible_files(folder: Path) -> list[Path]:
    inside = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return sorted(folder / each for each in inside if not any(p[0] == "." for p in each.parts))


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as raw:
        try:
            stream = open_text(raw)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        with stream:
            yield stream


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := [file for file in visible_files(path) if file.suffix.lower() in TABLES]:
        return files
    raise InputError(f"{path} holds no file that ends in {', '.join(TABLES)}")


def _name(name: str) -> str:
    return "_".join(name.lower().split())


def _as_meant(value: Any) -> Any:
    """pandas saves a missing value as NaN, and the whole numbers of such a column as 12.0."""
    if isinstance(value, float):
        return None if math.isnan(value) else int(value) if value.is_integer() else value
    return value


def _json(file: Path) -> Iterator[tuple[str, Any]]:
    with opened(file) as stream:
        for value in document_values(stream):
            if isinstance(value, Problem):
                raise InputError(f"{file}, line {value.line}: {value.message}")
            yield f"line {value.line}", value.data


def _parquet(file: Path, wanted: Collection[str] | None) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as table:
            names = [n for n in table.schema_arrow.names if not wanted or _name(n) in wanted]
            # One row may hold a million tokens.
            batches = table.iter_batches(batch_size=16, columns=names or None)
            for number, record in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
                yield f"row {number}", record
    except pa.ArrowException as error:
        raise InputError(f"{file} is not Parquet: {error}") from None


def _table(file: Path, wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), LARGEST_VALUE))
    with opened(file) as stream:
        head = list(islice(stream, _HEADER_WITHIN))
        above, mark, names = _header(file, head, wanted)
        body = chain(head[above + 1 :], stream)
        lines = (line.rstrip("\x1a") for line in body)
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=mark != "\t")
        try:
            for raw in reader:
                place, cells = f"line {above + 1 + reader.line_num}", [c.strip() for c in raw]
                if any(cells[len(names) :]):
                    raise InputError(f"{file}, {place}: more cells than the header has names")
                if any(cells) and list(map(_name, cells)) != names:
                    yield place, dict(zip(names, cells, strict=False))
        except csv.Error as error:
            raise InputError(f"{file}, line {above + 1 + reader.line_num}: {error}") from None


def _header(file: Path, head: list[str], wanted: Collection[str]) -> tuple[int, str, list[str]]:
    for above, line in enumerate(head):
        for mark in ",;\t|":
            cells = next(csv.reader([line[:_HEAD]], delimiter=mark, skipinitialspace=True), [])
            if len({*map(_name, cells)} & {*wanted}) >= 2:
                return above, mark, list(map(_name, cells))
    raise InputError(f"{file} has no header with two of these columns: {', '.join(wanted)}")
