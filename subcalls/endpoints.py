"""The configured models, with their limits and prices. Sandboxed code can reach no others."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from rlm_memory.budget import Budget, Usage
from rlm_memory.errors import ConfigError, InputError, ModelError
from rlm_memory.models import SUGGESTED_MODELS, Model
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import ModelSettings
from rlm_memory.subcalls.backends import local
from rlm_memory.subcalls.backends.base import (
    Backend,
    ModelInfo,
    Price,
    PriceBand,
    Response,
    TokenCounts,
)
from rlm_memory.subcalls.backends.hosted import HostedBackend
from rlm_memory.subcalls.backends.local import FunctionBackend
from rlm_memory.subcalls.secrets import Secrets
from rlm_memory.tokens import count_tokens

NO_MODEL = (
    f'no model is configured. Set model = "{SUGGESTED_MODELS["openai"]}" (any litellm name, or '
    '"cmd:COMMAND") in the home\'s config.toml, set RLM_MEMORY_MODEL, or pass model= in Python'
)
_MORE_ROOM = 4
_UNKNOWN_WINDOW = 128_000
_SHORTEST_USEFUL_REPLY = 16
_SHORT_PROMPT = 256


@dataclass(frozen=True)
class Quote:
    """The most that a prompt can count for, and the range in which its reply may be capped."""

    input_tokens: int
    least_output: int
    most_output: int
    price: Price


class Endpoint:
    def __init__(self, backend: Backend, settings: ModelSettings) -> None:
        self.backend = backend
        self.name = backend.name
        self.settings = settings
        self.slots = threading.Semaphore(settings.concurrency)
        self.has_answered = False
        self._obeys_cap = backend.caps_output
        self._longest_reply = 0
        # A server counts with its own tokenizer and chat template, and may bill at a price that we
        # did not foresee. These allow for that, and grow if a bill shows that they were too small.
        self._scale, self._extra = (1.5, 32) if backend.caps_output else (1.0, 0)
        self._markup = 1.0

    @cached_property
    def info(self) -> ModelInfo:
        return self.backend.info()

    def load(self) -> float:
        """Import litellm now, if this model needs it. Returns the seconds that it took."""
        started = time.monotonic()
        _ = self.info
        return time.monotonic() - started

    @property
    def max_input_tokens(self) -> int:
        return self.settings.max_input_tokens or self.info.max_input_tokens or _UNKNOWN_WINDOW

    def max_output_tokens(self, *, more_room: bool = False) -> int:
        wanted = self.settings.max_output_tokens * (_MORE_ROOM if more_room else 1)
        return max(self.info.min_output_tokens, min(wanted, self.info.max_output_tokens or wanted))

    def price(self, input_tokens: int = 0) -> Price | None:
        """For an uncached prompt of that size, at the standard tier."""
        band = self._band(input_tokens)
        return band.usual if band else None

    def quote(self, counted: int, *, more_room: bool = False) -> Quote:
        """For a prompt that we count as `counted` tokens."""
        sent = math.ceil(counted * self._scale) + self._extra
        most = self.max_output_tokens(more_room=more_room)
        least = max(min(most, _SHORTEST_USEFUL_REPLY), self.info.min_output_tokens)
        if not self._obeys_cap:
            least = max(least, self._longest_reply)
        highest = band.highest if (band := self._band(sent)) else Price()
        price = Price(highest.input * self._markup, highest.output * self._markup)
        return Quote(sent, least, max(least, most), price)

    def bill(self, counted: int, cap: int, response: Response) -> Usage:
        """What a finished call used. Later quotes learn from it."""
        counts = response.counts or TokenCounts(counted, count_tokens(response.text))
        sent, received = counts.input, counts.output
        self._longest_reply = max(self._longest_reply, received)
        self._obeys_cap = self._obeys_cap and received <= cap
        if sent > counted * self._scale + self._extra:
            if counted < _SHORT_PROMPT:
                self._extra = sent
            else:
                self._scale = 1.1 * sent / counted
        if (band := self._band(sent)) is None:
            return Usage(1, sent, received, estimated=True)
        if response.cost and response.counts and not self.settings.prices:
            cost = response.cost
            self._markup = max(self._markup, cost / (band.highest.of(sent, received) or cost))
        else:
            weighted = sent + counts.cache_read * (self.info.cache_read_factor - 1)
            weighted += counts.cache_write * (self.info.cache_write_factor - 1)
            cost = band.usual.of(weighted, received)
        exact = response.counts is not None and self._obeys_cap
        return Usage(1, sent, received, cost, estimated=not exact)

    def _band(self, input_tokens: int) -> PriceBand | None:
        if given := self.settings.prices:
            sent, received = given[0] / 1e6, given[1] / 1e6
            written = sent * max(1, self.info.cache_write_factor)
            return PriceBand(0, Price(sent, received), Price(written, received))
        bands = [band for band in self.info.prices if max(1, input_tokens) > band.above]
        return bands[-1] if bands else None


class Endpoints:
    """`main` runs the root loop and `sub` all beneath it. Together they share the call slots."""

    def __init__(self, settings: Settings, backends: Sequence[Backend]) -> None:
        """`backends` is the main model, the sub-model, and then any others."""
        by_identity = {
            each.identity: Endpoint(each, settings.for_model(each.name)) for each in backends
        }
        self.main, self.sub = (by_identity[each.identity] for each in backends[:2])
        self.all = list(by_identity.values())
        for number, endpoint in enumerate(self.all):
            if any(endpoint.name == earlier.name for earlier in self.all[:number]):
                endpoint.name += f"#{number + 1}"
        self.calls = settings.calls
        self.slots = threading.Semaphore(settings.calls.concurrency)
        self.secrets = Secrets(settings)

    @classmethod
    def configured(
        cls, settings: Settings, model: Model | None = None, sub_model: Model | None = None
    ) -> Self | None:
        """None if there is no model. A `model` given here also replaces the settings' sub-model."""
        if model is None:
            model = settings.model
            sub_model = settings.sub_model if sub_model is None else sub_model
        chosen = [each for each in (model, sub_model) if each is not None]
        if not chosen:
            return None
        models = (chosen[0], chosen[-1], *settings.calls.models)
        return cls(settings, [_backend(each, settings) for each in models])

    def pick(self, name: object) -> Endpoint:
        """The model that sandboxed code named; by default the sub-model."""
        if name is None:
            return self.sub
        for endpoint in self.all:
            if name in (endpoint.name, endpoint.name.rpartition("/")[2]):
                return endpoint
        names = ", ".join(repr(endpoint.name) for endpoint in self.all)
        raise InputError(f"model {name!r:.80} is not configured. Leave it out, or use {names}")

    def check_prices(self, *budgets: Budget) -> None:
        """Refuse a dollar limit that could not be kept, before anything is spent."""
        daily = self.calls.daily_max_cost is not None or self.calls.user_daily_max_cost
        if not daily and all(budget.max_cost is None for budget in budgets):
            return
        for endpoint in self.all:
            if endpoint.price() is None:
                raise ConfigError(
                    f"max_cost cannot be kept, because {endpoint.name} has no known price. Use "
                    "max_tokens, or give dollars for a million input and output tokens: "
                    f'prices = [0.5, 2.0] under [models."{endpoint.backend.name}"] in config.toml'
                )


def required(endpoints: Endpoints | None) -> Endpoints:
    if endpoints is None:
        raise ModelError(NO_MODEL)
    return endpoints


def _backend(model: object, settings: Settings) -> Backend:
    if callable(model):
        return FunctionBackend(model)
    if not isinstance(model, str) or not model.strip():
        raise ConfigError(
            f'a model is a litellm name, "cmd:COMMAND" or a function, not {model!r:.80}'
        )
    if model.startswith(local.PREFIX):
        return local.CommandBackend(model)
    return HostedBackend(model, settings.for_model(model))
