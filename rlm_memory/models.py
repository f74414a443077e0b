"""Messages, model names, and the protocols by which lower layers reach models without litellm."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from rlm_memory.budget import Usage
from rlm_memory.tokens import count_tokens

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Message = dict[str, str]
Model = str | Callable[[list[Message]], str]
"""A litellm name, `cmd:COMMAND`, or a function from chat messages to the reply's text."""

SUGGESTED_MODELS = {
    "openai": "openai/gpt-6.2-sol",
    "openai, small": "openai/gpt-6.1-terra",
    "anthropic": "anthropic/claude-sonnet-5-5",
    "gemini": "gemini/gemini-3.8-flash",
}
"""The only hosted models that docs and messages name. A test holds them to litellm's table."""

_TOKENS_A_MESSAGE = 4


def prompt_tokens(messages: list[Message]) -> int:
    return sum(count_tokens(message["content"]) + _TOKENS_A_MESSAGE for message in messages)


class Completer(Protocol):
    """A model under a budget of its own."""

    @property
    def usage(self) -> Usage: ...

    def complete(self, messages: list[Message], accept: Callable[[str], bool] | None = None) -> str:
        """The reply, asked for again while `accept` refuses it. Raises `ModelError`."""


class Embedder(Protocol):
    """Turns texts into float32 vectors, one a row. Raises `EmbedderError`."""

    @property
    def name(self) -> str:
        """Differs whenever the vectors would, so that two models' vectors never mix."""

    def embed(self, texts: Sequence[str], *, query: bool = False) -> "NDArray[np.float32]": ...
