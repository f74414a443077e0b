"""The evidence that a memory answers a query. Each signal gives the pool values from 0 to about 1.

A memory outside any conversation has no surroundings and no manner of speech. It stands in for its
own surroundings and counts as a plain statement, so that notes and turns compete evenly.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property, wraps
from itertools import filterfalse, pairwise

from rlm_memory.env.search.candidates import Candidates
from rlm_memory.env.search.query import FRAMING, STOP_WORDS, Query
from rlm_memory.env.sql.candidates import Features
from rlm_memory.env.terms import spell

Values = dict[int, float]

_DAY = 86_400
_NARROWEST = 0.15  # Cosines closer together than this are not stretched apart.
_NEAREST = 32  # The cosines of this many candidates set the scale of `meaning`.
# A turn of many chunks has many chances of a high cosine. Past one chunk's characters, its best is
# lowered by this much times the logarithm of its chunks, of which only so many count.
_CHUNK, _LUCK, _MOST_CHUNKS = 800, 0.05, 8
_RELATED = 0.2  # The share of the best match below which a memory has little to do with the query.
_NEARBY = 4  # Turns either way for which a conversation tends to stay on a subject.
_CONVINCING = 0.7  # The share of a query's words at which a keyword match counts in full.
_NEIGHBOUR_SHARES = {1: 0.7, 2: 0.5, -1: 0.5, -2: 0.5}  # Of a word, so many turns away.
_FULL = 320  # Characters at which a turn has said something, and past which it starts to ramble.
_MACHINES = frozenset({"assistant", "ai", "system", "tool"})
_STOPS = frozenset(spell(" ".join(STOP_WORDS)).split())
_SELF = frozenset(spell("I me my we our").split())
_RULE = re.compile(
    r"(?:^|[.!?:,;]\s+|please )(?:always|never(?! mind)|don['’]t ever)\b|\bfrom now on\b"
    r"|\bi(?:['’]d| would)? (?:\w+ly )?(?:prefer|rather)\b"
)
_RULE_WORDS = ("always", "ever", "now on", "prefer", "rather")  # Far quicker to look for first.
_OTHER = frozenset(spell("you your").split())
_DATING = frozenset(
    spell(
        """January February March April May June July August September October November December
        Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec yesterday today ago last past day week
        month year one two three four five six happen done"""
    ).split()
)


class Evidence:
    """What several signals share."""

    def __init__(self, query: Query, pool: Candidates) -> None:
        self.query, self.pool, self.features = query, pool, pool.features
        self.turns = {n: each for n, each in pool.features.items() if _is_turn(each)}
        self.notes = pool.features.keys() - self.turns.keys()
        places = {(each.session_id, each.seq or 0): n for n, each in self.turns.items()}
        self.later = {
            step: {
                n: places[session, seq + step]
                for (session, seq), n in places.items()
                if (session, seq + step) in places
            }
            for step in _NEIGHBOUR_SHARES
        }

    @cached_property
    def keywords(self) -> Values:
        return self.scaled(_summed(self.pool.gains))

    def scaled(self, scores: Values) -> Values:
        """BM25 with the best at 1, or lower if even that is a stray word and meaning can decide."""
        top = min(1, self.pool.coverage / _CONVINCING) if self.pool.by_meaning else 1
        best = max(scores.values(), default=0) or 1
        return {n: top * score / best for n, score in scores.items()}

    @cached_property
    def meaning(self) -> Values:
        """1 for the nearest, 0 for the last of the `_NEAREST`, and down to -1 beyond it."""
        fair = dict(self.pool.cosines)
        for n in fair.keys() & self.turns.keys():
            fair[n] -= _LUCK * math.log(min(max(self.turns[n].length / _CHUNK, 1), _MOST_CHUNKS))
        ranked = sorted(fair.values(), reverse=True)[:_NEAREST]
        if not ranked:
            return {}
        span = max(ranked[0] - ranked[-1], _NARROWEST)
        return {n: max(-1, 1 - (ranked[0] - cos) / span) for n, cos in fair.items()}

    @cached_property
    def match(self) -> Values:
        keywords, meaning = self.keywords, self.meaning
        share = 0.5 if meaning else 1.0
        return {n: (keywords.get(n, 0) + max(meaning.get(n, 0), 0)) * share for n in self.features}

    @cached_property
    def relatedness(self) -> Values:
        """Below 1, for what has little to do with the query by words, meaning or as a reply."""
        cosines, replies = self.pool.cosines, reply(self)
        best = max(max(cosines.values(), default=0), _NARROWEST)
        unknown = best * _RELATED * 0.75 if cosines else 0
        ties = {
            n: max(self.keywords.get(n, 0), cosines.get(n, unknown) / best, replies.get(n, 0))
            for n in self.features
        }
        return {n: tie / _RELATED for n, tie in ties.items() if tie < _RELATED}

    @cached_property
    def words(self) -> dict[int, list[str]]:
        """The terms of each opening, in order."""
        return {n: spell(each.opening).split() for n, each in self.features.items()}

    @cached_property
    def terms(self) -> dict[int, set[str]]:
        return {n: set(words) for n, words in self.words.items()}

    @cached_property
    def topical(self) -> list[str]:
        return [term for term in self.query.terms if term not in FRAMING]

    @cached_property
    def brevity(self) -> Values:
        """Near 1 for a turn so short that its surroundings share its sense; near 0 for a page."""
        return {n: 1 / (1 + (turn.length / _FULL / 2) ** 2) for n, turn in self.turns.items()}


Signal = Callable[[Evidence], Values]


def _if_related(signal: Signal) -> Signal:
    """For a signal that says nothing of the text's subject, and must not lift the unrelated."""

    @wraps(signal)
    def scaled(e: Evidence) -> Values:
        values = signal(e)
        return values | {
            n: values[n] * e.relatedness[n] for n in e.relatedness.keys() & values.keys()
        }

    return scaled


