"""Whether a later claim overrules an earlier one, by rules that would rather doubt than err."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from rlm_memory.env.lifecycle.conflicts.claims import (
    BE,
    BECOME,
    CLOCK,
    DAY,
    LIVE,
    NAME,
    NUMBER,
    ONE_AT_A_TIME,
    STEMS,
    WORDS,
    WORK,
    Claim,
    Word,
    claims_in,
    stems,
)

_REVERSED = "it says the opposite"
_ENDED = "it says that this has ended"
_NAMED = "it names what it replaces"
_OTHER_VALUE = "it gives another value for the same thing"
_LONGEST_VALUE = 4
_EITHER_OR = ("indentation", "theme", "units")
_HOLDING = (BE, BECOME, LIVE, WORK, "use", "prefer", "drive", "have")
_LEAD_INS = WORDS["prepositions"] | WORDS["scheduling"]


class Verdict(NamedTuple):
    """A contradiction. Only a `sure` one may retire a memory."""

    sure: bool
    reason: str


def compare(earlier: str, later: str) -> Verdict | None:
    """None if the rules see no contradiction between the two texts."""
    found = [
        verdict._replace(sure=verdict.sure and old.whole and not (old.loose or new.loose))
        for old in claims_in(earlier)
        for new in claims_in(later)
        if old.subject == new.subject and (verdict := _compare(old, new))
    ]
    return max(found, default=None)


def topics(text: str) -> Iterator[tuple[str, ...]]:
    """Two texts that `compare` finds at odds share one of these, so no others need comparing."""
    for claim in claims_in(text):
        yield reversal_topic(claim)
        if not claim.past:
            yield (*claim.subject, "verb", claim.verb)
            marks = {each.kind for each in claim.rest[:_LONGEST_VALUE] if each.kind}
            for mark in marks | {*claim.said[:_LONGEST_VALUE], *claim.replaced[:1]}:
                yield (*claim.subject, "value", mark)


def reversal_topic(claim: Claim) -> tuple[str, ...]:
    """What a claim shares with its own denial."""
    return (*claim.subject, "says", claim.verb, *claim.said)


def _compare(old: Claim, new: Claim) -> Verdict | None:
    if old.denied != new.denied:
        return _reversal(old, new) if old.verb == new.verb else _ended(old, new)
    if old.denied or old.past or new.past or new.added or not _same_verb(old, new):
        return None
    if new.replaced and set(new.replaced) <= set(old.said):
        if not set(old.replaced) <= set(new.said) and not old.changed:
            return None
        left = set(old.said) - set(new.replaced) - set(new.said) - STEMS["scheduling"]
        # Whoever switched from Python to Rust still knows Python.
        return Verdict(not left and old.verb in (*_HOLDING, new.verb), _NAMED)
    if old.replaced and not old.changed and old.replaced != new.replaced:
        return None
    if old.verb in ONE_AT_A_TIME:
        return _other_holder(old, new)
    return _other_value(old, new)


def _same_verb(old: Claim, new: Claim) -> bool:
    if BECOME not in (old.verb, new.verb):
        # "Moved to Azure" is read as a change of address, but a thing that runs there fits too.
        return old.verb == new.verb or (
            new.verb == LIVE and bool(new.replaced) and old.verb == "use"
        )
    return STEMS["collecting"].isdisjoint((old.verb, new.verb)) or bool(
        new.replaced and old.verb != "like"
    )


def _reversal(old: Claim, new: Claim) -> Verdict | None:
    if old.said == new.said:
        alike = _joints(old.rest) == _joints(new.rest) and _same_sense(old, new)
        return Verdict(alike and not (old.past or new.past), _REVERSED)
    denial, assertion = (old, new) if old.denied else (new, old)
    if old.past or new.past:
        return None
    # "Eats no meat" is at odds with "eats meat on Sundays", but not "eats meat" with the reverse.
    wider = set(denial.said) < set(assertion.said) and (denial.said or denial.verb != BE)
    ended = new.denied and new.changed and old.said and set(old.said) < set(new.said)
    if wider and new.denied and new.changed and _only_adds_circumstances(old, new):
        return Verdict(_same_sense(old, new), _ENDED)
    return Verdict(False, _REVERSED) if wider or ended else None


def _only_adds_circumstances(old: Claim, new: Claim) -> bool:
    """As "plays chess on Sundays" does to "plays chess", and "plays chess openings" does not."""
    size = len(new.content)
    start, more = old.content[:size], old.content[size:]
    if not (size and more and [w.stem for w in start] == [w.stem for w in new.content]):
        return False
    # "Is good at chess" is no case of "is good".
    return more[0].text in WORDS["circumstances"] and old.verb != BE


def _ended(old: Claim, new: Claim) -> Verdict | None:
    """The verbs differ, but "left Initech" casts doubt on "is a tester at Initech"."""
    if not (new.denied and new.changed and new.said) or old.past:
        return None
    related = old.verb in (*_HOLDING, "work", "work as") and new.verb != "like"
    return Verdict(False, _ENDED) if related and set(new.said) <= set(old.said) else None


def _joints(words: tuple[Word, ...]) -> list[str]:
    """The small words that tell "to Oslo" from "from Oslo", and "his car" from "her car"."""
    return [w.text for w in words if w.text in WORDS["prepositions"] or w.text in ("his", "their")]


def _same_sense(old: Claim, new: Claim) -> bool:
    """Of one and the same object, only "can swim" and "does not swim" both hold."""
    return (old.wording == "can") == (new.wording == "can")


def _other_holder(old: Claim, new: Claim) -> Verdict | None:
    """For where someone lives or works, and the like."""
    (was, old_rest), (now, new_rest) = _holder(old), _holder(new)
    if not (was and now) or _overlap(was, now):
        return None
    if (was[0].kind == NAME) != (now[0].kind == NAME) or was[0].kind != now[0].kind:
        return None
    regions = [not STEMS["regions"].isdisjoint(stems(place)) for place in (was, now)]
    if old.verb in (LIVE, "born in") and regions[0] != regions[1]:
        return Verdict(False, _OTHER_VALUE) if new.changed else None
    named = was[0].kind is not None or (old.verb == "work as" and new.changed)
    alike = old_rest == new_rest or (new.changed and not old_rest)
    if not (named or alike):
        return None
    if old.verb in (LIVE, "born in") and was[0].kind in (NAME, None):
        sure = _lie_apart(was, now) and (
            old.wording == new.wording or (not new.wording and new.changed)
        )
    elif old.verb == WORK:
        sites = any(_is_a_site(each) for each in (was, now))
        sure = named and not (sites or old.wording or new.wording)
    else:
        sure = named and old.subject[-1] not in STEMS["many"] and _comparable(was, now)
        sure &= new.changed or old.verb not in ("work as", "called")
    return Verdict(alike and sure, _OTHER_VALUE)


def _lie_apart(one: list[Word], other: list[Word]) -> bool:
    """Any other name may be a district, a region or no place at all: one moves to Google too."""
    names = {_place_name(one), _place_name(other)}
    return any(names <= WORDS[kind] for kind in ("cities", "countries"))


def _place_name(words: list[Word]) -> str:
    return "-".join(each.text for each in words)


def _is_a_site(name: list[Word]) -> bool:
    """One works at Initech and at its Harbour Campus, or at Heathrow Airport, all at once."""
    return _place_name(name) in WORDS["cities"] or not STEMS["sites"].isdisjoint(stems(name))


def _comparable(was: list[Word], now: list[Word]) -> bool:
    """Not if one may only narrow the other: May and Monday, 9:00 and 9pm, 3 and 3.12."""
    if was[0].kind == CLOCK and len(was) == len(now) == 1:
        hours = [int(each[0].stem.partition(":")[0]) for each in (was, now)]
        marked = [each[0].text.endswith("m") for each in (was, now)]
        same = hours[0] % 12 == hours[1] % 12 and was[0].stem[-2:] == now[0].stem[-2:]
        return not same or all(marked)
    if _kind(was) == DAY:
        return _date_shape(was) == _date_shape(now)
    short, long = sorted((was[0].stem, now[0].stem), key=len)
    return not long.startswith(f"{short}.")


def _date_shape(date: list[Word]) -> set[str]:
    shapes = {"weekday": r".+day", "month": r"\D+", "quarter": r"q\d", "digits": r".+"}
    return {next(k for k, shape in shapes.items() if re.fullmatch(shape, w.text)) for w in date}


def _holder(claim: Claim) -> tuple[list[Word], tuple[str, ...]]:
    """The name that a claim's object starts with, and the stems after it."""
    words = claim.content
    if words and words[0].kind:
        name = list(takewhile(lambda each: each.kind == words[0].kind, words))
    else:
        name = list(takewhile(lambda each: each.text not in WORDS["prepositions"], words))
    return name, stems(words[len(name) :])


