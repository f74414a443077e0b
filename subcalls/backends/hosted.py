"""Chat models and embedders that litellm reaches, hosted or on a local server."""

import json
import os
import re
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import EmbedderError
from rlm_memory.models import Embedder, Message
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings
from rlm_memory.subcalls.backends.base import (
    AttemptError,
    ModelInfo,
    Price,
    Response,
    seconds_to_wait,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_LONG_PRICE = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_EMBEDDING_BATCH = 96  # The lowest limit among the large providers.
_QUERY_SECONDS, _BATCH_SECONDS = 10, 120
_importing = threading.Lock()


def load_litellm() -> Any:
    with _importing:
        # Left alone, the import reads the nearest .env file and downloads a price list.
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        import litellm

        litellm.suppress_debug_info = True  # It prints to standard output, which MCP owns.
        return litellm


class HostedBackend:
    caps_output = True

    def __init__(self, name: str, api_base: str | None, calls: CallSettings) -> None:
        self.name = name
        self._options = {"api_base": api_base, **calls.parameters}
        self._self_hosted = name.startswith("openai/") and str(api_base).startswith("http://")
        shaping = {key: value for key, value in self._options.items() if key != "api_key"}
        self.identity = json.dumps([name, shaping], sort_keys=True, default=str)

    def info(self) -> ModelInfo:
        # The table is read directly, because `get_model_info` asks some providers' servers.
        table = load_litellm().model_cost
        if self.name.startswith("openai/"):
            import_module("openai.resources.chat")  # Else the first call spends a second on it.
        provider, _, bare = self.name.partition("/")
        entry = table.get(self.name)
        if entry is None and provider in table.get(bare, {}).get("litellm_provider", ""):
            entry = table.get(bare)
        entry = entry or {}
        tiers = [
            (int(found[2]) * 1000, price)
            for key in entry
            if (found := _LONG_PRICE.fullmatch(key)) and (price := _price(entry, found[1]))
        ]
        return ModelInfo(
            _price(entry, ""),
            entry.get("max_input_tokens"),
            entry.get("max_output_tokens"),
            tuple(sorted(tiers, key=lambda tier: tier[0])),
        )

    def send(
        self, messages: list[Message], max_tokens: int, timeout: float, abandoned: threading.Event
    ) -> Response:
        litellm = load_litellm()
        # Retries inside litellm or its clients would be calls that the budget never saw.
        options = {**self._options, "max_retries": 0, "num_retries": 0}
        if self._self_hosted:
            key = options.get("api_key") or litellm.api_key or os.environ.get("OPENAI_API_KEY")
            options["api_key"] = key or "none"  # Such a server seldom wants one, but litellm does.
        try:
            reply = litellm.completion(
                model=self.name,
                messages=[dict(message) for message in messages],
                max_tokens=max_tokens,
                timeout=timeout,
                **options,
            )
        except Exception as error:  # noqa: BLE001 - litellm lets its providers' own errors through.
            raise _failure(error) from None
        return _read_completion(reply.model_dump())


def _read_completion(completion: Any) -> Response:
    """From OpenAI's form, which litellm gives for every provider."""
    try:
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        text = choice["message"].get("content") or ""
        counts = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
        if isinstance(text, str):
            cut_off = choice.get("finish_reason") == "length"
            return Response(text, counts if counts[0] else None, cut_off)
    except (LookupError, TypeError, AttributeError, ValueError):
        pass
    raise AttemptError("the server's reply was not a chat completion")


def _price(entry: Mapping[str, Any], suffix: str) -> Price | None:
    sent = entry.get(f"input_cost_per_token{suffix}")
    received = entry.get(f"output_cost_per_token{suffix}", entry.get("output_cost_per_token"))
    return None if sent is None or received is None else Price(sent, received)


def _failure(error: Exception) -> AttemptError:
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    return AttemptError(
        str(error).removeprefix("litellm."),
        status=status if isinstance(status, int) and status >= 400 else None,
        retry_after=seconds_to_wait(headers),
    )


class HostedEmbedder:
    def __init__(self, model: str, api_base: str | None, dimensions: int | None) -> None:
        self.name = f"litellm:{model}:{dimensions or ''}"
        self._model = model
        given = {"api_base": api_base, "dimensions": dimensions}
        self._options = {key: value for key, value in given.items() if value}

    def embed(self, texts: Sequence[str], *, query: bool = False) -> "NDArray[np.float32]":
        import numpy as np

        rows: list[list[float]] = []
        try:
            for start in range(0, len(texts), _EMBEDDING_BATCH):
                reply = load_litellm().embedding(
                    model=self._model,
                    input=list(texts[start : start + _EMBEDDING_BATCH]),
                    timeout=_QUERY_SECONDS if query else _BATCH_SECONDS,
                    max_retries=0 if query else 2,
                    **self._options,
                )
                rows += [row["embedding"] for row in sorted(reply.data, key=lambda r: r["index"])]
            return np.array(rows, np.float32)
        except Exception as error:
            raise EmbedderError(f"{self._model} did not embed: {str(error)[:300]}") from error


def hosted_embedder(name: str, settings: Settings) -> Embedder:
    """`name` is a litellm model, such as `openai/text-embedding-3-small`."""
    return HostedEmbedder(name, settings.search.api_base, settings.search.dimensions)
