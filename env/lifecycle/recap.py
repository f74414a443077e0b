"""Where things stand: the last handoffs, what is still owed, and what was lately decided."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlm_memory.env.kinds import HANDOFF, is_open
from rlm_memory.env.lines import quote
from rlm_memory.env.outdated import uncorrected
from rlm_memory.env.sql import heartbeats, maintenance, sessions
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.store import Store
from rlm_memory.errors import NotFoundError
from rlm_memory.memory import Memory

_HANDOFFS, _COMMITMENTS, _EACH, _TURNS = 3, 20, 5, 6
_SCANNED = 300  # Commitments read in search of open ones.
_HEADINGS = {
    "handoffs": "Handoffs, newest first",
    "turns": "The last session's closing turns",
    "commitments": "Open commitments",
    "decisions": "Recent decisions",
    "lessons": "Recent lessons",
    "people": "People",
}


@dataclass(frozen=True)
class Recap:
    """`turns` close the last session, if it left no handoff."""

    handoffs: list[Memory]
    turns: list[Memory]
    commitments: list[Memory]
    decisions: list[Memory]
    lessons: list[Memory]
    people: list[Memory]

    def to_dict(self) -> dict[str, Any]:
        return {name: [each.to_dict() for each in found] for name, found in vars(self).items()}

    def text(self) -> str:
        parts = (section(title, getattr(self, name)) for name, title in _HEADINGS.items())
        return "\n\n".join(filter(None, parts)) or "Nothing to recap yet."


def section(title: str, memories: Sequence[Memory]) -> str:
    lines = (quote(each, 2000 if each.key or each.type == HANDOFF else 400) for each in memories)
    return "\n".join([f"## {title}", *lines]) if memories else ""


def recap(
    store: Store, session_id: str | None, project: str | None, but: Sequence[str] = ()
) -> Recap:
    """With `session_id`, handoffs and turns come from it and the sessions that it continues."""
    user = store.settings.user
    if session_id is not None:
        if not (found := store.sessions(session_id)):
            raise NotFoundError(f"there is no session {session_id!r}")
        project = found[0].project if project is None else project
    with store.db.reading() as connection:

        def newest(kind: str, limit: int) -> list[Memory]:
            return maintenance.select(connection, user, [kind], project=project, limit=limit)

        if session_id is None:
            handoffs = newest(HANDOFF, _HANDOFFS)
            last = heartbeats.last_spoken(connection, user, project, list(but))
        else:
            line = lineage(connection, user, session_id)
            handoffs, last = store.recall(_HANDOFFS, type=HANDOFF, session_id=line), session_id
        turns = closing_turns(connection, user, last, _TURNS) if last else []
        if handoffs and session_id is None:
            turns = [turn for turn in turns if turn.created_at > handoffs[0].created_at]
        return Recap(
            handoffs,
            turns,
            open_commitments(connection, user, project)[:_COMMITMENTS],
            *(newest(kind, _EACH) for kind in ("decision", "lesson", "relationship")),
        )


def open_commitments(connection: Connection, user: str, project: str | None) -> list[Memory]:
    found = maintenance.select(connection, user, ["commitment"], project=project, limit=_SCANNED)
    return list(filter(is_open, found))


def lineage(connection: Connection, user: str, session_id: str) -> list[str]:
    """A session, then the one that it resumed or branched from, and so on."""
    line = [session_id]
    while (parent := sessions.parent_of(connection, user, line[-1])) and parent not in line:
        line.append(parent)
    return line


def closing_turns(connection: Connection, user: str, session_id: str, count: int) -> list[Memory]:
    """The last of what was said in a session and those before it, in order, without tool output."""
    found: list[Memory] = []
    for id in lineage(connection, user, session_id):
        turns = sessions.turns(connection, user, id, count * 20, last=True)
        turns = uncorrected(connection, user, turns)
        # A turn that a later import added has a later `seq` than those said after it.
        found += sorted((t for t in turns if t.trusted), key=lambda t: t.created_at, reverse=True)
        if len(found) >= count:
            break
    return found[:count][::-1]
