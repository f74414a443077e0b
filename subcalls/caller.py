"""Makes the calls of one run: merged, cached, retried, and charged to its budget."""

import json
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
from rlm_memory.env.spending import Account, Hold, WorstCase
from rlm_memory.errors import BudgetExceededError, CancelledError, InputError, ModelError
from rlm_memory.models import Message, prompt_tokens
from rlm_memory.settings import Settings
from rlm_memory.subcalls.backends.base import TIMED_OUT, Attempt, AttemptError, Response
from rlm_memory.subcalls.concurrency import POLL_SECONDS, Stop, Watcher, in_background
from rlm_memory.subcalls.endpoints import Endpoint, Endpoints, Quote, required
from rlm_memory.subcalls.ledger import Ledger, Reservation
from rlm_memory.subcalls.storage import Cache, DiskCache, Saved, digest
from rlm_memory.subcalls.thinking import without_thinking
from rlm_memory.subcalls.trace import Span, Trace
from rlm_memory.text import clip

REPLY = "reply"
"""The one entry in a call's cache table."""

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 15.0
_LONGEST_RETRY_AFTER = 600.0
_LOGGED_PROMPT, _LONGEST_ERROR = 4000, 600
_MOST_CHARACTERS_A_TOKEN = 32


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
    more_room: bool = False

    @property
    def key(self) -> str:
        return digest(self.endpoint.name, self.messages, self.sample)


@dataclass(frozen=True)
class ModelReply:
    text: str
    """Without the model's thinking."""
    cut_off: bool = False
    tokens: int = 0
    cost: float = 0.0


