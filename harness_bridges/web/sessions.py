"""Sessions as transcripts, with their tool calls and what their agents were told."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from rlm_memory import Memory
from rlm_memory.env import browsing, injections
from rlm_memory.env.context.occasions import dismissals
from rlm_memory.env.injections import InjectionRecord
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.harness_bridges.web.visit import Visit
from rlm_memory.memory import STATUSES, ToolCall
from rlm_memory.tokens import count_tokens

_SESSIONS, _TURNS, _INJECTIONS = 25, 150, 15
_COMPARED = 200  # Characters by which a prompt is known again among the turns.


class ToldItem(NamedTuple):
    memory: Memory
    """As it is now."""
    text: str
    """As it was then."""
    reason: str
    dismissed: bool


class Telling(NamedTuple):
    record: InjectionRecord
    items: list[ToldItem]
    tokens: int


class Line(NamedTuple):
    """One entry of a transcript: a turn, a call with or without its result, or an injection."""

    at: datetime
    memory: Memory | None = None
    call: ToolCall | None = None
    telling: Telling | None = None


def latest(visit: Visit) -> Response:
    store, project = visit.store, visit.text("project") or None
    ids = browsing.latest_sessions(store, project, _SESSIONS + 1, (visit.page - 1) * _SESSIONS)
    return visit.render(
        "sessions.html",
        sessions=[each for id in ids[:_SESSIONS] for each in store.sessions(id)],
        more=len(ids) > _SESSIONS,
        project=project,
        projects=browsing.project_names(store),
    )


def transcript(visit: Visit) -> Response:
    """`at` names a memory, whose page of the transcript is shown."""
    store, id = visit.store, visit.text("id")
    found, records = store.sessions(id), injections.latest(store, session_id=id)
    calls = store.actions(id)
    if not (found or records or calls):
        raise NotFoundError(f"there is no session {id!r:.80}")
    order = browsing.session_order(store, id)
    ids = [name for name, _ in order]
    page = ids.index(visit.text("at")) // _TURNS + 1 if visit.text("at") in ids else visit.page
    start, end = (page - 1) * _TURNS, page * _TURNS

    def is_here(at: datetime) -> bool:
        after = not start or (start < len(order) and at >= order[start][1])
        return after and (end >= len(order) or at < order[end][1])

    own = [call for call in calls if call.session_id == id]
    stored, answered = set(ids), {call.result_id: call for call in reversed(own)}
    turns = store.recall(id=ids[start:end], order="oldest")
    lines = [Line(turn.created_at, turn, answered.get(turn.id)) for turn in turns]
    for call in own:
        if is_here(call.created_at) and not (
            call.result_id in stored and answered[call.result_id] is call
        ):
            lines.append(Line(call.created_at, call=call))
    lines.sort(key=lambda line: line.at)
    for telling in _tellings(visit, [each for each in records[::-1] if is_here(each.created_at)]):
        lines.insert(
            _place(telling.record, lines), Line(telling.record.created_at, telling=telling)
        )
    return visit.render(
        "session.html",
        id=id,
        session=found[0] if found else None,
        lines=lines,
        calls=own,
        told=len(records),
        subagents=list(dict.fromkeys(each.session_id for each in calls if each.session_id != id)),
        page=page,
        more=end < len(order),
    )


def told(visit: Visit) -> Response:
    found = injections.latest(visit.store, _INJECTIONS + 1, offset=(visit.page - 1) * _INJECTIONS)
    return visit.render(
        "injections.html",
        tellings=_tellings(visit, found[:_INJECTIONS]),
        more=len(found) > _INJECTIONS,
        kept=(injections.KEPT, injections.KEPT_DAYS),
    )


def give_verdict(visit: Visit) -> Response:
    verdicts = {"not-relevant": injections.dismiss, "wrong": injections.mark_wrong}
    if not (act := verdicts.get(visit.text("verdict"))):
        raise InputError("a verdict is not-relevant or wrong")
    return visit.go_back(act(visit.visitor.writer(), visit.text("injection"), visit.text("id")))


def _tellings(visit: Visit, records: Sequence[InjectionRecord]) -> list[Telling]:
    store, ids = visit.visitor.store, {item.id for each in records for item in each.items}
    now = {memory.id: memory for memory in store.recall(id=ids, status=STATUSES)}
    texts = {(id, memory.version): memory.content for id, memory in now.items()}

    def item(told: injections.Told, occasion: str) -> ToldItem:
        if (told.id, told.version) not in texts:
            texts.update({(m.id, m.version): m.content for m in store.versions(told.id)})
        memory = now[told.id]
        text = texts.get((told.id, told.version), memory.content)
        return ToldItem(memory, text, told.reason, occasion in dismissals(memory))

    return [
        Telling(
            each,
            [item(x, each.occasion) for x in each.items if x.id in now],
            count_tokens(each.block),
        )
        for each in records
    ]


def _place(record: InjectionRecord, lines: Sequence[Line]) -> int:
    """After the prompt that called for it. Hosts often stamp that turn only when it is saved."""
    opening = (record.prompt or "")[:_COMPARED].strip()
    prompts = [
        (abs(line.at - record.created_at), place + 1)
        for place, line in enumerate(lines)
        if opening and line.memory and line.memory.role == "user" and opening in line.memory.content
    ]
    later = (place for place, line in enumerate(lines) if line.at > record.created_at)
    return min(prompts)[1] if prompts else next(later, len(lines))
