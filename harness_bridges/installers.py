"""An installer for each host: a function that plans the files which the host needs."""

import hashlib
import json
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir

from rlm_memory import __version__
from rlm_memory.harness_bridges import codex, require
from rlm_memory.harness_bridges.hooks.events import EVENTS
from rlm_memory.harness_bridges.installing import (
    OUR_NAME,
    InstallRequest,
    JsonConfig,
    Plan,
    owned_folder,
    shipped,
)
from rlm_memory.harness_bridges.openclaw import PREFIX
from rlm_memory.harness_bridges.tools.catalogue import skill, tool_names
from rlm_memory.settings import Settings


def server_entry(request: InstallRequest) -> dict[str, Any]:
    return {"command": request.command[0], "args": [*request.command[1:], "mcp"]}


def plan_mcp(request: InstallRequest) -> Plan:
    """For any client. Without its file, this only shows what to put there."""
    if request.config:
        return _plan_in(request.config, request)
    if request.uninstall:
        return Plan(note=f"Remove {OUR_NAME} from your client's servers, or pass --config FILE.")
    require("mcp", "mcp")
    entry = json.dumps({"mcpServers": {OUR_NAME: server_entry(request)}}, indent=2)
    return Plan(note=f"Pass --config FILE, or add this to your client's settings:\n{entry}")


def plan_cursor(request: InstallRequest) -> Plan:
    return _plan_in(request.config or Path.home() / ".cursor" / "mcp.json", request)


def plan_claude_desktop(request: InstallRequest) -> Plan:
    linux = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folder = Path.home() / "Library" / "Application Support" if sys.platform == "darwin" else linux
    return _plan_in(request.config or folder / "Claude" / "claude_desktop_config.json", request)


def _plan_in(path: Path, request: InstallRequest) -> Plan:
    config = JsonConfig(path)
    editor = config.get("servers") is not None or path.parent.name == ".vscode"
    table = "servers" if editor and config.get("mcpServers") is None else "mcpServers"
    if request.uninstall:
        config.remove(table, OUR_NAME)
        return Plan(config.files())
    require("mcp", "mcp")
    # Key by key, to keep what the user added to the entry, such as `env`.
    for key, value in server_entry(request).items():
        config.set(table, OUR_NAME, key, to=value)
    return Plan(config.files(), "Restart the client to load the tools.")


_HOOK_SECONDS = 15
_ABOUT = "Persistent memory that Claude queries by writing Python"


def plan_claude_code(request: InstallRequest) -> Plan:
    """Claude Code loads a plugin from among the user's skills, with no setting changed."""
    folder = request.config or Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    if not request.uninstall:
        require("mcp", "mcp")
    files = owned_folder(request, folder / "skills" / OUR_NAME, plugin_files(request))
    return Plan(files, "" if request.uninstall else "New Claude Code sessions have the memory.")


def plugin_files(request: InstallRequest) -> dict[Path, bytes]:
    command = shlex.join([*request.command, "hook", "claude"])
    hook = {"type": "command", "command": command, "timeout": _HOOK_SECONDS}
    documents = {
        ".claude-plugin/plugin.json": {
            "name": OUR_NAME,
            "version": __version__,
            "description": _ABOUT,
        },
        ".mcp.json": {"mcpServers": {"memory": {**server_entry(request), "alwaysLoad": True}}},
        "hooks/hooks.json": {"hooks": {event: [{"hooks": [hook]}] for event in EVENTS}},
    }
    texts = {name: json.dumps(data, indent=2) + "\n" for name, data in documents.items()}
    texts["skills/memory/SKILL.md"] = skill()
    return {Path(name): text.encode() for name, text in texts.items()}


def plan_codex(request: InstallRequest) -> Plan:
    if not request.uninstall:
        require("mcp", "mcp")
    return codex.plan(request, server_entry(request))


PLUGIN = Path(__file__).parent / "openclaw" / "plugin"
_MANIFEST = Path("openclaw.plugin.json")
_ENTRY = ("plugins", "entries", OUR_NAME)