class Caller:
    """Makes the calls of one run, from any number of threads."""

    def __init__(
        self,
        settings: Settings,
        endpoints: Endpoints | None,
        ledger: Ledger,
        trace: Trace | None = None,
        cache: Cache | None = None,
        *,
        instructions: str = "",
    ) -> None:
        self.ledger = ledger
        self.trace = trace or Trace(lambda: ledger.usage)
        self.cache = cache or DiskCache(settings)
        self.instructions = instructions
        """The user's own, for every loop of the run."""
        self.unusable: dict[Endpoint, str] = {}
        """The models that no prompt would get a reply from, such as for a bad key, and why."""
        self._endpoints = endpoints
        self._account = Account(settings)
        self._made: dict[str, Future[ModelReply]] = {}
        self._given_more_room: set[Endpoint] = set()
        self._lock = threading.Lock()
        self._watcher = Watcher()

    @property
    def endpoints(self) -> Endpoints:
        """Raises `ModelError` if no model is configured."""
        return required(self._endpoints)

    def call(self, request: ModelRequest, position: TreePosition) -> ModelReply:
        """A valid reply: an identical call's, the cache's, or else the model's."""
        key = request.key
        while True:
            mine: Future[ModelReply] = Future()
            with self._lock:
                first = self._made.setdefault(key, mine)
            if first is mine:
                return self._cached_or_fresh(request, key, position, mine)
            self._watcher.wait(first, position.stop.check)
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
        hold: Hold | None = None,
        *,
        unknown: bool = False,
    ) -> None:
        parts = replace(usage, by_depth={span.depth: usage}, by_model={endpoint.name: usage})
        self.ledger.settle(reservation, parts, unknown=unknown)
        span.result["bill"] = {name: value for name, value in vars(usage).items() if value}
        if usage.calls:
            self._account.settle(endpoint.name, usage, hold, unknown=unknown)

    def function_result(
        self, key: str, run: Callable[[], dict[str, Any]], stop: Stop
    ) -> dict[str, Any]:
        """The result of a user's function, within the budget's time. A replay looks up `key`."""
        self._check_running(stop)
        outcome = in_background(run)
        self._watcher.wait(outcome, partial(self._check_running, stop))
        return outcome.result()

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
        endpoint, counted, tries = request.endpoint, _measure(request), 0
        while True:
            tries += 1
            more_room = endpoint in self._given_more_room
            try:
                reply = self._try(replace(request, more_room=more_room), position, counted, noted)
                if reply.cut_off and not reply.text.strip() and not request.closing:
                    self._make_room(endpoint, more_room)
                    continue
                if valid(reply.text):
                    return reply
                failure = AttemptError(_fault(reply), retry_after=0)
            except AttemptError as error:
                failure = error
            pause = _pause(failure, tries)
            in_time = pause < min(self.ledger.seconds_left(), _LONGEST_RETRY_AFTER)
            retries = self.endpoints.calls.retries * (2 if failure.busy else 1)
            if not (failure.retryable and tries <= retries and in_time):
                raise self._give_up(endpoint, failure, tries) from failure
            position.stop.sleep(pause)

    def _make_room(self, endpoint: Endpoint, had_more_room: bool) -> None:
        """After a reply that was all reasoning, raise the cap for the rest of the run, once."""
        cap = endpoint.max_output_tokens(more_room=True)
        if had_more_room or cap == endpoint.max_output_tokens():
            raise ModelError(
                f"{endpoint.name} spent all of its {cap:,} output tokens on reasoning, and gave "
                "no reply. Raise calls.max_output_tokens, or lower its reasoning_effort"
            )
        self._given_more_room.add(endpoint)

    def _give_up(self, endpoint: Endpoint, failure: AttemptError, tries: int) -> ModelError:
        if failure.retryable and self.ledger.seconds_left() <= 0:
            return self.ledger.refusal("max_seconds")
        after = f" after {tries} tries" if tries > 1 else ""
        message = f"{endpoint.name} failed{after}: {failure}"
        if (
            failure.status in (400, 404, 410)
            and endpoint.info.retirement
            and not endpoint.has_answered
        ):
            message = f"{message.rstrip('.')}. {endpoint.info.retirement}"
        unreachable = failure.status in (403, 404, 410) and not endpoint.has_answered
        if failure.status in (401, 402) or unreachable:
            self.unusable.setdefault(endpoint, message)
        return ModelError(message)

    def _try(
        self, request: ModelRequest, position: TreePosition, counted: int, noted: dict[str, Any]
    ) -> ModelReply:
        endpoint, stop = request.endpoint, position.stop
        with ExitStack() as stack:
            with self._slot(endpoint.slots, stop), self._slot(self.endpoints.slots, stop):
                if endpoint in self.unusable:
                    raise ModelError(self.unusable[endpoint])
                quote = partial(endpoint.quote, counted, more_room=request.more_room)
                reservation = self.ledger.reserve(quote, stop, closing=request.closing)
                hold = self._hold(endpoint, quote(), reservation, stop)
                span = stack.enter_context(self._span(request, position, noted))
                response = self._request(request, stop, counted, reservation, hold, span)
                usage = endpoint.bill(counted, (hold or reservation).max_output, response)
            endpoint.has_answered = True
            self.charge(endpoint, span, usage, reservation, hold)
            redacted = self.endpoints.secrets.out_of_reply
            if response.refusal:
                refusal = clip(redacted(response.refusal), _LONGEST_ERROR)
                failure = AttemptError(f"it refused: {refusal}")
                failure.status = 400
                raise failure
            if response.cut_off and hold and hold.refusal and not request.closing:
                self.ledger.refused = hold.refusal.limit
                raise hold.refusal
            if response.cut_off and reservation.capped_by and not request.closing:
                raise self.ledger.refusal(reservation.capped_by)
            text = redacted(_reply_text(request, response))
            span.result |= {"reply": text, "cut_off": response.cut_off}
        return ModelReply(text, response.cut_off, usage.tokens, usage.cost)

    def _hold(
        self, endpoint: Endpoint, quote: Quote, reservation: Reservation, stop: Stop
    ) -> Hold | None:
        """Reserve the call under the user's daily limit too, or else give up its reservation."""
        request = WorstCase(
            endpoint.name,
            quote.input_tokens,
            quote.price.of(quote.input_tokens, 0),
            quote.price.output,
            min(quote.least_output, reservation.max_output),
            reservation.max_output,
            endpoint.settings.timeout,
        )
        try:
            return self._account.hold(request, partial(self._check_running, stop))
        except BaseException as error:
            self.ledger.settle(reservation, Usage())
            if isinstance(error, BudgetExceededError):
                self.ledger.refused = error.limit
            raise

    def _request(
        self,
        request: ModelRequest,
        stop: Stop,
        counted: int,
        reservation: Reservation,
        hold: Hold | None,
        span: Span,
    ) -> Response:
        endpoint, cap = request.endpoint, (hold or reservation).max_output
        attempt = Attempt(request.messages, cap, endpoint.settings.timeout, request.kind == "turn")
        try:
            return self._await_response(endpoint, attempt, stop)
        except BaseException as error:
            # An abandoned request may still be answered and billed.
            refused = isinstance(error, AttemptError) and error.status != TIMED_OUT
            usage = Usage(1) if refused else endpoint.bill(counted, cap, Response(""))
            self.charge(endpoint, span, usage, reservation, hold, unknown=not refused)
            if isinstance(error, AttemptError):
                redacted = self.endpoints.secrets.out_of_error(str(error))
                error.args = (clip(redacted, _LONGEST_ERROR),)
            raise

    @contextmanager
    def _slot(self, slots: threading.Semaphore, stop: Stop) -> Iterator[None]:
        """Held for one request and never while waiting on a child, so a tree cannot deadlock."""
        while not slots.acquire(timeout=POLL_SECONDS):
            self._check_running(stop)
        try:
            yield
        finally:
            slots.release()

    def _await_response(self, endpoint: Endpoint, attempt: Attempt, stop: Stop) -> Response:
        """The request has a thread of its own, so that the wait can end although it does not."""
        outcome = in_background(partial(endpoint.backend.send, attempt))
        deadline = time.monotonic() + attempt.timeout

        def check() -> None:
            self._check_running(stop)
            if time.monotonic() > deadline:
                message = f"no reply in {attempt.timeout:g} s (calls.timeout)"
                raise AttemptError(message, status=TIMED_OUT)

        try:
            self._watcher.wait(outcome, check)
        finally:
            if not outcome.done():
                attempt.abandoned.set()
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


