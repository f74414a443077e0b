"""A scripted, streaming model on loopback, for the hosts' real packages to talk to."""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rlm_memory.env.importing.shapes import block_text

SUMMARY = "<summary>We talked for a while.</summary>"


class ScriptedHostModel(ThreadingHTTPServer):
    """A prompt holding `RUN<<code>>` makes it call the REPL tool, and repeat the tool's result.

    `SHELL<<command>>` does so with the shell, and `AGENT<<prompt>>` with a subagent of Claude's.
    One holding `OVERFLOW` is refused once as too long. Its summaries keep nothing.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.overflowed = False

    def last_sent(self):
        """All that the model was last shown in a turn of the conversation."""
        request = next(each for each in reversed(self.requests) if each.get("tools"))
        return json.dumps([request.get("system"), request["messages"]], ensure_ascii=False)

    def last_recalled(self):
        """The ids of the injected memories in that."""
        return re.findall(r"\\n- \[(m\w{9}) ", self.last_sent())

    def decide(self, request):
        """Text, or a tool's name and arguments, or None to refuse."""
        if "input" in request:
            return _decide_for_codex(request["input"])
        messages = request["messages"]
        spoke = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
        fresh = messages[spoke[-1] + 1 if spoke else 0 :]
        said = "\n".join(block_text(m.get("content")) for m in fresh if m["role"] == "user")
        names = [tool.get("function", tool).get("name", "") for tool in request.get("tools", [])]
        if not names or "<summary>" in said.replace(SUMMARY, ""):
            return SUMMARY
        if results := list(_results(fresh)):
            return f"The tool said: {results[-1]}"
        if "OVERFLOW" in said and not self.overflowed:
            self.overflowed = True
            return None
        if asked := re.findall(r"RUN<<(.*?)>>", _unquoted(said), re.DOTALL):
            return next(name for name in names if name.endswith("memory_repl")), {"code": asked[-1]}
        if asked := re.findall(r"AGENT<<(.*)>>", _unquoted(said)):
            return "Agent", {"description": "Help", "prompt": asked[-1]}
        if asked := re.findall(r"SHELL<<(.*?)>>", _unquoted(said)):
            return "Bash" if "Bash" in names else "exec", {"command": asked[-1]}
        return "Noted."


def _decide_for_codex(items):
    """Its current models reach every tool through a script."""
    last = next(each for each in reversed(items) if each.get("role") != "developer")
    if "output" in last:
        return f"The tool said: {block_text(last['output'])}"
    if asked := re.search(r"(RUN|SHELL)<<(.*?)>>", block_text(last.get("content"))):
        tool = "mcp__rlm_memory__memory_repl({code" if asked[1] == "RUN" else "exec_command({cmd"
        return "exec", f"text(await tools.{tool}: {json.dumps(asked[2])}}}))"
    return "Noted."


def _unquoted(said):
    return re.sub(r"<recalled-memory>.*?</recalled-memory>", "", said, flags=re.DOTALL)


def _results(messages):
    for message in messages:
        if message["role"] == "tool":
            yield block_text(message["content"])
        for block in message["content"] if isinstance(message.get("content"), list) else []:
            if block.get("type") == "tool_result":
                yield block_text(block["content"])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply, number = self.server.decide(request), len(self.server.requests)
        if reply is None:
            error = {
                "code": "context_length_exceeded",
                "message": "maximum context length exceeded",
            }
            status, kind, body = 400, "application/json", json.dumps({"error": error})
        elif not request.get("stream"):
            status, kind, body = 200, "application/json", json.dumps(_completion(reply, number))
        else:
            stream = _anthropic if "/messages" in self.path else _openai
            stream = _responses if "/responses" in self.path else stream
            status, kind, body = 200, "text/event-stream", "".join(stream(reply, number))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _anthropic(reply, number):
    if isinstance(reply, str):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}
    else:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted"}
    stop = "end_turn" if isinstance(reply, str) else "tool_use"
    events = {
        "message_start": {"message": {**message, "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
        "message_stop": {},
    }
    for name, fields in events.items():
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def _responses(reply, number):
    if isinstance(reply, str):
        item = {"type": "message", "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": reply}]
    else:
        item = {
            "type": "custom_tool_call",
            "call_id": "call_1",
            "name": reply[0],
            "input": reply[1],
        }
    events = {
        "response.output_item.done": {"item": item},
        "response.completed": {"response": {"id": f"resp_{number}"}},
    }
    for name, fields in events.items():
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n"


def _completion(reply, number):
    if isinstance(reply, str):
        said, stop = {"content": reply}, "stop"
    else:
        function = {"name": reply[0], "arguments": json.dumps(reply[1])}
        call = {"index": 0, "id": f"call{number}", "type": "function", "function": function}
        said, stop = {"tool_calls": [call]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": stop}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    about = {"id": f"chat{number}", "object": "chat.completion", "model": "m", "created": 0}
    return {**about, "choices": [choice], "usage": usage}


def _openai(reply, number):
    whole = _completion(reply, number) | {"object": "chat.completion.chunk"}
    (choice,) = whole["choices"]
    for part in ({"delta": choice.pop("message")}, {"delta": {}, **choice}):
        yield f"data: {json.dumps(whole | {'choices': [{'index': 0, **part}]})}\n\n"
    yield "data: [DONE]\n\n"


@pytest.fixture
def model(tmp_path):
    with ScriptedHostModel() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
    (tmp_path / "requests.json").write_text(json.dumps(server.requests, indent=1))


@pytest.fixture
def scratch(tmp_path, home):
    """A home folder for the host, holding a git project. Our store searches by keyword."""
    folder = tmp_path / "user's home"
    (folder / "shop" / ".git").mkdir(parents=True)
    home.mkdir()
    (home / "config.toml").write_text("[search]\nsemantic = false\n")
    return folder


QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
)


@pytest.fixture
def environment(scratch, model):
    """All that Claude Code is started with."""
    return {
        "PATH": os.defpath,
        "HOME": str(scratch),
        "CLAUDE_CONFIG_DIR": str(scratch / ".claude"),
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy-key-for-tests",
        **dict.fromkeys(QUIET, "1"),
    }


@pytest.fixture
def claude(environment, scratch):
    program = Path(pytest.importorskip("claude_agent_sdk").__file__).parent / "_bundled" / "claude"

    def run(*words):
        options = {"env": environment, "cwd": scratch / "shop", "stdin": subprocess.DEVNULL}
        ran = subprocess.run([program, *words], capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    return run
