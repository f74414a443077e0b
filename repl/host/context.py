"""What the caller passes as `context`, ready for a worker. A path is read here, on the host."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.progress import progress
from rlm_memory.repl.documents.reading import Contents, read_file, read_folder
from rlm_memory.repl.wire.values import encode, tagged
from rlm_memory.settings import Settings
from rlm_memory.text import shorten

_NAMED, _LONGEST_ENTRY = 4, 140


@dataclass(frozen=True)
class EncodedContext:
    tree: Any = None
    """In the form of `values.encode`. With `has_tables`, a pair of the context and those."""
    has_tables: bool = False
    file_name: str = ""
    skipped: list[tuple[str, str]] = field(default_factory=list)

    def setup(self) -> dict[str, Any]:
        """What the worker needs to know of it, besides the tree."""
        return {name: value for name, value in vars(self).items() if name != "tree"}

    def notice(self) -> str:
        """One line on what was left out, or "". The rarest reasons come first."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.skipped:
            by_reason.setdefault(reason, []).append(path)
        entries = [
            f"{paths[0]}{f' and {len(paths) - 1:,} more' * (len(paths) > 1)} ({reason})"
            for reason, paths in sorted(by_reason.items(), key=lambda group: len(group[1]))
        ]
        named = [shorten(entry, _LONGEST_ENTRY) for entry in entries[:_NAMED]]
        named += ["and others"] * (len(entries) > _NAMED)
        return f"not read, or read in part: {'; '.join(named)}" if named else ""


def encode_context(context: Any, settings: Settings) -> EncodedContext:
    if not isinstance(context, os.PathLike):
        try:
            return EncodedContext(encode(context))
        except (TypeError, RecursionError) as error:
            raise InputError(f"context: {error}") from None
    path, room = Path(context).expanduser(), (settings.repl.memory_mb << 20) // 2
    try:
        with progress("Reading the context"):
            if path.is_dir():
                return _folder(read_folder(path, room, settings.home))
            return _file(read_file(path, room))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _file(contents: Contents) -> EncodedContext:
    [(name, document)] = contents.documents.items()
    if document.text is not None:
        return _with_tables(document.text, contents, name)
    tables = encode(document.tables.get("", document.tables), str)
    return EncodedContext(tables, False, name, contents.skipped)


def _folder(contents: Contents) -> EncodedContext:
    """A frame of `path` and `text`, spelled out so that the host need not import pandas."""
    texts = [document.text for document in contents.documents.values()]
    index = [[None, ["int64", list(range(len(texts)))]]]
    columns = [["str", list(contents.documents)], ["str", texts]]
    return _with_tables(tagged("frame", [index, ["path", "text"], columns]), contents, "")


def _with_tables(tree: Any, contents: Contents, name: str) -> EncodedContext:
    tables = contents.tables
    tree = [tree, encode(tables, str)] if tables else tree
    return EncodedContext(tree, bool(tables), name, contents.skipped)
