"""What the rest of a run is likely to use, worked out before any call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlm_memory import Budget, Usage
from rlm_memory.evals.longcontext.folder import RunFolder
from rlm_memory.evals.longcontext.methods.base import Method, calls_to
from rlm_memory.evals.longcontext.plan import Planned
from rlm_memory.evals.longcontext.report.table import dollars, markdown
from rlm_memory.subcalls.endpoints import Endpoint

_JUDGE_SENT, _JUDGE_RECEIVED = 500, 100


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
    questions: Sequence[Planned],
    methods: Mapping[str, Method],
    judge: Endpoint | None,
    folder: RunFolder,
    each_question: Budget,
) -> Estimate:
    parts, warnings, answers, judge_calls = {}, [], 0, 0
    for name, method in methods.items():
        needs = []
        for question in questions:
            result = folder.results.get((name, question.id))
            if result is None or result.mark(judge.name if judge else None) is None:
                answers += 1
                judge_calls += question.judge_calls
            if result is None or result.score is None:
                needs.append(method.forecast(question.tokens))
        parts[name] = sum(needs, Usage())
        warnings += _too_tight(name, needs, each_question)
    if judge:
        parts["judge"] = calls_to(judge, judge_calls, _JUDGE_SENT, _JUDGE_RECEIVED)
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
