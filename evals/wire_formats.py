"""The requests and replies of five model APIs, as far as the loopback server speaks them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rlm_memory.models import Message

Body = dict[str, Any]


@dataclass(frozen=True)
class ScriptedReply:
    """What a script returns when plain text is not enough."""

    text: str = ""
    thinking: str = ""
    """Counts against the output cap before the text does."""
    tool_call: tuple[str, Mapping[str, Any]] | None = None
    refusal: str | None = None
    filtered: bool = False


@dataclass(frozen=True)
class Served:
    """The server's own record of one reply. `input` includes `cache_read` and `cache_write`."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    thinking: int
    cut_off: bool
    tier: str


@dataclass(frozen=True)
class WireFormat:
    messages: Callable[[Body], list[Message]]
    output_cap: Callable[[Body], int | None]
    reply: Callable[[Body, ScriptedReply, Served], Body]
    needs_cache_marks: bool = False


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return str(content or "")


def _messages(system: Any, turns: list[Body], field: str = "content") -> list[Message]:
    messages = [{"role": "system", "content": _text(system)}] if system else []
    for turn in turns:
        role = turn.get("role", "user").replace("model", "assistant")
        messages.append({"role": role, "content": _text(turn.get(field))})
    return messages


def _chat_reply(request: Body, reply: ScriptedReply, served: Served) -> Body:
    message: Body = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    reason = "length" if served.cut_off else "content_filter" if reply.filtered else "stop"
    if reply.tool_call:
        function = {"name": reply.tool_call[0], "arguments": json.dumps(reply.tool_call[1])}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
        reason = "tool_calls"
    if reply.refusal or reply.tool_call:
        message["content"] = reply.text or None
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "service_tier": served.tier,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": _openai_usage(served, "prompt", "completion"),
    }


def _openai_usage(served: Served, sent: str, received: str) -> Body:
    return {
        f"{sent}_tokens": served.input,
        f"{sent}_tokens_details": {
            "cached_tokens": served.cache_read,
            "cache_write_tokens": served.cache_write,
        },
        f"{received}_tokens": served.output,
        f"{received}_tokens_details": {"reasoning_tokens": served.thinking},
        "total_tokens": served.input + served.output,
    }


def _responses_reply(request: Body, reply: ScriptedReply, served: Served) -> Body:
    output: list[Body] = [{"type": "reasoning", "id": "rs_1", "summary": []}] * bool(reply.thinking)
    if reply.text or not (served.cut_off or reply.tool_call):
        part: Body = {"type": "output_text", "text": reply.text, "annotations": []}
        part = {"type": "refusal", "refusal": reply.refusal} if reply.refusal else part
        head = {"type": "message", "id": "msg_1", "status": "completed", "role": "assistant"}
        output.append(head | {"content": [part]})
    if reply.tool_call:
        head = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "status": "completed"}
        name, arguments = reply.tool_call
        output.append(head | {"name": name, "arguments": json.dumps(arguments)})
    reason = "max_output_tokens" if served.cut_off else "content_filter" * reply.filtered
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": request["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "service_tier": served.tier,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _openai_usage(served, "input", "output"),
    }


def _anthropic_reply(request: Body, reply: ScriptedReply, served: Served) -> Body:
    content: list[Body] = []
    reason = "refusal" if reply.refusal or reply.filtered else "end_turn"
    if reply.thinking:
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": "c2ln"})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    if reply.tool_call:
        name, arguments = reply.tool_call
        content.append({"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments})
        reason = "tool_use"
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "max_tokens" if served.cut_off else reason,
        "stop_sequence": None,
        "usage": {
            "input_tokens": served.input - served.cache_read - served.cache_write,
            "cache_creation_input_tokens": served.cache_write,
            "cache_read_input_tokens": served.cache_read,
            "output_tokens": served.output,
            "service_tier": "standard",
        },
    }


def _gemini_messages(request: Body) -> list[Message]:
    system = request.get("system_instruction") or request.get("systemInstruction") or {}
    return _messages(system.get("parts"), request["contents"], "parts")


def _gemini_cap(request: Body) -> int | None:
    config: Mapping[str, int] = request.get("generationConfig", {})
    return config.get("max_output_tokens") or config.get("maxOutputTokens")


def _gemini_reply(request: Body, reply: ScriptedReply, served: Served) -> Body:
    parts: list[Body] = [{"text": reply.text}] if reply.text else []
    if reply.tool_call:
        parts.append({"functionCall": {"name": reply.tool_call[0], "args": reply.tool_call[1]}})
    reason = "MAX_TOKENS" if served.cut_off else "SAFETY" if reply.filtered else "STOP"
    content = {"role": "model"} | ({"parts": parts} if parts else {})
    usage = {
        "promptTokenCount": served.input,
        "cachedContentTokenCount": served.cache_read,
        "candidatesTokenCount": served.output - served.thinking,
        "thoughtsTokenCount": served.thinking,
        "totalTokenCount": served.input + served.output,
    }
    body: Body = {"usageMetadata": {name: count for name, count in usage.items() if count}}
    if reply.refusal:  # The prompt itself was blocked, so there is no candidate.
        return body | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    return body | {"candidates": [{"content": content, "finishReason": reason, "index": 0}]}


def _ollama_reply(request: Body, reply: ScriptedReply, served: Served) -> Body:
    message: Body = {"role": "assistant", "content": reply.text}
    if reply.thinking:
        message["thinking"] = reply.thinking
    if reply.tool_call:
        name, arguments = reply.tool_call
        message["tool_calls"] = [{"function": {"name": name, "arguments": arguments}}]
    return {
        "model": request["model"],
        "created_at": "2026-01-01T00:00:00Z",
        "message": message,
        "done": True,
        "done_reason": "length" if served.cut_off else "stop",
        "prompt_eval_count": served.input,
        "eval_count": served.output,
    }


FORMATS = {
    "/chat/completions": WireFormat(
        lambda request: _messages(None, request["messages"]),
        lambda request: request.get("max_completion_tokens") or request.get("max_tokens"),
        _chat_reply,
    ),
    "/responses": WireFormat(
        lambda request: _messages(request.get("instructions"), request["input"]),
        lambda request: request.get("max_output_tokens"),
        _responses_reply,
    ),
    "/messages": WireFormat(
        lambda request: _messages(request.get("system"), request["messages"]),
        lambda request: request["max_tokens"],
        _anthropic_reply,
        needs_cache_marks=True,
    ),
    ":generateContent": WireFormat(_gemini_messages, _gemini_cap, _gemini_reply),
    "/api/chat": WireFormat(
        lambda request: _messages(None, request["messages"]),
        lambda request: request.get("options", {}).get("num_predict"),
        _ollama_reply,
    ),
}
"""By the end of the request's path."""
