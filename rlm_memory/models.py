"""The seams through which the lower layers reach models without knowing litellm."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from rlm_memory.budget import Usage

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Message = dict[str, str]
Model = str | Callable[[list[Message]], str]
"""A litellm name, `cmd:COMMAND`, or a function from chat messages to the reply's text."""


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
