"""What a query asks for. It is never a query language: any text is a valid query."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rlm_memory.env.terms import fold, pairs, pieces, spell, stem

Period = tuple[datetime, datetime]

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# Most precise first. Each is tried only on a query that has a hint of it, as compiling is slow.
_FORMS = (
    rf"\b{_YEAR}-(?P<month>\d\d)(?:-(?P<day>\d\d))?(?!\d)",
    rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
    rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
    rf"\b{_MONTH},? (?:of )?{_YEAR}",
    rf"\b(?:in|during|of|since|last|early|late|mid)[ -]{_MONTH}",
    rf"\b(?:in|during|of|year|spring|summer|autumn|fall|winter) {_YEAR}",
)
_HINT = re.compile(rf"\d{{4}}|\b(?:{'|'.join(_MONTHS)})")
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_COUNTS = {"a": 1, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
_YEARS_BACK = 10
_MOST = 4

STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are aren as at be because been before being between
    both but by can could couldn d did didn do does doesn doing don during each for from had has
    hasn have haven having he her here hers herself him himself his how i if in into is isn it its
    itself just ll m many me might more most much my myself no nor not of on once only or other our
    ours out over own please re s same she should shouldn so some such t than that the their
    theirs them themselves then there these they this those through to too until up us ve very
    was wasn we were weren what when where which while who whom whose why will with would wouldn
    you your yours yourself
    """.split()  # noqa: SIM905
)
# How people ask about a conversation, as against what it was about.
FRAMING = frozenset(
    spell(
        """ask chat conversation describe discuss ever explain give help list mention provide recall
        recap remember remind say show summary summarise summarize talk tell throughout"""
    ).split()
)
_ROLES = frozenset({"user", "human", "assistant", "ai", "system", "tool"})
_MOST_TERMS = 48
_MOST_LITERALS = 6
_LONGEST = 4000  # Characters read of a query. A longer one is a pasted document: its ends matter.
_QUOTED = re.compile(r'"([^"]+)"|`([^`]+)`')
_PROSE = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*'?|[^\W_]+(?:'s)?")
_ASSISTANT = re.compile(
    r"\b(?:(?:did|have|had) you\b|you(?:'ve| have| had)? (?:\w+[^e]ed|said|told|gave|wrote|made)\b"
    r"|your (?:\w+ )?(?:advice|answer|suggestion|recommendation)|assistant|summar|recap)"
)


@dataclass(frozen=True)
class Query:
    text: str
    terms: tuple[str, ...]
    literals: tuple[str, ...]
    """Quoted phrases and identifiers, folded, which count when they occur exactly."""
    speakers: tuple[str, ...]
    """The known speakers that it names, in order."""
    periods: tuple[Period, ...]
    asks_assistant: bool
    """Whether it is about what the assistant said, or for an account of both sides."""

    @property
    def topic(self) -> str:
        """The text to embed. A speaker's name would pull it towards greetings that use the name."""
        text = self.text
        for speaker in self.speakers:
            name = "|".join(map(re.escape, (speaker, speaker.split()[0])))
            text = re.sub(rf"(?i)\b(?:{name})(?:['’]s)?\b\s*", "", text)
        return text if any(map(str.isalnum, text)) else self.text


def parse(text: str, speakers: Sequence[str], now: datetime) -> Query:
    if len(text) > _LONGEST:
        text = f"{text[: _LONGEST // 2]} {text[-_LONGEST // 2 :]}"
    text = " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())
    folded = fold(text)
    found = list(pieces(text))
    words = [word for word, _ in found]
    terms = _content_terms(text, found)
    return Query(
        text=text,
        terms=tuple(dict.fromkeys(terms or map(stem, words)))[:_MOST_TERMS],
        literals=_literals(folded, whole=not terms or len(folded.split()) == 1),
        speakers=_named(words, speakers),
        periods=tuple(_named_periods(folded, now)),
        asks_assistant=bool(_ASSISTANT.search(folded)),
    )


