"""A store as a person pages through it: its projects, its activity, its sessions and its log.

`stats`, `sessions` and `changes` read all that there is, which takes seconds in a large store.
"""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from rlm_memory.env.projects import names_of
from rlm_memory.env.sql import browsing, maintenance, projects
from rlm_memory.env.sql.browsing import Logged as Logged
from rlm_memory.env.store import Store
from rlm_memory.memory import STATUSES, Memory

_FEWEST_BARS, _MOST_BARS = 14, 60
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_CHANGES_READ, _SHOWN = 1_000, 3
_LATEST = 2**62


class Bar(NamedTuple):
    first: date
    last: date
    notes: int
    turns: int

    @property
    def total(self) -> int:
        return self.notes + self.turns


class Activity(NamedTuple):
    period: str
    bars: list[Bar]


class LogEntry(NamedTuple):
    """One change, or a run of changes of one batch, from `first` to `change`."""

    change: Logged
    first: int
    written: int
    memories: list[Memory]


def project_names(store: Store) -> list[str]:
    """One name for each project."""
    with store.db.reading() as connection:
        known = {row.name: row.project for row in projects.select(connection, store.settings.user)}
        names = browsing.project_names(connection, store.settings.user)
        return list({known.get(name, name): name for name in names}.values())


def newest_notes(
    store: Store, type: str, project: str | None, limit: int, tag: str = ""
) -> list[Memory]:
    """A project's preferences include the general ones, as they do for its agents."""
    names = names_of(store, project) + [""] * bool(project and type == "preference")
    with store.db.reading() as connection:
        ids = browsing.newest_notes(connection, store.settings.user, type, tag, names, limit)
    return store.recall(id=ids)


def pinned(store: Store, project: str | None, limit: int) -> list[Memory]:
    """Of the newest `limit`, those of the project or of none."""
    with store.db.reading() as connection:
        ids = [each.id for each in maintenance.pinned(connection, store.settings.user, limit)]
    return store.recall(id=ids, project=project and [project, None])


def activity(store: Store, project: str | None) -> Activity:
    """Current memories by when they happened, in the user's zone. At most the last 60 years."""
    ends = [store.recall(1, order=order, project=project) for order in ("oldest", "newest")]
    if not all(ends):
        return Activity("day", [])
    # Far dates are pulled in, so that no step of a period leaves the calendar.
    first, last = (
        min(max(e[0].created_at.date(), date(100, 1, 1)), date(9900, 1, 1)) for e in ends
    )
    first = min(first, last - timedelta(days=_FEWEST_BARS - 1))
    span = (last - first).days
    period = next((name for name, days in _DAYS.items() if span < days * _MOST_BARS), "year")
    start, step = {
        "day": (first, relativedelta(days=1)),
        "week": (first - timedelta(days=first.weekday()), relativedelta(weeks=1)),
        "month": (first.replace(day=1), relativedelta(months=1)),
        "year": (date(max(first.year, last.year - _MOST_BARS), 1, 1), relativedelta(years=1)),
    }[period]
    days = [start]
    while days[-1] <= last:
        days.append(days[-1] + step)
    names, bars = names_of(store, project), []
    with store.db.reading() as connection:
        for day, after in pairwise(days):
            since, until = (datetime.combine(d, time(), store.settings.zone) for d in (day, after))
            total, turns = browsing.count_between(
                connection, store.settings.user, since, until, names
            )
            bars.append(Bar(day, after - timedelta(days=1), total - turns, turns))
    return Activity(period, bars)


def latest_sessions(store: Store, project: str | None, limit: int, offset: int) -> list[str]:
    names = names_of(store, project)
    with store.db.reading() as connection:
        return browsing.latest_sessions(connection, store.settings.user, names, limit, offset)


def session_order(store: Store, id: str) -> list[tuple[str, datetime]]:
    with store.db.reading() as connection:
        return browsing.session_order(connection, store.settings.user, id)


def log(
    store: Store, limit: int, before: int | None = None, actions: Sequence[str] = ()
) -> list[LogEntry]:
    """Newest first. An import's many changes make one entry, if no other came between them."""
    user, entries = store.settings.user, []
    with store.db.reading() as connection:
        most = _CHANGES_READ if limit > 1 else 1
        changes = browsing.log(connection, user, before or _LATEST, most, actions)
        runs = groupby(changes, lambda each: each.batch if each.action == "import" else each.id)
        for run in (list(own) for _, own in islice(runs, limit)):
            written = browsing.written_between(connection, user, run[-1].id, run[0].id, _SHOWN)
            entries.append((run[0], run[-1].id, *written))
    ids = [id for *_, own in entries for id in own]
    found = {each.id: each for each in store.recall(id=ids, status=STATUSES)}
    return [
        LogEntry(change, first, written, [found[id] for id in own if id in found])
        for change, first, written, own in entries
    ]


def last_captured(store: Store) -> datetime | None:
    with store.db.reading() as connection:
        found = browsing.log(connection, store.settings.user, _LATEST, 1, ["capture"])
    return found[0].at if found else None


def count_unembedded(store: Store) -> int:
    with store.db.reading() as connection:
        return browsing.count_unembedded(connection, store.settings.user)
