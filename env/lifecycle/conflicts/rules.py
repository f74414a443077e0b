"""Whether a later claim overrules an earlier one, by rules that would rather doubt than err."""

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
    Claim,
    Word,
    claims_in,
    stems,
)

_REVERSED = "it says the opposite"
_NAMED = "it names what it replaces"
_OTHER_VALUE = "it gives another value for the same thing"
_LONGEST_VALUE = 4
_EITHER_OR = ("indentation", "theme", "units")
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
            for mark in marks | {*claim.said[:1], *claim.replaced[:1]}:
                yield (*claim.subject, "value", mark)


def reversal_topic(claim: Claim) -> tuple[str, ...]:
    """What a claim shares with its own denial."""
    return (*claim.subject, "says", claim.verb, *claim.said)


def _compare(old: Claim, new: Claim) -> Verdict | None:
    if old.denied != new.denied:
        return _reversal(old, new) if old.verb == new.verb else None
    if old.denied or old.past or new.past or new.added or not _same_verb(old, new):
        return None
    if new.replaced and set(new.replaced) <= set(old.said):
        if not set(old.replaced) <= set(new.said) and not old.changed:
            return None
        left = set(old.said) - set(new.replaced) - set(new.said) - STEMS["scheduling"]
        return Verdict(not left, _NAMED)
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
        small = [[w.text for w in c.rest if w.text in WORDS["prepositions"]] for c in (old, new)]
        return Verdict(not (old.past or new.past) and small[0] == small[1], _REVERSED)
    denial, assertion = (old, new) if old.denied else (new, old)
    if old.past or new.past:
        return None
    # "Eats no meat" is at odds with "eats meat on Sundays", but not "eats meat" with the reverse.
    wider = set(denial.said) < set(assertion.said) and (denial.said or denial.verb != BE)
    ended = new.denied and new.changed and old.said and set(old.said) < set(new.said)
    return Verdict(False, _REVERSED) if wider or ended else None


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
    return Verdict(
        alike and (named or (old.verb == LIVE and _bare(old) and _bare(new))), _OTHER_VALUE
    )


def _holder(claim: Claim) -> tuple[list[Word], tuple[str, ...]]:
    """The name that a claim's object starts with, and the stems after it."""
    words = claim.content
    if words and words[0].kind:
        name = list(takewhile(lambda each: each.kind == words[0].kind, words))
    else:
        name = list(takewhile(lambda each: each.text not in WORDS["prepositions"], words))
    return name, stems(words[len(name) :])


def _bare(claim: Claim) -> bool:
    return len(claim.content) == len(claim.rest)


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
    return None if sure is None else Verdict(sure, _OTHER_VALUE)


def _attribute(old: Claim, new: Claim, kind: str | None, before: tuple[str, ...]) -> bool | None:
    """How sure it is that "X is A" gives way to "X is B". None if they may well both hold."""
    subject = set(old.subject)
    singled = not subject.isdisjoint(STEMS["singling"])
    if old.subject[-1] in STEMS["many"] and not singled:
        return None
    direct = set(before) <= STEMS["scheduling"]
    if kind is None:
        placed = before[0] in STEMS["keeping"] if before else old.subject[-1] in STEMS["roles"]
        return direct if singled else False if new.changed or placed else None
    if kind == NAME:
        return new.changed or (direct and (singled or not subject.isdisjoint(STEMS["roles"])))
    if kind in ("days", "mixed"):
        return new.changed
    return new.changed or direct or (kind.startswith(NUMBER) and old.subject != ("i",))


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
        return new.changed or (verb in STEMS["measuring"] and kind not in ("days", "mixed"))
    return new.changed or verb == "prefer" or kind in _EITHER_OR or (verb == "use" and after)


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