def _content_terms(text: str, found: list[tuple[str, bool]]) -> list[str]:
    """The terms, less stop words. One with a capital in mid-sentence is a name: Will, US, IT."""
    names = set() if text.isupper() else set(re.findall(r"(?<=\w )[A-Z]\w+|\b[A-Z]{2,}\b", text))
    stop = STOP_WORDS - {name.lower() for name in names}
    terms: list[str] = []
    for word, unspaced in found:
        if unspaced:
            terms += pairs(word)
            if len(word) != 2:  # One Han character is often a word; one letter of the rest is not.
                terms += [letter for letter in word if letter >= "\u3400" or len(word) == 1]
        elif word not in stop:
            terms.append(stem(word))
    return terms


def _literals(folded: str, whole: bool) -> tuple[str, ...]:
    found = [(double or back).strip() for double, back in _QUOTED.findall(folded)]
    for word in _QUOTED.sub(" ", folded).split():
        bare = word.strip(".,;:!?()[]{}\"'")
        if any(map(str.isalnum, bare)) and not _PROSE.fullmatch(bare):
            found.append(bare)
    if whole and not any(found) and not folded.isalnum():
        found = [folded.rstrip("?.!") or folded]
    return tuple(dict.fromkeys(filter(None, found)))[:_MOST_LITERALS]


def _named(words: list[str], speakers: Sequence[str]) -> tuple[str, ...]:
    """Speakers whose first name is among `words`."""
    places = []
    for speaker in speakers:
        first, unspaced = next(pieces(speaker), ("", False))
        if first in _ROLES or (first in STOP_WORDS and first not in ("will", "don")):
            continue
        at = [at for at, word in enumerate(words) if word == first or (unspaced and first in word)]
        if at:
            places.append((at[0], speaker))
    return tuple(speaker for _, speaker in sorted(places))


def _named_periods(folded: str, now: datetime) -> list[Period]:
    """Each span of time in a folded query. A date with no year stands for each recent year's."""
    periods = _relative(folded, now)
    if _HINT.search(folded):
        for form in _FORMS:
            for found in list(re.finditer(form, folded))[:_MOST]:
                periods += _absolute(found.groupdict(), now)
            folded = re.sub(form, " ", folded)
    return periods


def _absolute(parts: dict[str, str | None], now: datetime) -> list[Period]:
    year, month, day = parts.get("year"), parts.get("month"), parts.get("day")
    periods = []
    for each in [int(year)] if year else range(now.year - _YEARS_BACK, now.year + 1):
        if not month:
            periods.append(
                (
                    datetime(each, 1, 1, tzinfo=now.tzinfo),
                    datetime(each + 1, 1, 1, tzinfo=now.tzinfo),
                )
            )
            continue
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        try:
            start = datetime(each, number, int(day or 1), tzinfo=now.tzinfo)
        except ValueError:
            continue
        end = start + timedelta(days=1) if day else (start + timedelta(days=32)).replace(day=1)
        periods.append((start, end))
    return periods


def _relative(folded: str, now: datetime) -> list[Period]:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    day = timedelta(days=1)
    if "yesterday" in folded:
        return [(today - day, today)]
    if re.search(r"\btoday\b", folded):
        return [(today, today + day)]
    if found := re.search(r"\b(last|past|this) (week|month|year)\b", folded):
        return [(today - day * _DAYS[found[2]] * (2 if found[1] == "last" else 1), today + day)]
    if " ago" in folded and (
        found := re.search(r"\b(\w{1,5}) (day|week|month|year)s? ago", folded)
    ):
        count = int(found[1]) if found[1].isdecimal() else _COUNTS.get(found[1], 0)
        unit = day * _DAYS[found[2]]
        if 0 < count < 1000:
            return [(today - unit * count - unit / 2, today - unit * count + unit / 2 + day)]
    return []
