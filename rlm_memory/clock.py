"""Times: always aware. They are stored in UTC, and read and shown in the user's zone."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from rlm_memory.errors import InputError

Clock = Callable[[], datetime]
TimeLike = datetime | date | str | int | float

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138 and as milliseconds 1973, so the two cannot be confused.
_MILLISECONDS_FROM = 1e11
_YEAR_2001 = 1e9

_UNITS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 30, "year": 365}
"""In days."""
_SHORT_UNITS = {
    "min": "minute",
    "h": "hour",
    "hr": "hour",
    "d": "day",
    "w": "week",
    "wk": "week",
    "mo": "month",
    "y": "year",
    "yr": "year",
}
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def now() -> datetime:
    return datetime.now(UTC)


def to_utc(value: object, name: str = "time", zone: tzinfo = UTC) -> datetime:
    """Read a datetime, a date, ISO 8601 text, or epoch (milli)seconds. No zone means `zone`."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if type(value) is datetime and value.tzinfo is UTC:
            return value
        if isinstance(value, datetime):
            aware = (value if value.tzinfo else value.replace(tzinfo=zone)).astimezone(UTC)
            # Rebuilt field by field so that a pandas Timestamp comes out as a plain datetime.
            return datetime(*aware.timetuple()[:6], aware.microsecond, tzinfo=UTC)
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day, tzinfo=zone).astimezone(UTC)
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            seconds = value / 1000 if abs(value) >= _MILLISECONDS_FROM else value
            return EPOCH + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a time such as 2025-03-04T09:15:00Z, not {value!r:.80}")


def in_zone(time: datetime, zone: tzinfo) -> datetime:
    """The same instant on the zone's clock.

    Its offset is fixed, because Python subtracts and compares two times of one named zone by their
    clock faces, which is wrong across a change to summer time.
    """
    try:
        local = time.astimezone(zone)
    except OverflowError:  # Within hours of the year 1 or 9999.
        return time
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta(), local.tzname() or ""))


def span_of(value: object, now: datetime, name: str) -> tuple[datetime, datetime]:
    """The start and the excluded end, in UTC, of a time as people give it to a filter.

    A date, a month, `yesterday` or `last week` covers whole days in the zone of `now`.
    """
    zone = now.tzinfo or UTC
    try:
        if days := _days(value, now.date()):
            return to_utc(days[0], name, zone), to_utc(days[1], name, zone)
        instant = _ago(value, now) or to_utc(value, name, zone)
    except (ValueError, OverflowError):
        raise InputError(
            f"{name} must be a time such as 2025-03-04, 2025-03-04T09:15:00Z, yesterday, "
            f"last week or 7d, not {value!r:.80}"
        ) from None
    last = datetime.max.replace(tzinfo=UTC)
    return instant, instant + min(timedelta(microseconds=1), last - instant)


def time_ahead(value: object, now: datetime, name: str, zone: tzinfo) -> datetime | None:
    """A time, or a period from now: a timedelta, `30d` or `in two weeks`. None for `never`."""
    text = _words(value).removeprefix("in ")
    if text == "never":
        return None
    try:
        if isinstance(value, timedelta):
            return to_utc(now + value)
        if not re.search(r"^(?:last|past|-)|ago$", text) and (past := _ago(text, now)):
            return to_utc(now + (now - past))
        # Read as seconds since 1970, a number of days would end a memory as soon as it is stored.
        if not (isinstance(value, int | float) and value < _YEAR_2001):
            return to_utc(value, name, zone)
    except (ValueError, OverflowError):
        pass
    raise InputError(
        f"{name} must be a time such as 2027-03-04T09:15:00Z, a period such as 30d or 2 hours, "
        f"or never, not {value!r:.80}"
    )


def _days(value: object, today: date) -> tuple[date, date] | None:
    """The first day and the day after the last, if `value` names whole days."""
    text = _words(value)
    if found := re.fullmatch(r"(\d{4})(?:-(\d\d))?", text):
        return _calendar(
            date(int(found[1]), int(found[2] or 1), 1), "month" if found[2] else "year"
        )
    if found := re.fullmatch(r"(this|last|previous) (week|month|year)", text):
        current = _calendar(today, found[2])
        return current if found[1] == "this" else _calendar(current[0] - timedelta(1), found[2])
    if text in ("today", "yesterday"):
        value = today - timedelta(days=text == "yesterday")
    elif (weekday := text.removeprefix("last ")) in _WEEKDAYS:
        back = (today.weekday() - _WEEKDAYS.index(weekday)) % 7
        value = today - timedelta(back or 7 * (weekday != text))
    elif re.fullmatch(r"\d{4}-?(\d\d-?\d\d|w\d\d-?\d?)", text):
        value = date.fromisoformat(text.upper())
    if not isinstance(value, date) or isinstance(value, datetime):
        return None
    return value, value + timedelta(days=value < date.max)


def _calendar(day: date, unit: str) -> tuple[date, date]:
    """The week, from Monday, or the month or year that holds `day`."""
    if unit == "week":
        monday = day - timedelta(day.weekday())
        return monday, monday + timedelta(7)
    first = day.replace(day=1, month=1 if unit == "year" else day.month)
    return first, (first + timedelta(366 if unit == "year" else 31)).replace(day=1)


def _ago(value: object, now: datetime) -> datetime | None:
    """The instant meant by `now`, `7d`, `3 hours ago` or `past two weeks`."""
    text = _words(value)
    found = re.fullmatch(
        rf"(?:(?:last|past) |-)?(\d{{1,6}}(?:\.\d+)?|(?:an?|{'|'.join(_COUNTS)})(?= ))? ?"
        r"([a-z]+?)s?(?: ago)?",
        text,
    )
    days = _UNITS.get(_SHORT_UNITS.get(found[2], found[2])) if found else None
    if not (found and days and (found[1] or " " in text)):
        return now.astimezone(UTC) if text == "now" else None
    count = found[1] if found[1] not in (None, "a", "an") else "one"
    times = _COUNTS.index(count) + 1 if count in _COUNTS else float(count)
    return now.astimezone(UTC) - timedelta(days * times)


def _words(value: object) -> str:
    text = value[:100] if isinstance(value, str) else ""
    return " ".join(text.lower().replace("_", " ").split()).removeprefix("the ")
