"""Makes the calls of one run: merged, cached, retried, and charged to its budget."""

import random
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from rlm_memory.budget import Usage
from rlm_memory.errors import CancelledError, InputError, ModelError
from rlm_memory.models import Message
from rlm_memory.settings import Settings
from rlm_memory.subcalls import concurrency
from rlm_memory.subcalls.backends.base import AttemptError, Response
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints, prompt_tokens
from rlm_memory.subcalls.ledger import Ledger, Ticket
from rlm_memory.subcalls.stop import POLL_SECONDS, Stop
from rlm_memory.subcalls.storage import Cache, DiskCache, Saved, SpendLog, digest
from rlm_memory.subcalls.text import clip
from rlm_memory.subcalls.trace import Span, Trace

REPLY = "reply"
"""The one entry in a call's cache table."""

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 30.0
_LONGEST_RETRY_AFTER = 600.0
_LOGGED_PROMPT = 4000
_MOST_CHARACTERS_A_TOKEN = 32
_DENIED = (401, 404)


@dataclass(frozen=True)
class TreePosition:
    """Where in the tree a call is made."""

    depth: int = 0
    parent: Span | None = None
    stop: Stop = field(default_factory=Stop)


@dataclass(frozen=True)
class ModelRequest:
    messages: list[Message]
    endpoint: Endpoint
    sample: int = 0
    accept: Callable[[str], bool] | None = None
    """A reply that this refuses, like an empty one, is asked for again."""
    kind: Literal["call", "turn"] = "call"
    closing: bool = False

    @property
    def key(self) -> str:
        return digest(self.endpoint.name, self.messages, self.sample)


@dataclass(frozen=True)
class ModelReply:
    text: str
    cut_off: bool = False
    tokens: int = 0
    cost: float = 0.0


