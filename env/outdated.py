"""Turns that a correction has overtaken: a note that came from them was changed or forgotten.

This is worked out from links and versions at each read, so an undo or a restore takes it back.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from rlm_memory.env.filters import Filters
from rlm_memory.env.kinds import CLAIM, FUNCTION, RECORDS, REPEATS
from rlm_memory.env.records import is_turn
from rlm_memory.env.sql import changes, links, memories, outdated, versions
from rlm_memory.env.sql.database import Connection
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY, Hit, Memory

Row = TypeVar("Row", bound=Memory)


class Correction(NamedTuple):
    """`id` is the note that holds in the turn's place, or else the one that was forgotten."""

    id: str
    forgotten: bool

    def __str__(self) -> str:
        return (
            f"retracted: {self.id} was forgotten" if self.forgotten else f"corrected by {self.id}"
        )


def corrections(connection: Connection, user: str, rows: Iterable[Memory]) -> dict[str, Correction]:
    """By id, for those of `rows` that are overtaken turns."""
    turns = {row.id: row for row in rows if is_turn(row)}
    found: dict[str, Correction] = {}
    for turn_id, note_id, linked in (
        outdated.changed_notes(connection, user, turns) if turns else []
    ):
        fate = _fate(connection, turns[turn_id], note_id, linked)
        if fate and not (fate.forgotten and turn_id in found):
            found[turn_id] = fate
    return found


def correction_marks(connection: Connection, user: str, ids: Collection[str]) -> dict[str, str]:
    """By id, the mark of each of `ids` that is overtaken. Only those that may be are read."""
    suspects = {turn_id for turn_id, _, _ in outdated.changed_notes(connection, user, ids)}
    rows = memories.by_ids(connection, user, suspects).values() if suspects else []
    return {id: str(each) for id, each in corrections(connection, user, rows).items()}


def uncorrected(connection: Connection, user: str, rows: Sequence[Row]) -> list[Row]:
    overtaken = corrections(connection, user, rows)
    return [row for row in rows if row.id not in overtaken]


def corrections_first(
    connection: Connection, filters: Filters, hits: list[Hit], top_k: int
) -> list[Hit]:
    """Mark each overtaken turn, and put its correction ahead of it if that passes the filters.

    A turn whose note was forgotten goes to the end of the best `top_k`.
    """
    if not (overtaken := corrections(connection, filters.user_id, hits)):
        return hits
    allowed = filters.choices.get("id")
    ids = tuple(each.id for each in overtaken.values() if allowed is None or each.id in allowed)
    wanted = replace(filters, choices={**filters.choices, "id": ids})
    notes = {note.id: note for note in memories.select(connection, wanted)}
    own = {hit.id: hit for hit in hits}
    placed: dict[str, Hit] = {}
    for hit in hits:
        correction = overtaken.get(hit.id)
        if correction and correction.id in notes:
            note = own.get(correction.id) or notes[correction.id]
            placed.setdefault(note.id, _in_place_of(hit, note))
        placed.setdefault(
            hit.id, replace(hit, marks=(*hit.marks, str(correction))) if correction else hit
        )
    ranked = list(placed.values())
    best = ranked[:top_k]
    retracted = {id for id, each in overtaken.items() if each.forgotten}
    sunk = [replace(hit, score=best[-1].score) for hit in best if hit.id in retracted]
    return [*(hit for hit in best if hit.id not in retracted), *sunk, *ranked[top_k:]]


def _in_place_of(turn: Hit, note: Memory) -> Hit:
    """A correction answers whatever the turn would have, even with none of the query's words."""
    hit = note if isinstance(note, Hit) else Hit(**vars(note), score=0)
    gain = {"correction": turn.score - hit.score} if turn.explanation else {}
    return replace(
        hit,
        score=turn.score,
        explanation={**hit.explanation, **gain},
        relevance=max(hit.relevance, turn.relevance),
        similarity=turn.similarity and max(turn.similarity, hit.similarity or 0),
    )


def _fate(connection: Connection, turn: Memory, id: str, linked: int) -> Correction | None:
    """Follow a note through what superseded it, to the one that stands or was forgotten."""
    user, corrected, seen = turn.user_id, False, set()
    while id not in seen and (history := versions.history(connection, user, id)):
        seen.add(id)
        note, change = history[-1]
        if is_turn(note) or note.type in (*RECORDS, FUNCTION):
            return None
        sources = _linked(connection, user, id, DERIVED_FROM)
        if note.status == "forgotten":
            meant = _was_meant(connection, user, change, sources)
            return Correction(id, forgotten=True) if meant or corrected else None
        # "I moved from Oslo to Graz" is the source of the correction too.
        corrected &= turn.id not in sources
        corrected |= _as_derived(history, turn, linked).content != note.content
        successors = _linked(connection, user, id, SUPERSEDED_BY)
        if note.status == "current" or not successors:
            return Correction(id, forgotten=False) if corrected else None
        corrected |= not _restates(connection, successors[0], note)
        id = successors[0]
    return None


def _as_derived(history: list[tuple[Memory, int]], turn: Memory, linked: int) -> Memory:
    """The version that the turn gave rise to. An import writes all versions in one change."""
    made = (m for m, change in history if change == linked and m.updated_at >= turn.recorded_at)
    before = [m for m, change in history if change <= linked] or [history[0][0]]
    return next(made, before[-1])


def _restates(connection: Connection, id: str, old: Memory) -> bool:
    """Whether the successor is a duplicate or a summary, and so corrects nothing."""
    if old.id in _linked(connection, old.user_id, id, REPEATS):
        return True
    if old.id not in _linked(connection, old.user_id, id, DERIVED_FROM):
        return False
    # A note that merges two sides of a conflict names the side that won.
    claim = memories.by_ids(connection, old.user_id, [id])[id].metadata.get(CLAIM)
    return claim in (None, old.metadata.get(CLAIM, old.content))


def _was_meant(connection: Connection, user: str, change: int, sources: list[str]) -> bool:
    """Not if the note only went with an undone extraction, or with another of its sources."""
    gone = memories.by_ids(connection, user, sources).values()
    undone = changes.action_of(connection, change) == "undo"
    return not undone and all(each.status != "forgotten" for each in gone)


def _linked(connection: Connection, user: str, id: str, kind: str) -> list[str]:
    return [link.to_id for link in links.select(connection, user, from_id=id, kind=kind)]
