"""Marking by a model. The standards are each set's own, in our words."""

import itertools
import json
import math
import re
from collections.abc import Callable, Sequence
from statistics import fmean

from rlm_memory.evals.longcontext.calls import fill, tagged
from rlm_memory.evals.tasks.task import EvalItem
from rlm_memory.text import clip

Ask = Callable[[str, Callable[[str], bool]], str]
"""A model's reply to a prompt, asked for again while the second argument refuses it."""

_LONGEST_REPLY = 24_000
_MOST_LINES = 100


def judge(item: EvalItem, reply: str, ask: Ask) -> float:
    if not reply.strip():
        return 0.0
    reply = clip(reply, _LONGEST_REPLY)
    if item.judging == "order":
        return _order(item.gold, reply, ask)
    shown = {"question": tagged("question", item.question), "reply": tagged("reply", reply)}
    if item.judging == "rubric":
        prompts = (fill("judge_rubric", gold=tagged("expected", c), **shown) for c in item.gold)
        return fmean(_mark(ask, each, {"1": 1, "1.0": 1, "0.5": 0.5, "0": 0}) for each in prompts)
    gold = "\nor\n".join(map(str, item.gold)) if isinstance(item.gold, list) else str(item.gold)
    standard = fill(f"standard_{item.judging}")
    prompt = fill("judge_verdict", gold=tagged("expected", gold), standard=standard, **shown)
    return _mark(ask, prompt, {"CORRECT": 1, "INCORRECT": 0})


def calls_for(item: EvalItem) -> int:
    return len(item.gold) if item.judging == "rubric" else 1


def order_score(events: int, matches: Sequence[int]) -> float:
    """BEAM's: Kendall's tau-b between the two orders, moved into 0 to 1.

    `matches` gives the event, from 1, that each line describes. Whatever one order lacks is tied
    for last place in it.
    """
    said: list[int] = []
    for line, event in enumerate(matches, 1):
        said.append(event if 1 <= event <= events and event not in said else -line)
    wanted = list(range(1, events + 1))
    everything = list(dict.fromkeys(wanted + said))
    first, second = (_signs(order, everything) for order in (wanted, said))
    spread = math.sqrt(sum(map(abs, first)) * sum(map(abs, second)))
    if not spread:
        return float(said == wanted)
    return (sum(a * b for a, b in zip(first, second, strict=True)) / spread + 1) / 2


def _signs(order: list[int], everything: list[int]) -> list[int]:
    ranks = [order.index(each) if each in order else len(everything) for each in everything]
    return [(a > b) - (a < b) for a, b in itertools.combinations(ranks, 2)]


def _mark(ask: Ask, prompt: str, marks: dict[str, float]) -> float:
    def last_word(text: str) -> str:
        line = text.strip().rpartition("\n")[2].rpartition(":")[2]
        return line.strip(" *`\"'").rstrip(".*").upper()

    return float(marks[last_word(ask(prompt, lambda text: last_word(text) in marks))])


def _order(events: Sequence[str], reply: str, ask: Ask) -> float:
    lines = [line for line in reply.splitlines() if line.strip()][:_MOST_LINES]

    def matches(text: str) -> list[int]:
        lists = re.findall(r"\[\s*(?:0|[1-9]\d{0,3})(?:\s*,\s*(?:0|[1-9]\d{0,3}))*\s*\]", text)
        return list(json.loads(lists[-1])) if lists else []

    gold, said = tagged("expected", _numbered(events)), tagged("reply", _numbered(lines))
    prompt = fill("judge_order", gold=gold, reply=said, count=len(lines))
    verdict = ask(prompt, lambda text: len(matches(text)) == len(lines))
    return order_score(len(events), matches(verdict))


def _numbered(lines: Sequence[str]) -> str:
    return "\n".join(f"{number}: {line}" for number, line in enumerate(lines, 1))
