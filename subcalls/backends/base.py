"""What the engine needs from a model of any kind."""

import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from rlm_memory.models import Message


@dataclass(frozen=True)
class Price:
    """Dollars a token."""

    input: float = 0.0
    output: float = 0.0

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return input_tokens * self.input + output_tokens * self.output


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model before it is called."""

    price: Price | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    long_prices: tuple[tuple[int, Price], ...] = ()
    """Dearer prices, each for prompts above a number of tokens, in rising order."""


@dataclass(frozen=True)
class Response:
    """One reply. `counts` is the server's own input and output tokens, if it gave them."""

    text: str
    counts: tuple[int, int] | None = None
    cut_off: bool = False


class AttemptError(Exception):
    """One try failed. `Caller` either tries again or raises `ModelError`."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status in (408, 409, 425, 429) or self.status >= 500


def seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    """What Retry-After asks for, which HTTP gives as seconds or as a date."""
    from email.utils import parsedate_to_datetime

    value = str(headers.get("retry-after", "")).strip()
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None


class Backend(Protocol):
    name: str
    """Safe to show and to log."""
    identity: str
    """Differs whenever the replies might. It is only ever hashed."""
    caps_output: bool

    def info(self) -> ModelInfo: ...

    def send(
        self, messages: list[Message], max_tokens: int, timeout: float, abandoned: threading.Event
    ) -> Response:
        """One try, with no retry of its own. Raises `AttemptError`."""