def was_rejected(error: BaseException) -> bool:
    """Whether a call failed for what its prompt held, so that a part of it may succeed."""
    return isinstance(error.__cause__, AttemptError) and error.__cause__.rejected


def _reply_text(request: ModelRequest, response: Response) -> str:
    """In a loop, a native tool call becomes text, in the form that open models write."""
    if request.kind == "call":
        return without_thinking(response.text, prompt=request.messages[-1]["content"])
    calls = (json.dumps({"name": name, "arguments": given}) for name, given in response.tool_calls)
    return without_thinking(response.text) + "".join(f"\n<tool_call>{c}</tool_call>" for c in calls)


def _valid(request: ModelRequest, text: str) -> bool:
    return bool(text.strip()) and (request.accept is None or request.accept(text))


def _fault(reply: ModelReply) -> str:
    if reply.cut_off:
        return "the reply was cut off (calls.max_output_tokens)"
    return (
        "the reply was not in the form asked for" if reply.text.strip() else "the reply was empty"
    )


def _pause(failure: AttemptError, tries: int) -> float:
    """For a busy provider, the default eight pauses add up to about a minute."""
    if failure.retry_after is not None:
        return failure.retry_after
    first = _FIRST_WAIT * (2 if failure.busy else 1)
    return min(_LONGEST_WAIT, first * 2.0 ** min(tries - 1, 10)) * random.uniform(0.8, 1.2)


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
