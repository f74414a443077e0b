"""A search's hits as a page: with the turns beside them, and as many as fit a budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING, Any

from rlm_memory.env.evidence.duplicates import repeats_mark, wording
from rlm_memory.env.evidence.excerpts import READ_CHARS, Excerpter
from rlm_memory.env.evidence.listing import SHORTEST_LINE, Line, Room, checked_around, listing
from rlm_memory.env.outdated import correction_marks
from rlm_memory.env.sharing import owner_marks
from rlm_memory.errors import NotFoundError
from rlm_memory.memory import Hit, Memory
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    from rlm_memory.env.store import Store

Find = Callable[[int], Sequence[Hit]]
"""The best hits, up to a count."""
Beside = Callable[[Hit], Sequence[Hit]]
"""A hit and the turns on each side of it, in order."""
Rules = Callable[[Sequence[Hit]], Sequence[Hit]]
"""The standing rules to offer beside these hits."""

_TOKENS_A_HIT = 25  # Few hits take less, so this says how deep to search.
_DEEPEST = 2_000
_WEAK_ALONE, _READ_IN_FULL, _FEWEST = 10, 5, 3
# In characters. The best hits are read closely, and the later ones need only be recognised.
_FIRST_WIDTH, _HALVED_AT = 640, 2.0
_LAST_WIDTHS, _LAST_SHARE = (80, 220), 0.2
_REPLY_WIDTH, _NEIGHBOUR_WIDTH, _RULE_WIDTH = 280, 130, 200
_WIDER, _NARROWER = (1.5, 2, 3, 5, 8, 16), (1 / 2, 1 / 4, 1 / 8, 1 / 16)


@dataclass(frozen=True)
class Page:
    rows: list[Hit]
    """Best first, or with neighbours as they are printed. Each `passage` is what is printed."""
    text: str


@dataclass(frozen=True)
class _Window:
    hit: Hit
    turns: Sequence[Hit]


def search_page(
    find: Find,
    query: str,
    top_k: int | None,
    room: Room,
    beside: Beside | None = None,
    rules: Rules | None = None,
) -> Page:
    """The `top_k` best distinct hits if they fit, or with None, as many as do."""
    wanted = top_k if top_k is not None else min(room.tokens // _TOKENS_A_HIT + 1, _DEEPEST)
    depth = wanted
    while True:
        hits = find(depth)
        windows = _distinct(hits, beside)
        # Repeats of one text can fill the list, and hide all the other hits.
        if len(hits) < depth or len(windows) > wanted * 3 // 4 or not 0 < depth < _DEEPEST:
            break
        depth = min(depth * 4, _DEEPEST)
    if top_k is None and all(hit.weak for hit in hits):
        wanted = _WEAK_ALONE
    return _fitted(windows[:wanted], query, room, rules, narrow=top_k is not None)


def hits_page(hits: Sequence[Hit], query: str, room: Room, rules: Rules | None = None) -> Page:
    """For hits that are already chosen."""
    return _fitted(_distinct(hits, None), query, room, rules, narrow=True)


def turns_beside(store: "Store", count: int, criteria: Mapping[str, Any]) -> Beside | None:
    """Filters choose the hits and not their neighbours, but `trusted=True` holds for all."""
    count = checked_around(count)

    def beside(hit: Hit) -> Sequence[Hit]:
        if hit.session_id is None:
            return [hit]
        try:
            turns = store.around(hit.id, count)
        except NotFoundError:  # It was forgotten since the search, or is a cell's own write.
            return [hit]
        allowed = [turn for turn in turns if turn.trusted or not criteria.get("trusted")]
        return [replace(turn, neighbour=True) for turn in as_hits(store, allowed)] or [hit]

    return beside if count else None


def as_hits(store: "Store", memories: Sequence[Memory]) -> list[Hit]:
    """Memories that no search found, marked as its hits are if a correction has overtaken them."""
    with store.db.reading() as connection:
        marks = {
            id: (mark,)
            for owner in {each.user_id for each in memories}
            for id, mark in correction_marks(connection, owner, [m.id for m in memories]).items()
        }
    user = store.settings.user
    return [
        Hit(**vars(each), score=0.0, marks=(*owner_marks(each, user), *marks.get(each.id, ())))
        for each in memories
    ]


def rule_lines(rules: Sequence[Hit], room: Room) -> str:
    """Each ends in a line break. None is given if they would take much of the room."""
    text = "".join(
        f"[{'; '.join(rule.marks)} {rule.id}: {shorten(rule.content, _RULE_WIDTH)}]\n"
        for rule in rules
    )
    return text if replace(room, tokens=room.tokens // 4).holds(text) else ""


def _distinct(hits: Sequence[Hit], beside: Beside | None) -> list[_Window]:
    """The earliest of each set of near-duplicates, in the place of the best."""
    alike: dict[object, list[_Window]] = {}
    for hit in hits:
        turns = beside(hit) if beside else [hit]
        said = [(each.speaker, each.role, each.trusted, wording(each.content)) for each in turns]
        alike.setdefault((hit.marks, hit.project, *said), []).append(_Window(hit, turns))
    windows = []
    for same in alike.values():
        first = min(same, key=lambda window: place(window.hit))
        last = max(window.hit.created_at for window in same)
        marks = (*first.hit.marks, *repeats_mark(len(same), last))
        hit = replace(first.hit, score=same[0].hit.score, marks=marks) if same[1:] else first.hit
        windows.append(_Window(hit, first.turns))
    return windows


def _fitted(
    windows: list[_Window], query: str, room: Room, rules: Rules | None, narrow: bool
) -> Page:
    """With `narrow`, all of the hits matter more than the length of each."""
    turns = [turn for window in windows[: room.tokens // SHORTEST_LINE] for turn in window.turns]
    excerpter = Excerpter(query, [each.content for each in turns], {each.speaker for each in turns})
    cut = cache(excerpter.cut)
    head = rule_lines(rules([each.hit for each in windows[:_READ_IN_FULL]]) if rules else [], room)

    def text(count: int, scale: float) -> str:
        return head + listing(_lines(windows[:count], cut, scale), _footer(windows, count))

    def most(scale: float) -> int:
        return room.most(len(windows), partial(text, scale=scale))

    count = most(scale := 1.0)
    if count == len(windows) and (room.exact or count <= _READ_IN_FULL):
        scale = max(takewhile(lambda wider: room.holds(text(count, wider)), _WIDER), default=scale)
    elif count < len(windows) and (narrow or count < _FEWEST):
        count = most(scale := _NARROWER[0])
    for narrower in _NARROWER:
        if windows and not count:
            count = most(scale := narrower)
    if not count and (windows or not room.holds(text(0, scale))):
        return Page([], room.refusal())
    return Page(_rows(windows[:count], _lines(windows[:count], cut, scale)), text(count, scale))


def _lines(windows: list[_Window], cut: Callable[[str, int], str], scale: float) -> list[Line]:
    """Each day of a session where its best hit falls, and within it the turns in order."""
    hits = {window.hit.id: (rank, window.hit) for rank, window in enumerate(windows)}
    turns = {turn.id: turn for window in windows for turn in window.turns}
    earlier = {b.id: a.id for window in windows for a, b in pairwise(window.turns)}
    beside = {turn.id for window in windows for turn in window.turns if turn.id != window.hit.id}
    lines = []
    for id, turn in turns.items():
        if id in hits:
            rank, hit = hits[id]
            width = max(_width(rank, len(hit.content)), _REPLY_WIDTH * (id in beside))
            shown = cut(_readable(hit), int(width * scale))
            lines.append(Line.of(hit, shown, hit.marks, weak=hit.weak, follows=earlier.get(id)))
        else:
            is_reply = earlier.get(id) in hits
            shown = cut(turn.content, int((_REPLY_WIDTH if is_reply else _NEIGHBOUR_WIDTH) * scale))
            lines.append(Line.of(turn, shown, turn.marks, neighbour=True, follows=earlier.get(id)))
    groups = {group: at for at, group in enumerate(dict.fromkeys(line.group for line in lines))}
    return sorted(
        lines, key=lambda line: (groups[line.group], line.session_id and place(turns[line.id]))
    )


def _rows(windows: list[_Window], lines: list[Line]) -> list[Hit]:
    texts = {line.id: line.text for line in lines}
    hits = {each.hit.id: replace(each.hit, passage=texts[each.hit.id]) for each in windows}
    if len(hits) == len(lines):
        return list(hits.values())
    turns = {turn.id: turn for window in windows for turn in window.turns}
    return [hits.get(id) or replace(turns[id], passage=text) for id, text in texts.items()]


def _width(rank: int, length: int) -> float:
    last = min(max(length * _LAST_SHARE, _LAST_WIDTHS[0]), _LAST_WIDTHS[1])
    return max(_FIRST_WIDTH / (1 + rank / _HALVED_AT), last)


def _readable(hit: Hit) -> str:
    """The search has already found where a huge text matches."""
    return f"…{hit.passage}…" if len(hit.content) > READ_CHARS and hit.passage else hit.content


def place(memory: Memory) -> tuple[Any, ...]:
    """Sorts a session's turns, which may share one time."""
    return memory.created_at.date(), memory.seq or 0, memory.created_at


def _footer(windows: list[_Window], count: int) -> str:
    if not windows:
        return "no hits; try other words or fewer filters"
    if all(window.hit.weak for window in windows):
        return f"{counted(count, 'hit')}, all weak: this may never have come up"
    return counted(count, "hit") + "; more did not fit" * (count < len(windows))
