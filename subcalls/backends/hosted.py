"""Chat models and embedders that litellm reaches, hosted or on a local server."""

import json
import os
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import ConfigError, EmbedderError
from rlm_memory.models import SUGGESTED_MODELS, Embedder
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import ModelSettings
from rlm_memory.subcalls.backends.base import (
    Attempt,
    AttemptError,
    ModelInfo,
    Response,
    TokenCounts,
    seconds_to_wait,
)
from rlm_memory.subcalls.backends.ollama import OllamaWindow
from rlm_memory.subcalls.backends.price_list import Entry, find_entry, read_entry
from rlm_memory.subcalls.concurrency import Stagger

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_ANTHROPIC_CACHE_WRITE = 1.25
# Anthropic refuses a thinking budget below 1,024 tokens, or one that is not below `max_tokens`.
_LEAST_THINKING, _LEAST_ANSWER = 1024, 256
_OLLAMA = ("ollama/", "ollama_chat/")
_EMBEDDING_BATCH = 96  # The lowest limit among the large providers.
_QUERY_SECONDS, _BATCH_SECONDS = 10, 120
_importing = threading.Lock()
_stagger = Stagger()


@cache
def load_litellm() -> Any:
    with _importing:
        # Left alone, the import reads the nearest .env file and downloads a price list, and
        # the first call to Anthropic downloads a list of headers.
        os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        # pydantic warns of litellm's own types as each provider is first used.
        warnings.filterwarnings("ignore", r"Items? .* `ReadOnly` qualifier", UserWarning)
        import litellm

        litellm.suppress_debug_info = True  # It prints to standard output, which MCP owns.
        return litellm


