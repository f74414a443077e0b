"""Saves a conversation's turns, each of them once."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from rlm_memory.env.records import MAX_CONTENT
from rlm_memory.env.redaction import redact
from rlm_memory.env.sql import bridges
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import Conversation
from rlm_memory.harness_bridges.tools.showing import shortened
from rlm_memory.memory_store import MemoryStore

Turn = Mapping[str, Any]
"""A record for `add_many`, with a `role` and an `origin`."""

# Redaction sees this much beyond a cut, so that no credential is halved before it is recognised.
_MARGIN = 20_000
_BATCH = 200


def capture(store: MemoryStore, conversation: Conversation, turns: Iterable[Turn]) -> None:
    """In batches, so that a hook which runs out of time on a long history has still gained."""
    user = store.settings.user
    with store.db.reading() as connection:
        new = [turn for turn in turns if bridges.is_new(connection, user, turn["origin"])]
    if not new:
        return
    consent = Consent.load(store.settings)
    if not consent.capturing or consent.excludes(conversation):
        with store.db.writing() as connection:
            bridges.skip(connection, user, (turn["origin"] for turn in new))
        return
    allowed = [turn for turn in new if _allowed(consent, turn)]
    for start in range(0, len(allowed), _BATCH):
        records = [_record(store, conversation, turn) for turn in allowed[start : start + _BATCH]]
        with store.transaction("capture") as writer:
            writer.add_many(records)


def _allowed(consent: Consent, turn: Turn) -> bool:
    if turn["role"] == "tool" and not consent.settings.bridges.tool_result_chars:
        return False
    at, folder = turn.get("created_at"), turn.get("metadata", {}).get("cwd")
    if isinstance(at, datetime) and consent.was_paused(at):
        return False
    return not consent.excludes(Conversation("", folder))


def _record(store: MemoryStore, conversation: Conversation, turn: Turn) -> dict[str, Any]:
    text, tool = turn["content"], turn["role"] == "tool"
    limit = store.settings.bridges.tool_result_chars if tool else MAX_CONTENT
    if len(text) > limit + 2 * _MARGIN:
        ends = limit + _MARGIN
        content = shortened(f"{redact(text[:ends])}\n{redact(text[-ends:])}", limit, len(text))
    else:
        content = shortened(redact(text), limit)
    place = {"session_id": conversation.session_id, "project": conversation.project}
    return {**place, **turn, "content": content}
