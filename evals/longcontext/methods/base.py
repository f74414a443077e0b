"""What every method is given, and what it gives back."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rlm_memory import Usage
from rlm_memory.evals.longcontext.methods.subject import Subject
from rlm_memory.evals.longcontext.task import Item
from rlm_memory.settings import Settings
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints
from rlm_memory.subcalls.ledger import Ledger

DOES_NOT_FIT = "does_not_fit"
ERROR = "error"
CANCELLED = "cancelled"


@dataclass(frozen=True)
class Setup:
    settings: Settings
    roster: Endpoints
    ledger: Ledger
    """The whole run's. Each question also has `settings.budget` to itself."""
    top_k: int
    cancel: threading.Event


@dataclass(frozen=True)
class Attempt:
    reply: str = ""
    ending: str = "answered"
    """One of `Answer`'s stop reasons, or `does_not_fit` or `error`."""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    trajectory: Path | None = None
    error: str | None = None


class Method(Protocol):
    def answer(self, subject: Subject, item: Item) -> Attempt: ...

    def forecast(self, tokens: int) -> Usage:
        """A guess at what one question on that much material will use."""


def calls_to(endpoint: Endpoint, count: int, sent: float, received: float) -> Usage:
    """`count` calls of that size."""
    price = endpoint.price(round(sent))
    sent, received = round(count * sent), round(count * received)
    cost = price.of(sent, received) if price else 0.0
    return Usage(count, sent, received, cost, estimated=price is None)
