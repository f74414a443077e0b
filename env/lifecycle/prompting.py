"""The prompts in `prompts/`, notes as a model is shown them, and reading its numbered answers."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template

from rlm_memory.memory import Memory

LONGEST_NOTE = 2000
"""Characters. A longer note is a document, which no model is asked to judge or replace."""


_PROMPTS = Path(__file__).with_name("prompts")


def render(prompt: str, **slots: object) -> str:
    return Template((_PROMPTS / f"{prompt}.md").read_text("utf-8")).substitute(slots)


def dated(note: Memory) -> str:
    """In quotes, so that a note cannot forge a row of its own."""
    text = json.dumps(note.content[:LONGEST_NOTE], ensure_ascii=False)
    return f"{note.valid_from:%Y-%m-%d} {text}"


def numbered(rows: Iterable[str]) -> str:
    return "\n".join(f"{number}. {row}" for number, row in enumerate(rows, 1))


def answers(reply: str, pattern: str) -> dict[int, str]:
    """What follows each row's number, by the row's index."""
    found = re.findall(rf"^\W*(\d{{1,4}})[^\w\n]+?({pattern})\b", reply.lower(), re.MULTILINE)
    return {int(number) - 1: answer for number, answer in found}
