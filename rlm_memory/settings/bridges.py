"""The `[bridges]` section: what hosts capture and inject."""

from dataclasses import dataclass

from rlm_memory.fields import Section, setting


@dataclass(frozen=True)
class BridgeSettings(Section):
    capture: bool = setting(True, "Save the turns of a host's conversations.")
    inject: bool = setting(True, "Put relevant memories into a host's conversations.")
    exclude_projects: tuple[str, ...] = setting(
        (), "Folders, or glob patterns, under which nothing is captured or injected."
    )
    tool_result_chars: int = setting(
        8000, "Characters kept of one tool result, from its two ends. 0 keeps none.", minimum=0
    )
    idle_seconds: float = setting(
        120.0, "Quiet time after which a host's resident process maintains.", minimum=0.01
    )
