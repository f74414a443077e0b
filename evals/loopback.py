"""A scripted model server on loopback, for benchmarks, plumbing checks and tests."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from rlm_memory.evals.wire_formats import FORMATS, Body, ScriptedReply, Served
from rlm_memory.models import Message
from rlm_memory.tokens import count_tokens, encoding


@dataclass(frozen=True)
class HttpFailure:
    """What a script returns in place of a reply to make the request fail."""

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body | None = None
    """A provider's own error, in place of one made from `message`."""


Script = Callable[[list[Message]], str | ScriptedReply | HttpFailure]


def rows_in(messages: list[Message]) -> dict[int, Any]:
    """The numbered rows in an operator's prompt. `llm_map` wants `number: value` lines back."""
    _, tag, rest = messages[-1]["content"].rpartition("<rows>\n")
    block = rest.partition("\n</rows>")[0] if tag else ""
    pairs = (line.partition(": ") for line in block.split("\n"))
    return {int(number): json.loads(row) for number, _, row in pairs if number.isdigit()}


class LoopbackModel:
    """Serves `script` as OpenAI, Anthropic, Gemini and Ollama do, within each request's output cap.

    `requests` holds the request bodies and `served` their usage, unless `record` is false; `calls`,
    `tokens` and `connections` are the server's own counts, to check a client's against. With
    `caching`, a request that starts with all of an earlier one reads that from a prompt cache.
    """

    def __init__(
        self, script: Script, *, latency: float = 0.0, record: bool = True, caching: bool = False
    ) -> None:
        self.script = script
        self.latency = latency
        self.requests: list[dict[str, Any]] = []
        self.calls = self.tokens = self.connections = 0
        self.served: list[Served] = []
        self.keys: set[str] = set()
        self._record = record
        self._cached: set[str] | None = set() if caching else None
        self._lock = threading.Lock()
        self._server = _LoopbackServer(("127.0.0.1", 0), _LoopbackHandler)
        self._server.model = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.api_base = f"{self.origin}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def note_connection(self) -> None:
        with self._lock:
            self.connections += 1

    def respond(self, path: str, request: Body) -> Body | HttpFailure:
        wire = next((FORMATS[end] for end in FORMATS if path.partition("?")[0].endswith(end)), None)
        if wire is None:
            return HttpFailure(404, f"nothing is served at {path}")
        with self._lock:
            self.calls += 1
            if self._record:
                self.requests.append(request)
        time.sleep(self.latency)
        messages = wire.messages(request)
        reply = self.script(messages)
        if isinstance(reply, HttpFailure):
            return reply
        reply = ScriptedReply(reply) if isinstance(reply, str) else reply
        thinking, text = map(encoding().encode_ordinary, (reply.thinking, reply.text))
        kept = (thinking + text)[: wire.output_cap(request)]
        sizes = [count_tokens(message["content"]) + 4 for message in messages]
        cacheable = not wire.needs_cache_marks or '"cache_control"' in json.dumps(request)
        with self._lock:
            read, written = self._use_cache(messages, sizes) if cacheable else (0, 0)
            served = Served(
                input=sum(sizes),
                cache_read=read,
                cache_write=written,
                output=len(kept),
                thinking=min(len(thinking), len(kept)),
                cut_off=len(kept) < len(thinking) + len(text),
                tier=request.get("service_tier", "default"),
            )
            self.tokens += served.input + served.output
            if self._record:
                self.served.append(served)
        shown = replace(reply, text=encoding().decode(kept[len(thinking) :]))
        return wire.reply(request, shown, served)

    def _use_cache(self, messages: list[Message], sizes: list[int]) -> tuple[int, int]:
        """The tokens read from the cache, and those written to it."""
        if self._cached is None:
            return 0, 0
        prefixes = [json.dumps(messages[: end + 1]) for end in range(len(messages))]
        hits = [end + 1 for end, prefix in enumerate(prefixes) if prefix in self._cached]
        self._cached.add(prefixes[-1])
        read = sum(sizes[: max(hits, default=0)])
        return read, sum(sizes) - read


class _LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256
    model: LoopbackModel


class _LoopbackHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _LoopbackServer

    def handle(self) -> None:
        self.server.model.note_connection()
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The client gave up, as after a cancellation.

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["x-api-key"] or self.headers["Authorization"] or ""
        self.server.model.keys.add(key.removeprefix("Bearer "))
        reply = self.server.model.respond(self.path, request)
        failure = reply if isinstance(reply, HttpFailure) else None
        content = (failure.body or {"error": {"message": failure.message}}) if failure else reply
        body = json.dumps(content).encode()
        self.send_response(failure.status if failure else 200)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, value in {**headers, **(failure.headers if failure else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
