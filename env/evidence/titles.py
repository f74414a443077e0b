"""Titles for sessions that have none.

One is worked out from the session's opening each time it is read, and never stored. So it follows
an edit, and a purge leaves nothing of it.
"""

import re
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import replace
from itertools import chain, groupby

from rlm_memory.env.evidence.excerpts import content_terms, prose
from rlm_memory.env.sql import sessions
from rlm_memory.env.sql.database import Connection
from rlm_memory.memory import Memory, Session
from rlm_memory.text import shorten

_MACHINES = frozenset({"assistant", "ai", "system", "tool"})
_TURNS_READ, _CHARS_READ, _WIDTH = 12, 400, 70
_PHRASES, _PHRASE_WORDS, _PHRASES_WIDTH = 3, 3, 55
_WORD = re.compile(r"\w+(?:[-.'’/]\w+)*|[^\w\s]")
# What people say on any subject.
_DULL = content_terms(
    """
    able amazing awesome best better cool currently don't example feel get glad go good great
    happy hear hello help hey hi hmm hope issue keep know last let like long look lot love make
    mean need new nice now ok okay one photo really see since sound start sure take talk tell
    thank thing think time try use want way week well work wow yeah yes
    """
)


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
    dull = _DULL | content_terms(" ".join(each.speaker or "" for each in turns))
    opening = next((text for text in texts if len(content_terms(text) - dull) > 1), "")
    # A short request is its own best title.
    title = opening if len(opening) <= _WIDTH else _key_phrases(texts, dull)
    title = title or opening or "".join(texts[:1])
    return replace(session, title=shorten(title, _WIDTH) or None)


def _key_phrases(texts: Sequence[str], dull: Set[str]) -> str:
    """The runs of telling words that the turns come back to most, and of those the earliest."""
    said = [_WORD.findall(text) for text in texts]
    terms = {word: content_terms(word) for word in set().union(*said)}
    telling = {word for word, held in terms.items() if held - dull}
    turns = Counter(chain.from_iterable(map(content_terms, texts)))
    worths: dict[str, float] = {}
    for at, words in enumerate(said):
        runs = (list(run) for tells, run in groupby(words, telling.__contains__) if tells)
        for run in (each[-_PHRASE_WORDS:] for each in runs):
            held = {term for word in run for term in terms[word]}
            counts = [turns[term] for term in held if not term.isdigit()]
            worth = sum(counts) / max(len(counts), 1) * min(len(counts), 2) / (1 + at / 4)
            phrase = " ".join(run)
            worths[phrase] = worths.get(phrase, 0) / 2 + worth
    chosen: list[str] = []
    for phrase in sorted(worths, key=lambda phrase: -worths[phrase]):
        is_new = content_terms(phrase).isdisjoint(content_terms(" ".join(chosen)))
        if is_new and worths[phrase] and len(", ".join([*chosen, phrase])) <= _PHRASES_WIDTH:
            chosen.append(phrase)
        if len(chosen) == _PHRASES:
            break
    return ", ".join(chosen)
