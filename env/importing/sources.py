"""The files behind the paths that the user gave: plain, in folders, in zips, or piped in."""

import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TextIO

from rlm_memory.decoding import NotTextError, open_text
from rlm_memory.env.importing import items
from rlm_memory.env.importing.layout import (
    A_ZIP,
    VAULT_MARKER,
    Layout,
    is_journal,
    template_folders,
)
from rlm_memory.errors import InputError

_EXPORTED = re.compile(
    r"(.*/)?(conversations(-\d+)?|memories|projects|(conversations|memories|projects)/[^/]+)\.json"
    r"|_chat\.txt|[^/]*WhatsApp[^/]*\.txt"
)
_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")


@dataclass
class Source:
    name: str
    """As messages show it."""
    path: PurePosixPath
    """In full, for the formats that give meaning to folders."""
    size: int
    modified: datetime | None
    open: Callable[[], IO[bytes]]
    named: bool = False
    """The user named this very file, so it must be readable."""
    uploaded: bool = False
    """It came from another machine, so no path in it or of it may be looked up here."""
    vault_path: PurePosixPath | None = None
    """Its path inside a ClawVault vault."""
    is_repository: bool = False
    """It stands for the commits of the repository at `path`, and is no file."""
    among_templates: bool = False
    in_outline: bool = False
    """It is a page or a journal of a Logseq graph."""
    block_texts: dict[str, str] = field(default_factory=dict, repr=False)
    """Shared with its neighbours: the words of the graph's blocks by id, once they are needed."""
    neighbours: Mapping[PurePosixPath, "Source"] = field(default_factory=dict, repr=False)
    """The files found along with it, by path."""
    passed_over: str | None = None
    """Why it is not read, if it is not."""
    position: Callable[[], int] = int
    """How many bytes have been read."""

    @property
    def label(self) -> str:
        """The path as text that can be stored, whatever bytes its name holds."""
        return os.fsencode(self.path).decode("utf-8", "backslashreplace")

    @contextmanager
    def text(self, encoding: str | None = None) -> Iterator[TextIO]:
        """The file as text, with every line ending as LF."""
        with self.open() as raw:
            try:
                stream = open_text(raw, encoding)
            except NotTextError as error:
                raise items.UnrecognisedError(str(error)) from None
            self.position = lambda: self.size if raw.closed else raw.tell()
            with stream:
                yield stream


@dataclass(frozen=True)
class Upload:
    """Stands for a path: a file that came from another machine, known only by its name there."""

    name: str
    stream: IO[bytes]

    def __fspath__(self) -> str:
        return self.name

    __str__ = __fspath__


def find_sources(
    given: str | os.PathLike[str], home: Path, stack: ExitStack, format: str | None = None
) -> list[Source]:
    """The files at `given`, readable until `stack` closes, and a repository's commits."""
    if isinstance(given, Upload):
        return _named(replace(_piped(given.name, given.stream, stack), uploaded=True), stack)
    name = os.fspath(given)
    path = Path(name).expanduser()
    history = _history(path) if name and format in (None, "git") else []
    if format == "git":
        if not history:
            raise InputError(f"{name}: not the top folder of a git repository")
        return history
    if name == "-":
        source = _piped("standard input", sys.stdin.buffer, stack)
    elif not name or not path.exists():
        raise InputError(f"{name or repr(name)}: no such file or folder")
    elif path.is_dir():
        found = folder_sources(path, home)
        files = [each for source in found for each in _export_members(source, stack) or [source]]
        return files + history
    elif path.is_file():
        source = _file(path)
        source.vault_path = _vault_path(path.absolute())
        source.in_outline = is_journal(source.path)
    else:
        source = _piped(name, stack.enter_context(path.open("rb")), stack)
    return _named(source, stack)


def _named(source: Source, stack: ExitStack) -> list[Source]:
    source.named = True
    with source.open() as raw:
        zipped = raw.read(4) in _ZIP_MARKS
    return _zip_sources(source, stack) if zipped else [source]


def folder_sources(folder: Path, home: Path) -> list[Source]:
    """The store's own `home` is left out, since a workspace may well contain it."""
    root, home, sources = folder.resolve(), home.resolve(), []
    for parent, folders, files in os.walk(folder, onerror=_raise):
        folders[:] = [
            name for name in folders if _is_searched(name) and Path(parent, name).resolve() != home
        ]
        for path in (Path(parent, name) for name in files):
            if path.is_file():
                sources.append(_file(path))
                if path.is_symlink() and not path.resolve().is_relative_to(root):
                    sources[-1].passed_over = "a link that leaves the folder"
    above = [each for each in root.parents if os.path.isfile(each / VAULT_MARKER)]
    start = PurePosixPath(os.path.abspath(folder))
    markers = [PurePosixPath(each / VAULT_MARKER) for each in above]
    return _laid_out(sources, start, markers, list(template_folders(start)))


