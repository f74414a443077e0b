"""What the engine needs from a model of any kind, and what a failed try means."""

import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from rlm_memory.models import Message

TIMED_OUT = 408
# Providers give these under statuses that otherwise mean "try again" or "this prompt is bad".
_OUT_OF_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|credit balance is too low|billing_(error|hard_limit"
    r"|not_active)|specified (workspace )?API usage limits|limit: 0\b",
    re.I,
)
_BAD_KEY = re.compile(
    r"missing (credentials|[\w ]{0,20}api[ _]key)|api_key client option|API_KEY_INVALID"
    r"|unable to locate credentials",
    re.I,
)
_RETRY_DELAY = re.compile(r"retryDelay[\\\"':\s]+(\d+(?:\.\d+)?)s")


@dataclass(frozen=True)
class Price:
    """Dollars a token."""

    input: float = 0.0
    output: float = 0.0

    def of(self, input_tokens: float, output_tokens: float) -> float:
        return input_tokens * self.input + output_tokens * self.output


@dataclass(frozen=True)
class PriceBand:
    """The prices for prompts of more than `above` tokens."""

    above: int
    usual: Price
    highest: Price
    """With a cache write, and the dearest tier and region that the request could be billed at."""


@dataclass(frozen=True)
class ModelInfo:
    """What is known of a model before it is called."""

    prices: tuple[PriceBand, ...] = ()
    """In rising order."""
    cache_read_factor: float = 1.0
    cache_write_factor: float = 1.0
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    min_output_tokens: int = 1
    """The lowest output cap that the provider accepts."""
    retirement: str | None = None
    """A sentence that gives the date and the successor, if the model is retired or soon will be."""


@dataclass(frozen=True)
class Attempt:
    """One request."""

    messages: list[Message]
    max_tokens: int
    timeout: float
    is_turn: bool = False
    """Whether it is one of a loop's requests, which extend each other, so that caching pays."""
    abandoned: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class TokenCounts:
    """The server's own. `input` includes the tokens read from and written to its cache."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class Response:
    text: str
    counts: TokenCounts | None = None
    cut_off: bool = False
    cost: float | None = None
    """By the price list, for the tier and the cache use that the server reported."""
    refusal: str | None = None
    """Why the model or a content filter withheld the reply."""
    tool_calls: tuple[tuple[str, str], ...] = ()
    """Each a name and its arguments, which are JSON if the model wrote them well."""


class AttemptError(Exception):
    """One try failed. `Caller` either tries again or raises `ModelError` from it."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        if _OUT_OF_CREDIT.search(message):
            status = 402
        elif _BAD_KEY.search(message):
            status = 401
        elif status == 403 and re.search("moderation|flagged", message):
            status = 400
        elif "overloaded_error" in message:
            status = 529  # litellm reports Anthropic's 529 as a 500.
        delay = _RETRY_DELAY.search(message)
        self.status = status
        self.retry_after = float(delay[1]) if delay and retry_after is None else retry_after

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in (None, TIMED_OUT, 409, 425, 429) or (self.status or 0) >= 500

    @property
    def busy(self) -> bool:
        """Whether the provider is overloaded or limiting our rate, which can last a minute."""
        return self.status in (429, 503, 529)

    @property
    def rejected(self) -> bool:
        """Whether the prompt may be at fault, so that another prompt may succeed."""
        return self.status in (400, 413, 422)


def seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    """What Retry-After asks for, as seconds or as a date, or what retry-after-ms does."""
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = str(headers.get(name, "")).strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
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

    def send(self, attempt: Attempt) -> Response:
        """One try, with no retry of its own. Raises `AttemptError`."""
