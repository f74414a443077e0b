"""A model under a budget of its own, for work outside the loop."""

from collections.abc import Callable
from dataclasses import replace

from rlm_memory.budget import Budget, Usage
from rlm_memory.models import Message, Model
from rlm_memory.settings import Settings
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.endpoints import Endpoints
from rlm_memory.subcalls.ledger import Ledger


class BudgetedCompleter:
    """Thread-safe. Calls, tokens and dollars are limited over its life, and seconds a call."""

    def __init__(
        self, settings: Settings, endpoints: Endpoints, budget: Budget, within: Ledger | None = None
    ) -> None:
        self._settings = settings
        self._endpoints = endpoints
        self._each = Budget(None, None, None, budget.max_seconds)
        self._ledger = Ledger(replace(budget, max_seconds=None), within)

    @property
    def usage(self) -> Usage:
        return self._ledger.usage

    @property
    def max_input_tokens(self) -> int:
        """A longer prompt is refused with `InputError`."""
        return self._endpoints.sub.max_input_tokens

    def complete(self, messages: list[Message], accept: Callable[[str], bool] | None = None) -> str:
        """The reply, asked for again while `accept` refuses it. Raises `ModelError`."""
        self._endpoints.check_prices(*(ledger.budget for ledger in self._ledger.chain))
        self._endpoints.sub.load()
        caller = Caller(self._settings, self._endpoints, Ledger(self._each, self._ledger))
        return caller.call(
            ModelRequest(messages, self._endpoints.sub, accept=accept), TreePosition()
        ).text


def make_completer(
    settings: Settings,
    model: Model | None = None,
    budget: Budget | None = None,
    *,
    within: Ledger | None = None,
) -> BudgetedCompleter | None:
    """A completer on `model`, or else on the configured sub-model. None if there is neither.

    Make one for each job, since its budget is never renewed.
    """
    endpoints = Endpoints.configured(settings, model)
    if endpoints is None:
        return None
    return BudgetedCompleter(settings, endpoints, budget or settings.budget, within)
