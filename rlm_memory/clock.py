"""Times: always aware, always UTC."""

import math
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from rlm_memory.errors import InputError

Clock = Callable[[], datetime]
TimeLike = datetime | date | str | int | float

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138 and as milliseconds 1973, so the two cannot be confused.
_MILLISECONDS_FROM = 1e11


def now() -> datetime:
    return datetime.now(UTC)


def to_utc(value: object, name: str = "time") -> datetime:
    """Read a datetime, a date, ISO 8601 text, or epoch (milli)seconds. No zone means UTC."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip())
        if type(value) is datetime and value.tzinfo is UTC:
            return value
        if isinstance(value, datetime):
            aware = value.astimezone(UTC) if value.tzinfo else value
            # Rebuilt field by field so that a pandas Timestamp comes out as a plain datetime.
            return datetime(*aware.timetuple()[:6], aware.microsecond, tzinfo=UTC)
        if isinstance(value, date):
            return datetime(value.year, value.month, value.day, tzinfo=UTC)
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            seconds = value / 1000 if abs(value) >= _MILLISECONDS_FROM else value
            return EPOCH + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a time such as 2025-03-04T09:15:00Z, not {value!r:.80}")
