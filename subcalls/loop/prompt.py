"""What a loop's model is sent: its instructions, the shape of the data, and the turns so far.

Compaction needs no model: what the loop worked out is in its variables, so old turns shrink to a
few lines each and then go. That costs no budget, cannot fail, and invents nothing.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import groupby

from rlm_memory.models import Message
from rlm_memory.repl.reference import USER_FUNCTIONS, Name
from rlm_memory.subcalls.ledger import Allowance
from rlm_memory.subcalls.schema import Schema
from rlm_memory.subcalls.text import prompt, tagged, without_particulars
from rlm_memory.text import clip
from rlm_memory.tokens import count_tokens

_ADVICE = {"advice_memory": "memories", "advice_calls": "llm_query"}
_EXPLAINED_IN_PROSE = ("context", "FINAL", "FINAL_VAR", "answer")
_LONGEST_DOC = 1500
# Shorthands, and what a question seldom needs. Every turn pays for each line of the prompt.
_LEFT_TO_HELP = (
    "memory_recall_recent",
    "memory_recall_by_type",
    "links",
    "changes",
    "save_function",
)
_EARLIER_QUESTIONS = 5
_NOTE_CHARACTERS = 320


def system_prompt(
    names: Sequence[Name],
    output_chars: int,
    *,
    has_context: bool,
    models: Sequence[str],
    instructions: str,
) -> str:
    """Only what applies to this run is listed. `help()` has the rest."""
    offered = {name.name for name in names}
    left_out = {*_EXPLAINED_IN_PROSE, *_LEFT_TO_HELP}
    left_out |= set() if has_context else {"read_lines"}
    left_out |= set() if "memories" in offered else {"keep"}
    lines = []
    for group, members in groupby((n for n in names if n.name not in left_out), lambda n: n.group):
        lines += [f"{group}:", *(_entry(name, offered, len(models)) for name in members)]
    advice = [prompt(file) for file, needed in _ADVICE.items() if needed in offered]
    if len(models) > 1 and "llm_query" in offered:
        advice.append(f"- `model` may be {' or '.join(map(repr, models))}. Usually leave it out.")
    example = "len(context)" if has_context else "6 * 7"
    return prompt(
        "root",
        example="memories.tail(3)" if "memories" in offered else f"print({example})",
        names="\n".join(lines),
        output_chars=f"{output_chars:,}",
        advice="\n".join(advice),
        instructions=instructions and "\n" + prompt("instructions", instructions=instructions),
    )


def _entry(name: Name, offered: set[str], models: int) -> str:
    if name.group == USER_FUNCTIONS:
        return f"- {name.signature}: {clip(name.doc, _LONGEST_DOC)}".removesuffix(": ")
    signature = name.signature
    if models == 1:  # What follows the hidden parameter can then be given only by name.
        signature = signature.replace("model=None, ", "*, ").replace(", model=None", "")
    if "memories" not in offered:
        signature = signature.replace(", **filters", "")
    return f"- {signature}: {name.summary}"


def opening(
    today: date, description: str, sample: str, earlier: Sequence[tuple[str, str]], task: str
) -> str:
    parts = [f"Today is {today:%A %Y-%m-%d}. The REPL holds:\n{description or 'no data'}"]
    if sample:
        parts.append(f"A sample of `context`, as data:\n{tagged('sample', sample)}")
    for asked, answered in earlier[-_EARLIER_QUESTIONS:]:
        parts.append(f"Earlier question: {clip(asked, 500)}\nYour answer: {clip(answered, 1000)}")
    return "\n\n".join([*parts, task])


def task(question: str, schema: Schema | None) -> str:
    if schema is None:
        return f"Question: {question}"
    return (
        f"The answer must fit this JSON Schema: {json.dumps(schema.json)}\n\nQuestion: {question}"
    )


def what_is_left(room: Allowance, turns: int | None = None) -> str:
    amounts = [
        (math.inf if turns is None else turns, "{:,.0f} turns"),
        (room.calls, "{:,.0f} calls"),
        (room.tokens, "{:,.0f} tokens"),
        (room.cost, "${:.3f}"),
        (room.seconds, "{:,.0f} s"),
    ]
    return ", ".join(form.format(value) for value, form in amounts if math.isfinite(value))


def ending_with(messages: list[Message], text: str) -> list[Message]:
    *rest, last = messages
    return [*rest, last | {"content": f"{last['content']}\n\n{text}"}]


@dataclass(frozen=True)
class _Turn:
    number: int
    reply: str
    outcome: str
    tokens: int
    footer: str = ""

    def note(self, characters: int = _NOTE_CHARACTERS) -> str:
        outcome = without_particulars(self.outcome)
        return f"Turn {self.number}:\n{clip(self.reply, characters)}\n{clip(outcome, characters)}"


class TurnHistory:
    """Between compactions each request extends the last, so that a provider can cache it."""

    def __init__(self, system: str, opening: str, limit: int, describe: Callable[[], str]) -> None:
        self._system = system
        self._opening = opening
        self._limit = limit
        self._describe = describe
        self._turns: list[_Turn] = []
        self._notes: list[str] = []
        self._summary = self._footer = ""
        self._count = 0

    def add(self, reply: str, outcome: str) -> None:
        self._count += 1
        reply = reply.strip() or "(nothing)"  # Some providers refuse an empty message.
        while (tokens := count_tokens(reply) + count_tokens(outcome)) > self._limit * 3 // 4:
            longest = max(len(reply), len(outcome)) * 2 // 3
            reply, outcome = clip(reply, longest), clip(outcome, longest)
            if longest < _NOTE_CHARACTERS:
                break
        self._turns.append(_Turn(self._count, reply, outcome, tokens))
        if self._size() + count_tokens(self._summary) > self._limit:
            self._compact()

    def append_to_last(self, line: str) -> None:
        """Add a line to the message that is about to be sent, and keep it there."""
        if self._turns:
            self._turns[-1] = replace(self._turns[-1], footer=f"\n\n{line}")
        else:
            self._footer = f"\n\n{line}"

    def messages(self) -> list[Message]:
        messages = [
            {"role": "system", "content": self._system},
            {"role": "user", "content": self._opening + self._summary + self._footer},
        ]
        for turn in self._turns:
            messages.append({"role": "assistant", "content": turn.reply})
            messages.append({"role": "user", "content": turn.outcome + turn.footer})
        return messages

    def digest(self, characters: int) -> str:
        """The whole history in about that many characters, favouring the latest turns."""
        notes = [*self._notes, *(turn.note() for turn in self._turns[:-1])]
        notes += [turn.note(max(_NOTE_CHARACTERS, characters // 2)) for turn in self._turns[-1:]]
        return "\n".join(notes)[-characters:] if characters else ""

    def _size(self) -> int:
        return sum(turn.tokens for turn in self._turns)

    def _compact(self) -> None:
        # Down to half at once, so that a provider's prefix cache holds for several turns.
        while len(self._turns) > 1 and self._size() > self._limit // 2:
            self._notes.append(self._turns.pop(0).note())
        while sum(map(count_tokens, self._notes)) > self._limit // 4:
            del self._notes[0]
        self._footer = ""
        earlier = tagged("earlier_turns", "\n".join(self._notes))
        self._summary = (
            f"\n\nYour first {self._count - len(self._turns)} turns were shortened or dropped.\n"
            f"{earlier}\nThe REPL now holds:\n{self._describe()}"
        )
