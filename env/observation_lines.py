"""The line form of an observation, as ClawVault writes it: `- [decision|c=0.9|i=0.85] text`."""

import re
from dataclasses import dataclass
from datetime import time

TYPE_ALIASES = dict.fromkeys(("task", "todo", "commitment-unresolved"), "commitment")
"""From the types that ClawVault writes to ours."""

_SCORE = r"(0(?:\.\d+)?|1(?:\.0+)?|\.\d+)"
_BULLET = r"\s*(?:[-*]\s*)?"
_SCORED = re.compile(
    rf"{_BULLET}\[\s*([^\W\d][\w-]*)\s*\|\s*c={_SCORE}\s*\|\s*i={_SCORE}\s*\]\s*(\S.*)",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)\s+(\S.*)")
# Older vaults mark a line with a coloured circle, which stands for a confidence and an importance.
_CIRCLES = {"🔴": (0.9, 0.9), "🟡": (0.8, 0.6), "🟢": (0.7, 0.2)}
_CIRCLED = re.compile(rf"{_BULLET}([{''.join(_CIRCLES)}])\s*(\S.*)")
_TELLING_WORDS = {
    "decision": re.compile(r"\b(decid|decision|chose|switch(ed|ing) to)", re.IGNORECASE),
    "preference": re.compile(r"\b(prefer|likes\b|dislike)", re.IGNORECASE),
    "commitment": re.compile(r"\b(promis|commit(ted|ment)|deadline|todo\b)", re.IGNORECASE),
    "lesson": re.compile(r"\b(lesson|learn(ed|t)\b)", re.IGNORECASE),
}


@dataclass(frozen=True)
class ObservationLine:
    type: str
    confidence: float
    importance: float
    text: str
    clock: time | None = None
    """The time of day that may stand before the text."""


def parse_line(line: str) -> ObservationLine | None:
    """The observation on `line`, with its type in lower case, or None if there is none."""
    found = _SCORED.fullmatch(line.rstrip())
    if not found:
        return None
    return _observation(found[1].lower(), float(found[2]), float(found[3]), found[4])


def parse_circled_line(line: str) -> ObservationLine | None:
    """The older form, `🔴 text`. It names no type, so one is guessed from the words."""
    found = _CIRCLED.fullmatch(line.rstrip())
    if not found:
        return None
    kinds = (kind for kind, words in _TELLING_WORDS.items() if words.search(found[2]))
    return _observation(next(kinds, "fact"), *_CIRCLES[found[1]], found[2])


def parse_lines(text: str) -> list[ObservationLine]:
    """Every observation in `text`. Other lines are passed over."""
    return [found for line in text.split("\n") if (found := parse_line(line))]


def format_line(line: ObservationLine) -> str:
    """One line, whatever the text holds, so that stored text cannot forge a second one."""
    clock = f"{line.clock:%H:%M} " if line.clock else ""
    scores = f"c={round(line.confidence, 3):g}|i={round(line.importance, 3):g}"
    return f"- [{line.type}|{scores}] {clock}{' '.join(line.text.split())}"


def _observation(kind: str, confidence: float, importance: float, text: str) -> ObservationLine:
    if timed := _CLOCK.fullmatch(text):
        clock = time(int(timed[1]), int(timed[2]))
        return ObservationLine(kind, confidence, importance, timed[3], clock)
    return ObservationLine(kind, confidence, importance, text)
