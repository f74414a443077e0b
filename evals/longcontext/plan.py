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
_UNITS = ("calls", "tokens", "cost")
_IN_ALL = "in all"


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
    """The high figures, by method and for the judge. One is `estimated` if a model has no price."""
    likely: dict[str, Usage]
    warnings: list[str]

    @property
    def total(self) -> Usage:
        return sum(self.parts.values(), Usage())

    def text(self) -> str:
        rows = [
            [name, *_cells(likely), *_cells(high)] for name, (likely, high) in self._rows().items()
        ]
        title = f"A rough estimate for the {self.answers:,} answers to come, with nothing cached:"
        head = [f"{kind} {unit}" for kind in ("Likely", "High") for unit in _UNITS]
        return "\n\n".join([title, markdown(["Method", *head], rows), *self.warnings])

    def to_dict(self) -> dict[str, Any]:
        parts = {
            name: _figures(high) | {"likely": _figures(likely)}
            for name, (likely, high) in self._rows().items()
        }
        total = parts.pop(_IN_ALL)
        return {"answers": self.answers, "parts": parts, "warnings": self.warnings, **total}

    def _rows(self) -> dict[str, tuple[Usage, Usage]]:
        rows = {name: (self.likely[name], high) for name, high in self.parts.items()}
        return rows | {_IN_ALL: (sum(self.likely.values(), Usage()), self.total)}


def estimate(
    questions: Sequence[PlannedQuestion],
    methods: Mapping[str, Method],
    judge: MethodSetup | None,
    folder: RunFolder,
    each_question: Budget,
    share_to_read: float,
) -> Estimate:
    high, likely, warnings, answers, judge_calls = {}, {}, [], 0, 0
    for name, method in methods.items():
        to_come, finished = [], []
        for question in questions:
            result = folder.results.get((name, question.id))
            if result is None or result.mark(judge.model_name if judge else None) is None:
                answers += 1
                judge_calls += question.judge_calls
            if result is None or result.score is None:
                to_come.append(question.tokens)
            else:
                finished.append((method.forecast(question.tokens, share_to_read), result.usage))
        needs = [method.forecast(tokens) for tokens in to_come]
        guess = sum((method.forecast(tokens, share_to_read) for tokens in to_come), Usage())
        likely[name] = _corrected(guess, finished)
        high[name] = max(sum(needs, Usage()), likely[name], key=lambda usage: usage.tokens)
        warnings += _too_tight(name, needs, each_question)
    if judge:
        marking = calls_to(judge.endpoints.main, judge_calls, _JUDGE_SENT, _JUDGE_RECEIVED)
        high["judge"] = likely["judge"] = marking
    return Estimate(answers, high, likely, warnings)


def _corrected(guess: Usage, finished: Sequence[tuple[Usage, Usage]]) -> Usage:
    """`guess`, scaled by how the finished answers' guesses compare with their uncached usage."""
    guessed, used = (sum((pair[side] for pair in finished), Usage()) for side in (0, 1))
    if not guessed.tokens:
        return guess
    tokens = (used.tokens + used.saved_tokens) / guessed.tokens
    return Usage(
        round(guess.calls * (used.calls + used.cache_hits) / guessed.calls),
        round(guess.input_tokens * tokens),
        round(guess.output_tokens * tokens),
        guess.cost * used.uncached_cost / guessed.cost if guessed.cost else 0.0,
        estimated=guess.estimated,
    )


def _too_tight(method: str, needs: list[Usage], budget: Budget) -> list[str]:
    short = [
        f"--set budget.max_{name}=none"
        for name in _UNITS
        if (limit := getattr(budget, f"max_{name}")) is not None
        and any(getattr(need, name) > limit for need in needs)
    ]
    advice = f"To lift the limit, add {' '.join(short)}"
    return [f"{method} may use up a question's own budget on the longest. {advice}"] * bool(short)


def _cost(usage: Usage) -> float | None:
    return None if usage.estimated else usage.cost


def _figures(usage: Usage) -> dict[str, Any]:
    return {"calls": usage.calls, "tokens": usage.tokens, "cost": _cost(usage)}


def _cells(usage: Usage) -> list[str]:
    return [f"{usage.calls:,}", f"{usage.tokens:,}", dollars(_cost(usage))]
