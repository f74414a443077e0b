"""How a host's files are changed: a plan, its steps, and edits to JSON settings.

An installer is a function from an `InstallRequest` to a `Plan`. It writes nothing itself, so the
dry run, idempotence and safe replacement of files are the same for every host.
"""

import copy
import json
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rlm_memory.decoding import decode
from rlm_memory.errors import ConfigError
from rlm_memory.files import replacing
from rlm_memory.settings import Settings, load_settings
from rlm_memory.settings.addresses import passwords_in

OUR_NAME = "rlm-memory"


@dataclass(frozen=True)
class InstallRequest:
    settings: Settings
    command: tuple[str, ...]
    """Starts our command line on the chosen store, from any folder and with any PATH."""
    uninstall: bool = False
    config: Path | None = None
    """The host's configuration file or folder, if it is not in the usual place."""


@dataclass(frozen=True)
class Plan:
    files: Mapping[Path, bytes | None] = field(default_factory=dict)
    """What each file should hold. None means that it should not exist."""
    note: str = ""
    """What the user should know or do next."""


@dataclass(frozen=True)
class FileChange:
    action: Literal["create", "update", "remove"]
    path: Path


def steps(plan: Plan) -> list[FileChange]:
    """What differs between the plan and the disk."""
    found = []
    for path, wanted in plan.files.items():
        held = path.read_bytes() if path.exists() else None
        if held != wanted:
            found.append(FileChange("remove" if wanted is None else _writing(held), path))
    return found


def apply(plan: Plan) -> list[FileChange]:
    taken = steps(plan)
    for step in taken:
        if (content := plan.files[step.path]) is None:
            _remove(step.path)
        else:
            _replace(step.path.resolve(), content)  # Resolved, so that a dotfile link stays one.
    return taken


def shipped(folder: Path) -> dict[Path, bytes]:
    """The files under a folder of this package, by relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def owned_folder(
    request: InstallRequest, folder: Path, files: Mapping[Path, bytes]
) -> dict[Path, bytes | None]:
    """Plan for a folder that is ours alone to hold just `files`, or on uninstall to go."""
    present = dict.fromkeys(path for path in folder.rglob("*") if path.is_file())
    wanted = {} if request.uninstall else {folder / name: data for name, data in files.items()}
    return {**present, **wanted}


def _writing(held: bytes | None) -> Literal["create", "update"]:
    return "create" if held is None else "update"


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)


def _remove(path: Path) -> None:
    """Folders that this empties go too, up to the one that bears our name."""
    path.unlink()
    ours = next((each for each in path.parents[::-1] if each.name.startswith(OUR_NAME)), None)
    for folder in path.parents:
        if ours is None or not folder.is_relative_to(ours) or any(folder.iterdir()):
            return
        folder.rmdir()


def machine_zone(settings: Settings) -> list[str]:
    """The override that gives a host this machine's time zone, unless one is set or it is UTC."""
    from tzlocal import get_localzone_name

    if settings.timezone or settings.user in settings.user_timezones:
        return []
    try:
        name = get_localzone_name()
    except (LookupError, ValueError):  # The machine's own settings are unreadable, or disagree.
        return []
    return [] if not name or name.endswith("UTC") else [f"timezone={name}"]


def command_for(
    settings: Settings, overrides: Iterable[str] = (), url: str | None = None
) -> tuple[str, ...]:
    """Hosts pass on few variables and seldom our PATH, so the store is named in full.

    `-P` keeps the folder that the host runs in off the import path.
    """
    scope = [f"--home={settings.home}", f"--agent={settings.agent}", f"--user={settings.user}"]
    overrides = [pair for pair in overrides if not pair.startswith("database=")]
    overrides += _database_override(settings) if url is None else []
    more = [f"--url={url}"] * (url is not None) + [f"--set={pair}" for pair in overrides]
    return (sys.executable, "-P", "-m", "rlm_memory", *scope, *more)


def _database_override(settings: Settings) -> list[str]:
    """A host's settings and its commands can be read by other accounts, so no password goes in."""
    if settings.database == load_settings(settings.home, variables={}).database:
        return []
    if passwords_in(settings.database or ""):
        raise ConfigError(
            "the database's URL holds a password, which must not go into a host's settings. Put "
            f"`database` in {settings.home / 'config.toml'}, or the password in ~/.pgpass"
        )
    return [f"database={settings.database or 'none'}"]


_LIMIT = 64 * 2**20


class JsonConfig:
    def __init__(self, path: Path) -> None:
        self.path = path
        if path.exists() and path.stat().st_size > _LIMIT:
            raise ConfigError(f"{path} is over 64 MiB, which no host's settings are")
        self._raw = path.read_bytes() if path.exists() else None
        self._text = decode(self._raw or b"")
        self._plain = True
        self._before = self._parse()
        self._data = copy.deepcopy(self._before)

    def get(self, *keys: str) -> Any:
        value: Any = self._data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def set(self, *keys: str, to: Any) -> None:
        table = self._data
        for depth, key in enumerate(keys[:-1], 1):
            if table.get(key) is None:
                table[key] = {}
            if not isinstance(table := table[key], dict):
                raise ConfigError(f"{self.path}: {'.'.join(keys[:depth])} must be an object")
        table[keys[-1]] = to

    def remove(self, *keys: str) -> None:
        """Objects that this empties go too."""
        table = self.get(*keys[:-1])
        if isinstance(table, dict) and keys[-1] in table:
            del table[keys[-1]]
            if not table and len(keys) > 1:
                self.remove(*keys[:-1])

    def files(self) -> dict[Path, bytes | None]:
        """The entries for a `Plan`. Comments cannot be kept, so a file with any is backed up."""
        if self._data == self._before:
            return {}
        indent = re.search(r"^[ \t]+(?=\S)", self._text, re.MULTILINE)
        text = json.dumps(self._data, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
        if "\r\n" in self._text:
            text = text.replace("\n", "\r\n")
        backup = self.path.with_name(f"{self.path.name}.before-rlm-memory")
        edited = {self.path: text.encode(errors="backslashreplace")}
        return {**({} if self._plain else {backup: self._raw}), **edited}

    def _parse(self) -> dict[str, Any]:
        try:
            try:
                data = json.loads(self._text.strip() or "{}")
            except ValueError:
                import json5

                self._plain = False
                data = json5.loads(self._text)
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("<string>:", "line ")
            raise ConfigError(f"{self.path} is not JSON, and was left alone: {cause}") from None
        if not isinstance(data, dict):
            raise ConfigError(f"{self.path} must hold a JSON object, and was left alone")
        return data
