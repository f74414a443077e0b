"""Chooses among the sources' candidates, and fits them into the budget."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from rlm_memory.env.context.occasions import is_withheld, occasion_of
from rlm_memory.env.context.sources import RELEVANT_ONLY, Candidate, Profile, Sources, caps, chosen
from rlm_memory.env.kinds import CONFLICTS_WITH, RECORDS
from rlm_memory.env.lines import CLOSING, OPENING, quote
from rlm_memory.env.records import MAX_CONTENT, checked_count, checked_text
from rlm_memory.env.store import Store
from rlm_memory.env.terms import spell
from rlm_memory.errors import InputError, suggest
from rlm_memory.memory import DERIVED_FROM, Memory, localized

_STRATEGIES = ("relevance", "recency", "hybrid")
_WIDTHS = (600, 200, 80)  # Characters of a memory shown: the most that still fits.
_HANDOFF_WIDTH = 2400
_HALF_LIFE = timedelta(days=14)
_SOURCE_DISCOUNT = 0.8  # What an item is worth beside its like in the source before.


@dataclass(frozen=True)
class Item:
    id: str
    source: str
    reason: str
    memory: Memory


@dataclass(frozen=True)
class Context:
    """`text` is empty if there is nothing to say. `omitted` counts what the budget kept out."""

    text: str
    items: list[Item]
    tokens: int
    budget: int
    profile: str
    omitted: int

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        """Items name their memories by id: the whole texts would defeat the budget."""
        items = [{"id": i.id, "source": i.source, "reason": i.reason} for i in self.items]
        return vars(self) | {"items": items}


def assemble(
    store: Store,
    task: str | None = None,
    *,
    budget: int | None = None,
    max_chars: int | None = None,
    profile: str = "default",
    strategy: str | None = None,
    project: str | None = None,
    exclude: Iterable[str] = (),
    exclude_sessions: Iterable[str] = (),
    relevant_only: bool = False,
    fast: bool = False,
) -> Context:
    settings = store.settings.lifecycle
    task = "" if task is None else checked_text("task", task, MAX_CONTENT).strip()
    budget = checked_count("budget", settings.context_tokens if budget is None else budget)
    max_chars = None if max_chars is None else checked_count("max_chars", max_chars)
    profile, strategy = chosen(profile, task), strategy or settings.strategy
    if strategy not in _STRATEGIES:
        raise InputError(f"unknown strategy {strategy!r}. {suggest(str(strategy), _STRATEGIES)}")
    limits = RELEVANT_ONLY if relevant_only else caps(profile, task)
    with store.db.reading() as connection:
        excluded = _names(exclude), _names(exclude_sessions)
        semantic = False if fast else None
        sources = Sources(store, connection, task, project, *excluded, relevant_only, semantic)
        picked = _choose(store, sources, limits, strategy)
    block = LineBudget(budget, max_chars, exact=not fast)
    items = [
        Item(each.memory.id, source, each.reason, each.memory)
        for source, each in picked
        if any(block.add(line) for line in _renderings(source, each))
    ]
    order = _reading_order(items)
    block.reorder(order)
    items = [items[place] for place in order]
    # Only what the task called for counts as used, or whatever is always shown would never fade.
    store.touch(item.id for item in items if task and item.source in RELEVANT_ONLY)
    return Context(block.text, items, block.tokens, budget, profile, len(picked) - len(items))


def _reading_order(items: list[Item]) -> list[int]:
    """The places of `items`, with one session's turns together and in the order they were said."""
    first: dict[object, int] = {}
    keys = []
    for place, memory in enumerate(item.memory for item in items):
        group = place if memory.seq is None else memory.session_id
        keys.append((first.setdefault(group, place), memory.created_at, memory.seq))
    return sorted(range(len(items)), key=keys.__getitem__)


def size(text: str, exact: bool) -> int:
    """Tokens in `text`, or else its bytes: no token is shorter than one."""
    if not exact:
        return len(text.encode())
    from rlm_memory.tokens import count_tokens

    return count_tokens(text)


