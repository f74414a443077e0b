"""A file or a folder as the values that a REPL is given."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError
from rlm_memory.repl.documents import files
from rlm_memory.repl.documents.document import Document, check_size

if TYPE_CHECKING:
    import pandas as pd

_CELLS_AS_TEXT = 500_000
_WEB_PAGES = (".html", ".htm", ".xhtml")


@dataclass
class Contents:
    documents: dict[str, Document] = field(default_factory=dict)
    """By path within the folder, in order, or by name for a single file."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """A path, and why all or a part of it was left out."""

    def add(self, name: str, document: Document) -> None:
        self.documents[name] = document
        self.skipped += [(name, reason) for reason in document.skipped]

    @property
    def tables(self) -> "dict[str, pd.DataFrame]":
        return {
            f"{path}/{name}" if name else path: table
            for path, document in self.documents.items()
            for name, table in document.tables.items()
        }


def read_file(path: Path, room: int) -> Contents:
    """`room` is about how many bytes the result may take."""
    check_size(path.stat().st_size, room)
    text = files.read_text(path)
    document = files.read_binary(path, room) if text is None else files.interpret(path, text, room)
    contents = Contents()
    contents.add(_printable(path.name), document)
    return contents


def read_folder(root: Path, room: int, home: Path | None = None) -> Contents:
    """Every document in it has a text. Nothing in `home` is read: it holds other users' memories.

    Text that does not fit is refused. Tables and documents get the room that it leaves.
    """
    from rlm_memory.repl.documents.folders import holds_a_key, repository_of, walk

    root, contents, texts = root.resolve(), Contents(), dict[Path, Any]()

    def skip(path: Path, reason: object) -> None:
        name = _printable(path.relative_to(root)) + "/" * path.is_dir()
        contents.skipped.append((name, str(getattr(reason, "strerror", reason))))

    for path, reason in walk(root, home):
        try:
            if reason:
                raise InputError(reason)
            texts[path] = files.read_text(path)
        except (InputError, OSError) as error:
            skip(path, error)
        else:
            check_size(0, room := room - len(texts[path] or ""))
    is_code = repository_of(root) is not None
    for path, text in texts.items():
        try:
            document = _document(path, text, room + len(text or ""), is_code)
            if holds_a_key(text or document.text or ""):
                raise InputError("it holds a private key")
        except (InputError, OSError) as error:
            skip(path, error)
        else:
            contents.add(_printable(path.relative_to(root)), document)
            room -= document.size - len(text or "")
    contents.skipped.sort(key=lambda entry: entry[0])
    return contents


def _document(path: Path, text: str | None, room: int, is_code: bool) -> Document:
    if text is None:
        document = files.read_binary(path, room)
    elif is_code and path.suffix.lower() in _WEB_PAGES:
        return Document(text)  # In a repository a page is source, whose markup is what matters.
    else:
        document = files.interpret(path, text, room)
    if document.text is None:
        parts = (_as_text(name, table, document) for name, table in document.tables.items())
        document.text = "\n".join(parts) if text is None else text
    return document


def _as_text(name: str, table: "pd.DataFrame", document: Document) -> str:
    """CSV, so that a search of the folder finds what is in its tables too."""
    shown = table.head(_CELLS_AS_TEXT // max(1, table.shape[1]))
    if len(shown) < len(table):
        document.skipped.append(
            f"the text has only the first {len(shown):,} rows of {name or 'the table'}; all "
            f"{len(table):,} are in `tables`"
        )
    labelled = table.index.names != [None]
    return (f"[table {name}]\n" if name else "") + shown.to_csv(index=labelled)


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")
