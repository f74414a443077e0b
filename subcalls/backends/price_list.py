"""Reads a model's prices, limits and retirement from the table that ships with litellm.

The table is read directly, because litellm's `get_model_info` asks some providers' servers.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from rlm_memory import clock
from rlm_memory.subcalls.backends.base import ModelInfo, Price, PriceBand

Entry = Mapping[str, Any]

_PRICE_KEY = re.compile(
    r"(?P<kind>input_cost_per_token|cache_creation_input_token_cost|output_cost_per_token"
    r"|output_cost_per_reasoning_token)(?P<long_lived>_above_\d+hr)?"
    r"(?:_above_(?P<thousands>\d+)k_tokens)?(?:_(?P<tier>[a-z]+))?"
)


def find_entry(table: Mapping[str, Entry], provider: str, model: str) -> Entry:
    """Empty if the model is not listed."""
    model = model.removeprefix("responses/")
    bare = table.get(model, {})
    is_same = provider in bare.get("litellm_provider", "")
    return table.get(f"{provider}/{model}") or (bare if is_same else {})


def read_entry(entry: Entry, provider: str, parameters: Mapping[str, Any]) -> ModelInfo:
    def factor(key: str) -> float:
        usual = entry.get("input_cost_per_token")
        return float(entry[key] / usual) if usual and entry.get(key) else 1.0

    return ModelInfo(
        prices=_bands(entry, parameters),
        cache_read_factor=factor("cache_read_input_token_cost"),
        cache_write_factor=factor("cache_creation_input_token_cost"),
        max_input_tokens=entry.get("max_input_tokens"),
        max_output_tokens=entry.get("max_output_tokens"),
        retirement=_retirement(entry, provider),
    )


def _bands(entry: Entry, parameters: Mapping[str, Any]) -> tuple[PriceBand, ...]:
    prices = dict(entry)
    for band in entry.get("tiered_pricing", ()):
        above = int(band.get("range", [0])[0]) // 1000
        prices |= {key + f"_above_{above}k_tokens" * bool(above): band[key] for key in band}
    if None in (prices.get("input_cost_per_token"), prices.get("output_cost_per_token")):
        return ()
    # Unless a request names its tier, the account's settings choose it, and may choose priority.
    tier = parameters.get("service_tier")
    tiers = {None} if tier in ("default", "flex") else {None, "priority", tier}
    long_lived = re.search("ttl|retention", json.dumps(parameters, default=str))
    keys = [
        key
        for key in map(_PRICE_KEY.fullmatch, prices)
        if key and key["tier"] in tiers and (long_lived or not key["long_lived"])
    ]
    uplift = _uplift(entry, parameters)

    def dearest(keys: list[re.Match[str]], times: float = 1.0) -> Price:
        sent = (prices[key[0]] for key in keys if "input" in key["kind"])
        received = (prices[key[0]] for key in keys if "output" in key["kind"])
        return Price(max(sent) * times, max(received) * times)

    bands = []
    for thousands in sorted({int(key["thousands"] or 0) for key in keys}):
        possible = [key for key in keys if int(key["thousands"] or 0) <= thousands]
        usual = [key for key in possible if key["kind"].endswith("per_token") and not key["tier"]]
        bands.append(PriceBand(thousands * 1000, dearest(usual), dearest(possible, uplift)))
    return tuple(bands)


def _uplift(entry: Entry, parameters: Mapping[str, Any]) -> float:
    """The most that a region, which an account's settings may choose, and a fast mode add."""
    extras = dict(entry.get("provider_specific_entry", {}))
    speed = extras.pop("fast", 1.0)
    regions = [*extras.values(), *(entry[key] for key in entry if "uplift_multiplier" in key)]
    region = max((each for each in regions if isinstance(each, int | float)), default=1.0)
    return float(max(1.0, region) * (speed if parameters.get("speed") == "fast" else 1))


def _retirement(entry: Entry, provider: str) -> str | None:
    if not (day := entry.get("deprecation_date")):
        return None
    verb = "was" if day <= f"{clock.now():%Y-%m-%d}" else "will be"
    successor = entry.get("successor_model", "").removeprefix(f"{provider}/")
    advice = f" Its successor is {provider}/{successor}." if successor else ""
    return f"This model {verb} retired on {day}.{advice}"
