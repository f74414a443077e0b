"""A task is a stream of cases, and a case is a context with questions about it."""

import math
import re
from abc import ABC, abstractmethod
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from rlm_memory.tokens import count_tokens

K, M = 1024, 1024**2
SHORTEST, LONGEST = K, 100 * M
_UNITS = {"": 1, "K": K, "M": M}
_SAMPLES, _SAMPLE_CHARS = 50, 2000
Record = dict[str, Any]


def parse_length(text: str) -> int:
    """Tokens, as people write them. K is 1,024, as in the published sets."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([KM]?)", text.strip().upper().replace("_", ""))
    tokens = round(float(found[1]) * _UNITS[found[2]]) if found else 0
    if not 1000 <= tokens <= LONGEST:
        raise ArgumentTypeError(f"{text!r:.40} is not a length from 1K to 100M, such as 32K")
    return tokens


def parse_lengths(text: str) -> list[int]:
    return sorted({parse_length(part) for part in text.split(",")})


def nearest_power(tokens: int) -> int:
    """The group in which context of any length is reported."""
    return 1 << round(math.log2(max(tokens, SHORTEST)))


def format_length(tokens: int) -> str:
    for unit in "MK":
        if tokens % _UNITS[unit] == 0:
            return f"{tokens // _UNITS[unit]}{unit}"
    return f"{tokens:,}"


class TaskContext(ABC):
    """What a question is about, in the form that each method needs."""

    @cached_property
    def text(self) -> str:
        """All of it, for a prompt."""
        return self._render()

    @cached_property
    def tokens(self) -> int:
        """Estimated from evenly spaced samples when the text is long."""
        text, step = self.text, len(self.text) // _SAMPLES
        if step <= _SAMPLE_CHARS:
            return count_tokens(text)
        samples = (text[at * step : at * step + _SAMPLE_CHARS] for at in range(_SAMPLES))
        return round(sum(map(count_tokens, samples)) * step / _SAMPLE_CHARS)

    @abstractmethod
    def _render(self) -> str: ...

    @abstractmethod
    def for_repl(self) -> Any:
        """The REPL's `context`, or None if the REPL is to read `memories`."""


class TextContext(TaskContext):
    def __init__(self, text: str | Callable[[], str], tokens: int | None = None) -> None:
        """A function, with its `tokens`, puts off building a text that may never be needed."""
        self._source = text
        if tokens is not None:
            self.tokens = tokens

    def _render(self) -> str:
        return self._source if isinstance(self._source, str) else self._source()

    def for_repl(self) -> str:
        return self.text


class DocumentsContext(TaskContext):
    def __init__(self, documents: Mapping[str, str]) -> None:
        self.documents = documents

    def _render(self) -> str:
        return "\n\n".join(f"[document {name}]\n{text}" for name, text in self.documents.items())

    def for_repl(self) -> Any:
        import pandas as pd

        return pd.DataFrame(list(self.documents.items()), columns=["document", "text"])


class ChatContext(TaskContext):
    def __init__(self, turns: Sequence[Record]) -> None:
        self.turns = [turn for turn in turns if turn["content"].strip()]

    def _render(self) -> str:
        return "\n".join(map(line_of, self.turns))

    def for_repl(self) -> None:
        return None


def line_of(record: Record) -> str:
    """A turn or a passage as a prompt shows it."""
    when = f"[{record['created_at']:%Y-%m-%d %a %H:%M}] " if record.get("created_at") else ""
    who = record.get("speaker") or record.get("source")
    return f"{when}{f'{who}: ' if who else ''}{record['content']}"


Rule = Callable[[str, Any], float]
"""Scores a reply against the gold answer, from 0 to 1, with no model."""

Judging = Literal[
    "reference", "elapsed", "updated", "preference", "unanswerable", "rubric", "order"
]
"""How a judge is to mark a reply."""


@dataclass(frozen=True)
class EvalItem:
    id: str
    """Unique in its task, and the same in every run."""
    question: str
    gold: Any
    rule: Rule
    answer_format: str = ""
    """How to word the answer. Every model is told this, but retrieval does not search for it."""
    category: str = ""
    judging: Judging = "reference"

    @property
    def prompt(self) -> str:
        return f"{self.question}\n\n{self.answer_format}".strip()


@dataclass(frozen=True)
class Case:
    name: str
    """Shared by all questions on the same context, whose scores are not independent."""
    context: TaskContext
    items: Sequence[EvalItem]


@dataclass(frozen=True)
class Task:
    cases: Callable[[], Iterable[Case]]
    """Called once to plan and once to run, so that no data set has to fit in memory."""
    scoring: str
    """The rule in words, for the report."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """All that decides what an item's id stands for. A run resumes only if this is unchanged."""
    needs_judge: bool = False
    """The set's own scoring is a model's, so the rule is only a stand-in."""
    notes: tuple[str, ...] = ()
    share_to_read: float = 0.1
    """A guess, for the estimate: how much of a context needs a model's reading, and not code's."""