class HostedBackend:
    caps_output = True

    def __init__(self, name: str, settings: ModelSettings) -> None:
        self.name = name
        self._settings = settings
        self._options = {"api_base": settings.api_base, **settings.parameters}
        shaping = {key: value for key, value in self._options.items() if key != "api_key"}
        self.identity = json.dumps([name, shaping], sort_keys=True, default=str)
        self._ollama = OllamaWindow(settings) if name.startswith(_OLLAMA) else None

    def info(self) -> ModelInfo:
        provider, model = self._route
        if provider == "openai":
            import_module("openai.resources.chat")  # Else the first call spends a second on it.
        if self._ollama:
            return self._ollama.info(model)
        info = read_entry(self._entry, provider, self._options)
        if self._marks_cache and not self._entry:
            info = replace(info, cache_write_factor=_ANTHROPIC_CACHE_WRITE)
        if self._thinking_budget:
            info = replace(info, min_output_tokens=_LEAST_THINKING + _LEAST_ANSWER)
        return info

    def send(self, attempt: Attempt) -> Response:
        litellm = load_litellm()
        messages: list[dict[str, Any]] = [dict(message) for message in attempt.messages]
        if attempt.is_turn and self._marks_cache:
            for message in (messages[0], messages[-1]):
                mark = {"cache_control": {"type": "ephemeral"}}
                message["content"] = [{"type": "text", "text": message["content"], **mark}]
        options = self._options_for(attempt)
        with _stagger.turn():
            if attempt.abandoned.is_set():
                raise AttemptError("it was given up before it was sent")
            try:
                reply = litellm.completion(
                    model=self.name,
                    messages=messages,
                    max_tokens=attempt.max_tokens,
                    timeout=attempt.timeout,
                    **options,
                )
            except Exception as error:  # noqa: BLE001 - litellm lets providers' own errors through.
                raise self._failure(error) from None
        uses_responses = "/responses/" in self.name or self._entry.get("mode") == "responses"
        return _read_completion(reply, uses_responses=uses_responses)

    @property
    def key_source(self) -> str | None:
        """The variable or setting that the key comes from. None if there is no key to name."""
        if self._settings.api_key_env:
            return self._settings.api_key_env
        if self._options.get("api_key"):
            return "parameters.api_key"
        if self._ollama or self._withholds_key:
            return None
        usual = f"{self._route[0].upper()}_API_KEY"
        missing = load_litellm().validate_environment(self.name)["missing_keys"]
        return usual if usual in (*os.environ, *missing) else ", ".join(missing) or None

    @cached_property
    def _route(self) -> tuple[str, str]:
        """The provider, and its own name for the model."""
        litellm = load_litellm()
        provider, _, model = self.name.partition("/")
        if model and provider in litellm.provider_list:
            return provider, model
        try:
            model, provider, *_ = litellm.get_llm_provider(
                self.name, self._options.get("custom_llm_provider"), self._settings.api_base
            )
        except litellm.BadRequestError:
            raise ConfigError(
                f"litellm knows no provider for the model {self.name!r}. Write it as "
                f"PROVIDER/NAME, such as {SUGGESTED_MODELS['openai']}"
            ) from None
        return provider, model

    @cached_property
    def _entry(self) -> Entry:
        return find_entry(load_litellm().model_cost, *self._route)

    @cached_property
    def _marks_cache(self) -> bool:
        """Claude caches only what is marked, wherever it is hosted. Others cache unasked."""
        can_cache = "claude" in self.name and self._entry.get("supports_prompt_caching")
        return self._route[0] == "anthropic" or bool(can_cache)

    @cached_property
    def _thinking_budget(self) -> int | None:
        """Claude's fixed budget, be it given or what litellm makes of `reasoning_effort`."""
        asked = {k: v for k, v in self._options.items() if k in ("thinking", "reasoning_effort")}
        if not asked or not (self._marks_cache or "claude" in self.name):
            return None
        provider, model = self._route
        with suppress(Exception):  # The call itself reports a parameter that litellm refuses.
            sent = load_litellm().get_optional_params(model, custom_llm_provider=provider, **asked)
            return int(sent["thinking"]["budget_tokens"])
        return None

    @cached_property
    def _is_self_hosted(self) -> bool:
        return self._route[0] == "openai" and str(self._options["api_base"]).startswith("http://")

    @cached_property
    def _withholds_key(self) -> bool:
        """OpenAI's key is not for a server that was set up for one model of another maker."""
        return self._is_self_hosted and self._settings.has_own_server and not self._entry

    def _options_for(self, attempt: Attempt) -> dict[str, Any]:
        # Retries inside litellm or its clients would be calls that the budget never saw.
        options = {**self._options, "max_retries": 0, "num_retries": 0}
        if variable := self._settings.api_key_env:
            if not os.environ.get(variable):
                raise AttemptError(f"{variable}, its api_key_env, is not set", status=401)
            options["api_key"] = os.environ[variable]
        elif self._is_self_hosted and not options.get("api_key"):
            key = load_litellm().api_key or os.environ.get("OPENAI_API_KEY")
            # Such a server seldom wants a key, but litellm does.
            options["api_key"] = key if key and not self._withholds_key else "none"
        if self._ollama:
            options["num_ctx"] = self._ollama.size_for(attempt)
        if self._thinking_budget and self._thinking_budget + _LEAST_ANSWER > attempt.max_tokens:
            options.pop("reasoning_effort", None)
            budget = max(_LEAST_THINKING, attempt.max_tokens * 3 // 4)
            options["thinking"] = {"type": "enabled", "budget_tokens": budget}
        return options

    def _failure(self, error: Exception) -> AttemptError:
        status = getattr(error, "status_code", None)
        headers = getattr(error, "litellm_response_headers", None) or getattr(
            getattr(error, "response", None), "headers", {}
        )
        message = str(error).partition("Traceback (most recent call last)")[0]
        message = " ".join(message.replace("litellm.", "").split())
        body = getattr(error, "body", None)
        if isinstance(body, dict) and (code := body.get("code")) and str(code) not in message:
            message += f" ({code})"
        failure = AttemptError(
            message,
            status=status if isinstance(status, int) and status >= 400 else None,
            retry_after=seconds_to_wait(headers),
        )
        if failure.status in (401, 403) and (source := self.key_source):
            failure.args = (f"check the key in {source}. {message}",)
        elif failure.status == 402:
            source = self.key_source or "its key"
            failure.args = (f"the account behind {source} is out of credit or quota. {message}",)
        return failure


def _read_completion(reply: Any, *, uses_responses: bool) -> Response:
    """From OpenAI's form, which litellm gives for every provider."""
    try:
        choice, usage = reply.choices[0], reply.usage
        message, details = choice.message, usage.prompt_tokens_details
        counts = TokenCounts(
            usage.prompt_tokens or 0,
            usage.completion_tokens or 0,
            getattr(details, "cached_tokens", None) or 0,
            getattr(details, "cache_creation_tokens", None) or 0,
        )
        refusal = getattr(message, "refusal", None)
        if uses_responses and message.content == "" and choice.finish_reason == "stop":
            # litellm turns a refusal in this format into an empty message. Only a message that
            # was really empty comes with its notes on the parts.
            is_empty = getattr(message, "provider_specific_fields", None)
            refusal = refusal or (None if is_empty else "no reason was passed on")
        if choice.finish_reason == "content_filter":
            refusal = refusal or "a content filter withheld the reply"
        functions = [call.function for call in message.tool_calls or ()]
        return Response(
            message.content or "",
            counts if counts.input else None,
            cut_off=choice.finish_reason == "length",
            cost=reply._hidden_params.get("response_cost"),
            refusal=refusal,
            tool_calls=tuple((each.name, each.arguments) for each in functions),
        )
    except (LookupError, TypeError, AttributeError):
        raise AttemptError("the server's reply was not a chat completion") from None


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
