"""Reads a short English note as claims: who, does what, to what, and whether it is denied."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from rlm_memory.env.terms import fold, stem

_LEXICON = tomllib.loads(Path(__file__).with_name("lexicon.toml").read_text("utf-8"))
WORDS = {name: frozenset(text.split()) for name, text in _LEXICON["words"].items()}
STEMS = {name: frozenset(map(stem, words)) for name, words in WORDS.items()}
_DENIES = {
    pair.partition(":")[2]: pair.partition(":")[0]
    for pair in _LEXICON["opposites"]["pairs"].split()
}

NAME, NUMBER, DAY, CLOCK = "name", "number", "day", "clock"

_TOKEN = re.compile(
    r"'s\b|,|(?:[$€£#/~]|(?<!\w)-(?=\d))?\w(?:(?:[\w@.:/+#-]|,(?=\d{3}))*[\w+#])?%?"
)
_CLOCK = re.compile(r"\d{1,2}(:\d\d)?[ap]m|\d{1,2}:\d\d|noon|midnight")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{1,2}/\d{1,2}(/\d+)?|\d{1,2}(st|nd|rd|th)|q[1-4]")
_AMOUNT = re.compile(r"(v|[$€£])?-?\d[\d.,]*([a-z%]{0,3})")
_SPELT_OUT = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in {
        r"\b(?:can't|cannot) (?:stand|bear)\b": "does dislike",
        r"\b(?:can't|cannot)\b": "can not",
        r"\bwon't\b": "will not",
        r"n't\b": " not",
        r"'m\b": " am",
        r"'re\b": " are",
        r"'ve\b": " have",
        r"'ll\b": " will",
        r"\b(?:is|am|are) (not |no longer )?a (?:big |huge )?fan of\b": r"does \1like",
        r"\bno longer\b": "now not",
        r"\b(?:any more|any longer|these days|from now on|as of today|going forward)\b": "now",
        r"\bas well\b": "also",
        r"\b(?:(?:has|have) )?(?:decided|agreed|chose|chosen) to\b": "will",
        r"\b(?:is|am|are) going to\b": "will",
        r"\b(?:decided on|settled on|went with|chose|picked)\b": "will use",
        r"\b(?:gave|given) up\b": "stopped",
        r"\b(?:(?:went|gone) (?:up|down)|rose|risen|fell|fallen|grew|grown|cut)(?= (?:to|from) )": (
            "changed"
        ),
        r"\bturned (on|off)\b": r"\1",
        r"(?<=\d) ([ap])\.?m\b\.?": r"\1m",
        r"^(?:the )?user\b": "User",
    }.items()
]

BE, BECOME, LIKE, LIVE, WORK = "be", "become", "like", "live", "work at"

_IRREGULAR = {"left": "leave", "goes": "go"}
_LONGEST_NOTE, _LONGEST_SUBJECT = 400, 8
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n+")
_LEAD_IN = re.compile(r"^(?:update|correction|note|decision|fact|remember)(?: that|:|,)\s+", re.I)
_REASON = re.compile(r",?\s+(?:because|since|due to|so that)\s.*|, so\s.*", re.I)
_UNREAL = re.compile(r'\bused to\b|\b(?:wants?|plans?|planning|about) to\b|\?|"|: ', re.I)
_REPLACING = (("instead", "of"), ("rather", "than"), (",", "not"))
_DETERMINERS = WORDS["articles"] | WORDS["owners"] | WORDS["prepositions"] | {"'s"}
_HELPERS = WORDS["copulas"] | WORDS["auxiliaries"] | {"has", "have", "had"}
_SMALL = WORDS["articles"] | WORDS["owners"] | {",", "'s"}
_SILENT = WORDS["fillers"] | WORDS["change_marks"] | WORDS["additions"]
_PERSONS = {"i": "i", "my": "i", "user": "i", "we": "we", "our": "we"}
_RELATIONS: dict[tuple[str, ...], str] = {
    **dict.fromkeys(
        (("live", "in"), ("resid", "in"), (BE, "base", "in"), (BE, "locat", "in")), LIVE
    ),
    **dict.fromkeys((("work", "at"), ("work", "for"), (BE, "employ", "by")), WORK),
    **dict.fromkeys(((BE, "employ", "at"), ("start", "at")), WORK),
    ("work", "as"): "work as",
    ("report", "to"): "report to",
    (BE, "marri", "to"): "married to",
    (BE, "born", "in"): "born in",
    (BE, "born", "on"): "born on",
    (BE, "from"): "be from",
    **dict.fromkeys(((BE, "call"), (BE, "name")), "called"),
}
# One works for a person as well as a firm, starts at a school, and is based where one works.
_SENSES: dict[tuple[str, ...], str] = {
    ("work", "for"): "for",
    ("start", "at"): "start",
    (BE, "base", "in"): "based",
}
ONE_AT_A_TIME = frozenset(_RELATIONS.values()) - {"be from"}


class Word(NamedTuple):
    text: str
    """Folded to lower case."""
    stem: str
    kind: str | None


@dataclass(frozen=True)
class Claim:
    subject: tuple[str, ...]
    verb: str
    rest: tuple[Word, ...]
    denied: bool = False
    past: bool = False
    """It tells of an event, and events do not overrule each other."""
    changed: bool = False
    """It says itself that things were otherwise before."""
    added: bool = False
    replaced: tuple[str, ...] = ()
    """The X of "instead of X" or "from X to Y"."""
    loose: bool = False
    """It has another reading: one joins a choir as well as a firm."""
    whole: bool = True
    """The note says nothing else."""
    wording: str = ""
    """The helper or preposition that its verb came with, where that changes the sense."""

    @cached_property
    def said(self) -> tuple[str, ...]:
        return stems(self.rest)

    @cached_property
    def content(self) -> list[Word]:
        """The object, less its articles."""
        return [each for each in self.rest if each.text not in _SMALL]


@lru_cache(maxsize=65_536)
def claims_in(text: str) -> tuple[Claim, ...]:
    """Nothing for a long note, a hedged one, or one in another language."""
    if len(text) > _LONGEST_NOTE:
        return ()
    sentences = [each for each in _SENTENCE_END.split(text.replace("’", "'").strip()) if each]
    found = [each for claim in map(_claim, sentences) if claim for each in _with_implied(claim)]
    return tuple(found if len(sentences) == 1 else (replace(c, whole=False) for c in found))


def _with_implied(claim: Claim) -> list[Claim]:
    """Whoever loves playing chess probably plays it."""
    if claim.verb != LIKE or claim.denied or not claim.rest:
        return [claim]
    doing, *rest = claim.rest
    if not doing.text.endswith("ing") or doing.kind:
        return [claim]
    return [claim, replace(claim, verb=doing.stem, rest=tuple(rest), loose=True)]


def words_of(sentence: str) -> list[Word]:
    for pattern, plain in _SPELT_OUT:
        sentence = pattern.sub(plain, sentence)
    tokens = _TOKEN.findall(sentence)
    return [word(token.lower() if token == "I" else token) for token in tokens]


def stems(words: Iterable[Word]) -> tuple[str, ...]:
    return tuple(each.stem for each in words if each.text not in _DETERMINERS and each.text != ",")


@lru_cache(maxsize=50_000)
def word(token: str) -> Word:
    text = fold(token)
    text = _LEXICON["synonyms"].get(text, text)
    root = stem(_IRREGULAR.get(text, text)) if text.isalpha() else text.replace(",", "")
    kind = _kind(token, text)
    return Word(text, _in_digits(text, kind) or root, kind)


def _in_digits(text: str, kind: str | None) -> str | None:
    """One spelling for "two" and "2", for "40k" and "40,000", and for "3pm" and "15:00"."""
    text = _LEXICON["digits"].get(text, text)
    if kind == CLOCK and (time := re.fullmatch(r"(\d+)(:\d\d)?([ap]m)?", text)):
        hour = int(time[1]) % 12 + 12 * (time[3] == "pm") if time[3] else int(time[1])
        return f"{hour}{time[2] or ':00'}"
    if thousands := re.fullmatch(r"([$€£]?)(\d{1,9}(?:\.\d)?)k", text):
        return f"{thousands[1]}{round(float(thousands[2]) * 1000)}"
    return text if kind == NUMBER and text.isdigit() else None


_KINDS: dict[str, str] = {
    word: kind for kind, text in _LEXICON["kinds"].items() for word in text.split()
}


def _kind(token: str, text: str) -> str | None:
    if text in _KINDS and token != "may":
        return _KINDS[text]
    if _CLOCK.fullmatch(text):
        return CLOCK
    if _DATE.fullmatch(text):
        return DAY
    if amount := _AMOUNT.fullmatch(text):
        return f"{NUMBER}{amount[1] or ''}{amount[2].rstrip('k')}"
    if "@" in text:
        return "email"
    if "/" in text or "." in text:
        return "address"
    if any(map(str.isdigit, text)):
        return "code " + re.sub(r"[\d.]+", "0", re.sub(r"[^\W\d]+", "a", text))
    return NAME if token[0].isupper() else None


def _claim(sentence: str) -> Claim | None:
    sentence = _REASON.sub("", _LEAD_IN.sub("", sentence))
    if _UNREAL.search(sentence):
        return None
    words = words_of(sentence)
    if any(each.text in WORDS["hedges"] and each.kind != "day" for each in words):
        return None
    texts = {each.text for each in words}
    words, replaced = _split_replaced(words)
    words = [each for each in words if each.text not in _SILENT]
    words = words[1:] if words and words[0].text == "," else words
    if (at := _verb_at(words)) is None or (subject := _subject(words[:at])) is None:
        return None
    claim = replace(
        _predicate(subject, words[at:]),
        added=not texts.isdisjoint(WORDS["additions"]),
        replaced=replaced,
    )
    claim = _as_relation(_as_change(_as_state(claim)), words[:at])
    changed = claim.changed or bool(replaced) or not texts.isdisjoint(WORDS["change_marks"])
    # "Does not always deploy" denies less than "does not deploy".
    partly = not texts.isdisjoint(WORDS["negations"]) and not texts.isdisjoint(WORDS["degrees"])
    return replace(claim, changed=changed, whole="and" not in texts, loose=claim.loose or partly)


def _split_replaced(words: list[Word]) -> tuple[list[Word], tuple[str, ...]]:
    for at in range(2, len(words) - 2):
        if (words[at].text, words[at + 1].text) in _REPLACING:
            tail = words[at + 2 :]
            end = next((i for i, w in enumerate(tail) if i and w.text in WORDS["prepositions"]), 99)
            return words[:at] + tail[end:], stems(tail[:end])
    return words, ()


def _verb_at(words: list[Word]) -> int | None:
    """Where the verb and its helpers start. Many verbs are nouns too, so the form has to fit."""
    for at, each in enumerate(words[: _LONGEST_SUBJECT + 1]):
        if each.text in _HELPERS or (each.text in WORDS["negations"] and each.text != "no"):
            return at
        before = words[at - 1].text if at else ""
        after = words[at + 1].text if at + 1 < len(words) else ""
        if each.stem not in STEMS["verbs"] or before in _DETERMINERS or after in _HELPERS:
            continue
        if at and each.kind == NAME:
            continue
        inflected = each.text.endswith(("s", "ed")) or each.text in WORDS["past"]
        plural = before in ("i", "we", "you") or before.endswith("s")
        if at == 0 and any(w.text in WORDS["copulas"] for w in words):
            continue
        if (inflected or plural or at == 0) and not each.text.endswith("ing"):
            return at
    return _unknown_verb_at(words)


def _unknown_verb_at(words: list[Word]) -> int | None:
    """A word in -s between a subject and what looks like the start of an object."""
    for at in range(1, min(len(words) - 1, _LONGEST_SUBJECT)):
        before, each, after = words[at - 1 : at + 2]
        shaped = each.text.endswith("s") and each.text.isalpha() and each.kind is None
        opens = after.kind is not None or after.text in _DETERMINERS - {"of", "'s"}
        if shaped and opens and _DETERMINERS.isdisjoint((before.text, each.text)):
            return at
    return None


def _subject(words: list[Word]) -> tuple[str, ...] | None:
    if words and (words[0].text in ("a", "an") or words[0].text in WORDS["vague"]):
        return None
    dropped = WORDS["articles"] | {"'s", ","}
    # A lone capital, as in "plan A", is a label and no article.
    kept = [w for at, w in enumerate(words) if w.text not in dropped or (at and w.kind == NAME)]
    subject = tuple(_PERSONS.get(each.text, each.stem) for each in kept)
    # "Our API" and "the API" are one thing, and a bare "Prefers tea" is about the user.
    return subject[1:] if subject[:1] == ("we",) and subject[1:] else subject or ("i",)


def _predicate(subject: tuple[str, ...], words: list[Word]) -> Claim:
    at, denied, past, verb = 0, False, False, ""
    while at < len(words) and (words[at].text in _HELPERS or words[at].text in WORDS["negations"]):
        text = words[at].text
        denied ^= text in WORDS["negations"]
        past |= text in WORDS["past"]
        if text in _HELPERS:
            verb = BE if text in WORDS["copulas"] else "have" if text.startswith("ha") else ""
        at += 1
    if at < len(words) and _is_main_verb(words[at], verb):
        past |= words[at].text.endswith("ed") and words[at].text != "need"
        past |= words[at].text in WORDS["past"]
        verb, at = words[at].stem, at + 1
    rest = words[at:]
    if rest and rest[0].text == "no":
        denied, rest = not denied, rest[1:]
    able = "can" * any(each.text == "can" for each in words[:at])
    said = tuple(w for w in rest if w.text != "any")
    return Claim(subject, verb, said, denied, past, wording=able)


def _is_main_verb(next_word: Word, helper: str) -> bool:
    known = next_word.stem in STEMS["verbs"] and next_word.kind is None
    if helper == BE:
        return known and (next_word.text.endswith("ing") or next_word.stem in STEMS["changing"])
    if helper == "have":
        return known and (next_word.text.endswith("ed") or next_word.text in WORDS["past"])
    return True


def _as_state(claim: Claim) -> Claim:
    """Puts hating, stopping and opposites as the denial of something."""
    verb, rest = claim.verb, claim.rest
    ended = replace(claim, denied=True, past=False, changed=True)
    if verb in ("stop", "quit") and rest and rest[0].text.endswith("ing") and not claim.denied:
        return _as_state(replace(ended, verb=rest[0].stem, rest=rest[1:]))
    if claim.past and not claim.denied:
        if verb in ("quit", "resign", "leav") and [w.kind for w in rest if w.text != "from"] == [
            NAME
        ]:
            return replace(ended, verb=WORK, rest=rest[-1:])
        if verb == "join" and rest and rest[0].kind == NAME:
            return replace(ended, verb=WORK, denied=False, loose=True)
        if verb == "sell":
            return replace(ended, verb="have", loose=bool(rest) and rest[0].text in ("a", "an"))
    if verb in STEMS["liking"] or verb in STEMS["disliking"]:
        # Not to love a thing, or not to hate it, leaves room for liking it or not.
        mild = claim.denied and not claim.changed and verb not in ("like", "enjoy")
        denied = claim.denied ^ (verb in STEMS["disliking"])
        return replace(claim, verb=LIKE, denied=denied, loose=mild)
    if verb == "disabl":
        return replace(claim, verb="enabl", denied=not claim.denied)
    if verb == BE and rest:
        switch = {"on": "enabled", "off": "disabled"} if len(rest) == 1 else {}
        text = switch.get(rest[0].text, rest[0].text)
        first = word(_DENIES.get(text, text)) if text in _DENIES or switch else rest[0]
        if text in _DENIES or text != rest[0].text:
            return replace(claim, rest=(first, *rest[1:]), denied=claim.denied ^ (text in _DENIES))
    return replace(claim, verb="have") if verb == "own" else claim


def _as_change(claim: Claim) -> Claim:
    """Reads "moved the launch from May to June" as: the launch becomes June, and is not May."""
    texts = [each.text for each in claim.rest]
    cut = next((at for at, text in enumerate(texts) if at and text in ("over", "to", "with")), 0)
    if claim.verb == "prefer" and cut and texts[cut] != "with":
        return replace(claim, rest=claim.rest[:cut], replaced=stems(claim.rest[cut + 1 :]))
    if claim.denied or not (claim.past or claim.verb == "switch"):
        return claim
    if claim.verb == "replac" and cut:
        old, new = claim.rest[:cut], claim.rest[cut + 1 :]
        return replace(claim, verb=BECOME, rest=new, replaced=stems(old), past=False, changed=True)
    if claim.verb not in STEMS["changing"] or "to" not in texts:
        return claim
    to = texts.index("to")
    origin = texts.index("from") if "from" in texts else len(texts)
    thing = _subject(list(claim.rest[: min(to, origin)])) if min(to, origin) else claim.subject
    new = claim.rest[to + 1 : origin if origin > to else None]
    old = claim.rest[origin + 1 : to if to > origin else None]
    moved = claim.verb in ("move", "reloc") and new and new[0].kind == NAME
    verb = LIVE if moved else BECOME
    return Claim(thing or claim.subject, verb, new, changed=True, replaced=stems(old))


def _as_relation(claim: Claim, subject: list[Word]) -> Claim:
    lead = (claim.verb, *(each.stem for each in claim.rest[:2]))
    for length in (3, 2):
        if relation := _RELATIONS.get(lead[:length]):
            past = claim.past and not relation.startswith("born") and claim.verb != "start"
            wording = _SENSES.get(lead[:length], "")
            rest = claim.rest[length - 1 :]
            return replace(claim, verb=relation, rest=rest, past=past, wording=wording)
    if claim.verb != BE or not subject:
        return claim
    a_thing = subject[0].text in ("the", "our", "my")
    if a_thing and lead[1:2] == ("in",) and [w.kind for w in claim.rest[1:2]] == [NAME]:
        return replace(claim, verb=LIVE, rest=claim.rest[1:])
    # "Bob is my manager" says what "My manager is Bob" says.
    texts = [each.text for each in claim.rest]
    a_role = texts and (texts[0] in ("the", "my", "our") or texts[1:2] == ["'s"])
    named = all(each.kind == NAME for each in subject) and not a_thing
    if a_role and named and not STEMS["roles"].isdisjoint(claim.said):
        return replace(claim, subject=_subject(list(claim.rest)) or (), rest=tuple(subject))
    return claim