def _other_value(old: Claim, new: Claim) -> Verdict | None:
    before, was, now, after = _difference(old, new)
    if not (0 < len(was) <= _LONGEST_VALUE and 0 < len(now) <= _LONGEST_VALUE):
        return None
    kind = _kind(was)
    if kind != _kind(now) or _overlap(was, now) or _in_a_qualifier(before):
        return None
    verb = new.verb if old.verb == BECOME else old.verb
    if verb in (BE, BECOME):
        sure = _attribute(old, new, kind, stems(before))
    else:
        sure = _object(verb, new, kind, bool(before), bool(after))
    if sure is None:
        return None
    # "At least 5" and "at least 8" both hold, as do "a 2 year old" and "a 5 year old".
    bounded = any(each.text in WORDS["bounds"] for each in (*before, *after))
    one_of_many = verb == "have" and old.rest[0].text in ("a", "an")
    described = kind is None and any(map(_describes, (was, now)))
    doubt = bounded or one_of_many or described or not _comparable(was, now)
    return Verdict(sure and not doubt, _OTHER_VALUE)


def _describes(value: list[Word]) -> bool:
    """Whether it says what a thing is like, not which it is: a favourite dish is also spicy."""
    last = value[-1].text
    return last in WORDS["qualities"] or last.endswith(("ed", "ful", "ous", "ive", "able", "ish"))


