"""Reads chat messages, in OpenAI's form or Anthropic's, and saves each turn and tool call once."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.env.actions import capped, cleaned, is_action
from rlm_memory.env.capturing import Turn, new_turns, save_turns, skip_origins
from rlm_memory.env.importing import speech
from rlm_memory.env.importing.formats.agent_turns import (
    Calls,
    Fields,
    calls_in,
    is_memory_tool,
    results_in,
    turn,
    turns_of,
)
from rlm_memory.env.importing.items import Repeats, digest
from rlm_memory.env.importing.shapes import as_name, as_text, block_text, present
from rlm_memory.env.projects import enter
from rlm_memory.env.records import MAX_CONTENT
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import Conversation
from rlm_memory.settings import Settings

_BATCH = 200


def capture(store: MemoryStore, conversation: Conversation, turns: Iterable[Turn]) -> None:
    """Commits in batches, so a hook that times out on a long history keeps what it saved."""
    new = new_turns(store, turns)
    if not new:
        return
    consent = Consent.load(store.settings)
    if not consent.capturing or consent.excludes(conversation):
        skip_origins(store, (turn["origin"] for turn in new if "origin" in turn))
        return
    project = conversation.project_name or enter(store, conversation.folder)
    scope = {"session_id": conversation.session_id, "project": project}
    records = (scope | record for record in prepared(consent, new))
    while batch := list(islice(records, _BATCH)):
        save_turns(store, batch)


def prepared(consent: Consent, turns: Iterable[Turn]) -> Iterator[Fields]:
    """The turns that may be kept, cut to size and without credentials."""
    return (_record(consent.settings, turn) for turn in turns if _allowed(consent, turn))


def _allowed(consent: Consent, turn: Turn) -> bool:
    if turn["role"] == "tool" and not consent.settings.bridges.tool_result_chars:
        return False
    at, folder = turn.get("created_at"), turn.get("metadata", {}).get("cwd")
    if isinstance(at, datetime) and consent.was_paused(at):
        return False
    return not consent.excludes(Conversation("", folder))


def _record(settings: Settings, turn: Turn) -> Fields:
    if is_action(turn):
        return cleaned(turn)
    limit = settings.bridges.tool_result_chars if turn["role"] == "tool" else MAX_CONTENT
    return {**turn, "content": capped(turn["content"], limit)}


def turns(messages: Iterable[Any], session_id: str, source: str) -> Iterator[Fields]:
    """The records in chat messages. What a transcript's reader has made passes as it is."""
    chat = _Chat(session_id, source)
    for each in messages:
        message = _plain(each)
        yield from [message] if "origin" in message or is_action(message) else chat.read(message)
    yield from chat.calls.unanswered()


class _Chat:
    """A message is known again by its `id`, or else by its text and the prompt that it follows."""

    def __init__(self, session_id: str, source: str) -> None:
        self._session, self._source = session_id, source
        self._repeats, self._prompt = Repeats(), ""
        self.calls = Calls()

    def read(self, message: Fields) -> Iterator[Fields]:
        if isinstance(blocks := message.get("content"), list):
            message["content"] = [_plain(b) if hasattr(b, "model_dump") else b for b in blocks]
        role, name = message.get("role"), as_name(message.get("name"))
        for call, said, ok in results_in(message):
            tool, result = self.calls.tools.get(call, as_text(name)), None
            if (text := speech.without_recalled(said)) and not is_memory_tool(tool):
                about = self._about(message, call, "tool", text)
                result = turn(text, "tool", metadata=present(tool=tool), **about)
            yield from self.calls.answered(call, ok, result)
        text = speech.without_recalled(block_text(message.get("content")))
        if text and role == "user":
            self._prompt = digest(text)
            parts = speech.parts(text, strict=False)
            yield from turns_of(parts, speaker=name, **self._about(message, "", role, text))
        elif text and role == "assistant":
            yield turn(text, role, **self._about(message, "", role, text))
        for call, tool, arguments in calls_in(message):
            identity = digest(self._session, call or self._prompt, tool, arguments)
            origin = self._repeats.numbered(f"{self._source}:{identity}")
            yield from self.calls.made(call, tool, arguments, origin=origin)

    def _about(self, message: Fields, call: str, role: str, text: str) -> Fields:
        place = as_name(message.get("id")) or call or self._prompt
        origin = f"{self._source}:{digest(self._session, place, role, text)}"
        return {"source": self._source, "origin": self._repeats.numbered(origin)}


def _plain(value: Any) -> Fields:
    """The providers' libraries give messages and blocks as pydantic models."""
    return dict(value if isinstance(value, Mapping) else value.model_dump())
