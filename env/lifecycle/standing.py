"""Rules and preferences that the user stated in passing, found in their turns with no model.

A rule is injected into every later session, so the patterns would rather miss one than make one
up. They are English.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rlm_memory.env.kinds import RULE, STATED
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.sql import changes, maintenance, origins
from rlm_memory.env.sql.maintenance import Mark
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.memory import Hit, Memory
from rlm_memory.text import counted

_STEP = "standing"
_PAGE = 1000
_LONGEST_TURN = 1500  # A longer turn is mostly pasted, so only its last paragraph is read.
_SHORTEST, _LONGEST = 3, 45  # Words in a rule.
_OFFERED, _BEARING = 2, 0.4

_CLUE = re.compile(
    r"always|never|ever\b|from now|going forward|future|every time|prefer|favou?rite|call me|"
    r"allergic|intolerant|vegan|vegetarian|best|stand\b|hate|dislike|"
    r"don.t (?:eat|drink|like)|like my"
)
_NOT_SPEECH = re.compile(
    r"```.*?(?:```|\Z)|<([\w-]+)[^<>]*>.*?(?:</\1>|\Z)|^(?:\s*[>#]| {4}|\t)[^\n]*", re.S | re.M
)
_SENTENCE = re.compile(r"(?:[^.!?\n]|[.!?](?=[^\s]))+[.!?]?")
_OPENER = (
    r"(?:(?:also|and|but|so|oh|ok|okay|yes|no|well|thanks|btw|by the way|actually|honestly|"
    r"personally|one more thing|just so you know|fyi|for the record|in general|as a rule|note|"
    r"remember|please|[-*])(?: that)?[ ,:–—-]+)*"
)
_NO_VERB = (
    r"(?!(?:mind|been|again|ever|before|once|a|an|the|in|on|at|to|so|too|i|we|you|it|there|good|"
    r"great|nice|happy|glad|fun|here|sure|better|enough|had|was|thought|knew|heard|seen|saw|felt|"
    r"got|did|done|made|said|gonna|\w{3,}ed|\w{3,}ing|\w+[^su\W]s)\b)\w"
)
_RULE = re.compile(
    rf"{_OPENER}(?:(?:(?:i (?:want|need|would like) you to|i'd like you to|you (?:should|must)|"
    rf"make sure (?:to|you)|be sure to|remember to|(?:can|could) you(?: please)?) )?"
    rf"(?:always|never|(?:don't|do not) ever) {_NO_VERB}"
    r"|(?:from now on|going forward|in (?:the )?future),? (?:please |(?=(?:always|never|don't|"
    r"do not|only|use|give|write|answer|reply|keep|call|show|ask|put|avoid|run|make|add)\b))"
    r"|(?:whenever|every time|when) (?:i ask|you)\b[^,]{0,120}, (?:please|always|never) "
    r"|whenever (?:i ask|you)\b|call me (?!(?:back|when|if|at|on|in|later|tomorrow|crazy)\b))"
)
_PREFERENCE = re.compile(
    rf"{_OPENER}(?:i (?:(?:generally|usually|much|really|strongly|always|do|tend to) )?"
    r"(?:prefer|dislike|hate|can't stand|cannot stand|don't (?:eat|drink|like)|like my) "
    r"(?!(?:it|this|that|these|those|how|the|your|option|to (?:say|admit|ask|bother))\b)"
    r"|i (?:work|think|learn|focus|write|concentrate|study|sleep) best "
    r"|i (?:always|never) (?:use|eat|drink|take|work|write|book|fly|travel|schedule|want) "
    r"|(?:i'm|i am) (?:(?:severely|very|a) )?(?:allergic to|\w+ intolerant|vegan|vegetarian)\b"
    r"|my favou?rite \w+(?: \w+)? (?:is|are) )"
)
_JOINT = re.compile(r"\b(?:and|so|but|because|since|though|although) (?=i\b|my )")
_SUPPOSED = re.compile(r"(?:what )?if |suppose |imagine |pretend |say ")
_PASSING = re.compile(r"\b(?:this time|for now|today|tonight|right now|this one|in this case)\b")
_REQUEST = re.compile(
    r",? (?:(?:so|but|and) )?(?:(?:can|could|would|will) you|(?:what|how|which|should|can) "
    r"(?:\w+ )?(?:i|should|do|can|are|is|would))\b.*\?"
)
_ABOUT_REPLIES = re.compile(
    r"\b(?:answers?|repl(?:y|ies)|respond|responses?|explain|give|show|tell|ask|me|my|i)\b"
)


class Stated(NamedTuple):
    text: str
    is_rule: bool


def stated_in(turn: str) -> Iterator[Stated]:
    """The sentences of a user's turn that are meant to hold from then on, word for word."""
    if not _CLUE.search(turn.lower()):
        return
    prose = _NOT_SPEECH.sub("\n", turn[-20 * _LONGEST_TURN :]).strip()
    if len(prose) > _LONGEST_TURN:
        prose = prose.rpartition("\n\n")[2][-_LONGEST_TURN:]
    introduced = False
    for found in _SENTENCE.finditer(prose):
        sentence = found[0].strip()
        plain = _plain(sentence)
        rule = _RULE.match(plain)
        if not (rule or _PREFERENCE.match(plain) or _SUPPOSED.match(plain)):
            joints = (each.end() for each in _JOINT.finditer(plain))
            start = next((at for at in joints if _PREFERENCE.match(plain, at)), 0)
            sentence, plain = sentence[start:], plain[start:]
        if (opening := rule or _PREFERENCE.match(plain)) and not introduced:
            if request := _REQUEST.search(plain, opening.end()):
                sentence = sentence[: request.start()]
            asks = sentence.endswith("?") and "you" not in opening[0]
            fits = _SHORTEST <= len(sentence.split()) <= _LONGEST
            if fits and not asks and not _PASSING.search(_plain(sentence)):
                yield Stated(sentence, rule is not None)
        # What follows "Translate this:" is someone else's text.
        introduced |= plain.endswith(":") and not re.search(r"rule|prefer|remember", plain)


