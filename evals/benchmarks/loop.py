"""What a loop sends and what it is billed, against a scripted provider with a prompt cache.

This measures requests and accounting. It says nothing of any model's accuracy.
"""

import re
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import count
from typing import Any

from rlm_memory import RLM, Answer, Budget, MemoryStore
from rlm_memory.evals.figures import Figure
from rlm_memory.evals.loopback import LoopbackModel
from rlm_memory.models import SUGGESTED_MODELS, Message
from rlm_memory.tokens import count_tokens

_TURNS = 10
# What release 0.1.0 sent first in the same two runs.
_FIRST_RELEASE = {"a store": 1496, "a text": 900}
# The server's own list for the suggested models: dollars for a million input tokens, cache reads,
# cache writes and output tokens.
_LIST_PRICES = (2.0, 0.1, 2.5, 10.0)
_TIER_FACTORS = {"default": 1, "priority": 2}
_BILLED = {
    "OpenAI": (SUGGESTED_MODELS["openai"], {}),
    "OpenAI at priority": (SUGGESTED_MODELS["openai"], {"service_tier": "priority"}),
    "Anthropic": (SUGGESTED_MODELS["anthropic"], {}),
}
_SPENDING = "llm_query_batched([f'{n} {turn} ' + 'word ' * 3000 for n in range(8)]); 'word ' * 1500"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--limits", type=float, nargs="+", default=[0.05, 0.25, 1.0], help="values of max_cost"
    )


def run(args: Namespace) -> list[Figure]:
    with (
        tempfile.TemporaryDirectory() as home,
        MemoryStore(home, settings={"search.semantic": False}) as store,
    ):
        store.add("tea")
        return [*_first_prompts(store), *_prefixes(store), *_bills(store, args.limits)]


def _first_prompts(store: MemoryStore) -> Iterator[Figure]:
    sent: list[str] = []

    def model(messages: list[Message]) -> str:
        sent.extend(message["content"] for message in messages)
        return "FINAL(done)"

    runs: dict[str, tuple[Any, Any]] = {
        "a store": (store, None),
        "a text": (None, "some text\n" * 3000),
    }
    for name, data in runs.items():
        sent.clear()
        RLM(model, settings=store.settings).ask("Why?", *data)
        tokens = sum(count_tokens(re.sub("(?s)<sample>.*</sample>", "", text)) for text in sent)
        yield Figure(
            f"First prompt over {name}: tokens, sample aside", tokens, at_most=_FIRST_RELEASE[name]
        )


def _prefixes(store: MemoryStore) -> Iterator[Figure]:
    for provider in ("openai", "anthropic"):
        for characters in (500, 10_000):
            code = f"print(('a line of output ' * 999)[:{characters}])"
            budget = Budget(max_turns=_TURNS - 1)  # The closing call is the last turn.
            server, _ = _loop(store, SUGGESTED_MODELS[provider], {}, code, budget)
            share = sum(s.cache_read for s in server.served) / sum(s.input for s in server.served)
            name = f"{server.calls} turns of {characters:,} characters, {provider}: input repeated"
            yield Figure(name, share, at_least=0.8)


def _bills(store: MemoryStore, limits: list[float]) -> Iterator[Figure]:
    for name, (model, parameters) in _BILLED.items():
        shares, errors = [], []
        for limit in limits:
            server, answer = _loop(store, model, parameters, _SPENDING, Budget(max_cost=limit))
            shares.append(_bill(server) / limit)
            errors.append(abs(answer.usage.cost / _bill(server) - 1))
        yield Figure(f"{name}: highest bill, over max_cost", max(shares), at_most=1)
        yield Figure(f"{name}: largest error of usage.cost", round(max(errors), 6), at_most=0.001)


def _loop(
    store: MemoryStore, model: str, parameters: dict[str, str], code: str, budget: Budget
) -> tuple[LoopbackModel, Answer]:
    turns = count()

    def script(messages: list[Message]) -> str:
        if messages[0]["role"] != "system":
            return "word " * 300
        return f"```repl\nturn = {next(turns)}\n{code}\n```"

    with LoopbackModel(script, caching=True) as server:
        own = {
            "api_base": server.api_base if model.startswith("openai/") else server.origin,
            "parameters": {"api_key": "unused", **parameters},
        }
        settings = {"models": {model: own}, "calls.cache": False}
        return server, RLM(model, budget=budget, settings=settings).ask("Why?", store)


def _bill(server: LoopbackModel) -> float:
    total = 0.0
    for each in server.served:
        uncached = each.input - each.cache_read - each.cache_write
        tokens = (uncached, each.cache_read, each.cache_write, each.output)
        cost = sum(number * price for number, price in zip(tokens, _LIST_PRICES, strict=True))
        total += cost * _TIER_FACTORS[each.tier] / 1e6
    return total
