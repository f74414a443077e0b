"""The files behind the paths that the user gave: plain, in folders, in zips, or piped in."""

import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TextIO

from rlm_memory.decoding import NotTextError, open_text
from rlm_memory.env.importing import items
from rlm_memory.env.importing.shapes import as_dict, as_text
from rlm_memory.errors import InputError

_VAULT_MARKER = ".clawvault.json"

_READABLE = re.compile(
    r"\.(md|markdown|txt|text|json|jsonl|ndjson|csv|tsv|jsonl\.(reset|deleted)\..+)$", re.IGNORECASE
)
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_ACCOUNT_FILES = {
    "user.json",
    "users.json",
    "login_history.json",
    "user_settings.json",
    "message_feedback.json",
    "model_comparisons.json",
    "shared_conversations.json",
    "export_manifest.json",
}
_INSTRUCTIONS = {"AGENTS", "SOUL", "TOOLS", "IDENTITY", "HEARTBEAT", "BOOT", "BOOTSTRAP"}
_SESSION_SIDE_FILE = re.compile(r"sessions\.json|.*\.(trajectory|checkpoint)[.-].*json.*")
_VAULT_FURNITURE = re.compile(r"templates/.*|README\.md|inbox/welcome\.md|(.*/)?graph-index\.json")
_VAULT_STATE = re.compile(r"\.clawvault/(facts\.jsonl|last-checkpoint\.json|checkpoints/.*\.json)")

_TEMPLATES = re.compile(r"[\d\W_]*templates?", re.IGNORECASE)
# Where Obsidian and its Templater plugin keep the name of their folder of templates.
_TEMPLATE_SETTINGS = {
    ".obsidian/templates.json": "folder",
    ".obsidian/plugins/templater-obsidian/data.json": "templates_folder",
}
_JOURNAL = re.compile(r"\d{4}_\d\d_\d\d\.md")

_EXPORTED = re.compile(
    r"(.*/)?(conversations(-\d+)?|memories|projects|(conversations|memories|projects)/[^/]+)\.json"
    r"|_chat\.txt|[^/]*WhatsApp[^/]*\.txt"
)
_A_ZIP = "a zip, which is read if you name it"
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
    vault_path: PurePosixPath | None = None
    """Its path inside a ClawVault vault."""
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


def find_sources(given: str | os.PathLike[str], home: Path, stack: ExitStack) -> list[Source]:
    """The files at `given`, readable until `stack` closes."""
    name = os.fspath(given)
    path = Path(name).expanduser()
    if name == "-":
        source = _piped("standard input", sys.stdin.buffer, stack)
    elif not name or not path.exists():
        raise InputError(f"{name or repr(name)}: no such file or folder")
    elif path.is_dir():
        found = folder_sources(path, home)
        return [each for source in found for each in _export_members(source, stack) or [source]]
    elif path.is_file():
        source = _file(path)
        source.vault_path = _vault_path(path.absolute())
        source.in_outline = _is_journal(source.path)
    else:
        source = _piped(name, stack.enter_context(path.open("rb")), stack)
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
    above = [each for each in root.parents if os.path.isfile(each / _VAULT_MARKER)]
    start = PurePosixPath(os.path.abspath(folder))
    markers = [PurePosixPath(each / _VAULT_MARKER) for each in above]
    return _laid_out(sources, start, markers, list(_template_folders(start)))


def _template_folders(vault: PurePosixPath) -> Iterator[PurePosixPath]:
    for name, setting in _TEMPLATE_SETTINGS.items():
        with suppress(OSError, ValueError):
            chosen = as_dict(json.loads(Path(vault, name).read_bytes())).get(setting)
            if inside := as_text(chosen).strip("/"):
                yield vault / inside


def _is_journal(path: PurePosixPath) -> bool:
    return path.parent.name == "journals" and bool(_JOURNAL.fullmatch(path.name))


