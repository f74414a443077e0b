"""Memories as tight text: a heading for each day of a session, then a line for each memory.

    # 2025-03-04 Tue standup
    > mabcdefgh2 Ada: Where is the retreat?
    mabcdefgh3 Bo (updated by mzyxwvuts7): In Tromsø. …We leave on the 9th.

Only code runs on to more lines, each behind a bar, so that no text can pose as another memory.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from rlm_memory.env.records import checked_count
from rlm_memory.errors import InputError
from rlm_memory.text import shorten
from rlm_memory.tokens import count_tokens

CHARS_A_TOKEN = 4
SHORTEST_LINE = 10
"""No line takes fewer tokens, so a budget bounds how many memories need be looked at."""

_MOST_TOKENS, _MOST_AROUND = 200_000, 50
_LONGEST_LABEL, _LONGEST_SESSION, _SESSION_PREFIX = 40, 24, 8
_FEW_HEADINGS = 3


@dataclass(frozen=True)
class Line:
    id: str
    at: datetime
    session_id: str | None
    who: str
    text: str
    marks: tuple[str, ...] = ()
    weak: bool = False
    neighbour: bool = False
    """Shown only because it stands beside a hit."""
    follows: str | None = None
    """The id of the turn just before it, where that is known."""

    @classmethod
    def of(cls, memory: Any, text: str, marks: Sequence[str] = (), **more: Any) -> "Line":
        """`memory` has a memory's fields as attributes, with None for an empty one."""
        who = [memory.speaker or memory.role, None if memory.type == "episode" else memory.type]
        label = shorten(" ".join(filter(None, who)) or memory.type, _LONGEST_LABEL)
        marks = (*["untrusted"] * (not memory.trusted), *marks)
        return cls(memory.id, memory.created_at, memory.session_id, label, text, marks, **more)

    @property
    def group(self) -> tuple[object, str | None]:
        return self.at.date(), self.session_id


@dataclass(frozen=True)
class Room:
    """How much may be printed. Unless it is `exact`, it is estimated, and loads no tokenizer."""

    tokens: int
    exact: bool = True

    @classmethod
    def of(cls, tokens: Any, chars: int = _MOST_TOKENS * CHARS_A_TOKEN) -> "Room":
        """A caller's `tokens`, or if that is None, about `chars` characters."""
        if tokens is None:
            return cls(chars // CHARS_A_TOKEN, exact=False)
        return cls(checked_tokens(tokens))

    def holds(self, text: str) -> bool:
        # `print` adds a line break.
        size = count_tokens(f"{text}\n") if self.exact else len(text) / CHARS_A_TOKEN
        return size <= self.tokens

    def most(self, count: int, page: Callable[[int], str]) -> int:
        """The most items, up to `count`, whose `page` fits."""
        counts = range(1, min(count, self.tokens // SHORTEST_LINE) + 1)
        if len(counts) == count and self.holds(page(count)):
            return count
        return bisect_right(counts, False, key=lambda n: not self.holds(page(n)))

    def refusal(self) -> str:
        return next(filter(self.holds, ["[nothing fits; raise tokens]", "[no room]"]), "")


def checked_tokens(tokens: Any) -> int:
    if not 0 < (count := checked_count("tokens", tokens)) <= _MOST_TOKENS:
        raise InputError(f"tokens must be from 1 to {_MOST_TOKENS:,}, not {count:,}")
    return count


def checked_around(around: Any) -> int:
    if (count := checked_count("around", around or 0)) > _MOST_AROUND:
        raise InputError(f"around must be at most {_MOST_AROUND} turns, not {count:,}")
    return count


def listing(lines: Sequence[Line], footer: str, titles: Mapping[str, str] | None = None) -> str:
    """The lines in the order given. The footer explains each sign that they use."""
    groups = [list(group) for _, group in groupby(lines, lambda line: line.group)]
    sessions_a_day = Counter(day for day, _ in {line.group for line in lines})
    has_windows = any(line.neighbour for line in lines)
    printed = []
    for group in groups:
        # The time of day is worth its tokens where it puts one day's sessions in order.
        timed = len(groups) <= _FEW_HEADINGS or sessions_a_day[group[0].at.date()] > 1
        printed.append(_heading(group[0], timed, titles or {}))
        for before, line in zip([None, *group], group, strict=False):
            printed += ["--"] if has_windows and before and line.follows != before.id else []
            sign = ">" * (has_windows and not line.neighbour) + "~" * line.weak
            marks = f" ({'; '.join(line.marks)})" if line.marks else ""
            text = "\n| ".join(line.text.splitlines())
            printed.append(f"{sign} {line.id} {line.who}{marks}: {text}".lstrip())
    signs = ["> is a hit"] * has_windows + ["~ is weak"] * any(line.weak for line in lines)
    return "\n".join([*printed, f"[{'; '.join([footer, *signs])}]"])


def _heading(line: Line, timed: bool, titles: Mapping[str, str]) -> str:
    # The weekday is what makes "last Friday" answerable.
    when = f"{line.at:%Y-%m-%d %a}" + f" {line.at:%H:%M}".removesuffix(" 00:00") * timed
    session = line.session_id or ""
    title = f": {titles[session]}" if session in titles else ""
    if len(session) > _LONGEST_SESSION:  # A UUID takes as many tokens as a sentence.
        session = f"{session[:_SESSION_PREFIX]}…"
    return f"# {when} {shorten(session, _LONGEST_SESSION)}".rstrip() + title
