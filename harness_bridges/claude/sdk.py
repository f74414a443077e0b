"""Tools and hooks that run inside a program built on the Claude Agent SDK."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, McpSdkServerConfig

from rlm_memory.env.projects import enter
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.adapter import Bridge
from rlm_memory.harness_bridges.hooks import events
from rlm_memory.harness_bridges.installing import OUR_NAME
from rlm_memory.harness_bridges.mcp.server import make_server

if TYPE_CHECKING:
    from rlm_memory import MemoryStore


class ClaudeMemory:
    """`memory.options(yours)` adds the tools and the hooks to a client's options.

    The SDK never says that a session has ended, so closing this does: close it after the client.
    """

    def __init__(self, store: "MemoryStore", *, read_only: bool = False) -> None:
        self._bridge = Bridge(store, host="claude-code", read_only=read_only)
        self._latest: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._latest:
            last = self._latest.popitem()[1]
            self._handle({**last, "hook_event_name": "SessionEnd"})
        self._bridge.close()

    def options(self, base: ClaudeAgentOptions | None = None) -> ClaudeAgentOptions:
        """A copy of `base` that keeps its own servers, hooks and allowed tools."""
        base = base or ClaudeAgentOptions()
        if not isinstance(base.mcp_servers, dict):
            raise InputError("mcp_servers must be a dict, and not a path, for ours to join it")
        folder: str | None = None

        async def hook(event: Any, tool_use_id: str | None, context: Any) -> Any:
            nonlocal folder
            identity = {key: event.get(key) for key in ("session_id", "transcript_path", "cwd")}
            self._latest[event["session_id"]] = identity
            folder = event.get("cwd")
            return await asyncio.to_thread(self._handle, event)

        hooks = cast(dict[Any, list[HookMatcher]], dict(base.hooks or {}))
        for name in events.EVENTS:
            hooks[name] = [*hooks.get(name, []), HookMatcher(hooks=[hook])]
        toolbox = self._bridge.tools
        server = make_server(lambda _: toolbox, lambda: enter(toolbox.store, folder, wait=False))
        ours = McpSdkServerConfig(type="sdk", name=OUR_NAME, instance=server)
        names = [f"mcp__{OUR_NAME}__{tool.name}" for tool in toolbox.tools]
        return replace(
            base,
            mcp_servers={**base.mcp_servers, OUR_NAME: ours},
            allowed_tools=[*base.allowed_tools, *names],
            hooks=hooks,
        )

    def _handle(self, event: dict[str, Any]) -> dict[str, Any]:
        try:
            return events.handle(self._bridge, event)
        except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
            failures.record(self._bridge.store.settings, event["hook_event_name"], error)
            return {}