def keywords(e: Evidence) -> Values:
    """BM25."""
    return e.keywords


def meaning(e: Evidence) -> Values:
    """The cosine of the best chunk, less what a long turn owes to having many."""
    unknown = 0.4 if e.meaning else 0  # Just short of the last found by meaning.
    return {n: (e.meaning[n] + 1) / 2 if n in e.meaning else unknown for n in e.features}


def exact(e: Evidence) -> Values:
    """The share of the query's quoted phrases and identifiers that it holds to the letter."""
    return _summed([dict.fromkeys(each, 1 / len(e.pool.literals)) for each in e.pool.literals])


def opening(e: Evidence) -> Values:
    """The share of the query's words in its first sentences, where a text names its subject."""
    asked = set(e.topical)
    return {n: len(asked & terms) / len(asked) for n, terms in e.terms.items()} if asked else {}


def word_pairs(e: Evidence) -> Values:
    """Words that follow one another in the query do so in its first sentences."""
    asked, wanted = set(pairwise(e.topical)), set(e.topical)
    return {
        n: min(len(asked.intersection(pairwise(filterfalse(_STOPS.__contains__, words)))) / 3, 1)
        for n, words in e.words.items()
        if len(wanted & e.terms[n]) > 1
    }


def context(e: Evidence) -> Values:
    """BM25 of the turn with its surroundings, where each word counts once, at its nearest."""
    spread = []
    for gains in e.pool.gains:
        best = dict(gains)
        for step, share in _NEIGHBOUR_SHARES.items():
            later = e.later[step]
            for n in gains.keys() & later.keys():
                best[later[n]] = max(best.get(later[n], 0), gains[n] * share * e.brevity[n])
        spread.append(best)
    return e.scaled(_summed(spread))


def reply(e: Evidence) -> Values:
    """It follows a short question that matches."""
    asked = ((n, e.features[n], after) for n, after in e.later[1].items())
    return {
        after: e.match[n] * e.brevity[n]
        for n, turn, after in asked
        if "?" in turn.opening or "？" in turn.opening
    }


