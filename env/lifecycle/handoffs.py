"""Checkpoints and handoffs: what a session says of its own state, as ordinary memories.

A session has one of each, under a key, so its earlier ones are that memory's versions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlm_memory.arguments import Lines
from rlm_memory.env.kinds import CHECKPOINT, HANDOFF
from rlm_memory.env.lifecycle import liveness
from rlm_memory.env.lifecycle.gathering import State, gather
from rlm_memory.env.lifecycle.observations import extract
from rlm_memory.env.lifecycle.run import Report, Run
from rlm_memory.env.records import MAX_METADATA, checked_text
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import DERIVED_FROM, Memory

GATHERED = "session"
"""The source of a handoff that was gathered, where the session said nothing of itself."""

_SECTIONS = {
    "working_on": "Working on",
    "blocked": "Blocked",
    "next_steps": "Next steps",
    "decisions": "Decisions",
    "open_questions": "Open questions",
}
_HEADINGS = {
    "working_on": "Working on",
    "files_changed": "Files changed",
    "still_failing": "Still failing",
    **_SECTIONS,
    "promised": "Last promised",
}
_IMPORTANCE = {CHECKPOINT: 0.5, HANDOFF: 0.7}


class SessionChoice(NamedTuple):
    """Which session a caller means: the one that it names, or else its own."""

    session_id: str | None
    project: str | None
    caller: int


@dataclass(frozen=True)
class Slept:
    """`handoff` is None for a session in which nothing was said."""

    session_id: str
    handoff: Memory | None
    extraction: Report

    def to_dict(self) -> dict[str, Any]:
        handoff = self.handoff and self.handoff.to_dict()
        return vars(self) | {"handoff": handoff, "extraction": self.extraction.to_dict()}

    def text(self) -> str:
        left = f"the handoff {self.handoff.id}" if self.handoff else "nothing to hand off"
        lines = [f"Session {self.session_id} ended with {left}."]
        lines += [f"Took {action.reason}." for action in self.extraction.actions]
        return "\n".join([*lines, *(f"Skipped {what}." for what in self.extraction.skipped)])


def checkpoint(
    store: Store, given: Mapping[str, Lines], done: Lines, choice: SessionChoice
) -> Memory:
    state = _state(given)
    if not any(state.values()):
        raise InputError("a checkpoint needs some text: say what you are working on")
    with store.transaction(CHECKPOINT) as writer:
        _fulfil(store, writer, done)
        return _write(writer, CHECKPOINT, state, *_session(store, choice))


def sleep(store: Store, given: Mapping[str, Lines], done: Lines, choice: SessionChoice) -> Slept:
    """What the caller said is saved before any model is asked, which may take long or fail."""
    state, handoff, copied = _state(given), None, []
    with store.transaction(HANDOFF) as writer:
        _fulfil(store, writer, done)
        id, project = _session(store, choice)
        if last := store.get(key=f"{CHECKPOINT}:{id}"):
            carried = _carried_over(state, last)
            state, copied = carried, [last] if carried != state else []
        earlier = store.get(key=f"{HANDOFF}:{id}")
        # A host that ends the session after the agent's own sleep must not write over that.
        told = earlier is not None and earlier.source is None and not any(map(bool, given.values()))
        if told or any(state.values()):
            handoff = earlier if told else _write(writer, HANDOFF, state, id, project, copied)
        liveness.close(writer, id)
    run = Run(store, "extract")
    extract(run, id)
    return Slept(id, handoff or _gathered(store, id, project), run.report)


def _gathered(store: Store, id: str, project: str | None) -> Memory | None:
    with store.transaction(HANDOFF, "gathered from the session") as writer:
        return _write_gathered(store, writer, id, project)


def gather_again(store: Store, handoff: Memory, writer: Writer) -> list[str]:
    """Rewrite a gathered handoff from its session's turns as they are now. It keeps its time."""
    for link in store.links(from_id=handoff.id, kind=DERIVED_FROM):
        writer.unlink(link.from_id, link.kind, link.to_id)
    when = {"created_at": handoff.created_at, "valid_from": handoff.valid_from}
    if not _write_gathered(store, writer, handoff.session_id or "", handoff.project, **when):
        writer.forget(handoff.id)
    return [handoff.id]


def _write_gathered(
    store: Store, writer: Writer, id: str, project: str | None, **fields: Any
) -> Memory | None:
    state, sources = gather(store, id)
    if not any(state.values()):
        return None
    state = {name: state.get(name, []) for name in _HEADINGS}
    return _write(writer, HANDOFF, state, id, project, sources, source=GATHERED, **fields)


def state_text(state: State) -> str:
    filled = (name for name in _HEADINGS if state.get(name))
    return "\n".join(f"{_HEADINGS[name]}: {'; '.join(state[name])}" for name in filled)


def _write(
    writer: Writer,
    kind: str,
    state: State,
    id: str,
    project: str | None,
    sources: Iterable[Memory] = (),
    **fields: Any,
) -> Memory:
    return writer.derive(
        state_text(state),
        [each.id for each in sources],
        type=kind,
        key=f"{kind}:{id}",
        importance=_IMPORTANCE[kind],
        metadata=state,
        session_id=id,
        project=project,
        **fields,
    )


def _session(store: Store, choice: SessionChoice) -> tuple[str, str | None]:
    """The id and project of the session, which is opened if need be."""
    if choice.session_id is None:
        heartbeat = liveness.own_session(store, choice.project, choice.caller)
    else:
        heartbeat = liveness.find(store, choice.session_id)
    if heartbeat is None:
        id = liveness.start(store, choice.session_id, project=choice.project, caller=choice.caller)
        return id, store.sessions(id)[0].project
    liveness.heartbeat(store, heartbeat.session_id)
    return heartbeat.session_id, choice.project or heartbeat.project


def _carried_over(state: State, checkpoint: Memory) -> State:
    """A handoff keeps the checkpoint's decisions. One with no text keeps the rest of it too."""
    kept = ["decisions"] if state["working_on"] else list(_SECTIONS)
    old = {name: _lines(name, checkpoint.metadata.get(name)) for name in kept}
    return state | {name: list(dict.fromkeys(old[name] + state[name])) for name in kept}


def _fulfil(store: Store, writer: Writer, done: Lines) -> None:
    for id in _lines("done", done):
        commitment = store.get(id)
        if commitment is None or commitment.type != "commitment":
            raise InputError(f"done takes the id of a current commitment, and {id!r} is none")
        writer.update(id, metadata=commitment.metadata | {"status": "done"})


def _state(given: Mapping[str, Lines]) -> State:
    if unknown := [name for name in given if name not in _SECTIONS]:
        raise InputError(
            f"a session's state has no {unknown[0]!r}. {suggest(unknown[0], _SECTIONS)}"
        )
    return {name: _lines(name, given.get(name)) for name in _SECTIONS}


def _lines(name: str, value: Lines) -> list[str]:
    """One text is one item: "tea, not coffee" is never split at its comma."""
    if value is None:
        return []
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    texts = (checked_text(name, each, MAX_METADATA) for each in (value if many else [value]))
    return [text.strip() for text in texts if text.strip()]