class LineBudget:
    """Collects lines while they fit a budget.

    Each line is counted alone, which is exact: no token spans a line break and the dash after it.
    """

    def __init__(self, budget: int, max_chars: int | None, exact: bool) -> None:
        self._lines: list[str] = []
        self._exact = exact
        self._budget = budget
        self._tokens = size(OPENING, exact) + size(CLOSING, exact)
        self._chars = (math.inf if max_chars is None else max_chars) - _units(OPENING + CLOSING)

    @property
    def text(self) -> str:
        return "".join([OPENING, *self._lines, CLOSING]) if self._lines else ""

    @property
    def tokens(self) -> int:
        return self._tokens if self._lines else 0

    def reorder(self, places: list[int]) -> None:
        self._lines = [self._lines[place] for place in places]

    def add(self, line: str) -> bool:
        """False if the line does not fit."""
        line += "\n"
        chars = _units(line)
        if chars > self._chars or (total := self._tokens + size(line, self._exact)) > self._budget:
            return False
        self._lines.append(line)
        self._tokens, self._chars = total, self._chars - chars
        return True


def _units(text: str) -> int:
    """Characters as the hosts, written in JavaScript, count them: an emoji is two."""
    return len(text.encode("utf-16-le")) // 2


def _choose(
    store: Store, sources: Sources, caps: Profile, strategy: str
) -> list[tuple[str, Candidate]]:
    """Each source's best, without repeats, in the order in which they claim the budget."""
    now, novelty = store.clock(), _Novelty(store, sources.exclude)
    occasion = occasion_of(sources.project, sources.task)
    ranked: list[tuple[float, str, Candidate]] = []
    for place, (source, cap) in enumerate(caps.items()):
        weight = _SOURCE_DISCOUNT**place
        drawn = sources.draw(source)
        best = max((each.worth for each in drawn), default=1.0) or 1.0
        scored = [(_score(c.memory, weight * c.worth / best, strategy, now), c) for c in drawn]
        scored.sort(key=lambda pair: -pair[0])
        new = ((score, each) for score, each in scored if novelty.admits(each.memory))
        # Only now, so that the turn which a withheld note came from does not take its place.
        wanted = (pair for pair in new if not is_withheld(pair[1].memory, occasion))
        ranked += [(score, source, _shown(store, each)) for score, each in islice(wanted, cap)]
    ranked.sort(key=lambda entry: -entry[0])
    return [entry[1:] for entry in ranked]


def _score(memory: Memory, worth: float, strategy: str, now: datetime) -> float:
    age = (now - memory.valid_from) / _HALF_LIFE
    if strategy == "recency":
        return -age
    return worth if strategy == "relevance" else worth * (0.3 + 0.7 * float(0.5 ** max(age, 0)))


class _Novelty:
    """Lets each thing be said once: not in the same words again, nor by the turn it came from."""

    def __init__(self, store: Store, shown: frozenset[str]) -> None:
        self._store = store
        self._ids: set[str] = set()
        self._said = {_words(memory) for memory in store.recall(id=shown)} if shown else set()

    def admits(self, memory: Memory) -> bool:
        words = _words(memory)
        if memory.id in self._ids or words in self._said:
            return False
        self._said.add(words)
        self._ids.update(x.to_id for x in self._store.links(from_id=memory.id, kind=DERIVED_FROM))
        return True


def _words(memory: Memory) -> str:
    text = memory.content[:_HANDOFF_WIDTH]
    return spell(text) or text


def _shown(store: Store, candidate: Candidate) -> Candidate:
    """On the user's clock, and with a warning if it is on one side of an open conflict."""
    id = candidate.memory.id
    others = [link.to_id for link in store.links(from_id=id, kind=CONFLICTS_WITH)]
    others += [link.from_id for link in store.links(to_id=id, kind=CONFLICTS_WITH)]
    other = next(filter(store.get, others), None)
    warning = f", may conflict with {other}" if other else ""
    memory = localized(candidate.memory, store.settings.zone)
    return replace(candidate, memory=memory, reason=candidate.reason + warning)


def _renderings(source: str, candidate: Candidate) -> Iterable[str]:
    whole = source == "trigger" or candidate.memory.type in RECORDS
    widths = (_HANDOFF_WIDTH, *_WIDTHS) if whole else _WIDTHS
    return dict.fromkeys(
        quote(candidate.memory, width, candidate.reason, candidate.passage) for width in widths
    )


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)
