"""Recognises vaults, graphs, exports and workspaces by the paths in a folder or a zip."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rlm_memory.env.importing.shapes import as_dict, as_text

A_ZIP = "a zip, which is read if you name it"
VAULT_MARKER = ".clawvault.json"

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


class Layout:
    """What each file is to the program that wrote the folder at `root`."""

    def __init__(
        self, paths: Sequence[PurePosixPath], root: PurePosixPath, templates: list[PurePosixPath]
    ) -> None:
        self._root, self._templates = root, templates
        self._graphs = {
            path.parent.parent
            for path in paths
            if is_journal(path) or path.parts[-2:] == ("logseq", "config.edn")
        }
        self._vaults = {path.parent for path in paths if path.name == VAULT_MARKER}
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

    def among_templates(self, path: PurePosixPath) -> bool:
        folders = path.parts[len(self._root.parts) : -1]
        named = any(map(_TEMPLATES.fullmatch, folders))
        return named or any(map(path.is_relative_to, self._templates))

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
            return A_ZIP
        if not _READABLE.search(path.name):
            return "not Markdown, text, JSON or CSV"
        return self._side_file(path)

    def _side_file(self, path: PurePosixPath) -> str | None:
        if path.name.endswith(".excalidraw.md"):
            return "a drawing"
        if self._part_of_graph(path)[:1] == ("logseq",):
            return "Logseq's settings and backups"
        if path.parent in self._exports and path.name in _ACCOUNT_FILES:
            return "account details"
        if path.parent in self._workspaces and path.stem in _INSTRUCTIONS:
            return "an agent's instructions"
        if path.parent.name == "sessions" and _SESSION_SIDE_FILE.fullmatch(path.name):
            return "a session's side file"
        return None


def template_folders(vault: PurePosixPath) -> Iterator[PurePosixPath]:
    for name, setting in _TEMPLATE_SETTINGS.items():
        with suppress(OSError, ValueError):
            chosen = as_dict(json.loads(Path(vault, name).read_bytes())).get(setting)
            if inside := as_text(chosen).strip("/"):
                yield vault / inside


def is_journal(path: PurePosixPath) -> bool:
    return path.parent.name == "journals" and bool(_JOURNAL.fullmatch(path.name))
