"""Which questions a run asks, and what it is likely to use. No model is called."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlm_memory import Budget, Usage
from rlm_memory.errors import InputError, suggest
from rlm_memory.evals.figures import dollars, markdown
from rlm_memory.evals.longcontext.calls import MethodSetup, calls_to
from rlm_memory.evals.longcontext.folder import RunFolder
from rlm_memory.evals.longcontext.judge import calls_for
from rlm_memory.evals.longcontext.methods import Method
from rlm_memory.evals.tasks.task import Task

_JUDGE_SENT, _JUDGE_RECEIVED = 500, 100


@dataclass(frozen=True)
class PlannedQuestion:
    id: str
    case: str
    category: str
    tokens: int
    judge_calls: int


def plan(
    task: Task, seed: int, limit: int | None = None, categories: Collection[str] = ()
) -> list[PlannedQuestion]:
    """Reads the whole task, so that a bad row is found before anything is spent.

    `limit` takes a seeded sample, and a larger one holds all of a smaller.
    """
    found: dict[str, PlannedQuestion] = {}
    for case in task.cases():
        for item in case.items:
            if item.id in found:
                raise InputError(f"two questions have the id {item.id!r:.80}")
            tokens = case.context.tokens
            found[item.id] = PlannedQuestion(
                item.id, case.name, item.category, tokens, calls_for(item)
            )
    if not found:
        raise InputError("there are no questions to ask: the file is empty, or none was chosen")
    known = {each.category for each in found.values()}
    for name in categories:
        if name not in known:
            raise InputError(f"no question has the category {name!r}. {suggest(name, known)}")
    chosen = [each for each in found.values() if not categories or each.category in categories]
    drawn = sorted(chosen, key=lambda each: hashlib.sha256(f"{seed} {each.id}".encode()).digest())
    kept = set(drawn[:limit])
    return [each for each in chosen if each in kept]


@dataclass(frozen=True)
class Estimate:
    answers: int
    """How many are still to be made or judged."""
    parts: dict[str, Usage]
    """By method, and for the judge. A part is `estimated` if one of its models has no price."""
    warnings: list[str]

    @property
    def total(self) -> Usage:
        return sum(self.parts.values(), Usage())

    def text(self) -> str:
        rows = [
            [name, f"{part.calls:,}", f"{part.tokens:,}", dollars(_cost(part))]
            for name, part in {**self.parts, "in all": self.total}.items()
        ]
        title = f"A rough estimate for the {self.answers:,} answers to come, with nothing cached:"
        table = markdown(["Method", "Calls", "Tokens", "Cost"], rows)
        return "\n\n".join([title, table, *self.warnings])

    def to_dict(self) -> dict[str, Any]:
        def figures(part: Usage) -> dict[str, Any]:
            return {"calls": part.calls, "tokens": part.tokens, "cost": _cost(part)}

        parts = {name: figures(part) for name, part in self.parts.items()}
        own = {"answers": self.answers, "parts": parts, "warnings": self.warnings}
        return own | figures(self.total)


def estimate(
    questions: Sequence[PlannedQuestion],
    methods: Mapping[str, Method],
    judge: MethodSetup | None,
    folder: RunFolder,
    each_question: Budget,
) -> Estimate:
    parts, warnings, answers, judge_calls = {}, [], 0, 0
    for name, method in methods.items():
        needs = []
        for question in questions:
            result = folder.results.get((name, question.id))
            if result is None or result.mark(judge.model_name if judge else None) is None:
                answers += 1
                judge_calls += question.judge_calls
            if result is None or result.score is None:
                needs.append(method.forecast(question.tokens))
        parts[name] = sum(needs, Usage())
        warnings += _too_tight(name, needs, each_question)
    if judge:
        parts["judge"] = calls_to(judge.endpoints.main, judge_calls, _JUDGE_SENT, _JUDGE_RECEIVED)
    return Estimate(answers, parts, warnings)


def _too_tight(method: str, needs: list[Usage], budget: Budget) -> list[str]:
    short = [
        f"--set budget.max_{name}=none"
        for name in ("calls", "tokens", "cost")
        if (limit := getattr(budget, f"max_{name}")) is not None
        and any(getattr(need, name) > limit for need in needs)
    ]
    advice = f"To lift the limit, add {' '.join(short)}"
    return [f"{method} may use up a question's own budget on the longest. {advice}"] * bool(short)


def _cost(usage: Usage) -> float | None:
    return None if usage.estimated else usage.cost
