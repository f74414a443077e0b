"""Importance: its score by rule, its buckets, and its decay."""

import re
from datetime import datetime

from rlm_memory.memory import TURN_TYPES, Memory
from rlm_memory.settings.sections import LifecycleSettings

STRUCTURAL, POTENTIAL = 0.8, 0.4
DAY = 86_400

_BY_TYPE = {
    "decision": 0.8,
    "commitment": 0.8,
    "lesson": 0.7,
    "preference": 0.7,
    "relationship": 0.6,
    "episode": 0.3,
    "tool_result": 0.1,
}
_VITAL = frozenset({"allergic", "allergy", "critical", "emergency"})
_FIRM = frozenset({"always", "never", "must", "important", "deadline"})
_UNSURE = frozenset({"maybe", "perhaps", "might", "possibly", "probably"})
_WORD = re.compile("[a-z]+")
_READ = 160  # Characters. This runs for every imported record.


def rule_score(content: str, type: str) -> float:
    """The type's score, moved by the words of a note that say how much it matters."""
    score = _BY_TYPE.get(type, 0.5)
    if type in TURN_TYPES:
        return score
    words = _WORD.findall(content[:_READ].lower())
    if not _UNSURE.isdisjoint(words):
        return round(score - 0.1, 2)
    if not _VITAL.isdisjoint(words):
        return 0.9
    return score if _FIRM.isdisjoint(words) else max(score, STRUCTURAL)


def bucket(importance: float) -> str:
    if importance >= STRUCTURAL:
        return "structural"
    return "potential" if importance >= POTENTIAL else "contextual"


def decayed(
    importance: float, pinned: bool, idle_days: float, settings: LifecycleSettings
) -> float:
    """What is left of `importance`. It is never stored, so it cannot be applied twice."""
    if pinned or importance >= settings.critical or idle_days <= 0:
        return importance
    return float(importance * settings.decay**idle_days)


def strength(memory: Memory, now: datetime, settings: LifecycleSettings) -> float:
    """A memory's importance, decayed since it was recorded or last used."""
    used = max(memory.recorded_at, memory.last_accessed or memory.recorded_at)
    return decayed(memory.importance, memory.pinned, (now - used).total_seconds() / DAY, settings)
