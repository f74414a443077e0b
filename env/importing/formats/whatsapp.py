"""A chat that WhatsApp exported. The phone's system and language decide how a line starts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time

from rlm_memory.env.importing import items
from rlm_memory.env.importing.items import (
    Item,
    LeftOut,
    Problem,
    Record,
    Repeats,
    SessionFacts,
    digest,
)
from rlm_memory.env.importing.reading import Reading
from rlm_memory.errors import InputError

_MARKS = "\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069\ufeff"
_UNMARKED = dict.fromkeys(map(ord, _MARKS))
_SPACES = dict.fromkeys(map(ord, "\xa0\u202f"), " ")
_GAP = rf"[\s{_MARKS}]"
_DATE = (
    rf"(?P<a>\d{{1,4}}){_GAP}?(?P<separator>[-/.]){_GAP}?(?P<b>\d\d?){_GAP}?[-/.]{_GAP}?"
    r"(?P<c>\d{1,4})"
)
_CLOCK = (
    r"(?P<before>[^\d\[\]]{0,14}?)(?P<hour>\d\d?)(?:[:.]| h )(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d))?(?P<after>[^\d\[\]:]{0,16}?)"
)
_STARTS = (
    rf"{_GAP}*\[{_GAP}?{_DATE}(?=\D){_CLOCK}\]:? ",  # iPhone
    rf"{_GAP}*\[{_CLOCK},? {_DATE}\] ",  # Copied from a computer
    rf"{_GAP}*{_DATE}(?=\D){_CLOCK}(?: [-–]|:)\s",  # Android, and older iPhones
)
_SPEAKER = r"([^\"“”«»„\n]{1,80}?)(?::\s|:$|：)"
_LOG_LEVEL = r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b"

# The parts of the day on a twelve-hour clock, without their dots and spaces.
_EARLY = (
    r"am|vorm|morgens|fm|öö|sa$|πμ|pg|manhã|madrugada|mañana|上午|早上|清晨|凌晨|午前|오전|ص|पूर्व"
)
_LATE = r"pm|nachm|mittags|abends|em$|ös|ch$|μμ|ptg|tarde|noite|noche|下午|中午|晚|午後|오후|م|अपर"
_BUDDHIST_ERA = 543

_ATTACHED = r"\A\S+-WA\d+\.\w+ \([^()\n]+\)$"
_EDITED = r" ?(?:\u200e<[^<>\n]+>|<This message was edited>|\u200e\w+ omitted)$"
_NO_WORDS = (
    r"<(?=[^<>]*[^!-~])[^<>=\n]{3,50}>|null|(This message was|You) deleted( this message)?\.?"
    r"|Missed (voice|video) call"
)
_TITLE = r"(?i)^WhatsApp[ -]Chat (?:with |mit |- )?"


@dataclass
class _ChatMessage:
    line: int
    start: re.Match[str]
    lines: list[str]


def matches(head: str) -> bool:
    """Whether it starts as a chat does, and not as a program's log."""
    lines = [line for line in head.split("\n") if line.strip()][:50]
    if not (form := _form_of(lines[:3])):
        return False
    said = (
        re.match(_SPEAKER, line[at.end() :])
        for line in lines
        if (at := form.match(line.translate(_SPACES)))
    )
    speakers = [each[1] for each in said if each]
    return bool(speakers) and not any(re.search(_LOG_LEVEL, each) for each in speakers)


def read(reading: Reading) -> Iterator[Item]:
    session, repeats = "", Repeats()
    for message in _messages(reading):
        if isinstance(message, LeftOut):
            yield message
            continue
        whole = "\n".join(message.lines)
        named = re.match(_SPEAKER, whole)
        if not named or not (text := _words(whole[named.end() :])):
            yield LeftOut("notices, media and deleted messages")
            continue
        try:
            moment = datetime.combine(_day(message.start, reading), _time(message.start))
        except (InputError, ValueError) as error:
            stamp = message.start[0].translate(_UNMARKED).strip(" -:[]")
            cause = error if isinstance(error, InputError) else f"{stamp!r} is not a time"
            yield Problem(message.line, str(cause))
            continue
        speaker = " ".join(named[1].translate(_UNMARKED).removeprefix("~").split())
        identity = digest(moment, speaker, text)
        session = session or f"whatsapp-{identity}"
        fields = {"content": text, "speaker": speaker, "type": "episode", "session_id": session}
        yield Record(
            message.line,
            fields
            | {"created_at": reading.dates.read(moment), "source": reading.label}
            | {"origin": repeats.numbered(f"whatsapp:{identity}")},
        )
    if session:
        path = reading.source.path
        name = path.parent.name.removesuffix(".zip") if path.stem == "_chat" else path.stem
        yield SessionFacts(session, re.sub(_TITLE, "", name))


def _form_of(lines: list[str]) -> re.Pattern[str] | None:
    forms = (
        re.compile(form)
        for line in lines
        for form in _STARTS
        if re.match(form, line.translate(_SPACES))
    )
    return next(forms, None)


def _messages(reading: Reading) -> Iterator[_ChatMessage | LeftOut]:
    """Only lines of the first one's form start a message, as one may quote another chat."""
    form: re.Pattern[str] | None = None
    message: _ChatMessage | None = None
    with reading.open() as stream:
        for number, raw in enumerate(iter(lambda: stream.readline(items.LARGEST_VALUE), ""), 1):
            line = raw.rstrip().rstrip("\x1a")
            form = form or _form_of([line])
            if start := form and form.match(f"{line.translate(_SPACES)} "):
                yield from [message] if message else []
                message = _ChatMessage(number, start, [line[start.end() :]])
            elif message:
                message.lines.append(line)
            elif line.strip(_MARKS):
                yield LeftOut("lines before the first message")
    if message is None:
        raise InputError("no line starts with a date, a time and a name, as WhatsApp's do")
    yield message


def _words(text: str) -> str:
    """What was typed. An iPhone puts U+200E before each thing that the program wrote."""
    text = re.sub(_EDITED, "", text.strip())
    if text.startswith("\u200e") and "\n" not in text and "://" not in text:
        return ""
    text = re.sub(_ATTACHED, "", text.translate(_UNMARKED), flags=re.MULTILINE).strip()
    return "" if re.fullmatch(_NO_WORDS, text) else text


def _day(start: re.Match[str], reading: Reading) -> date:
    first, middle, last = (int(start[name]) for name in "abc")
    first, last = (n - _BUDDHIST_ERA if n > 2400 else n for n in (first, last))
    if first > 99:
        return date(first, middle, last)
    text = start["separator"].join((str(first), str(middle), f"{last:02}"))
    return reading.dates.read(text, "the date").astimezone(reading.dates.zone).date()


def _time(start: re.Match[str]) -> time:
    hour = int(start["hour"])
    part = re.sub(rf"[\s.,،{_MARKS}]", "", start["before"] + start["after"]).lower()
    if hour <= 12 and re.search(_LATE, part):
        hour = hour % 12 + 12
    elif hour <= 12 and re.search(_EARLY, part):
        hour %= 12
    elif part == "nachts":
        hour = hour % 12 + 12 * (6 <= hour < 12)
    return time(hour, int(start["minute"]), int(start["second"] or 0))
