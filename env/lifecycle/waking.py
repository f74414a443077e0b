"""Starts a session by finding out how the earlier ones ended."""

from dataclasses import dataclass
from typing import Any

from rlm_memory.env.kinds import CHECKPOINT, HANDOFF
from rlm_memory.env.lifecycle import liveness
from rlm_memory.env.lifecycle.recap import Recap, closing_turns, lineage, recap, section
from rlm_memory.env.sql import heartbeats, maintenance
from rlm_memory.env.store import Store
from rlm_memory.errors import NotFoundError
from rlm_memory.memory import Memory

_TURNS = 20
_DETAILED = 3  # Dead sessions that a wake's text shows in full.


@dataclass(frozen=True)
class Recovery:
    """What a session left: its last checkpoint or handoff, and the last turns after that."""

    session_id: str
    cause: str
    state: Memory | None
    turns: list[Memory]

    def to_dict(self) -> dict[str, Any]:
        state = self.state.to_dict() if self.state else None
        return vars(self) | {"state": state, "turns": [turn.to_dict() for turn in self.turns]}

    def headline(self) -> str:
        return f"Session {self.session_id} {self.cause}."

    def text(self) -> str:
        state = section("Last good state", [self.state]) if self.state else "It left no checkpoint."
        parts = (self.headline(), state, section("Turns since", self.turns))
        return "\n\n".join(filter(None, parts))


@dataclass(frozen=True)
class Waking:
    """`recovered` holds the sessions found dead, and `live` the ids of those still running."""

    session_id: str
    recovered: list[Recovery]
    live: list[str]
    recap: Recap

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "died": bool(self.recovered),
            "recovered": [each.to_dict() for each in self.recovered],
            "recap": self.recap.to_dict(),
        }

    def text(self) -> str:
        parts = [f"Session {self.session_id} started."]
        parts += [each.text() for each in self.recovered[:_DETAILED]]
        parts += [each.headline() for each in self.recovered[_DETAILED:]]
        if self.live:
            parts.append(f"Also running: {', '.join(self.live)}.")
        return "\n\n".join([*parts, self.recap.text()])


def wake(
    store: Store,
    session_id: str | None,
    *,
    project: str | None,
    pid: int | None,
    caller: int | None,
    parent_id: str | None,
    with_recap: bool = True,
) -> Waking:
    """Each death is reported to one wake only. A hook, which injects context, needs no recap."""
    recovered, live = [], []
    with store.transaction("session", "found dead at wake") as writer:
        for heartbeat in liveness.unclosed(store, project):
            waker = None if heartbeat.session_id == session_id else pid or caller
            if cause := liveness.cause_of_death(store, heartbeat, waker):
                liveness.close(writer, heartbeat.session_id, died=heartbeat)
                recovered.append(_recovery(store, heartbeat.session_id, f"died: {cause}"))
            elif heartbeat.session_id != session_id:
                live.append(heartbeat.session_id)
        id = liveness.start(
            store, session_id, project=project, pid=pid, caller=caller, parent_id=parent_id
        )
    if not with_recap:
        return Waking(id, recovered, live, Recap([], [], [], [], [], []))
    others = [each.session_id for each in recovered] + live
    return Waking(id, recovered, live, recap(store, id if parent_id else None, project, others))


def recover(store: Store, session_id: str | None, project: str | None) -> Recovery | None:
    """What a session left; by default the last one to die, unless one ended well since."""
    if session_id is not None:
        if not (found := store.sessions(session_id)):
            raise NotFoundError(f"there is no session {session_id!r}")
        heartbeat = liveness.find(store, session_id)
        cause = heartbeat and liveness.cause_of_death(store, heartbeat)
        status = "is open" if heartbeat else found[0].status or "was never opened"
        return _recovery(store, session_id, f"died: {cause}" if cause else status)
    for heartbeat in liveness.unclosed(store, project):
        if cause := liveness.cause_of_death(store, heartbeat):
            return _recovery(store, heartbeat.session_id, f"died: {cause}")
        if not heartbeat.named and store.get(key=f"{CHECKPOINT}:{heartbeat.session_id}"):
            return _recovery(store, heartbeat.session_id, "has not slept since its checkpoint")
    with store.db.reading() as connection:
        last = heartbeats.last_closed(connection, store.settings.user, project)
    died = last is not None and store.sessions(last)[0].status == "died"
    return _recovery(store, last, "died") if last and died else None


def _recovery(store: Store, session_id: str, cause: str) -> Recovery:
    user, kinds = store.settings.user, [CHECKPOINT, HANDOFF]
    with store.db.reading() as connection:
        states = store.recall(1, type=kinds, session_id=lineage(connection, user, session_id))
        turns = closing_turns(connection, user, session_id, _TURNS)
        if states:
            turns = [turn for turn in turns if turn.recorded_at >= states[0].updated_at]
        else:
            project = next((each.project for each in store.sessions(session_id)), None) or ""
            states = maintenance.select(connection, user, kinds, project=project, limit=1)
    return Recovery(session_id, cause, states[0] if states else None, turns)
