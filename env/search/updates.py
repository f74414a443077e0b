"""Marks a hit that a later turn updates or contradicts, with no model.

Two turns by one speaker are compared where both speak of what the query asks about. A mark only
points to the later turn, and retires nothing. The word lists are English.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlm_memory.env.search.query import FRAMING, STOP_WORDS
from rlm_memory.env.terms import spell
from rlm_memory.memory import Hit

RUNNERS_UP = 10
"""How many hits beyond those asked for are searched for a later turn."""

_MARKED = 20  # Only the best hits are worth the time.
_READ = 2000  # Characters of a turn.
_ON_TOPIC = 0.4  # The share of the query's words that both statements must hold.
_AS_PRECISE = 0.7  # The share of those in the earlier statement that the later one must hold.
_DENIED = 0.5  # The share of a denial's words that the other statement must hold.
_REACH = 12  # Words on each side of a value that tell what it is the value of.
_STOPS = frozenset(spell(" ".join(STOP_WORDS)).split())
_CODE = re.compile(r"```.*?(?:```|\Z)", re.S)
_CLAUSES = re.compile(r"(?<=[.!?;])\s+|\n+|, (?:but|can you|how|what)\b")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = re.compile(
    rf"(?P<date>\b{_MONTH} \d\d?(?:st|nd|rd|th)?\b(?:,? \d{{4}})?|\b\d\d?(?:st|nd|rd|th)? "
    rf"{_MONTH}\b"
    r"(?: \d{4})?|\b\d{4}-\d\d-\d\d\b|\b(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
    r"|(?P<time>\b\d\d?(?::\d\d)? ?[ap]m\b|\b\d\d?:\d\d\b)"
    r"|(?P<money>[$€£¥]\d[\d,.]*\d|[$€£¥]\d)"
    r"|(?<![\w.])\d[\d,]*(?:\.\d+)?[ -]?(?P<unit>%|[a-z]{2,})"
)
_DENIAL = re.compile(r"\b(?:never|no longer|any ?more|stopped|quit|(?:have|has|had)(?:n't| not))\b")
_SELF = re.compile(r"\b(?:i|we|my|our)\b")
_PLACE = re.compile(
    r"\bi(?:'ve| have| am|'m)? (?:(?:now|just|recently|finally) )?"
    r"(?:(?P<home>live in|living in|moved to|relocated to)|work at|working at|started at|joined) "
)


class _Statement(NamedTuple):
    """What a clause says of something: a value of some kind, or that it did or did not happen."""

    kind: str
    value: str
    subject: frozenset[str]


def marked(hits: Sequence[Hit], found: Sequence[Hit], terms: Sequence[str]) -> list[Hit]:
    """`hits`, each pointing to the later turn among `found` that changes what it says."""
    asked, marks = frozenset(filter(str.isalpha, terms)) - _STOPS - FRAMING, {}
    persons = filter(_is_a_persons, found[: 2 * _MARKED])
    said = [(hit, each) for hit in persons if (each := list(_statements(hit, asked)))]
    best = {hit.id for hit in hits[:_MARKED]}
    for hit, old in ((hit, old) for hit, old in said if hit.id in best):
        later = [
            (change[0], other.created_at, other.seq or 0, f"maybe {change[1]} by {other.id}")
            for other, new in said
            if _follows(other, hit) and (change := _change(old, new, asked))
        ]
        if later:
            marks[hit.id] = max(later)[-1]
    return [replace(h, marks=(*h.marks, marks[h.id])) if h.id in marks else h for h in hits]


def _is_a_persons(hit: Hit) -> bool:
    return hit.type == "episode" and hit.trusted and hit.role not in ("assistant", "ai", "system")


def _follows(later: Hit, earlier: Hit) -> bool:
    same = (later.speaker, later.project) == (earlier.speaker, earlier.project)
    if later.created_at == earlier.created_at and later.session_id == earlier.session_id:
        return same and (later.seq or 0) > (earlier.seq or 0)
    return same and later.created_at > earlier.created_at


def _statements(hit: Hit, asked: frozenset[str]) -> Iterator[_Statement]:
    for written in _CLAUSES.split(_CODE.sub("\n", hit.content[:_READ])):
        clause = written.lower().replace("’", "'")
        if (place := _PLACE.search(clause)) and written[place.end() :][:1].isupper():
            kind = "home" if place["home"] else "employer"
            yield _Statement(kind, re.split(r"\W", clause[place.end() :])[0], frozenset())
        # One more of the query's words may be a unit that is joined to its number.
        if len(asked.intersection(spell(clause).split())) + 1 < _needed(asked):
            continue
        for value in _VALUE.finditer(clause):
            unit = spell(value["unit"] or "") or value["unit"]
            if unit in _STOPS:
                continue
            before, after = clause[: value.start()].split(), clause[value.end() :].split()
            around = " ".join([*before[-_REACH:], value["unit"] or "", *after[:_REACH]])
            number = value[0].removesuffix(value["unit"] or "")
            plain = re.sub(r",? \d{4}$|(?<=\d)(?:st|nd|rd|th)\b|[, -]", "", number)
            yield _Statement(unit or str(value.lastgroup), plain, _subject(around))
        if _SELF.search(clause) and not clause.endswith("?"):
            denial = _DENIAL.search(clause)
            about = " ".join(clause[denial.end() :].split()[:_REACH]) if denial else clause
            yield _Statement("fact", "no" if denial else "yes", _subject(about or clause))


def _subject(text: str) -> frozenset[str]:
    return frozenset(term for term in spell(text).split() if term.isalpha()) - _STOPS


def _change(
    old: list[_Statement], new: list[_Statement], asked: frozenset[str]
) -> tuple[int, str] | None:
    """How many words tie the two together, and whether the new one updates or contradicts."""
    pairs = [
        (tie, one, other)
        for one in old
        for other in new
        if one.kind == other.kind and (tie := _tie(one, other, asked))
    ]
    for tie, one, other in sorted(pairs, key=lambda pair: -pair[0]):
        # "Down from 800 ms to 300 ms" repeats the old value, and still brings a new one.
        known = {each.value for _, each, _ in pairs if each.kind == one.kind}
        if other.value not in known:
            return tie, "contradicted" if one.kind == "fact" else "updated"
    return None


def _needed(asked: frozenset[str]) -> float:
    return min(len(asked), max(2, len(asked) * _ON_TOPIC))


def _tie(one: _Statement, other: _Statement, asked: frozenset[str]) -> int:
    """The words of the query that both hold, or 0 if they may well speak of different things."""
    if one.kind in ("home", "employer"):
        return 1
    shared = one.subject & other.subject
    on_topic = len(shared & asked)
    if on_topic < _needed(asked):
        return 0
    if one.kind != "fact" and on_topic < len(one.subject & asked) * _AS_PRECISE:
        return 0  # The app's memory use does not update the cache's memory use.
    if one.kind == "fact":
        denied = min(one, other, key=lambda each: each.value).subject
        return on_topic * (len(shared) >= max(2, len(denied) * _DENIED))
    return on_topic * (len(shared) > 2 or len(shared) >= len(one.subject) / 2)
