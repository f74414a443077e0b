"""The `[search]` section: embedding and ranking."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rlm_memory.errors import ConfigError, suggest
from rlm_memory.fields import Section, setting

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
_TIER_BOOSTS = {"hot": 1.0, "warm": 0.98, "cold": 0.95}


@dataclass(frozen=True)
class SearchSettings(Section):
    semantic: bool = setting(True, "Search by meaning as well as by keyword.")
    top_k: int = setting(10, "Hits returned when the caller does not say.", minimum=1)
    embedder: str = setting(
        DEFAULT_EMBEDDER,
        "A fastembed model, or a litellm one such as `openai/text-embedding-3-small`.",
    )
    fallback_embedder: str | None = setting(
        None, "A litellm model to send memories to when `embedder` cannot be loaded."
    )
    dimensions: int | None = setting(None, "The vector size to ask a litellm model for.", minimum=1)
    api_base: str | None = setting(None, "The server of a litellm embedder.")
    chunk_size: int = setting(400, "Tokens in a chunk, capped at the model's window.", minimum=16)
    chunk_overlap: int = setting(50, "Tokens that neighbouring chunks may share.", minimum=0)
    background: bool = setting(True, "Embed new memories in a thread while the store is open.")
    exact_limit: int = setting(
        100_000, "Memories of one user beyond which vector search is approximate.", minimum=0
    )
    fusion: Literal["signals", "rrf"] = setting(
        "signals", "Rank by the weighted signals, or by reciprocal rank fusion of the two legs."
    )
    weights: Mapping[str, float] = setting(
        {}, "Other weights for the signals that `explain` names."
    )
    rrf_k: int = setting(60, "The constant of reciprocal rank fusion.", minimum=0)
    semantic_weight: float = setting(
        0.6, "The vector leg's share in reciprocal rank fusion.", minimum=0, maximum=1
    )
    tier_boosts: Mapping[str, float] = setting(
        _TIER_BOOSTS, "What each tier's scores are scaled by."
    )
    reranker: str | None = setting(None, "A fastembed cross-encoder that reorders the best hits.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for tier, boost in self.tier_boosts.items():
            if tier not in _TIER_BOOSTS:
                raise ConfigError(
                    f"tier_boosts has no tier {tier!r}. {suggest(tier, _TIER_BOOSTS)}"
                )
            if boost < 0:
                raise ConfigError(f"tier_boosts.{tier} must be at least 0, not {boost}")
        object.__setattr__(self, "tier_boosts", {**_TIER_BOOSTS, **self.tier_boosts})
