"""What a tree of model calls may spend, and what it spent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rlm_memory.fields import Section, setting


@dataclass(frozen=True)
class Budget(Section):
    """Limits for one question or one REPL, every call beneath it included. None lifts one."""

    max_calls: int | None = setting(500, "Model calls, retries included.", minimum=0)
    max_tokens: int | None = setting(2_000_000, "Tokens sent and received.", minimum=0)
    max_cost: float | None = setting(None, "Dollars. Needs models with known prices.", minimum=0)
    max_seconds: float | None = setting(900.0, "Time on the clock.", minimum=0)
    max_depth: int = setting(
        2, "Deepest level of sub-call. 0 allows none, and 1 makes `rlm_query` plain.", minimum=0
    )
    max_turns: int = setting(20, "Replies that each loop gets before it must answer.", minimum=1)


@dataclass(frozen=True)
class Usage:
    """Calls made, tokens and dollars.

    Answers from the cache count only in `cache_hits`, `saved_tokens` and `saved_cost`.
    `estimated` is true when a model gave no token counts, has no known price, or cannot be
    held to an output limit.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    cache_hits: int = 0
    estimated: bool = False
    saved_tokens: int = 0
    saved_cost: float = 0.0
    by_depth: Mapping[int, "Usage"] = field(default_factory=dict, repr=False)
    by_model: Mapping[str, "Usage"] = field(default_factory=dict, repr=False)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def uncached_cost(self) -> float:
        """What the same work costs with an empty cache."""
        return self.cost + self.saved_cost

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.cache_hits + other.cache_hits,
            self.estimated or other.estimated,
            self.saved_tokens + other.saved_tokens,
            self.saved_cost + other.saved_cost,
            _merge(self.by_depth, other.by_depth),
            _merge(self.by_model, other.by_model),
        )

    def __str__(self) -> str:
        parts = [f"{self.calls} call{'s' * (self.calls != 1)}", f"{self.tokens:,} tokens"]
        if self.cost:
            parts.append(f"${self.cost:.4f}")
        if self.cache_hits:
            parts.append(f"{self.cache_hits} cached")
        return ", ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`; `from_dict` reads it back."""
        values = vars(self) | {"tokens": self.tokens}
        for name in ("by_depth", "by_model"):
            del values[name]
            if parts := getattr(self, name):
                values[name] = {str(key): part.to_dict() for key, part in parts.items()}
        return values

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Usage":
        own = {k: v for k, v in values.items() if k not in ("tokens", "by_depth", "by_model")}
        return cls(
            **own,
            by_depth={int(k): cls.from_dict(v) for k, v in values.get("by_depth", {}).items()},
            by_model={k: cls.from_dict(v) for k, v in values.get("by_model", {}).items()},
        )


def _merge(left: Mapping[Any, Usage], right: Mapping[Any, Usage]) -> dict[Any, Usage]:
    return {**left, **{key: left[key] + use if key in left else use for key, use in right.items()}}
