"""A subject's course over time: the distinct things that were raised, each where it first came up.

A search gives the turns that match best, which tend to say one thing many times. An outline reads
far down the same ranking, cuts each turn to a line, and chooses the lines that add most to those
already chosen.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from rlm_memory.env.evidence.duplicates import particulars, repeats_mark
from rlm_memory.env.evidence.excerpts import Excerpter, content_terms, prose
from rlm_memory.env.evidence.listing import Line, Room, listing
from rlm_memory.env.evidence.results import Page, as_hits, place
from rlm_memory.env.evidence.titles import is_persons
from rlm_memory.env.filters import Filters
from rlm_memory.env.kinds import FUNCTION
from rlm_memory.env.sql import candidates
from rlm_memory.memory import DERIVED_FROM, Hit
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

_SEARCHED, _SAMPLED = 400, 2_000
_WIDTH, _WIDER, _TITLE_WIDTH = 130, (180, 260), 60
_OPENING = 1_200  # A turn raises its point early, and goes on with details and pasted matter.
_LEAD, _FEWEST_TERMS = 2.0, 2
_IN_CONTEXT = 0.2  # The relevance that is enough in a session that is on the subject.
_REPEAT = 0.8  # The share of a line's weight that an earlier line must hold for it to be a repeat.
_FADING = 12  # The rank at which a hit counts half as much as the best.
_CROWDING = 0.2  # What each line already chosen from a session takes from the next.
_ENOUGH_NEW = 2.5  # In rare words. Counting more would favour the lines that stray furthest.
_COMPARED = 20


@dataclass
class _Point:
    """One thing that was raised: the turn where it first was, and those that raised it again."""

    memory: Hit
    text: str
    terms: dict[str, float]
    bearing: float
    again: list[Hit] = field(default_factory=list)


def outline(store: "Store", query: str | None, room: Room, criteria: Mapping[str, Any]) -> Page:
    """The rows are in order of time. Unless the filters say whose, they are what people said."""
    filters = Filters.parse(
        store.settings.user, store.clock().astimezone(store.settings.zone), **criteria
    )
    found = _matching(store, query, criteria) if query else _sampled(store, filters)
    if not filters.choices.keys() & {"role", "speaker", "type", "id"}:
        # A note that was taken from a turn would say the same thing a second time.
        derived = {link.from_id for link in store.links(kind=DERIVED_FROM)}
        own = [each for each in found if each.id not in derived and each.type != FUNCTION]
        found = [each for each in own if is_persons(each)] or found
    texts = {each.id: prose(each.content)[:_OPENING] for each in found}
    excerpter = Excerpter(query or "", texts.values(), {each.speaker for each in found})
    bearings = {each.id: 1 / (1 + bool(query) * at / _FADING) for at, each in enumerate(found)}
    found.sort(key=lambda memory: (memory.created_at, place(memory)))
    points = _first_mentions(_points(found, texts, bearings, excerpter))
    ranked = list(_most_telling(points, room.tokens // 20 + 1))
    titles = _titles(store, ranked)
    order = {each.id: at for at, each in enumerate(found)}

    cut = cache(excerpter.cut)

    def shown(count: int, width: int) -> list[Hit]:
        chosen = sorted(ranked[:count], key=lambda point: order[point.memory.id])
        return [_row(each, cut(texts[each.memory.id], width, _LEAD)) for each in chosen]

    def text(count: int, width: int = _WIDTH) -> str:
        lines = [Line.of(row, row.passage, row.marks) for row in shown(count, width)]
        return listing(lines, _footer(points, ranked[:count]), titles)

    count, width = room.most(len(ranked), text), _WIDTH
    if count == len(points):
        width = max([width, *(each for each in _WIDER if room.holds(text(count, each)))])
    if not (count or (not points and room.holds(text(0)))):
        return Page([], room.refusal())
    return Page(shown(count, width), text(count, width))


def _matching(store: "Store", query: str, criteria: Mapping[str, Any]) -> list[Hit]:
    hits = store.search(query, _SEARCHED, explain=False, touch=False, **criteria)
    strong = {(hit.session_id, hit.seq) for hit in hits if not hit.weak}
    sessions = {session for session, _ in strong} - {None}

    def bears(hit: Hit) -> bool:
        """A follow-up seldom names the subject, but its reply or its session does."""
        is_answered = hit.seq is not None and (hit.session_id, hit.seq + 1) in strong
        is_near = hit.relevance >= _IN_CONTEXT or (is_answered and is_persons(hit))
        return not hit.weak or (hit.session_id in sessions and is_near)

    return [hit for hit in hits if bears(hit)]


def _sampled(store: "Store", filters: Filters) -> list[Hit]:
    """All that pass, or of very many an even sample, so that the work is bounded."""
    with store.db.reading() as connection:
        numbers = sorted(candidates.passing(connection, filters))
        # An odd step, since turns alternate between two speakers.
        step = -(-len(numbers) // _SAMPLED) | 1
        ids = [
            each["id"] for each in candidates.fields(connection, filters, numbers[::step]).values()
        ]
    return as_hits(store, store.recall(id=ids, status=filters.status)) if ids else []


def _points(
    found: Sequence[Hit],
    texts: Mapping[str, str],
    bearings: Mapping[str, float],
    excerpter: Excerpter,
) -> list[_Point]:
    points = []
    for memory in found:
        text = excerpter.cut(texts[memory.id], _WIDTH, _LEAD)
        terms = {term: excerpter.rarity(term) for term in content_terms(text)}
        points.append(_Point(memory, text, terms, bearings[memory.id]))
    return [point for point in points if len(point.terms) >= _FEWEST_TERMS] or points


def _first_mentions(points: Sequence[_Point]) -> list[_Point]:
    """`points`, in order of time, with each repeat folded into the one that it repeats."""
    firsts: list[_Point] = []
    holders: dict[str, list[_Point]] = defaultdict(list)
    for point in points:
        rarest = heapq.nlargest(3, point.terms, key=point.terms.__getitem__)
        earlier = (each for term in rarest for each in holders[term][:_COMPARED])
        if first := next((each for each in earlier if _repeats(point, each)), None):
            first.again.append(point.memory)
            first.bearing = max(first.bearing, point.bearing)
            continue
        firsts.append(point)
        for term in point.terms:
            holders[term].append(point)
    return firsts


def _repeats(point: _Point, earlier: _Point) -> bool:
    held = sum(weight for term, weight in point.terms.items() if term in earlier.terms)
    return (
        held >= _REPEAT * sum(point.terms.values())
        and point.memory.speaker == earlier.memory.speaker
        and point.memory.trusted == earlier.memory.trusted
        and particulars(point.text) == particulars(earlier.text)
    )


def _most_telling(points: Sequence[_Point], count: int) -> Iterator[_Point]:
    """Each time the point that bears most on the subject and says most that is not yet said."""
    said: set[str] = set()
    lines: Counter[object] = Counter()

    def worth(point: _Point) -> float:
        new = sum(weight for term, weight in point.terms.items() if term not in said)
        crowding = 1 + _CROWDING * lines[_session(point)]
        return point.bearing * math.sqrt(1 + min(new, _ENOUGH_NEW)) / crowding

    # A point's worth only falls, so one that still leads when weighed again is the best.
    waiting = [(-worth(point), at) for at, point in enumerate(points)]
    heapq.heapify(waiting)
    while waiting and lines.total() < count:
        _, at = heapq.heappop(waiting)
        if waiting and (entry := (-worth(points[at]), at)) > waiting[0]:
            heapq.heappush(waiting, entry)
            continue
        said.update(points[at].terms)
        lines[_session(points[at])] += 1
        yield points[at]


def _session(point: _Point) -> object:
    return point.memory.session_id or point.memory.created_at.date()


def _titles(store: "Store", points: Sequence[_Point]) -> dict[str, str]:
    ids = {point.memory.session_id for point in points} - {None}
    sessions = (session for id in ids for session in store.sessions(id))
    return {each.id: shorten(each.title, _TITLE_WIDTH) for each in sessions if each.title}


def _row(point: _Point, text: str) -> Hit:
    hit = point.memory
    mark = repeats_mark(1 + len(point.again), [hit, *point.again][-1].created_at)
    return replace(hit, passage=text, marks=(*hit.marks, *mark))


def _footer(points: Sequence[_Point], shown: Sequence[_Point]) -> str:
    if not points:
        return "nothing bears on this; try other words, fewer filters or memory_search"
    sessions, of_sessions = (len(set(map(_session, each))) for each in (shown, points))
    if len(shown) == len(points):
        return f"{counted(len(points), 'point')} in {counted(sessions, 'session')}"
    return (
        f"{len(shown)} of {len(points):,} points, in {sessions} of "
        f"{counted(of_sessions, 'session')}; since= and until= give more of a period"
    )
