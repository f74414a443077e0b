"""Makes the calls of one run: merged, cached, retried, and charged to its budget."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from rlm_memory.budget import Usage
from rlm_memory.errors import CancelledError, InputError, ModelError
from rlm_memory.models import Message
from rlm_memory.settings import Settings
from rlm_memory.subcalls.backends.base import AttemptError, Response
from rlm_memory.subcalls.concurrency import POLL_SECONDS, Stop, in_background
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints, prompt_tokens
from rlm_memory.subcalls.ledger import Ledger, Reservation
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
_TIMED_OUT = 408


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
    """Makes the calls of one run, from any number of threads."""

    def __init__(
        self,
        settings: Settings,
        endpoints: Endpoints,
        ledger: Ledger,
        trace: Trace | None = None,
        cache: Cache | None = None,
    ) -> None:
        self.endpoints = endpoints
        self.ledger = ledger
        self.trace = trace or Trace(lambda: ledger.usage)
        self.cache = cache or DiskCache(settings)
        self._spend = SpendLog(settings)
        self._made: dict[str, Future[ModelReply]] = {}
        self._denied: dict[Endpoint, str] = {}
        self._lock = threading.Lock()

    def call(self, request: ModelRequest, position: TreePosition) -> ModelReply:
        """A valid reply: an identical call's, the cache's, or else the model's."""
        key = request.key
        while True:
            mine: Future[ModelReply] = Future()
            with self._lock:
                first = self._made.setdefault(key, mine)
            if first is mine:
                return self._cached_or_fresh(request, key, position, mine)
            while not wait([first], POLL_SECONDS).done:
                position.stop.check()
            # If the identical call was cancelled with its cell, this one takes over.
            if not isinstance(first.exception(), CancelledError):
                reply = first.result()
                if not _valid(request, reply.text):
                    return self._until_valid(request, key, position)
                return self.reuse(request, position, reply, key=key)

    def send(self, request: ModelRequest, position: TreePosition, **noted: Any) -> ModelReply:
        """The model's reply, whatever it says. Only a failure to get one is retried."""
        return self._retrying(request, position, noted, lambda text: True)

    def reuse(
        self, request: ModelRequest, position: TreePosition, reply: ModelReply, **noted: Any
    ) -> ModelReply:
        """Report a reply that was not paid for."""
        with self._span(request, position, noted) as span:
            saved = Usage(cache_hits=1, saved_tokens=reply.tokens, saved_cost=reply.cost)
            self.charge(request.endpoint, span, saved)
            span.result |= {"reply": reply.text, "cut_off": reply.cut_off, "cached": True}
        return reply

    def charge(
        self,
        endpoint: Endpoint,
        span: Span,
        usage: Usage,
        reservation: Reservation | None = None,
        *,
        unknown: bool = False,
    ) -> None:
        parts = replace(usage, by_depth={span.depth: usage}, by_model={endpoint.name: usage})
        self.ledger.settle(reservation, parts, unknown=unknown)
        span.result["bill"] = {name: value for name, value in vars(usage).items() if value}
        if usage.calls:
            self._spend.add(endpoint.name, usage)

    def _cached_or_fresh(
        self, request: ModelRequest, key: str, position: TreePosition, outcome: Future[ModelReply]
    ) -> ModelReply:
        try:
            saved = self.cache.load(request.endpoint, key).get(REPLY)
            if saved and isinstance(saved.value, str) and _valid(request, saved.value):
                reply = ModelReply(saved.value, False, round(saved.tokens), saved.cost)
                self.reuse(request, position, reply, key=key)
            else:
                reply = self._until_valid(request, key, position)
        except BaseException as error:
            with self._lock:
                del self._made[key]
            outcome.set_exception(error)
            raise
        outcome.set_result(reply)
        return reply

    def _until_valid(self, request: ModelRequest, key: str, position: TreePosition) -> ModelReply:
        reply = self._retrying(request, position, {"key": key}, lambda text: _valid(request, text))
        if not reply.cut_off:
            saved = Saved(reply.text, reply.tokens, reply.cost)
            self.cache.save(request.endpoint, key, {REPLY: saved})
        return reply

    def _retrying(
        self,
        request: ModelRequest,
        position: TreePosition,
        noted: dict[str, Any],
        valid: Callable[[str], bool],
    ) -> ModelReply:
        counted = _measure(request)
        tries = 0
        while True:
            tries += 1
            try:
                reply = self._try(request, position, counted, noted)
                if valid(reply.text):
                    return reply
                failure = AttemptError(_fault(reply), retry_after=0)
            except AttemptError as error:
                failure = error
            pause = _pause(failure, tries)
            in_time = pause < min(self.ledger.seconds_left(), _LONGEST_RETRY_AFTER)
            if failure.retryable and tries <= self.endpoints.calls.retries and in_time:
                position.stop.sleep(pause)
                continue
            after = f" after {tries} tries" if tries > 1 else ""
            message = f"{request.endpoint.name} failed{after}: {failure}"
            if failure.status in _DENIED and not request.endpoint.has_answered:
                self._denied[request.endpoint] = message  # The rest of a batch would fail alike.
            if failure.retryable and self.ledger.seconds_left() <= 0:
                raise self.ledger.refusal("max_seconds")
            raise ModelError(message)

    def _try(
        self, request: ModelRequest, position: TreePosition, counted: int, noted: dict[str, Any]
    ) -> ModelReply:
        endpoint = request.endpoint
        with ExitStack() as stack:
            with self._slot(position.stop):
                if endpoint in self._denied:
                    raise ModelError(self._denied[endpoint])
                quote = partial(endpoint.quote, counted)
                reservation = self.ledger.reserve(quote, position.stop, closing=request.closing)
                span = stack.enter_context(self._span(request, position, noted))
                response = self._request(request, position, counted, reservation, span)
                usage = endpoint.bill(counted, reservation.max_output, response)
            self.charge(endpoint, span, usage, reservation)
            text = self.endpoints.secrets.out_of_reply(response.text)
            if response.cut_off and reservation.capped_by and not request.closing:
                raise self.ledger.refusal(reservation.capped_by)
            span.result |= {"reply": text, "cut_off": response.cut_off}
        return ModelReply(text, response.cut_off, usage.tokens, usage.cost)

    def _request(
        self,
        request: ModelRequest,
        position: TreePosition,
        counted: int,
        reservation: Reservation,
        span: Span,
    ) -> Response:
        endpoint = request.endpoint
        try:
            return self._await_response(request, reservation.max_output, position.stop)
        except BaseException as error:
            # An abandoned request may still be answered and billed.
            refused = isinstance(error, AttemptError) and error.status != _TIMED_OUT
            usage = (
                Usage(1)
                if refused
                else endpoint.bill(counted, reservation.max_output, Response(""))
            )
            self.charge(endpoint, span, usage, reservation, unknown=not refused)
            if isinstance(error, AttemptError):
                error.args = (clip(self.endpoints.secrets.out_of_error(str(error)), 600),)
            raise

    @contextmanager
    def _slot(self, stop: Stop) -> Iterator[None]:
        """Held for one request and never while waiting on a child, so a tree cannot deadlock."""
        while not self.endpoints.slots.acquire(timeout=POLL_SECONDS):
            self._check_running(stop)
        try:
            yield
        finally:
            self.endpoints.slots.release()

    def _await_response(self, request: ModelRequest, cap: int, stop: Stop) -> Response:
        """The request has a thread of its own, so that the wait can end although it does not."""
        timeout, abandoned = self.endpoints.calls.timeout, threading.Event()
        send = request.endpoint.backend.send
        outcome = in_background(partial(send, request.messages, cap, timeout, abandoned))
        deadline = time.monotonic() + timeout
        try:
            while not wait([outcome], POLL_SECONDS).done:
                self._check_running(stop)
                if time.monotonic() > deadline:
                    message = f"no reply in {timeout:g} s (calls.timeout)"
                    raise AttemptError(message, status=_TIMED_OUT)
        finally:
            if not outcome.done():
                abandoned.set()
                wait([outcome], POLL_SECONDS)  # Time for a command to be killed before we exit.
        return outcome.result()

    def _check_running(self, stop: Stop) -> None:
        stop.check()
        if self.ledger.seconds_left() <= 0:
            raise self.ledger.refusal("max_seconds")

    def _span(self, request: ModelRequest, position: TreePosition, noted: dict[str, Any]) -> Span:
        shown = request.messages[-1:] if request.kind == "turn" else request.messages
        text = "\n\n".join(clip(message["content"], _LOGGED_PROMPT) for message in shown)
        name = request.endpoint.name
        return self.trace.start(
            request.kind, position.parent, position.depth, model=name, prompt=text, **noted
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