class Caller:
    """Thread-safe."""

    def __init__(
        self,
        settings: Settings,
        roster: Endpoints,
        ledger: Ledger,
        trace: Trace | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.roster = roster
        self.ledger = ledger
        self.trace = trace or Trace(lambda: ledger.usage)
        self.cache = cache or DiskCache(settings)
        self._spend = SpendLog(settings)
        self._made: dict[str, Future[ModelReply]] = {}
        self._denied: dict[Endpoint, str] = {}
        self._lock = threading.Lock()

    def call(self, request: ModelRequest, place: TreePosition) -> ModelReply:
        """A valid reply: an identical call's, the cache's, or else the model's."""
        key = request.key
        while True:
            mine: Future[ModelReply] = Future()
            with self._lock:
                first = self._made.setdefault(key, mine)
            if first is mine:
                return self._lead(request, key, place, mine)
            while not wait([first], POLL_SECONDS).done:
                place.stop.check()
            # The first may have been cancelled with its own cell, which is not this one.
            if not isinstance(first.exception(), CancelledError):
                reply = first.result()
                if not _valid(request, reply.text):
                    return self._until_valid(request, key, place)
                return self.reuse(request, place, reply, key=key)

    def send(self, request: ModelRequest, place: TreePosition, **noted: Any) -> ModelReply:
        """The model's reply, whatever it says. Only a failure to get one is retried."""
        return self._retrying(request, place, noted, lambda text: True)

    def reuse(
        self, request: ModelRequest, place: TreePosition, reply: ModelReply, **noted: Any
    ) -> ModelReply:
        """Report a reply that was not paid for."""
        with self._span(request, place, noted) as span:
            saved = Usage(cache_hits=1, saved_tokens=reply.tokens, saved_cost=reply.cost)
            self.charge(request.endpoint, span, saved)
            span.result |= {"reply": reply.text, "cut_off": reply.cut_off, "cached": True}
        return reply

    def charge(
        self,
        endpoint: Endpoint,
        span: Span,
        usage: Usage,
        ticket: Ticket | None = None,
        *,
        unknown: bool = False,
    ) -> None:
        parts = replace(usage, by_depth={span.depth: usage}, by_model={endpoint.name: usage})
        self.ledger.settle(ticket, parts, unknown=unknown)
        span.result["bill"] = {name: value for name, value in vars(usage).items() if value}
        if usage.calls:
            self._spend.add(endpoint.name, usage)

    def _lead(
        self, request: ModelRequest, key: str, place: TreePosition, outcome: Future[ModelReply]
    ) -> ModelReply:
        try:
            saved = self.cache.load(request.endpoint, key).get(REPLY)
            if saved and isinstance(saved.value, str) and _valid(request, saved.value):
                reply = ModelReply(saved.value, False, round(saved.tokens), saved.cost)
                self.reuse(request, place, reply, key=key)
            else:
                reply = self._until_valid(request, key, place)
        except BaseException as error:
            with self._lock:
                del self._made[key]
            outcome.set_exception(error)
            raise
        outcome.set_result(reply)
        return reply

    def _until_valid(self, request: ModelRequest, key: str, place: TreePosition) -> ModelReply:
        reply = self._retrying(request, place, {"key": key}, lambda text: _valid(request, text))
        if not reply.cut_off:
            saved = Saved(reply.text, reply.tokens, reply.cost)
            self.cache.save(request.endpoint, key, {REPLY: saved})
        return reply

    def _retrying(
        self,
        request: ModelRequest,
        place: TreePosition,
        noted: dict[str, Any],
        valid: Callable[[str], bool],
    ) -> ModelReply:
        counted = _measure(request)
        tries = 0
        while True:
            tries += 1
            try:
                reply = self._try(request, place, counted, noted)
                if valid(reply.text):
                    return reply
                failure = AttemptError(_fault(reply), retry_after=0)
            except AttemptError as error:
                failure = error
            pause = _pause(failure, tries)
            in_time = pause < min(self.ledger.seconds_left(), _LONGEST_RETRY_AFTER)
            if failure.passing and tries <= self.roster.calls.retries and in_time:
                place.stop.sleep(pause)
                continue
            after = f" after {tries} tries" if tries > 1 else ""
            message = f"{request.endpoint.name} failed{after}: {failure}"
            if failure.status in _DENIED and not request.endpoint.has_answered:
                self._denied[request.endpoint] = message  # Spares a batch with a bad key or name.
            if failure.passing and self.ledger.seconds_left() <= 0:
                raise self.ledger.refusal("max_seconds")
            raise ModelError(message)

    def _try(
        self, request: ModelRequest, place: TreePosition, counted: int, noted: dict[str, Any]
    ) -> ModelReply:
        endpoint = request.endpoint
        with ExitStack() as stack:
            with concurrency.slot(self.roster.slots, self.ledger, place.stop):
                if endpoint in self._denied:
                    raise ModelError(self._denied[endpoint])
                quote = partial(endpoint.quote, counted)
                ticket = self.ledger.reserve(quote, place.stop, closing=request.closing)
                span = stack.enter_context(self._span(request, place, noted))
                response = self._request(request, place, counted, ticket, span)
                usage = endpoint.bill(counted, ticket.max_output, response)
            self.charge(endpoint, span, usage, ticket)
            text = self.roster.secrets.out_of_reply(response.text)
            if response.cut_off and ticket.squeezed_by and not request.closing:
                raise self.ledger.refusal(ticket.squeezed_by)
            span.result |= {"reply": text, "cut_off": response.cut_off}
        return ModelReply(text, response.cut_off, usage.tokens, usage.cost)

    def _request(
        self, request: ModelRequest, place: TreePosition, counted: int, ticket: Ticket, span: Span
    ) -> Response:
        endpoint, timeout = request.endpoint, self.roster.calls.timeout
        try:
            return concurrency.send(
                endpoint.backend,
                request.messages,
                ticket.max_output,
                timeout,
                self.ledger,
                place.stop,
            )
        except BaseException as error:
            # A request that we walked away from may still be answered and billed.
            refused = isinstance(error, AttemptError) and error.status != concurrency.TIMED_OUT
            usage = Usage(1) if refused else endpoint.bill(counted, ticket.max_output, Response(""))
            self.charge(endpoint, span, usage, ticket, unknown=not refused)
            if isinstance(error, AttemptError):
                error.args = (clip(self.roster.secrets.out_of_error(str(error)), 600),)
            raise

    def _span(self, request: ModelRequest, place: TreePosition, noted: dict[str, Any]) -> Span:
        shown = request.messages[-1:] if request.kind == "turn" else request.messages
        text = "\n\n".join(clip(message["content"], _LOGGED_PROMPT) for message in shown)
        name = request.endpoint.name
        return self.trace.start(
            request.kind, place.parent, place.depth, model=name, prompt=text, **noted
        )


def _valid(request: ModelRequest, text: str) -> bool:
    return bool(text.strip()) and (request.accept is None or request.accept(text))


def _fault(reply: ModelReply) -> str:
    if reply.cut_off:
        return "the reply was cut off (calls.max_output_tokens)"
    return (
        "the reply was not in the form asked for" if reply.text.strip() else "the reply was empty"
    )


def _pause(failure: AttemptError, tries: int) -> float:
    if failure.retry_after is not None:
        return failure.retry_after
    first = _FIRST_WAIT * (4 if failure.status == 429 else 1)
    return min(_LONGEST_WAIT, first * 2.0 ** min(tries - 1, 10)) * random.uniform(0.5, 1)


def _measure(request: ModelRequest) -> int:
    limit = request.endpoint.max_input_tokens
    characters = sum(len(message["content"]) for message in request.messages)
    if characters <= limit * _MOST_CHARACTERS_A_TOKEN:
        counted = prompt_tokens(request.messages)
        if counted <= limit:
            return counted
    raise InputError(
        f"the prompt is too long: {characters:,} characters, where {request.endpoint.name} takes "
        f"{limit:,} tokens. Split it with chunk(data, tokens) and use llm_query_batched, or hand "
        "it to llm_map, llm_reduce or rlm_query(prompt, context=data)"
    )