@_if_related
def nearby(e: Evidence) -> Values:
    """The best match within a few turns. For a note it is the meaning, as words count elsewhere."""
    sessions: dict[str | None, list[tuple[int, int]]] = {}
    for n, turn in e.turns.items():
        sessions.setdefault(turn.session_id, []).append((turn.seq or 0, n))
    values = {n: max(e.meaning.get(n, e.match[n]), 0) for n in e.notes}
    for turns in sessions.values():
        seqs, ns = zip(*sorted(turns), strict=True)
        matches = [e.match[n] for n in ns]
        for seq, n in turns:
            start, end = bisect_left(seqs, seq - _NEARBY), bisect_right(seqs, seq + _NEARBY)
            values[n] = max(matches[start:end])
    return values


@_if_related
def session(e: Evidence) -> Values:
    """The best match in its session."""
    best: dict[str | None, float] = {}
    for n, turn in e.turns.items():
        best[turn.session_id] = max(best.get(turn.session_id, 0), e.match[n])
    return e.match | {n: best[turn.session_id] for n, turn in e.turns.items()}


@_if_related
def speaker(e: Evidence) -> Values:
    """The query names who said it; or nobody said it, and it names them too."""
    if not e.query.speakers:
        return {}
    names = {term for name in e.query.speakers for term in spell(name).split()[:1]}
    return {
        n: 1.0
        for n, each in e.features.items()
        if (each.speaker in e.query.speakers if each.speaker else names & e.terms[n])
    }


@_if_related
def role(e: Evidence) -> Values:
    """A person said it; or the assistant did, and the query asks what the assistant said."""
    machine, person = (1.0, 0.6) if e.query.asks_assistant else (0.0, 1.0)
    return {n: machine if each.role in _MACHINES else person for n, each in e.features.items()}


@_if_related
def rule(e: Evidence) -> Values:
    """A person lays down a rule or a preference, which later requests seldom put in its words."""
    said = ((n, turn.opening.lower()) for n, turn in e.turns.items() if turn.role not in _MACHINES)
    return {n: 1.0 for n, opening in said if _is_rule(opening)}


def date(e: Evidence) -> Values:
    """It dates from a time that the query names, or soon after: people tell of things later.

    If the query names little but the time, being within it outweighs any words in common.
    """
    subject = [term for term in e.topical if term not in _DATING and not term[0].isdigit()]
    within = 1 + 4 / (1 + len(subject)) ** 3
    values: Values = {}
    for start, end in ((a.timestamp(), b.timestamp()) for a, b in e.query.periods):
        for n, each in e.features.items():
            distance = max((start - each.timestamp) / 2, (each.timestamp - end) / 7) / _DAY
            value = within if start <= each.timestamp < end else math.exp(-distance)
            values[n] = max(values.get(n, 0), value)
    return values


@_if_related
def length(e: Evidence) -> Values:
    """A turn is neither a bare remark nor a page on many things."""
    off = {n: abs(math.log(max(turn.length, 1) / _FULL)) for n, turn in e.turns.items()}
    return {n: max(0, 1 - off.get(n, 0.5) / 3) for n in e.features}


@_if_related
def statement(e: Evidence) -> Values:
    """A turn tells of its speaker, and does not ask about the listener."""
    values = dict.fromkeys(e.notes, 2 / 3)
    for n, turn in e.turns.items():
        tells = not _SELF.isdisjoint(e.terms[n])
        values[n] = (tells + _OTHER.isdisjoint(e.terms[n]) + ("?" not in turn.opening)) / 3
    return values


SIGNALS: dict[Signal, float] = {
    keywords: 0.3,
    meaning: 2.0,
    exact: 8.0,
    opening: 1.4,
    word_pairs: 1.0,
    context: 1.8,
    reply: 1.6,
    nearby: 1.4,
    session: 1.9,
    speaker: 2.6,
    role: 2.2,
    rule: 1.4,
    date: 3.3,
    length: 1.4,
    statement: 0.5,
}
"""Each signal's weight. docs/search.md tells how they were fitted."""


def _is_turn(features: Features) -> bool:
    return features.session_id is not None and features.seq is not None


def _is_rule(text: str) -> bool:
    return any(map(text.__contains__, _RULE_WORDS)) and bool(_RULE.search(text))


def _summed(parts: list[Values]) -> Values:
    total: Values = {}
    for part in parts:
        for n, value in part.items():
            total[n] = total.get(n, 0) + value
    return total