def _export_members(source: Source, stack: ExitStack) -> list[Source]:
    """The files of a zip in a folder, if it is a chat's export. Others may hold anything at all."""
    if source.passed_over != _A_ZIP:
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


class _Layout:
    """Recognises vaults, exports and workspaces in a folder, to pass over their other files."""

    def __init__(
        self, paths: Sequence[PurePosixPath], root: PurePosixPath, templates: list[PurePosixPath]
    ) -> None:
        self._root, self._templates = root, templates
        self._graphs = {
            path.parent.parent
            for path in paths
            if _is_journal(path) or path.parts[-2:] == ("logseq", "config.edn")
        }
        self._vaults = {path.parent for path in paths if path.name == _VAULT_MARKER}
        self._exports = {path.parent for path in paths if _CONVERSATIONS.fullmatch(path.name)}
        self._exports |= {path.parent for path in paths if path.name == "login_history.json"}
        self._workspaces = {path.parent for path in paths if path.name in ("MEMORY.md", "SOUL.md")}
        self._workspaces |= {path.parent.parent for path in paths if path.parent.name == "memory"}

    def vault_path(self, path: PurePosixPath) -> PurePosixPath | None:
        vaults = (each for each in path.parents if each in self._vaults) if self._vaults else ()
        return next((path.relative_to(vault) for vault in vaults), None)

    def in_outline(self, path: PurePosixPath) -> bool:
        return self._part_of_graph(path)[:1] in (("journals",), ("pages",))

    def _part_of_graph(self, path: PurePosixPath) -> tuple[str, ...]:
        graphs = (each for each in path.parents if each in self._graphs) if self._graphs else ()
        return next((path.relative_to(graph).parts for graph in graphs), ())

    def _is_template(self, path: PurePosixPath) -> bool:
        folders = path.parts[len(self._root.parts) : -1]
        named = any(map(_TEMPLATES.fullmatch, folders))
        return path.suffix == ".md" and (named or any(map(path.is_relative_to, self._templates)))

    def reason_to_pass(self, path: PurePosixPath) -> str | None:
        if inside := self.vault_path(path):
            state = inside.parts[0] == ".clawvault" and not _VAULT_STATE.fullmatch(str(inside))
            if state or _VAULT_FURNITURE.fullmatch(str(inside)):
                return "a vault's template, index or state"
        # ClawVault saves a note whose title is all CJK under the name ".md".
        if path.name.startswith(".") and path.name != ".md":
            return "hidden"
        if path.name == "openclaw-agent.sqlite":
            return None
        if "tool-results" in path.parts[-2:-1]:
            return "a tool's long output, of which the transcript has the start"
        if path.suffix.lower() == ".zip":
            return _A_ZIP
        if self._is_template(path):
            return "a template"
        if path.name.endswith(".excalidraw.md"):
            return "a drawing"
        if self._part_of_graph(path)[:1] == ("logseq",):
            return "Logseq's settings and backups"
        if not _READABLE.search(path.name):
            return "not Markdown, text, JSON or CSV"
        if path.parent in self._exports and path.name in _ACCOUNT_FILES:
            return "account details"
        if path.parent in self._workspaces and path.stem in _INSTRUCTIONS:
            return "an agent's instructions"
        if path.parent.name == "sessions" and _SESSION_SIDE_FILE.fullmatch(path.name):
            return "a session's side file"
        return None


def _raise(error: OSError) -> None:
    raise error


def _laid_out(
    sources: list[Source],
    root: PurePosixPath,
    markers: list[PurePosixPath],
    templates: list[PurePosixPath],
) -> list[Source]:
    layout = _Layout([*markers, *(source.path for source in sources)], root, templates)
    block_texts: dict[str, str] = {}
    by_path = {source.path: source for source in sources}
    for source in sources:
        source.neighbours, source.block_texts = by_path, block_texts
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
    vaults = (each for each in path.parents if os.path.isfile(each / _VAULT_MARKER))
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
