"""Plain model calls for the baselines and the judge.

A comparison is fair only if they are budgeted, cached and logged as the RLM's own calls are, and
if their prompts are cut and fenced alike. So this module, alone in its package, uses the engine's
internals.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, Self

from rlm_memory import Budget, Usage, __version__, clock
from rlm_memory.env.search.chunks import split
from rlm_memory.errors import BudgetExceededError, CancelledError, InputError, ModelError
from rlm_memory.models import Message
from rlm_memory.settings import Settings
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.concurrency import Stop
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints, required
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.text import tagged as tagged
from rlm_memory.subcalls.trace import Span, Trace
from rlm_memory.subcalls.trajectory import FORMAT, TrajectoryWriter
from rlm_memory.tokens import count_tokens

DOES_NOT_FIT = "does_not_fit"
ERROR = "error"
CANCELLED = "cancelled"


@dataclass(frozen=True)
class MethodSetup:
    """The models and the budget that a run's methods share."""

    settings: Settings
    endpoints: Endpoints
    ledger: Ledger
    """The whole run's. Each question also has `settings.budget` to itself."""
    top_k: int
    cancel: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def create(cls, settings: Settings, budget: Budget, top_k: int) -> Self:
        """Refuses a dollar limit that could not be kept."""
        endpoints = required(Endpoints.configured(settings))
        endpoints.check_prices(budget, settings.budget)
        return cls(settings, endpoints, Ledger(budget), top_k)

    @property
    def model_name(self) -> str:
        return self.endpoints.main.name

    def with_budget(self, budget: Budget) -> Self:
        """Its clock starts now."""
        return replace(self, ledger=Ledger(budget))

    def for_judge(self, model: str, api_base: str | None) -> Self:
        """Another model under the same budget. An `api_base` of "none" is the provider's own."""
        settings = self.settings
        if api_base is not None:
            settings = replace(settings, api_base=None if api_base == "none" else api_base)
        endpoints = required(Endpoints.configured(settings, model))
        endpoints.check_prices(self.ledger.budget, settings.budget)
        return replace(self, settings=settings, endpoints=endpoints)

    def without_secrets(self, value: Any) -> Any:
        """`value` as it will read back from JSON, with no key in it."""
        if isinstance(value, dict):
            return {name: self.without_secrets(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.without_secrets(each) for each in value]
        if isinstance(value, int | float | None):
            return value
        return self.endpoints.secrets.out_of_error(str(value))


@dataclass(frozen=True)
class MethodAttempt:
    reply: str = ""
    ending: str = "answered"
    """One of `Answer`'s stop reasons, or `does_not_fit` or `error`."""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    trajectory: Path | None = None
    error: str | None = None


def calls_to(endpoint: Endpoint, count: int, sent: float, received: float) -> Usage:
    """`count` calls of that size."""
    price = endpoint.price(round(sent))
    sent, received = round(count * sent), round(count * received)
    cost = price.of(sent, received) if price else 0.0
    return Usage(count, sent, received, cost, estimated=price is None)


class TooLongError(InputError):
    """The prompt is past the model's window, by our count or by its server's."""


class PlainCalls:
    """One question's calls, from any number of threads."""

    def __init__(self, caller: Caller, ledger: Ledger, span: Span, cancel: threading.Event) -> None:
        self._caller, self._ledger = caller, ledger
        self._closed = threading.Event()
        self._place = TreePosition(0, span, Stop((cancel, self._closed)))
        self._active = 0
        self._changed = threading.Condition()

    @property
    def refused(self) -> str | None:
        """The limit that turned a call away, even if the method then carried on."""
        return self._ledger.refused

    def ask(
        self,
        prompt: str | list[Message],
        accept: Callable[[str], bool] | None = None,
        *,
        sub: bool = False,
    ) -> str:
        endpoints = self._caller.endpoints
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        request = ModelRequest(messages, endpoints.sub if sub else endpoints.main, accept=accept)
        with self._changed:
            self._place.stop.check()
            self._active += 1
        try:
            return self._caller.call(request, self._place).text.strip()
        except (InputError, ModelError) as error:
            if isinstance(error, InputError) or "ContextWindowExceeded" in str(error):
                raise TooLongError(str(error)) from None
            raise
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify_all()

    def check_time(self) -> None:
        """Raises if the run was interrupted, or the time is up."""
        self._place.stop.check()
        if self._ledger.seconds_left() <= 0:
            raise self._ledger.refusal("max_seconds")

    def check_room(self) -> None:
        """Raises if a budget is used up, for a method that might spend without asking first."""
        self.check_time()
        for name in ("calls", "tokens", "cost"):
            if getattr(self._ledger.left(), name) <= 0:
                raise self._ledger.refusal(f"max_{name}")

    def count_elsewhere(self, usage: Usage) -> None:
        """Record what a method says that it used, unless its calls came through here."""
        if self._ledger.usage == Usage():
            self._ledger.settle(None, usage)

    def close(self) -> None:
        """Cancel any calls that a method left behind, and wait until they are on the bill."""
        with self._changed:
            self._closed.set()
            self._changed.wait_for(lambda: not self._active)


def attempt(setup: MethodSetup, question: str, work: Callable[[PlainCalls], str]) -> MethodAttempt:
    """Run `work`, whose result is the reply."""
    for endpoint in setup.endpoints.all:
        endpoint.load()  # As for the RLM, importing litellm is not timed.
    started, ledger = time.monotonic(), Ledger(setup.settings.budget, setup.ledger)
    reply, ending, problem = "", "answered", None
    head = {
        "format": FORMAT,
        "version": __version__,
        "time": clock.now().isoformat(timespec="seconds"),
        "question": question,
        "model": setup.endpoints.main.name,
        "sub_model": setup.endpoints.sub.name,
    }
    with TrajectoryWriter(setup.settings) as writer:
        trace = Trace(lambda: ledger.usage, [writer])
        with trace.start("ask", None, 0, **head) as span:
            caller = Caller(setup.settings, setup.endpoints, ledger, trace)
            try:
                with closing(PlainCalls(caller, ledger, span, setup.cancel)) as calls:
                    reply = work(calls)
                ending = calls.refused or ending
            except TooLongError:
                ending = DOES_NOT_FIT
            except BudgetExceededError as error:
                ending = error.limit
            except CancelledError:
                ending = CANCELLED
            except ModelError as error:
                ending, problem = ERROR, str(error)
            span.result |= {"value": reply, "stop_reason": ending, "error": problem}
            span.result["usage"] = ledger.usage.to_dict()
    return MethodAttempt(
        reply, ending, ledger.usage, time.monotonic() - started, writer.path, problem
    )


@cache
def templates() -> dict[str, str]:
    files = sorted((Path(__file__).parent / "prompts").glob("*.md"))
    return {file.stem: file.read_text("utf-8").strip() for file in files}


def fill(name: str, /, **values: object) -> str:
    """prompts/NAME.md with its `$names` filled in."""
    return Template(templates()[name]).substitute(values)


def pieces(text: str, tokens: int) -> Iterator[str]:
    """`text` in order, cut at natural boundaries as the store's search cuts it."""
    if text.strip():
        cuts = (text[start:end] for start, end in split(text, tokens, 0, count_tokens))
        yield from (cut for cut in cuts if cut.strip())