def plan_openclaw(request: InstallRequest) -> Plan:
    """Copies the plugin to OpenClaw's extensions and enables it, beside OpenClaw's own memory."""
    state, file = _openclaw_paths(request.config)
    config = JsonConfig(file)
    allowed = config.get("plugins", "allow")
    # An empty list allows every plugin, so adding ours to one would switch the others off.
    listed = allowed if isinstance(allowed, list) else []
    if request.uninstall:
        config.remove(*_ENTRY)
        if OUR_NAME in listed and len(listed) > 1:
            config.set("plugins", "allow", to=[each for each in listed if each != OUR_NAME])
    else:
        config.set(*_ENTRY, "enabled", to=True)
        config.set(*_ENTRY, "hooks", "allowConversationAccess", to=True)
        config.set(*_ENTRY, "config", "command", to=list(request.command))
        if listed and OUR_NAME not in listed:
            config.set("plugins", "allow", to=[*listed, OUR_NAME])
    plugin = shipped(PLUGIN) | {Path("skills", OUR_NAME, "SKILL.md"): skill(PREFIX).encode()}
    # OpenClaw accepts only the tools that a plugin's manifest names.
    manifest = json.loads(plugin[_MANIFEST]) | {"contracts": {"tools": tool_names(PREFIX)}}
    plugin[_MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    files = owned_folder(request, state / "extensions" / OUR_NAME, plugin)
    return Plan({**files, **config.files()}, "Restart the gateway: openclaw gateway restart")


def _openclaw_paths(given: Path | None) -> tuple[Path, Path]:
    """OpenClaw's state folder and its configuration file."""
    if given:
        return (given.parent, given) if given.suffix.startswith(".json") else _paths_in(given)
    home = Path(os.environ.get("OPENCLAW_HOME") or Path.home())
    state, file = _paths_in(
        Path(os.environ.get("OPENCLAW_STATE_DIR") or home / ".openclaw").expanduser()
    )
    return state, Path(os.environ.get("OPENCLAW_CONFIG_PATH") or file).expanduser()


def _paths_in(state: Path) -> tuple[Path, Path]:
    return state, state / "openclaw.json"


_LANGGRAPH_LINES = """LangGraph has no settings to edit. Add this to your program:

    from langchain.agents import create_agent
    from rlm_memory import MemoryStore
    from rlm_memory.harness_bridges.langgraph import LangGraphStore, MemoryMiddleware

    memory = MemoryStore({home!r}, agent={agent!r}, user={user!r})
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)], store=LangGraphStore(memory))
"""


def plan_langgraph(request: InstallRequest) -> Plan:
    """LangGraph is set up in code, so this only shows the lines to add."""
    if request.uninstall:
        return Plan(note="Remove MemoryMiddleware and LangGraphStore from your program.")
    require("langchain", "langgraph")
    settings = request.settings
    return Plan(
        note=_LANGGRAPH_LINES.format(
            home=str(settings.home), agent=settings.agent, user=settings.user
        )
    )


_KERNEL_MODULE = "rlm_memory.harness_bridges.cli.kernel"


def plan_jupyter(request: InstallRequest) -> Plan:
    """`request.config` stands in for Jupyter's data folder, the one that holds `kernels`."""
    kernels = Path(request.config or jupyter_data_dir()) / "kernels"
    name, title = _kernel_names(request.settings, kernels)
    command = list(request.command)
    command[command.index("-m") + 1] = _KERNEL_MODULE
    spec = {
        "argv": [*command, "-f", "{connection_file}"],
        "display_name": title,
        "language": "python",
        "interrupt_mode": "message",
        "metadata": {"debugger": False},
    }
    files = {Path("kernel.json"): json.dumps(spec, indent=2).encode() + b"\n"}
    note = f'In Jupyter, choose the kernel "{title}" (its name is {name}).'
    return Plan(owned_folder(request, kernels / name, files), "" if request.uninstall else note)


def _kernel_names(settings: Settings, kernels: Path) -> tuple[str, str]:
    """The first home to be installed has the plain names, and a later one its own."""
    name, title = _scope_names(settings)
    own = f"{name}-{hashlib.sha256(os.fsencode(settings.home)).hexdigest()[:6]}"
    homes = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        command = json.loads((kernels / name / "kernel.json").read_bytes())["argv"]
        homes = [word.removeprefix("--home=") for word in command if word.startswith("--home=")]
    if (kernels / own).exists() or any(Path(h).resolve() != settings.home.resolve() for h in homes):
        return own, f"{title} in {settings.home}"
    return name, title


def _scope_names(settings: Settings) -> tuple[str, str]:
    """Each agent and user gets a kernel of its own, so installing one never replaces another's."""
    scope = [settings.agent, settings.user]
    own = [part for part in scope if part != "default"]
    if not own:
        return OUR_NAME, OUR_NAME
    # Jupyter folds case and allows few characters, so the digest is what keeps names apart.
    digest = hashlib.sha256(json.dumps(scope).encode()).hexdigest()[:6]
    plain = re.sub(r"[^a-z0-9]+", "-", " ".join(own).lower())[:40].strip("-")
    return "-".join(filter(None, [OUR_NAME, plain, digest])), f"{OUR_NAME} ({', '.join(own)})"
