"""Sessions at a glance: a line for each, and for one of them, where it left its work."""

import os
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from rlm_memory.clock import EPOCH
from rlm_memory.env.kinds import HANDOFF
from rlm_memory.env.lifecycle.gathering import gather
from rlm_memory.env.lifecycle.handoffs import GATHERED, state_text
from rlm_memory.env.projects import names_of
from rlm_memory.env.records import checked_count
from rlm_memory.env.sql import sessions
from rlm_memory.env.store import Store
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.memory import Session, ToolCall
from rlm_memory.text import counted, shorten

_WIDTH, _LAST_CALLS = 70, 10


@dataclass(frozen=True)
class Overview:
    """`subject` is the session's title, or else its first request. Calls include subagents'."""

    session: Session
    host: str | None
    subject: str
    calls: list[ToolCall]
    handoff: str | None = None

    def to_dict(self) -> dict[str, Any]:
        about = {"host": self.host, "subject": self.subject}
        counts = {"actions": len(self.calls), "failed": self._failed}
        return (
            vars(self.session)
            | about
            | counts
            | ({"handoff": self.handoff} if self.handoff else {})
        )

    def line(self) -> str:
        session = self.session
        work = counted(len(self.calls), "call") + (
            f", {self._failed:,} failed" * bool(self._failed)
        )
        parts = (
            *(shorten(session.id, 2 * _WIDTH), f"{_latest_time(session):%Y-%m-%d %H:%M}"),
            *(self.host, os.path.basename(session.project or ""), session.status),
            *(work if self.calls else "", self.subject),
        )
        return "  ".join(filter(None, parts))

    def text(self) -> str:
        marks = {True: "ok", False: "failed", None: "unknown"}
        calls = [
            f"  {call.id}  {marks[call.ok]:7} {call.tool} "
            + shorten(call.command or call.path or call.arguments, _WIDTH)
            for call in self.calls[-_LAST_CALLS:]
        ]
        last = "\n".join(["Last tool calls:", *calls]) if calls else ""
        return "\n\n".join(filter(None, [self.line(), self.handoff, last]))

    @property
    def _failed(self) -> int:
        return sum(call.ok is False for call in self.calls)


def latest(store: Store, project: str | None, limit: int) -> list[Overview]:
    """Newest first. A subagent's work counts as its session's, and has no line of its own."""
    found = {session.id: session for session in _untitled(store)}
    chosen = [each for each in found.values() if each.id.rpartition("/")[0] not in found]
    if project is not None:
        names = names_of(store, project)
        chosen = [each for each in chosen if each.project in names]
    chosen.sort(key=_latest_time, reverse=True)
    shown = chosen[: checked_count("limit", limit) or None]
    return [_overview(store, titled) for each in shown for titled in store.sessions(each.id)]


def find(store: Store, id: str) -> Overview:
    """With the handoff that the session wrote, or else one gathered from it as it stands."""
    found = store.sessions(id) or [
        titled
        for each in _untitled(store)
        if each.id.startswith(id) and "/" not in each.id[len(id) :]
        for titled in store.sessions(each.id)
    ]
    if not found:
        raise NotFoundError(f"there is no session {id!r}")
    if len(found) > 1:
        raise InputError(f"{len(found):,} sessions start with {id!r}; give more of the id")
    told = store.get(key=f"{HANDOFF}:{found[0].id}")
    if told and told.source != GATHERED:
        return replace(_overview(store, found[0]), handoff=told.content)
    return replace(_overview(store, found[0]), handoff=state_text(gather(store, found[0].id).state))


def _untitled(store: Store) -> list[Session]:
    """Making up a title takes a millisecond, too long to do for sessions that are not shown."""
    with store.db.reading() as connection:
        return sessions.select(connection, store.settings.user)


def _overview(store: Store, session: Session) -> Overview:
    own: dict[str, Any] = {"session_id": session.id, "order": "oldest"}
    first = store.recall(1, role="user", trusted=True, **own) or store.recall(1, **own)
    subject = shorten(session.title or (first[0].content if first else ""), _WIDTH)
    host = os.path.basename(first[0].source or "") if first else None
    calls = [call for call in store.actions(session.id) if "." not in call.id]
    return Overview(session, host or None, subject, calls)


def _latest_time(session: Session) -> datetime:
    return session.last_at or session.ended_at or session.started_at or EPOCH
