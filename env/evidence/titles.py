"""Titles for sessions that have none.

One is worked out from the session's opening each time it is read, and never stored. So it follows
an edit, and a purge leaves nothing of it.
"""

from dataclasses import replace

from rlm_memory.env.evidence.excerpts import Excerpter, content_terms, prose
from rlm_memory.env.sql import sessions
from rlm_memory.env.sql.database import Connection
from rlm_memory.memory import Memory, Session
from rlm_memory.text import shorten

_MACHINES = frozenset({"assistant", "ai", "system", "tool"})
_TURNS_READ, _CHARS_READ, _WIDTH = 6, 400, 70
_FEWEST_TERMS = 4  # Fewer, and the turn is a greeting.


def is_persons(memory: Memory) -> bool:
    """Whether a person said or noted it, and not a model or a tool."""
    who = (memory.role or memory.speaker or "").lower()
    return memory.trusted and memory.type != "tool_result" and who not in _MACHINES


def titled(connection: Connection, user: str, session: Session) -> Session:
    if session.title:
        return session
    turns = sessions.turns(connection, user, session.id, _TURNS_READ, last=False)
    # What a tool returned must not come to stand for a session.
    chosen = [each for each in turns if is_persons(each)] or [e for e in turns if e.trusted]
    texts = [prose(each.content[: 4 * _CHARS_READ])[:_CHARS_READ] for each in chosen]
    if not texts:
        return session
    opening = next((text for text in texts if len(content_terms(text)) >= _FEWEST_TERMS), texts[0])
    title = Excerpter("", texts, {each.speaker for each in turns}).cut(opening, _WIDTH)
    return replace(session, title=shorten(title.strip("…"), _WIDTH))
