"""Decides which of a search's hits are worth a place in an agent's window."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlm_memory.env.search.query import STOP_WORDS
from rlm_memory.env.terms import spell
from rlm_memory.memory import TURN_TYPES, Hit

_RELATED = 0.3
_EXAMINED = 8
_LONGEST = 4000  # Characters read of a prompt or a passage.
_SHORT = 8  # Topic words. A longer prompt shares a few with anything.
_TERSE = 5
_CROWD = 8  # A word that this many hits hold singles none of them out.
# What the tenth hit's cosine says of chance in this store: at most, and if there is no tenth.
_TENTH, _MOST_CHANCE, _USUAL_CHANCE = 9, 0.4, 0.15
_PERSONAL = re.compile(
    r"\b(my|mine|our|ours|we|us|again|still|remind|remember|i['’](ve|m)"
    r"|(?<!how )(am|do|did|was|should) i)\b",
    re.IGNORECASE,
)
_GENERAL = re.compile(
    r"\s*(what(['’]s| is| are| does)|who|how (do|does|is|are)|why (do|is)"
    r"|wh(ere|en) (was|were|do|did)|explain|describe|show me how)\b",
    re.IGNORECASE,
)
_POINTING = re.compile(
    r"\b(this|these|that|those|here|it)\b(?! (morning|evening|week|month|year))", re.IGNORECASE
)
_FIRST_PERSON = re.compile(r"\b(i|my|we|our)\b", re.IGNORECASE)
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+|\b\w{0,40}(?:\d\w\w|_)\w*")


class _Weights(NamedTuple):
    """Log-odds that a hit is relevant: adjusted from a logistic fit, see docs/capture.md."""

    base: float
    closeness: float
    """Its cosine with the prompt, or by keyword, how much of the prompt it covers."""
    chance: float
    """The cosine that this store reaches anyway."""
    shared: float
    """It has a subject word of the prompt's. `several` is for two, and `name` for a name."""
    several: float
    name: float
    crowd: float
    """How many hits hold even the rarest of the shared words."""
    personal: float
    """The prompt speaks of the user's own affairs."""
    general: float
    """It does not, and asks as one asks an encyclopedia."""
    pointing: float
    """It points at something that the agent can already see."""
    rank: float
    length: float


_BY_MEANING = _Weights(-4.2, 10.5, -3.7, 3.6, 0.1, 1.3, -1.9, 0.6, -2.2, -0.9, -1.3, -1.8)
_BY_KEYWORD = _Weights(0.0, 1.4, 0.0, 0.5, 1.3, 1.7, -1.6, 0.5, -1.7, -1.1, -1.2, -2.7)


def admitted(task: str, hits: Sequence[Hit], *, strict: bool) -> list[Hit]:
    """`strict` is for injection that nobody asked for, where a wrong memory costs more."""
    if not strict:
        return [
            hit for rank, hit in enumerate(hits) if hit.relevance >= _RELATED / (1 + (rank < 3))
        ]
    prompt = _Prompt(task, hits)
    if not prompt.topics:
        return []
    telling = (hit for hit in hits if prompt.could_learn_from(hit))
    ranked = zip(range(_EXAMINED), telling, strict=False)
    return [hit for rank, hit in ranked if prompt.odds(hit, rank) >= 0]


class _Prompt:
    def __init__(self, text: str, hits: Sequence[Hit]) -> None:
        if len(text) > _LONGEST:
            text = f"{text[: _LONGEST // 2]} {text[-_LONGEST // 2 :]}"
        self._words = topics(text)
        # People address each other by name in turns about anything at all.
        self.topics = self._words - topics(" ".join({hit.speaker or "" for hit in hits}))
        self._names = topics(" ".join(_NAME.findall(text)))
        self._personal = bool(_PERSONAL.search(text))
        names_a_speaker = bool(self._names & (self._words - self.topics))
        self._general = bool(_GENERAL.match(text)) and not (self._personal or names_a_speaker)
        self._pointing = bool(_POINTING.search(text))
        self._asks = _is_question(text)
        self._holders = Counter(word for hit in hits for word in self.topics & topics(hit.passage))
        cosines = sorted((hit.similarity or 0 for hit in hits), reverse=True)
        self._chance = min(cosines[_TENTH], _MOST_CHANCE) if cosines[_TENTH:] else _USUAL_CHANCE

    def could_learn_from(self, hit: Hit) -> bool:
        """The best match for a request is often the last time that it was made."""
        if hit.type not in TURN_TYPES:
            return True
        own = topics(hit.passage)
        new = len(own - self._words)
        if _is_question(hit.passage):
            return new >= 2
        # Orders and reports of work are terse: "sort by date", "I added the docstring".
        about_the_user = hit.role != "assistant" and _FIRST_PERSON.search(hit.passage)
        routine = len(own) < _TERSE and not (self._asks or about_the_user)
        return len(own) >= 2 and not routine and (new >= 1 or self._asks)

    def odds(self, hit: Hit, rank: int) -> float:
        shared = self.topics & topics(hit.passage)
        weights = _BY_KEYWORD if hit.similarity is None else _BY_MEANING
        if hit.similarity is None and not shared:
            return -math.inf
        crowd = min((self._holders[word] for word in shared), default=0)
        return (
            weights.base
            + weights.closeness * (hit.relevance if hit.similarity is None else hit.similarity)
            + weights.chance * self._chance
            + weights.shared * bool(shared)
            + weights.several * (len(shared) >= 2)
            + weights.name * bool(shared & self._names)
            + weights.crowd * math.log(1 + min(crowd, _CROWD))
            + weights.personal * self._personal
            + weights.general * self._general
            + weights.pointing * self._pointing
            + weights.rank * math.log(1 + rank)
            + weights.length * math.log(min(4, max(1, len(self.topics) / _SHORT)))
        )


def _is_question(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def topics(text: str) -> set[str]:
    return set(spell(text[: _LONGEST + 1]).split()) - _everyday()


@cache
def _everyday() -> frozenset[str]:
    """Words that say nothing of a subject, however rare they are in a small store."""
    listed = Path(__file__).with_name("everyday.txt").read_text(encoding="utf-8")
    return frozenset(spell(" ".join([listed, *STOP_WORDS])).split())
