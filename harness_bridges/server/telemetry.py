"""Logs, spans and metrics. They hold names, counts and times, and never a memory's text.

Spans and metrics go through opentelemetry-api, and so nowhere until an SDK is set up.
"""

import json
import logging
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from opentelemetry import context, metrics, propagate, trace

from rlm_memory import __version__
from rlm_memory.subcalls.trace import Event, Listener

logger = logging.getLogger("rlm_memory.server")

_tracer = trace.get_tracer("rlm_memory", __version__)
_meter = metrics.get_meter("rlm_memory", __version__)
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_DURATIONS = {
    kind: _meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=_BUCKETS)
    for kind, name in {
        "request": "http.server.request.duration",
        "search": "rlm_memory.search.duration",
        "cell": "rlm_memory.cell.duration",
        "call": "rlm_memory.call.duration",
    }.items()
}
_TOKENS = _meter.create_counter("rlm_memory.call.tokens", "{token}")

Attributes = dict[str, Any]


@contextmanager
def measured(kind: str, headers: Mapping[str, str] | None = None) -> Iterator[Attributes]:
    """A span and a duration, with the attributes that the caller puts in. `headers` are those of
    a request, which may continue its sender's trace."""
    attributes: Attributes = {}
    started = time.perf_counter()
    with _tracer.start_as_current_span(
        kind,
        None if headers is None else propagate.extract(headers),
        trace.SpanKind.INTERNAL if headers is None else trace.SpanKind.SERVER,
        record_exception=False,  # A message may quote a memory.
        set_status_on_exception=False,
    ) as span:
        try:
            yield attributes
        except BaseException as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            if route := attributes.get("http.route"):
                span.update_name(f"{attributes['http.request.method']} {route}")
            _record(kind, span, attributes, time.perf_counter() - started)


def traced_steps(then: Listener = lambda event: None) -> Listener:
    """A listener that measures a run's cells and model calls, whichever threads they are on."""
    parent = context.get_current()
    running: dict[int, tuple[trace.Span, Event]] = {}

    def listen(event: Event) -> None:
        if event.phase == "start" and event.kind in ("cell", "call", "turn"):
            name = "cell" if event.kind == "cell" else "call"
            running[event.id] = _tracer.start_span(name, parent), event
        elif event.id in running:
            span, start = running.pop(event.id)
            _end_step(span, event.kind, start.data | event.data, event.at - start.at)
        then(event)

    return listen


def _end_step(span: trace.Span, kind: str, data: Attributes, seconds: float) -> None:
    if kind == "cell":
        _record("cell", span, {"status": data.get("status", "error")}, seconds)
    else:
        model = {"gen_ai.request.model": str(data.get("model"))}
        for side in ("input", "output"):
            count = data.get("bill", {}).get(f"{side}_tokens", 0)
            span.set_attribute(f"gen_ai.usage.{side}_tokens", count)
            _TOKENS.add(count, model | {"gen_ai.token.type": side})
        failure = {"error.type": "ModelError"} if data.get("error") else {}
        _record("call", span, model | failure, seconds)
    span.end()


def _record(kind: str, span: trace.Span, attributes: Attributes, seconds: float) -> None:
    span.set_attributes(attributes)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
    _DURATIONS[kind].record(seconds, attributes)


class JsonFormatter(logging.Formatter):
    """A line of JSON. A message's arguments and an error's text are left out, since either may
    quote a memory; the message's wording, the error's type and its frames are enough to find it."""

    def format(self, record: logging.LogRecord) -> str:
        line: Attributes = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.msg if isinstance(record.msg, str) else type(record.msg).__name__,
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["frames"] = [f"{each.filename}:{each.lineno} {each.name}" for each in frames]
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(span.trace_id)
        return json.dumps(line)


def log_as_json() -> None:
    """To standard error: a line for each request, and every library's warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(logging.INFO)