def _history(folder: Path) -> list[Source]:
    if not os.path.exists(folder / ".git"):
        return []
    return [replace(_file(folder), size=0, is_repository=True)]


def _export_members(source: Source, stack: ExitStack) -> list[Source]:
    """The files of a zip in a folder, if it is a chat's export. Others may hold anything at all."""
    if source.passed_over != A_ZIP:
        return []
    try:
        with source.open() as raw, zipfile.ZipFile(raw) as archive:
            is_export = any(map(_EXPORTED.fullmatch, archive.namelist()))
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        source.passed_over = "a damaged or unfinished zip"
        return []
    return _zip_sources(source, stack) if is_export else []


def _is_searched(folder: str) -> bool:
    hidden = folder.startswith(".") and folder not in (".", "..", ".clawvault")
    return not hidden and folder not in ("node_modules", "__MACOSX", "__pycache__")


def _raise(error: OSError) -> None:
    raise error


def _laid_out(
    sources: list[Source],
    root: PurePosixPath,
    markers: list[PurePosixPath],
    templates: list[PurePosixPath],
) -> list[Source]:
    layout = Layout([*markers, *(source.path for source in sources)], root, templates)
    block_texts: dict[str, str] = {}
    by_path = {source.path: source for source in sources}
    for source in sources:
        source.neighbours, source.block_texts = by_path, block_texts
        source.among_templates = layout.among_templates(source.path)
        source.in_outline = layout.in_outline(source.path)
        source.vault_path = layout.vault_path(source.path)
        source.passed_over = source.passed_over or layout.reason_to_pass(source.path)
    return sorted(sources, key=_reading_order)


def _reading_order(source: Source) -> tuple[bool, bool, list[str]]:
    """By name with numbers in order, but in a vault the originals come before their copies."""
    inside = source.vault_path.parts if source.vault_path else ()
    names = [re.sub(r"\d+", lambda n: n[0].zfill(12), part) for part in source.path.parts]
    return inside[:2] != ("ledger", "raw"), inside[:1] != ("ledger",), names


def _file(path: Path) -> Source:
    status = path.stat()
    return Source(
        name=os.fsencode(path).decode("utf-8", "replace"),
        path=PurePosixPath(os.path.abspath(path)),
        size=status.st_size,
        modified=datetime.fromtimestamp(status.st_mtime, UTC),
        open=lambda: path.open("rb"),
    )


def _vault_path(path: Path) -> PurePosixPath | None:
    vaults = (each for each in path.parents if os.path.isfile(each / VAULT_MARKER))
    return next((PurePosixPath(path.relative_to(vault)) for vault in vaults), None)


def _piped(name: str, stream: IO[bytes], stack: ExitStack) -> Source:
    """A pipe can be read only once, and detection reads a file's start twice."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rlm-memory-"))
    copy = Path(folder, "input")
    with copy.open("wb") as target:
        shutil.copyfileobj(stream, target)
    return Source(name, PurePosixPath(name), copy.stat().st_size, None, lambda: copy.open("rb"))


def _zip_sources(source: Source, stack: ExitStack) -> list[Source]:
    """Members are read in place. Nothing is unpacked, so a member's name can reach no file."""
    try:
        archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(source.open())))
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError(f"{source.name}: a damaged or unfinished zip ({error})") from None
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    if len(members) > items.MOST_ZIP_MEMBERS:
        raise InputError(f"{source.name}: over the limit of {items.MOST_ZIP_MEMBERS:,} files")
    if any(member.filename == "[Content_Types].xml" for member in members):
        raise InputError(f"{source.name}: an Office document; save it as CSV or text first")
    sources = [
        Source(
            name=f"{source.name}/{member.filename}",
            path=source.path / member.filename.lstrip("/"),
            size=member.file_size,
            modified=source.modified,
            open=partial(archive.open, member),
            uploaded=source.uploaded,
        )
        for member in members
        if all(map(_is_searched, PurePosixPath(member.filename).parts[:-1]))
    ]
    sources = _laid_out(sources, source.path, [], [])
    _check_expansion(source, sum(each.size for each in sources if not each.passed_over))
    return sources


def _check_expansion(source: Source, expanded: int) -> None:
    """The declared sizes can be trusted: `zipfile` never reads a member past its own."""
    allowed = max(items.ZIP_RATIO_APPLIES_FROM, source.size * items.HIGHEST_ZIP_RATIO)
    if expanded > min(allowed, items.LARGEST_ZIP_EXPANSION):
        raise InputError(
            f"{source.name}: expands to {expanded // items.MEGABYTE:,} MB, over the limit of "
            f"{items.HIGHEST_ZIP_RATIO} times its size or "
            f"{items.LARGEST_ZIP_EXPANSION // items.MEGABYTE:,} MB. If you trust it, unpack it "
            "and import the folder"
        )
