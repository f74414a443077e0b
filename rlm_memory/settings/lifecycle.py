"""The `[lifecycle]` section: how memory looks after itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rlm_memory.errors import ConfigError, suggest
from rlm_memory.fields import Section, describe, fits, setting

_RULE_KEYS: dict[str, Any] = {
    **dict.fromkeys(("type", "pool", "project", "source", "tag", "into_pool"), str),
    **dict.fromkeys(("tier", "move_to"), Literal["hot", "warm", "cold"]),
    **dict.fromkeys(("idle_days", "below"), float),
}


@dataclass(frozen=True)
class LifecycleSettings(Section):
    decay: float = setting(0.95, "Share of importance kept per day unused.", minimum=0, maximum=1)
    threshold: float = setting(
        0.4, "Decayed importance below which a memory has faded.", minimum=0, maximum=1
    )
    critical: float = setting(0.9, "Importance from which a memory never decays.", minimum=0)
    scoring: Literal["rule", "model"] = setting(
        "rule", "What scores the notes that are stored without an importance."
    )
    max_active: int = setting(50_000, "Most memories in hot and warm; the rest go cold.", minimum=0)
    preset: Literal["balanced", "lean", "keep"] = setting("balanced", "The built-in tier rules.")
    rules: tuple[Mapping[str, Any], ...] = setting((), "Curation rules, tried before the preset's.")
    conflicts: Literal["newest", "merge", "ask"] = setting(
        "newest", "What happens to two memories that contradict each other."
    )
    consolidate_hours: float = setting(24.0, "Time between consolidations.", minimum=0)
    similarity: float = setting(
        0.85, "How alike the memories in a cluster must be.", minimum=0, maximum=1
    )
    cluster_size: int = setting(4, "Fewest similar memories that become a summary.", minimum=2)
    maintain_minutes: float = setting(
        30.0, "Time between a resident process's maintenance passes. 0 means never.", minimum=0
    )
    session_minutes: float = setting(
        60.0, "Silence after which a session whose process is unknown counts as dead.", minimum=0
    )
    context_tokens: int = setting(8000, "The budget of assembled or injected context.", minimum=0)
    strategy: Literal["relevance", "recency", "hybrid"] = setting(
        "relevance", "How assembled context is ranked."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, rule in enumerate(self.rules, 1):
            _check_rule(rule, f"lifecycle.rules, rule {number}")


def _check_rule(rule: Mapping[str, Any], place: str) -> None:
    for key, value in rule.items():
        if key not in _RULE_KEYS:
            raise ConfigError(f"{place}: unknown key {key!r}. {suggest(str(key), _RULE_KEYS)}")
        if not fits(value, _RULE_KEYS[key]):
            raise ConfigError(f"{place}: {key} must be {describe(_RULE_KEYS[key])}, not {value!r}")
    if not rule.keys() & {"move_to", "into_pool"}:
        raise ConfigError(f"{place} does nothing; give it move_to or into_pool")
