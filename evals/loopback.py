"""A scripted OpenAI-compatible server on loopback, for benchmarks, plumbing checks and tests."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from rlm_memory.models import Message
from rlm_memory.tokens import count_tokens, encoding


@dataclass(frozen=True)
class HttpFailure:
    """What a script returns in place of a reply to make the request fail."""

    status: int
    message: str = "scripted failure"
    headers: Mapping[str, str] = field(default_factory=dict)


Script = Callable[[list[Message]], str | HttpFailure]


def rows_in(messages: list[Message]) -> dict[int, Any]:
    """The numbered rows in an operator's prompt. `llm_map` wants `number: value` lines back."""
    _, tag, rest = messages[-1]["content"].rpartition("<rows>\n")
    block = rest.partition("\n</rows>")[0] if tag else ""
    pairs = (line.partition(": ") for line in block.split("\n"))
    return {int(number): json.loads(row) for number, _, row in pairs if number.isdigit()}


class LoopbackModel:
    """Serves chat completions from `script`, honouring `max_tokens` as a real server does.

    `requests` holds the request bodies, unless `record` is false; `calls`, `tokens` and
    `connections` are the server's own counts, to check a client's against.
    """

    def __init__(self, script: Script, *, latency: float = 0.0, record: bool = True) -> None:
        self.script = script
        self.latency = latency
        self.requests: list[dict[str, Any]] = []
        self.calls = self.tokens = self.connections = 0
        self._record = record
        self._lock = threading.Lock()
        self._server = _LoopbackServer(("127.0.0.1", 0), _LoopbackHandler)
        self._server.model = self
        self.api_base = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def note_connection(self) -> None:
        with self._lock:
            self.connections += 1

    def respond(self, request: dict[str, Any]) -> dict[str, Any] | HttpFailure:
        with self._lock:
            self.calls += 1
            if self._record:
                self.requests.append(request)
        time.sleep(self.latency)
        reply = self.script(request["messages"])
        if isinstance(reply, HttpFailure):
            return reply
        tokens = encoding().encode_ordinary(reply)
        kept = tokens[: request.get("max_completion_tokens") or request.get("max_tokens")]
        sent = sum(count_tokens(str(each.get("content"))) + 4 for each in request["messages"])
        with self._lock:
            self.tokens += sent + len(kept)
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": encoding().decode(kept)},
            "finish_reason": "stop" if len(kept) == len(tokens) else "length",
        }
        return {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [choice],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": len(kept),
                "total_tokens": sent + len(kept),
            },
        }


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
        reply = self.server.model.respond(request)
        failure = reply if isinstance(reply, HttpFailure) else None
        body = json.dumps({"error": {"message": failure.message}} if failure else reply).encode()
        self.send_response(failure.status if failure else 200)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, value in {**headers, **(failure.headers if failure else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