def _attribute(old: Claim, new: Claim, kind: str | None, before: tuple[str, ...]) -> bool | None:
    """How sure it is that "X is A" gives way to "X is B". None if they may well both hold."""
    subject = set(old.subject)
    singled = not subject.isdisjoint(STEMS["singling"])
    if old.subject[-1] in STEMS["many"] and not singled:
        return None
    direct = set(before) <= STEMS["scheduling"]
    if kind is None:
        placed = before[0] in STEMS["keeping"] if before else old.subject[-1] in STEMS["roles"]
        chosen = direct and not subject.isdisjoint(STEMS["choosing"])
        return chosen if singled else False if new.changed or placed else None
    if kind == NAME:
        return direct and (singled or old.subject[-1] in STEMS["roles"])
    # "Is now available on Android" adds a value, where "was moved to Friday" replaces one.
    replaces = new.verb == BECOME or (new.changed and direct)
    if kind in ("days", "mixed"):
        return replaces
    if kind in WORDS["several"]:
        return direct and (singled or (replaces and kind not in ("nationality", "code", "system")))
    return replaces or direct or (kind.startswith(NUMBER) and before[0] in STEMS["limiting"])


def _object(verb: str, new: Claim, kind: str | None, before: bool, after: bool) -> bool | None:
    """The same for "X does A" and "X does B"."""
    counted = kind is not None and kind.startswith(NUMBER)
    if verb == "have" or verb in STEMS["collecting"]:
        if counted and after and not before:
            return verb == "have" or new.changed
        return False if new.changed and kind and verb != "like" else None
    if kind is None or kind == NAME:
        shared = before or after
        if verb == "prefer" and new.changed and shared:
            return True
        return False if new.changed or verb in ("prefer", "drive") or (shared and kind) else None
    if counted or kind in (DAY, CLOCK, "days", "mixed"):
        if kind in ("days", "mixed"):
            return new.verb == BECOME
        return new.verb == BECOME or verb in STEMS["measuring"] or (new.changed and kind != DAY)
    if verb == "prefer" or new.verb == BECOME:
        return verb in _HOLDING or kind not in WORDS["several"]
    # Two tools may serve one purpose, so only "now" shows that one took the other's place.
    if verb == "use":
        return kind in _EITHER_OR or (new.changed and after)
    return new.changed and kind not in WORDS["several"]


def _difference(old: Claim, new: Claim) -> tuple[list[Word], list[Word], list[Word], list[Word]]:
    """What two objects start with, the part that differs in each, and what they end with."""
    bare = BECOME in (old.verb, new.verb)
    was, now = (_bare_value(old), _bare_value(new)) if bare else (old.content, new.content)
    start = end = 0
    shortest = min(len(was), len(now))
    while start < shortest and was[start].stem == now[start].stem:
        start += 1
    while start + end < shortest and was[-1 - end].stem == now[-1 - end].stem:
        end += 1
    return (
        was[:start],
        was[start : len(was) - end],
        now[start : len(now) - end],
        was[len(was) - end :],
    )


def _bare_value(claim: Claim) -> list[Word]:
    """Here "due on Friday" loses its lead-in, to line up with "moved to Friday"."""
    words = claim.content
    while words and words[0].text in _LEAD_INS:
        words = words[1:]
    return words


def _overlap(one: list[Word], other: list[Word]) -> bool:
    a, b = set(stems(one)), set(stems(other))
    return a <= b or b <= a


def _in_a_qualifier(before: list[Word]) -> bool:
    """In "is 5 for plan 1" and "is 5 for plan 2", the value is the same and the case differs."""
    valued = next((at for at, each in enumerate(before) if each.kind), len(before))
    return any(each.text in WORDS["prepositions"] for each in before[valued:])


def _kind(value: list[Word]) -> str | None:
    """The kind of a run of words. "3 May" is a day; "9 on Monday" is two values, so mixed."""
    kinds = {each.kind for each in value}
    if kinds == {DAY, NUMBER}:
        return DAY
    if len(kinds) == 1:
        return kinds.pop()
    if kinds <= {NAME, None} or any(each.text in WORDS["prepositions"] for each in value):
        return None
    return "mixed"
