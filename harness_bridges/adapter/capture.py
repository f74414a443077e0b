"""Reads chat messages, in OpenAI's form or Anthropic's, and saves each turn once."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import Turn, new_turns, skip_origins
from rlm_memory.env.importing.formats.agent_turns import INJECTED, is_memory_tool, turn
from rlm_memory.env.importing.items import Repeats, digest
from rlm_memory.env.importing.shapes import (
    as_dict,
    as_list,
    as_name,
    as_text,
    block_text,
    present,
    without_elements,
)
from rlm_memory.env.lines import cut_middle
from rlm_memory.env.projects import enter
from rlm_memory.env.records import MAX_CONTENT
from rlm_memory.env.redaction import redact
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import Conversation

# Redaction sees this much beyond a cut, so that no credential is halved before it is recognised.
_MARGIN = 20_000
_BATCH = 200


def capture(store: MemoryStore, conversation: Conversation, turns: Iterable[Turn]) -> None:
    """Commits in batches, so a hook that times out on a long history keeps what it saved."""
    new = new_turns(store, turns)
    if not new:
        return
    consent = Consent.load(store.settings)
    if not consent.capturing or consent.excludes(conversation):
        skip_origins(store, (turn["origin"] for turn in new))
        return
    allowed = [turn for turn in new if _allowed(consent, turn)]
    scope = {"session_id": conversation.session_id, "project": enter(store, conversation.folder)}
    for start in range(0, len(allowed), _BATCH):
        records = [_record(store, scope, turn) for turn in allowed[start : start + _BATCH]]
        with store.transaction("capture") as writer:
            writer.add_many(records)


def _allowed(consent: Consent, turn: Turn) -> bool:
    if turn["role"] == "tool" and not consent.settings.bridges.tool_result_chars:
        return False
    at, folder = turn.get("created_at"), turn.get("metadata", {}).get("cwd")
    if isinstance(at, datetime) and consent.was_paused(at):
        return False
    return not consent.excludes(Conversation("", folder))


def _record(store: MemoryStore, scope: dict[str, Any], turn: Turn) -> dict[str, Any]:
    text, tool = turn["content"], turn["role"] == "tool"
    limit = store.settings.bridges.tool_result_chars if tool else MAX_CONTENT
    if len(text) > limit + 2 * _MARGIN:
        ends = limit + _MARGIN
        content = cut_middle(f"{redact(text[:ends])}\n{redact(text[-ends:])}", limit, len(text))
    else:
        content = cut_middle(redact(text), limit)
    return {**scope, **turn, "content": content}


_INJECTED = re.compile(rf"<({INJECTED})(?=[\s>])")


def turns(messages: Iterable[Any], session_id: str, source: str) -> Iterator[dict[str, Any]]:
    """A message is known again by its `id`, or else by its text and the prompt that it follows.

    One that has an `origin` is a turn already, from a transcript's reader.
    """
    tools: dict[str, str] = {}
    repeats, prompt = Repeats(), ""
    for each in messages:
        message = dict(each) if isinstance(each, Mapping) else each.model_dump()
        if "origin" in message:
            yield message
            continue
        for role, said, call in _parts(message, tools):
            text = without_elements(said, _INJECTED).strip()
            tool = tools.get(call, as_text(message.get("name"))) if role == "tool" else ""
            if not text or is_memory_tool(tool):
                continue
            prompt = digest(text) if role == "user" else prompt
            identity = digest(session_id, as_name(message.get("id")) or call or prompt, role, text)
            yield turn(
                text,
                role,
                speaker=as_name(message.get("name")) if role == "user" else None,
                source=source,
                origin=repeats.numbered(f"{source}:{identity}"),
                metadata=present(tool=tool),
            )


def _parts(message: dict[str, Any], tools: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    """Role, text and tool call. `tools` collects the calls' names, for the results that follow."""
    role = message.get("role")
    content = message.get("content")
    if isinstance(content, list):
        content = [b.model_dump() if hasattr(b, "model_dump") else b for b in content]
    for call in map(as_dict, as_list(message.get("tool_calls"))):
        tools[as_name(call.get("id"))] = as_text(as_dict(call.get("function", call)).get("name"))
    for block in map(as_dict, as_list(content)):
        if block.get("type") == "tool_use":
            tools[as_name(block.get("id"))] = as_text(block.get("name"))
        elif block.get("type") == "tool_result":
            yield "tool", block_text(block.get("content")), as_name(block.get("tool_use_id"))
    if role in ("user", "assistant", "tool"):
        yield role, block_text(content), as_name(message.get("tool_call_id"))
