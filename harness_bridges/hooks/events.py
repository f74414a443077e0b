"""Claude's hook events as calls on a bridge. Codex sends the same ones, and the SDK calls this."""

import copy
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing.formats.agent_turns import Fields, RowReader, read_on
from rlm_memory.env.importing.shapes import as_text
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.conversation import editing_state, read_state

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.remote.bridge import RemoteBridge

EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "PreCompact", "SessionEnd")
CODEX_EVENTS = (*EVENTS, "SubagentStop")

_FLUSH_SECONDS, _POLL_SECONDS = 0.5, 0.02


def conversation_of(event: Mapping[str, Any]) -> Conversation:
    if not (session := as_text(event.get("session_id"))):
        raise InputError("the event has no session_id")
    return Conversation(session, as_text(event.get("cwd")))


def handle(bridge: "Bridge | RemoteBridge", event: Mapping[str, Any]) -> dict[str, Any]:
    """The hook's reply."""
    name, text = event.get("hook_event_name"), ""
    if name not in CODEX_EVENTS:
        return {}
    conversation = conversation_of(event)
    if name != "SessionStart":
        # At a prompt too, since a turn that the user interrupts ends without a Stop.
        _capture(bridge, conversation, event)
    if name == "UserPromptSubmit" and not event.get("agent_id"):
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


def _capture(
    bridge: "Bridge | RemoteBridge", conversation: Conversation, event: Mapping[str, Any]
) -> None:
    """Saves what has been added to the session's transcript, and to those of its subagents."""
    settings, session = bridge.settings, conversation.session_id
    before = read_state(settings, session).transcripts
    own = as_text(event.get("agent_transcript_path") or event.get("transcript_path"))
    records, reached = _await_reply(bridge.host, own, before.get(own, {}), event)
    now = {own: reached}
    # Claude Code keeps them beside the session's. Codex names each in an event of its own.
    for folder, _, names in os.walk(Path(own.removesuffix(".jsonl"), "subagents")) if own else ():
        for path in (os.path.join(folder, name) for name in names if name.endswith(".jsonl")):
            if os.path.getsize(path) != before.get(path, {}).get("offset"):
                more, now[path] = _read(bridge.host, path, before.get(path, {}))
                records += more
    if before | now != before and bridge.turn_end(conversation, records):
        with editing_state(settings, session) as state:
            state.transcripts = state.transcripts | now


def _await_reply(
    host: str, path: str, known: Fields, event: Mapping[str, Any]
) -> tuple[list[Fields], Fields]:
    """Stop can come a moment before the reply is in the transcript, which is worth a short wait."""
    reply = as_text(event.get("last_assistant_message")).strip()
    deadline = time.monotonic() + _FLUSH_SECONDS
    records: list[Fields] = []
    while True:
        more, known = _read(host, path, known)
        records += more
        last = next((each for each in reversed(records) if "content" in each), {})
        arrived = last.get("role") == "assistant" and last["content"][-20:] in reply
        if not reply or arrived or time.monotonic() >= deadline:
            return records, known
        time.sleep(_POLL_SECONDS)


def _read(host: str, path: str, known: Fields) -> tuple[list[Fields], Fields]:
    """The records after the place that `known` describes, and the like for the place reached."""
    state = copy.deepcopy(known)
    try:
        records, state["offset"] = read_on(path, state.get("offset", 0), _reader(host, state))
    except FileNotFoundError:
        return [], known
    return records, state


def _reader(host: str, state: Fields) -> RowReader:
    if host == "codex":
        from rlm_memory.env.importing.formats.codex import CodexRows

        return CodexRows(state)
    from rlm_memory.env.importing.formats.claude_code import ClaudeRows

    return ClaudeRows(state)