def find_standing(run: Run) -> None:
    """Store what the user stated in the turns written since the last time."""
    store = run.store
    with store.db.reading() as connection:
        mark = maintenance.marks(connection, run.user).get(_STEP)
        latest = changes.revision(connection, run.user).change
    position = (mark.change if mark else 0, 2**62)
    while True:
        with store.db.reading() as connection:
            page = maintenance.user_turns_after(connection, run.user, position, _PAGE)
            found = [
                (turn, each)
                for turn, _, _ in page
                for each in stated_in(turn.content)
                if origins.holder(connection, run.user, _origin(turn, each)) is None
            ]
        reason = f"{counted(len(found), 'rule or preference')} that the user stated"
        turns = [turn for turn, _ in found]
        if found and not run.apply(_STEP, reason, turns, partial(_write, found)):
            continue  # A turn changed meanwhile, so the page is read again.
        if run.stopped:
            return
        if len(page) < _PAGE:
            break
        position = (page[-1].change_id, page[-1].n)
    if not run.dry_run and (mark is None or mark.change != latest):
        with store.db.writing() as connection:
            maintenance.set_mark(connection, run.user, _STEP, Mark(run.now, latest))


def bearing_on(store: Store, query: str, hits: Sequence[Memory], project: str | None) -> list[Hit]:
    """The standing rules and preferences to offer beside a search, whatever its filters were."""
    with store.db.reading() as connection:
        if not maintenance.select(connection, store.settings.user, ["preference"], limit=1):
            return []
    scope = None if project is None else [project, None]
    found = store.search(query, 5, touch=False, type="preference", trusted=True, project=scope)
    new = [
        replace(hit, marks=(*hit.marks, "standing rule" if RULE in hit.tags else "preference"))
        for hit in found
        if hit.relevance >= _BEARING and not any(hit.content in each.content for each in hits)
    ]
    return new[:_OFFERED]


def _write(found: list[tuple[Memory, Stated]], writer: Writer) -> list[str]:
    ids = []
    for turn, each in found:
        # How to answer the user holds everywhere. How to treat some code holds in its project.
        general = not each.is_rule or _ABOUT_REPLIES.search(_plain(each.text))
        note = writer.derive(
            each.text,
            [turn.id],
            type="preference",
            importance=0.8 if each.is_rule else 0.6,
            confidence=0.8,
            tags=[STATED, RULE] if each.is_rule else [STATED],
            project=None if general else turn.project,
            created_at=turn.created_at,
            origin=_origin(turn, each),
        )
        ids.append(note.id)
    return ids


def _origin(turn: Memory, stated: Stated) -> str:
    """An origin is stored only once, so a rule that the user forgot or purged stays away."""
    return f"stated:{turn.id}:{hashlib.sha256(stated.text.encode()).hexdigest()[:12]}"


def _plain(sentence: str) -> str:
    """Lower case with plain apostrophes, and as long as `sentence`, so that offsets carry over."""
    return "".join(letter.lower()[0] for letter in sentence).replace("’", "'")
