"""Claude's hook events as calls on a bridge. Command hooks and the SDK's callbacks share this."""

import time
from collections.abc import Mapping
from typing import Any

from rlm_memory.env.importing.formats.claude_code import read_transcript
from rlm_memory.env.importing.shapes import as_text
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.conversation import editing_state, read_state

EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "PreCompact", "SessionEnd")

_FLUSH_SECONDS, _POLL_SECONDS = 0.5, 0.02


def conversation_of(event: Mapping[str, Any]) -> Conversation:
    if not (session := as_text(event.get("session_id"))):
        raise InputError("the event has no session_id")
    return Conversation(session, as_text(event.get("cwd")))


def handle(bridge: Bridge, event: Mapping[str, Any]) -> dict[str, Any]:
    """The hook's reply."""
    name, text = event.get("hook_event_name"), ""
    if name not in EVENTS:
        return {}
    conversation = conversation_of(event)
    if name != "SessionStart":
        # At a prompt too, since a turn that the user interrupts ends without a Stop.
        _capture(bridge, conversation, event)
    if name == "UserPromptSubmit":
        text = bridge.prompt(conversation, as_text(event.get("prompt")))
    elif name == "SessionStart" and event.get("source") == "compact":
        text = bridge.after_compaction(conversation)
    elif name == "SessionStart":
        text = bridge.session_start(conversation, resumed=event.get("source") == "resume")
    elif name == "PreCompact":
        bridge.before_compaction(conversation)
    elif name == "SessionEnd":
        bridge.session_end(conversation)
    return (
        {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}} if text else {}
    )


def _capture(bridge: Bridge, conversation: Conversation, event: Mapping[str, Any]) -> None:
    """Reads from the last offset but one, so that a tool's result is always seen with its call."""
    settings, session = bridge.store.settings, conversation.session_id
    offsets = [0, 0, *read_state(settings, session).offsets][-2:]
    turns, end = _read(event, offsets[0])
    named = [t for t in turns if t["role"] != "tool" or "tool" in t.get("metadata", {})]
    if end != offsets[1] and bridge.turn_end(conversation, named):
        with editing_state(settings, session) as state:
            state.offsets = [offsets[1], end]


def _read(event: Mapping[str, Any], offset: int) -> tuple[list[dict[str, Any]], int]:
    """Stop can come a moment before the reply is in the transcript, which is worth a short wait."""
    reply = as_text(event.get("last_assistant_message")).strip()
    deadline = time.monotonic() + _FLUSH_SECONDS
    while True:
        try:
            turns, end = read_transcript(as_text(event.get("transcript_path")), offset)
        except FileNotFoundError:
            turns, end = [], 0
        arrived = bool(turns) and turns[-1]["role"] == "assistant"
        if not reply or (arrived and turns[-1]["content"][-20:] in reply):
            return turns, end
        if time.monotonic() >= deadline:
            return turns, end
        time.sleep(_POLL_SECONDS)
