"""Reads several users' memories as one. Each memory's `user_id` says whose it is."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from rlm_memory.env.sql import users
from rlm_memory.env.sql.database import Database, UnwritableError
from rlm_memory.errors import InputError
from rlm_memory.home import user_hash, user_path
from rlm_memory.memory import Hit, Memory, shared_mark
from rlm_memory.settings import Settings

_MOST_SHARED = 32
_ORDERS: dict[str, Callable[[Memory], Any]] = {
    "newest": lambda memory: -memory.created_at.timestamp(),
    "oldest": lambda memory: memory.created_at,
    "importance": lambda memory: (-memory.importance, -memory.created_at.timestamp()),
}


def checked_owners(name: str, given: object, user: str) -> tuple[str, ...]:
    """The users that `given` names, each once, without `user`."""
    names = [given] if isinstance(given, str) else () if given is None else given
    owners: list[Any] = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(each, str) for each in owners):
        raise InputError(f"{name} must be a list of users' names, not {given!r:.80}")
    if len(owners) > _MOST_SHARED:
        raise InputError(f"{name} may name {_MOST_SHARED} users at most, not {len(owners)}")
    return tuple(each for each in dict.fromkeys(owners) if each != user)


def note_reader(db: Database, user: str, owners: Iterable[str]) -> None:
    """Record that the user's cached replies and trajectories may come to quote these owners."""
    reader = user_hash(user)
    for owner in map(user_hash, owners):
        with db.reading() as connection:
            known = users.is_reader(connection, owner, reader)
        if not known:
            with suppress(UnwritableError), db.writing() as connection:
                users.add_reader(connection, owner, reader)


def folders_to_purge(db: Database, settings: Settings, owner: str) -> list[Path]:
    """That of the user with this hash, and those in which their readers may have quoted them."""
    own = user_path(settings).with_name(owner)
    with db.reading() as connection:
        readers = map(own.with_name, users.readers(connection, owner))
    return [own, *(each / name for each in readers for name in ("call-cache", "trajectories"))]


def merged(lists: Sequence[list[Memory]], order: str, limit: int | None) -> list[Memory]:
    """Lists that are each in `order`, as one."""
    if len(lists) == 1:
        return lists[0]
    return sorted(chain(*lists), key=_ORDERS[order])[:limit]


def owner_marks(memory: Memory, reader: str) -> tuple[str, ...]:
    return () if memory.user_id == reader else (shared_mark(memory.user_id),)


def merged_hits(lists: Sequence[list[Hit]], count: int, reader: str) -> list[Hit]:
    """The best of several owners' hits. Among equals, the earlier list's come first.

    A score is relative to its owner's best match, however poor that is. So each list is scaled
    until its top score stands to the others' as its best relevance does.
    """
    found = [_marked(hits, reader) for hits in lists if hits]
    if len(found) <= 1:
        return found[0] if found else []
    tops = [(max(h.score for h in hits), max(h.relevance for h in hits)) for hits in found]
    score, relevance = max(tops, key=lambda top: top[1])
    scaled = [
        _scaled(hit, score / own_score * (own_relevance / relevance if relevance else 1))
        for hits, (own_score, own_relevance) in zip(found, tops, strict=True)
        for hit in hits
    ]
    return sorted(scaled, key=lambda hit: -round(hit.score, 9))[:count]


def _marked(hits: list[Hit], reader: str) -> list[Hit]:
    marks = owner_marks(hits[0], reader)
    return [replace(hit, marks=(*marks, *hit.marks)) for hit in hits] if marks else hits


def _scaled(hit: Hit, factor: float) -> Hit:
    parts = {signal: part * factor for signal, part in hit.explanation.items()}
    return replace(hit, score=hit.score * factor, explanation=parts)
