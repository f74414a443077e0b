"""What a loop's model is sent: its instructions, the shape of the data, and the turns so far.

Compaction needs no model: what the loop worked out is in its variables, so old turns shrink to a
few lines each and then go. That costs no budget, cannot fail, and invents nothing.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from rlm_memory.models import Message
from rlm_memory.repl.reference import Name
from rlm_memory.subcalls.ledger import Allowance
from rlm_memory.subcalls.schema import Schema
from rlm_memory.subcalls.text import clip, prompt, tagged
from rlm_memory.tokens import count_tokens

_EARLIER_QUESTIONS = 5
_NOTE_CHARACTERS = 320


def system_prompt(names: Sequence[Name], output_chars: int) -> str:
    offered = {name.name for name in names}
    advice = {"advice_memory": "memories", "advice_calls": "llm_query"}
    lines = []
    for group, members in groupby(names, lambda name: name.group):
        lines += [f"{group}:", *(f"- {name.signature}: {name.summary}" for name in members)]
    return prompt(
        "root",
        example="memories.tail(3)" if "memories" in offered else "str(context)[:500]",
        names="\n".join(lines),
        output_chars=f"{output_chars:,}",
        advice="\n".join(prompt(file) for file, needed in advice.items() if needed in offered),
    )


def opening(today: date, description: str, earlier: Sequence[tuple[str, str]], task: str) -> str:
    parts = [f"Today is {today:%A %Y-%m-%d}. The REPL holds:\n{description}"]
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

    def note(self, characters: int = _NOTE_CHARACTERS) -> str:
        return (
            f"Turn {self.number}:\n{clip(self.reply, characters)}\n{clip(self.outcome, characters)}"
        )


class TurnHistory:
    def __init__(self, system: str, opening: str, limit: int, describe: Callable[[], str]) -> None:
        self._system = system
        self._opening = opening
        self._limit = limit
        self._describe = describe
        self._turns: list[_Turn] = []
        self._notes: list[str] = []
        self._summary = ""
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

    def messages(self) -> list[Message]:
        messages = [
            {"role": "system", "content": self._system},
            {"role": "user", "content": self._opening + self._summary},
        ]
        for turn in self._turns:
            messages.append({"role": "assistant", "content": turn.reply})
            messages.append({"role": "user", "content": turn.outcome})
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
        earlier = tagged("earlier_turns", "\n".join(self._notes))
        self._summary = (
            f"\n\nYour first {self._count - len(self._turns)} turns were shortened or dropped.\n"
            f"{earlier}\nThe REPL now holds:\n{self._describe()}"
        )
