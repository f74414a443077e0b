"""The types, tags and links with which the lifecycle marks ordinary memories."""

from rlm_memory.env.records import is_turn
from rlm_memory.memory import Memory

HANDOFF, CHECKPOINT, REFLECTION = "handoff", "checkpoint", "reflection"
RECORDS = (HANDOFF, CHECKPOINT, REFLECTION)
"""Accounts of a moment. Like turns, they are never merged, summarised or contradicted."""

OBSERVATION, PROMOTED, SUMMARY = "observation", "promoted", "summary"

STATED, RULE = "stated", "rule"
"""Tags of a preference that was found in a user's turn, and of one that is an instruction."""

FUNCTION = "function"
"""The type of a function that a cell saved, under the key `function:NAME`."""

OBSERVED = "observed"
"""An observation's day, in its metadata, so that a write never merges two days' sightings."""

CLAIM = "claim"
"""In the metadata of a note that merges two in conflict, the side that holds."""

CONFLICTS_WITH, COMPATIBLE_WITH, REPEATS = "conflicts_with", "compatible_with", "repeats"

_CLOSED = ("done", "completed", "cancelled", "canceled", "archived")


def is_aggregated(type: str, tags: list[str]) -> bool:
    return type == REFLECTION or PROMOTED in tags or SUMMARY in tags


def is_comparable(note: Memory) -> bool:
    """Whether it can contradict another memory, or be contradicted."""
    return note.trusted and not is_turn(note) and note.type not in (*RECORDS, FUNCTION)


def is_open(commitment: Memory) -> bool:
    return str(commitment.metadata.get("status")).lower() not in _CLOSED


def setting_of(note: Memory) -> tuple[str | None, ...]:
    """Notes are merged only with those of the same project, pool and speaker."""
    return note.project, note.pool, note.speaker


def may_conflict(one: Memory, other: Memory) -> bool:
    """Two pools keep their notes apart, but a note in no pool may contradict any."""
    apart = one.pool is not None and other.pool not in (one.pool, None)
    return (one.project, one.speaker) == (other.project, other.speaker) and not apart
