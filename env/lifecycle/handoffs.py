"""Checkpoints and handoffs: what a session says of its own state, as ordinary memories.

A session has one of each, under a key, so its earlier ones are that memory's versions.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlm_memory.arguments import Lines
from rlm_memory.env.kinds import CHECKPOINT, HANDOFF, is_open
from rlm_memory.env.lifecycle import liveness
from rlm_memory.env.lifecycle.observations import extract
from rlm_memory.env.lifecycle.run import Report, Run
from rlm_memory.env.records import MAX_METADATA, checked_text
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import DERIVED_FROM, Memory
from rlm_memory.text import shorten

State = dict[str, list[str]]

_SECTIONS = {
    "working_on": "Working on",
    "blocked": "Blocked",
    "next_steps": "Next steps",
    "decisions": "Decisions",
    "open_questions": "Open questions",
}
_IMPORTANCE = {CHECKPOINT: 0.5, HANDOFF: 0.7}
_GATHERED, _WIDTH = 8, 240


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
    state, handoff = _state(given), None
    with store.transaction(HANDOFF) as writer:
        _fulfil(store, writer, done)
        id, project = _session(store, choice)
        if last := store.get(key=f"{CHECKPOINT}:{id}"):
            state = _carried_over(state, last)
        earlier = store.get(key=f"{HANDOFF}:{id}")
        # A host that ends the session after the agent's own sleep must not write over that.
        told = earlier is not None and earlier.source is None and not any(map(bool, given.values()))
        if told or any(state.values()):
            handoff = earlier if told else _write(writer, HANDOFF, state, id, project)
        liveness.close(writer, id)
    run = Run(store, "extract")
    extract(run, id)
    return Slept(id, handoff or _gathered(store, id, project), run.report)


def _gathered(store: Store, id: str, project: str | None) -> Memory | None:
    """For a session that said nothing of itself: its requests, decisions and promises."""
    with store.transaction(HANDOFF, "gathered from the session") as writer:
        own: dict[str, Any] = {"session_id": id, "trusted": True}
        asked = [store.recall(1, order=order, role="user", **own) for order in ("oldest", "newest")]
        sources = {
            "working_on": list({turn.id: turn for each in asked for turn in each}.values()),
            "next_steps": [
                m for m in store.recall(_GATHERED, type="commitment", **own) if is_open(m)
            ],
            "decisions": store.recall(_GATHERED, type="decision", **own),
        }
        if not any(sources.values()):
            return None
        state = {k: [shorten(m.content, _WIDTH) for m in sources.get(k, [])] for k in _SECTIONS}
        handoff = _write(writer, HANDOFF, state, id, project, source="session")
        for source in (memory for each in sources.values() for memory in each):
            writer.link(handoff.id, DERIVED_FROM, source.id)
        return handoff


def _write(
    writer: Writer, kind: str, state: State, id: str, project: str | None, source: str | None = None
) -> Memory:
    return writer.add(
        "\n".join(f"{_SECTIONS[k]}: {'; '.join(lines)}" for k, lines in state.items() if lines),
        type=kind,
        key=f"{kind}:{id}",
        importance=_IMPORTANCE[kind],
        metadata=state,
        session_id=id,
        project=project,
        source=source,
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
