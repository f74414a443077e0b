"""Sets Codex up: the MCP server in config.toml, the hooks in hooks.json, and a skill.

Codex sends Claude Code's hook events, so hooks/command.py handles them.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from rlm_memory.decoding import decode
from rlm_memory.errors import ConfigError
from rlm_memory.harness_bridges.hooks.events import CODEX_EVENTS
from rlm_memory.harness_bridges.installing import (
    OUR_NAME,
    InstallRequest,
    JsonConfig,
    Plan,
    owned_folder,
)
from rlm_memory.harness_bridges.tools.catalogue import skill

_SECONDS, _SECONDS_AT_THE_END = 15, 3  # Codex allows a session's last hook no more.
_NOTE = (
    "New Codex sessions have the memory. Its hooks are marked as trusted in config.toml; "
    "/hooks in Codex shows them, and can switch them off."
)

Table = MutableMapping[str, Any]


def plan(request: InstallRequest, server: dict[str, Any]) -> Plan:
    given = request.config or Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
    folder = (given.parent if given.suffix == ".toml" else given).absolute()
    config, hooks = _TomlConfig(folder / "config.toml"), JsonConfig(folder / "hooks.json")
    if request.uninstall:
        config.remove("mcp_servers", OUR_NAME)
    else:
        for key, value in server.items():
            config.set("mcp_servers", OUR_NAME, key, to=value)
    for event in CODEX_EVENTS:
        _plan_hook(request, event, hooks, config)
    skills = {Path("SKILL.md"): skill().encode()}
    files = owned_folder(request, folder / "skills" / OUR_NAME, skills)
    return Plan({**files, **hooks.files(), **config.files()}, "" if request.uninstall else _NOTE)


def _plan_hook(
    request: InstallRequest, event: str, hooks: JsonConfig, config: "_TomlConfig"
) -> None:
    """Codex runs a hook only if config.toml holds its hash, under its place in the event's list."""
    groups = hooks.get("hooks", event) or []
    if not isinstance(groups, list):
        raise ConfigError(f"{hooks.path}: hooks.{event} must be a list")
    label = re.sub("(?<=.)(?=[A-Z])", "_", event).lower()
    # Codex resolves the links in its folder's path only if that came from CODEX_HOME.
    files = dict.fromkeys([hooks.path, hooks.path.parent.resolve() / hooks.path.name])
    prefixes = [f"{file}:{label}" for file in files]
    at = next((n for n, group in enumerate(groups) if _is_ours(group)), len(groups))
    if not request.uninstall:
        seconds = _SECONDS_AT_THE_END if event == "SessionEnd" else _SECONDS
        command = shlex.join([*request.command, "hook", "codex"])
        hook = {"type": "command", "command": command, "timeout": seconds}
        hooks.set("hooks", event, to=[*groups[:at], {"hooks": [hook]}, *groups[at + 1 :]])
        for prefix in prefixes:
            config.set("hooks", "state", f"{prefix}:{at}:0", "trusted_hash", to=_hash(label, hook))
    elif at < len(groups):
        hooks.set("hooks", event, to=groups[:at] + groups[at + 1 :])
        if len(groups) == 1:
            hooks.remove("hooks", event)
        for prefix in prefixes:
            config.remove("hooks", "state", f"{prefix}:{at}:0")
            # The user's later hooks move up, and what the user said of each must move with it.
            for place in range(at + 1, len(groups)):
                config.rename(("hooks", "state"), f"{prefix}:{place}:", f"{prefix}:{place - 1}:")


def _is_ours(group: Any) -> bool:
    match group:
        case {"hooks": [{"command": str(command)}]}:
            return "rlm_memory" in command and command.endswith(" hook codex")
    return False


def _hash(label: str, hook: dict[str, Any]) -> str:
    identity = {"event_name": label, "hooks": [hook | {"async": False}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


class _TomlConfig:
    """Edits a TOML file, keeping its comments and layout."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._document = tomlkit.parse(decode(path.read_bytes()) if path.exists() else "")
        except (TOMLKitError, RecursionError) as error:
            raise ConfigError(f"{path} is not TOML, and was left alone: {error}") from None
        self._before = self._document.unwrap()

    def set(self, *keys: str, to: Any) -> None:
        table: Any = self._document
        for depth, key in enumerate(keys[:-1], 1):
            if key not in table:
                table[key] = {}
            if not isinstance(table := table[key], MutableMapping):
                raise ConfigError(f"{self._path}: {'.'.join(keys[:depth])} must be a table")
        if table.get(keys[-1]) != to:
            table[keys[-1]] = to

    def remove(self, *keys: str) -> None:
        """Tables that this empties go too."""
        if keys[-1] in (table := self._table(keys[:-1])):
            del table[keys[-1]]
            if len(keys) > 1 and not self._table(keys[:-1]):
                self.remove(*keys[:-1])

    def rename(self, keys: tuple[str, ...], old: str, new: str) -> None:
        """Change how the names in a table of tables begin."""
        for name in [name for name in self._table(keys) if name.startswith(old)]:
            self.set(*keys, new + name.removeprefix(old), to=self._table(keys)[name].unwrap())
            self.remove(*keys, name)

    def files(self) -> dict[Path, bytes | None]:
        changed = self._document.unwrap() != self._before
        return {self._path: tomlkit.dumps(self._document).encode()} if changed else {}

    def _table(self, keys: tuple[str, ...]) -> Table:
        table: Any = self._document
        for key in keys:
            table = table.get(key) if isinstance(table, MutableMapping) else None
        return table if isinstance(table, MutableMapping) else {}
