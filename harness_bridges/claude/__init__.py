"""Claude Code, through a plugin, and the Claude Agent SDK, in process."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.claude.sdk import ClaudeMemory

__all__ = ["ClaudeMemory"]


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that a missing extra gets a clear error.
    if name != "ClaudeMemory":
        raise AttributeError(name)
    from rlm_memory.harness_bridges import require

    require("claude_agent_sdk", "claude")
    from rlm_memory.harness_bridges.claude.sdk import ClaudeMemory

    return ClaudeMemory
