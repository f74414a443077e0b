"""What a reader makes of one file, and the limit on its size."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

CELL_BYTES = 64
"""About what one cell of a table takes as a Python object, on its way to the worker."""

# Office files pack to about a tenth, and very regular sheets to a fiftieth.
_HIGHEST_RATIO, _ALWAYS_SAFE = 200, 4 << 20
_OLE = b"\xd0\xcf\x11\xe0"


@dataclass
class Document:
    text: str | None = None
    """None for a file that holds only tables."""
    tables: "dict[str, pd.DataFrame]" = field(default_factory=dict)
    """By their names in the file. The name is "" where the table is the whole file."""
    skipped: list[str] = field(default_factory=list)
    """Each part that was left out or left as text, and why."""

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes to hand over."""
        frames = self.tables.values()
        held = sum(int(each.memory_usage().sum()) + each.size * CELL_BYTES for each in frames)
        return len(self.text or "") + held


class TooLargeError(InputError):
    def __init__(self) -> None:
        super().__init__(
            "too large: a context may take half of repl.memory_mb; pass less, or raise that setting"
        )


def check_size(size: int, room: int) -> None:
    if size > room:
        raise TooLargeError


def check_ratio(unpacked: int, path: Path) -> None:
    if unpacked > max(_ALWAYS_SAFE, _HIGHEST_RATIO * path.stat().st_size):
        raise InputError(f"it would unpack to {unpacked >> 20:,} MB or more, as a zip bomb does")


def check_archive(path: Path, room: int) -> None:
    """Refuses an Office file by the sizes that it declares, past which `zipfile` never reads."""
    with path.open("rb") as file:
        if file.read(len(_OLE)) == _OLE:
            raise InputError("protected by a password, or in an old Office format; save it anew")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    check_ratio(sum(each.file_size for each in members), path)
    check_size(sum(each.file_size for each in members if "/media/" not in each.filename), room)
