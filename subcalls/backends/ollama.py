"""What Ollama needs beyond what litellm sends: the size of its context window."""

from contextlib import suppress
from typing import Any

from rlm_memory.models import prompt_tokens
from rlm_memory.settings.sections import ModelSettings
from rlm_memory.subcalls.backends.base import Attempt, ModelInfo, Price, PriceBand

_FIRST_WINDOW = 16_384
_TOKENIZER_MARGIN = 1.25  # Another tokenizer may count a prompt this much higher than ours does.


class OllamaWindow:
    """Chooses `num_ctx`. Ollama cuts a prompt that is past it, and does not say so.

    A larger window takes memory, and a changed one reloads the model. So it starts small, doubles
    when a prompt needs that, and never shrinks.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._fixed: int | None = settings.parameters.get("num_ctx")
        self._largest = self._fixed
        self._size = _FIRST_WINDOW
        if settings.max_input_tokens:
            self._size = settings.max_input_tokens + (settings.max_output_tokens or 0)

    def info(self, model: str) -> ModelInfo:
        from litellm.llms.ollama.common_utils import OllamaModelInfo

        if not self._largest:
            with suppress(Exception):  # The call itself reports a server that cannot be used.
                shown: Any = OllamaModelInfo().get_runtime_model_info(
                    model, self._settings.api_base
                )
                self._largest = int(shown["max_input_tokens"])
        free = (PriceBand(0, Price(), Price()),)
        if not self._largest:
            return ModelInfo(free)
        output = min(self._settings.max_output_tokens or self._largest, self._largest // 4)
        prompt = int((self._largest - output) / _TOKENIZER_MARGIN)
        return ModelInfo(free, max_input_tokens=prompt, max_output_tokens=self._largest // 4)

    def size_for(self, attempt: Attempt) -> int:
        needed = prompt_tokens(attempt.messages) * _TOKENIZER_MARGIN + attempt.max_tokens
        while self._size < needed:
            self._size *= 2
        return self._fixed or min(self._size, self._largest or self._size)
