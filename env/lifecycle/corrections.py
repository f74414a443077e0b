"""Reads stored turns again by today's rules, for those that an earlier release captured.

That release took whatever stood in a user's turn for the user's words, and knew fewer credentials.
Each correction is a logged change, which keeps the old text as a version and can be undone.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rlm_memory.env.importing import speech
from rlm_memory.env.importing.formats import claude_code, openclaw
from rlm_memory.env.kinds import HANDOFF
from rlm_memory.env.lifecycle.handoffs import GATHERED, gather_again
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.redaction import redact
from rlm_memory.env.sql import changes, links, maintenance
from rlm_memory.env.writer import Writer
from rlm_memory.memory import DERIVED_FROM, Memory

STEP = "correct"

_BATCH = 200
_CODING_AGENTS = (claude_code.SOURCE, "codex")

Fix = tuple[str, dict[str, Any] | None]
"""What was wrong, and the fields to set. None for a turn that is not speech at all."""


def correct(run: Run, since: int) -> int:
    """Correct the captured turns written after the change `since`. Returns the change reached."""
    with run.store.db.reading() as connection:
        reached = changes.revision(connection, run.user).change
        ids = maintenance.captured_since(connection, run.user, since)
    handoffs: dict[str, Memory] = {}
    for start in range(0, len(ids), _BATCH):
        if run.stopped:
            reached = since
            break
        for turn in run.current(ids[start : start + _BATCH]):
            if not (fix := _fix(turn)) or _was_corrected(run, turn):
                continue
            handoff = run.store.get(key=f"{HANDOFF}:{turn.session_id}")
            if run.apply(STEP, f"{turn.id} {fix[0]}", [turn], partial(_apply, turn, fix[1])):
                handoffs |= {handoff.id: handoff} if handoff and handoff.source == GATHERED else {}
    for id, handoff in handoffs.items():
        run.apply(STEP, f"{id} was gathered again", [], partial(gather_again, run.store, handoff))
    return reached


def _fix(turn: Memory) -> Fix | None:
    fix = _by_speaker(turn) if turn.trusted and turn.type == "episode" else None
    if fix and fix[1] is None:
        return fix
    reason, fields = (fix[0], fix[1] or {}) if fix else ("held a credential", {})
    text = fields.get("content", turn.content)
    if (safe := redact(text)) != text:
        return reason, fields | {"content": safe}
    return fix


def _by_speaker(turn: Memory) -> Fix | None:
    if turn.source == claude_code.SOURCE and "/" in (turn.session_id or ""):
        role = "agent" if turn.role == "user" else turn.role
        return "was said between agents", {"role": role, "trusted": False}
    if turn.role == "assistant" and turn.source == claude_code.SOURCE:
        synthetic = turn.metadata.get("model") == "<synthetic>"
        is_notice = synthetic or speech.is_harness_reply(turn.content)
        return ("was the harness's notice", None) if is_notice else None
    if turn.role != "user":
        return None
    if turn.source == openclaw.SOURCE:
        parts, sender = openclaw.opened(turn.content)
    else:
        parts, sender = speech.parts(turn.content, strict=turn.source in _CODING_AGENTS), None
    if not parts:
        return "was the harness's notice", None
    role, text, tool = parts[0]
    if role == "user":
        own = {"content": text, "speaker": turn.speaker or sender}
        return ("held the harness's text", own) if text != turn.content.strip() else None
    fields = {"content": text, "role": role, "trusted": False}
    if role == "agent":
        return "came from another agent", fields | {"speaker": "agent"}
    metadata = turn.metadata | {"tool": tool}
    return "was a tool's output", fields | {"type": "tool_result", "metadata": metadata}


def _was_corrected(run: Run, turn: Memory) -> bool:
    """Then the user has undone that, and their choice stands."""
    return any(
        each.action == STEP and each.undone_by for each in run.store.changes(memory_id=turn.id)
    )


def _apply(turn: Memory, fields: dict[str, Any] | None, writer: Writer) -> Iterator[str]:
    if fields is None:
        writer.forget(turn.id)
    else:
        writer.update(turn.id, valid_from=turn.valid_from, **fields)
        if fields.get("trusted") is False:
            _distrust_what_came_of(writer, turn.id)
    yield turn.id


def _distrust_what_came_of(writer: Writer, id: str) -> None:
    queue, seen = [id], {id}
    while queue:
        for link in links.select(
            writer.connection, writer.user, kind=DERIVED_FROM, to_id=queue.pop()
        ):
            if link.from_id not in seen:
                writer.link(link.from_id, link.kind, link.to_id)  # A link passes distrust on.
                seen.add(link.from_id)
                queue.append(link.from_id)
