"""One small call to a model, and what is known of it, for `doctor --model`."""

import time
from dataclasses import dataclass, replace

from rlm_memory.budget import Budget
from rlm_memory.errors import ModelError
from rlm_memory.settings import Settings
from rlm_memory.subcalls.backends.hosted import HostedBackend
from rlm_memory.subcalls.caller import Caller, ModelRequest, TreePosition
from rlm_memory.subcalls.endpoints import Endpoints, required
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.text import shorten

_PROMPT = "Reply with only the word ready."
_SECONDS = 120.0


@dataclass(frozen=True)
class ModelCheck:
    name: str
    key: str | None
    """Where the key comes from, and never the key."""
    prices: tuple[float, float] | None
    """Dollars for a million input and output tokens."""
    window: int
    window_is_known: bool
    retirement: str | None
    reply: str | None
    error: str | None
    seconds: float

    def lines(self) -> list[str]:
        price = "unknown, so max_cost is refused until `prices` is set for it"
        if self.prices:
            price = "${:g} in and ${:g} out, for a million tokens".format(*self.prices)
        assumed = "" if self.window_is_known else ", assumed: set max_input_tokens for it"
        return [
            f"key: {self.key or 'none of its own is sent'}",
            f"price: {price}",
            f"window: {self.window:,} tokens{assumed}",
            *filter(None, [self.retirement]),
            f"FAULT  {self.error}" if self.error else f"reply: {self.reply} ({self.seconds:.1f} s)",
        ]


def check_model(settings: Settings, model: str) -> ModelCheck:
    """The call goes past the cache, and is not retried."""
    settings = replace(settings, calls=replace(settings.calls, retries=0))
    endpoints = required(Endpoints.configured(settings, model))
    endpoint, reply, error = endpoints.main, None, None
    endpoint.load()
    caller = Caller(settings, endpoints, Ledger(Budget(max_seconds=_SECONDS)))
    request, started = (
        ModelRequest([{"role": "user", "content": _PROMPT}], endpoint),
        time.monotonic(),
    )
    try:
        reply = shorten(caller.send(request, TreePosition()).text, 80)
    except ModelError as failure:
        error = str(failure)
    price, backend = endpoint.price(), endpoint.backend
    return ModelCheck(
        name=endpoint.name,
        key=backend.key_source if isinstance(backend, HostedBackend) else None,
        prices=(round(price.input * 1e6, 6), round(price.output * 1e6, 6)) if price else None,
        window=endpoint.max_input_tokens,
        window_is_known=bool(endpoint.settings.max_input_tokens or endpoint.info.max_input_tokens),
        retirement=endpoint.info.retirement,
        reply=reply,
        error=error or (None if reply else "the reply was empty"),
        seconds=round(time.monotonic() - started, 3),
    )
