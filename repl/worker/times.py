"""The user's time zone inside the jail."""

import os
import time
from datetime import UTC, date, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

zone: tzinfo = UTC
"""A worker serves one user for life, so this is set once."""


def set_zone(name: str) -> None:
    """Also makes `datetime.now()` the user's time."""
    global zone
    if name == "UTC":
        return
    zone = ZoneInfo(name)
    # Written as an offset west of UTC, since the C library may not read the zone's file here.
    offset = f"{now():%z}"
    os.environ["TZ"] = f"<{offset}>{'+' if offset[0] == '-' else '-'}{offset[1:3]}:{offset[3:5]}"
    time.tzset()


def now() -> datetime:
    return datetime.now(zone)


def allow_naive_comparisons() -> None:
    """Compare a column of aware times with a date or a naive time, on the column's own clock.

    pandas refuses, even for the text in `query('created_at < "2025-10-20"')`, and models write
    such comparisons all the time.
    """
    array: Any = pd.arrays.DatetimeArray
    compare = array._cmp_method

    def lenient(self: Any, other: Any, op: Any) -> Any:
        single = isinstance(other, date | np.datetime64) and other is not pd.NaT
        if self.tz is not None and single and getattr(other, "tzinfo", None) is None:
            other = pd.Timestamp(other).tz_localize(self.tz, True, "shift_forward")
        return compare(self, other, op)

    array._cmp_method = lenient
