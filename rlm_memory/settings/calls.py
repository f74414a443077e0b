"""The `[calls]` section: how models are called."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlm_memory.errors import ConfigError
from rlm_memory.fields import Section, setting

_OURS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "timeout")


@dataclass(frozen=True)
class CallSettings(Section):
    concurrency: int = setting(16, "Calls in flight at once, over the whole tree.", minimum=1)
    retries: int = setting(4, "Further tries after a call fails.", minimum=0)
    timeout: float = setting(300.0, "Seconds that one try may take.", minimum=0.01)
    max_input_tokens: int | None = setting(
        None, "Longest prompt. By default the model's own limit, or else 128,000.", minimum=256
    )
    max_output_tokens: int = setting(8192, "Longest reply, reasoning included.", minimum=1)
    pack_tokens: int = setting(4000, "Tokens of rows that an operator puts in a call.", minimum=1)
    history_tokens: int = setting(24_000, "Size at which a loop compacts its history.", minimum=256)
    cache: bool = setting(True, "Keep valid replies on disk and reuse them.")
    trajectories: bool = setting(True, "Log each question as JSON Lines.")
    repeat_requests: bool = setting(
        True, "In a burst to an `openai/` model at an `http://` address, reuse litellm's request."
    )
    models: tuple[str, ...] = setting((), "More models that sandboxed code may name.")
    prices: Mapping[str, tuple[float, ...]] = setting(
        {}, "By model, dollars for a million tokens as `[input, output]`."
    )
    parameters: Mapping[str, Any] = setting({}, "Passed to litellm, such as `temperature`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for model, pair in self.prices.items():
            if len(pair) != 2 or min(pair) < 0:
                raise ConfigError(f"calls.prices: {model!r} needs [input, output], not {pair!r}")
        for name in _OURS:
            if name in self.parameters:
                raise ConfigError(f"calls.parameters cannot hold {name!r}, which each call sets")
