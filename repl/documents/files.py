"""Chooses the reader for a file, and turns whatever goes wrong in it into a reason."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from rlm_memory.decoding import NotTextError, decode
from rlm_memory.errors import InputError
from rlm_memory.repl.documents.document import Document, check_size

# Readers are named and not imported, since plain text should not wait for pandas.
_OF_TEXT = {
    ".csv": "tables.read_csv",
    ".tsv": "tables.read_csv",
    ".json": "tables.read_json",
    ".jsonl": "tables.read_json",
    ".ndjson": "tables.read_json",
    ".html": "prose.read_html",
    ".htm": "prose.read_html",
    ".xhtml": "prose.read_html",
    ".ipynb": "prose.read_notebook",
}
_OF_ARCHIVES = {
    ".docx": "prose.read_docx",
    ".xlsx": "tables.read_workbook",
    ".xlsm": "tables.read_workbook",
}
_BY_SIGNATURE = {
    b"%PDF-": "prose.read_pdf",
    b"PAR1\x15": "tables.read_parquet",
    b"SQLite format 3\0": "tables.read_database",
}
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".pages"), "DOCX"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "XLSX"),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".epub"), "PDF"),
}
_HEAD = 8_192


def read_text(path: Path) -> str | None:
    """A text file's text, or None for one of the binary formats. Refuses any other file."""
    if _binary_reader(path):
        return None
    try:
        return decode(path.read_bytes(), refuse_binary=True)
    except NotTextError:
        if better := _SAVE_AS.get(path.suffix.lower()):
            raise InputError(f"this format is not read; save it as {better}") from None
        raise InputError("not a text file, nor a format that is read") from None


def read_binary(path: Path, room: int) -> Document:
    """A file for which `read_text` gave None."""
    return _run(_binary_reader(path) or "", path, room)


def interpret(path: Path, text: str, room: int) -> Document:
    """What a text file holds by its format. If that cannot be read, it is still good as text."""
    if (suffix := path.suffix.lower()) in (".pdf", ".parquet", *_OF_ARCHIVES):
        return Document(
            text, skipped=[f"left as plain text: it is empty, or no real {suffix} file"]
        )
    if not (reader := _OF_TEXT.get(suffix)):
        return Document(text)
    try:
        return _run(reader, text, room)
    except InputError as error:
        return Document(text, skipped=[f"left as plain text: {error}"])


def _binary_reader(path: Path) -> str | None:
    if not path.is_file():  # A pipe can be read only once.
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD)
    suffix = path.suffix.lower()
    if suffix == ".pdf" and b"%PDF-" in head:  # Viewers allow other bytes before it.
        head = b"%PDF-"
    if head.startswith((b"PK", b"\xd0\xcf")) and suffix in _OF_ARCHIVES:
        return _OF_ARCHIVES[suffix]
    return next((name for mark, name in _BY_SIGNATURE.items() if head.startswith(mark)), None)


def _run(reader: str, source: Path | str, room: int) -> Document:
    module, name = reader.split(".")
    read: Callable[[Any, int], Document] = getattr(import_module(f"{__package__}.{module}"), name)
    try:
        document = read(source, room)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading it needs {error.name}: pip install 'rlm-memory[documents]'"
        ) from None
    except Exception as error:  # noqa: BLE001 - a parser may raise anything on a damaged file.
        raise InputError(f"damaged or cut off ({type(error).__name__}: {error!s:.200})") from None
    check_size(document.size, room)
    return document
