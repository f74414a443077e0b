"""A run's figures for each method, by length and by category, and the tables that show them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, NamedTuple

from rlm_memory import Usage
from rlm_memory.evals.figures import dollars, markdown, percentile
from rlm_memory.evals.longcontext.calls import DOES_NOT_FIT
from rlm_memory.evals.longcontext.folder import QuestionResult
from rlm_memory.evals.longcontext.plan import PlannedQuestion
from rlm_memory.evals.tasks.task import format_length, nearest_power

_MOST_EXACT_LENGTHS = 12
_Z = 1.959964
PLUMBING = (
    "Plumbing check: the model is a script, so these scores show only that data flows. "
    "They are not accuracy, and its prices are made up."
)


@dataclass(frozen=True)
class ScoreRow:
    """Tokens, cost and time are for one question, over those that fitted. None is not known."""

    method: str
    length: int | None
    category: str | None
    questions: int
    scored: int = 0
    does_not_fit: int = 0
    hit_limit: int = 0
    cached: int = 0
    score: float | None = None
    low: float | None = None
    high: float | None = None
    rule_score: float | None = None
    tokens: float | None = None
    uncached_cost: float | None = None
    median_seconds: float | None = None
    p95_seconds: float | None = None


@dataclass(frozen=True)
class EvalReport:
    task: str
    plumbing: bool
    model: str
    sub_model: str
    judge: str | None
    seed: int
    scoring: str
    rows: list[ScoreRow]
    spent: dict[str, Any] = field(default_factory=dict)
    halted: str | None = None
    errors: dict[str, int] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)
    """What the model gets by each."""
    notes: list[str] = field(default_factory=list)
    folder: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    format: int = 1

    @property
    def overall(self) -> list[ScoreRow]:
        return [row for row in self.rows if row.length is None and row.category is None]

    @property
    def complete(self) -> bool:
        return all(row.scored == row.questions for row in self.overall)


def summarise(
    questions: Sequence[PlannedQuestion],
    methods: Sequence[str],
    results: Mapping[tuple[str, str], QuestionResult],
    judge: str | None,
    priced: bool,
) -> list[ScoreRow]:
    rows = []
    for (length, category), members in _groups(questions).items():
        for method in methods:
            marked = [
                (each.case, result, mark)
                for each in members
                if (result := results.get((method, each.id)))
                and (mark := result.mark(judge)) is not None
            ]
            figures = _scores(marked) | _costs([each[1] for each in marked], priced)
            rows.append(ScoreRow(method, length, category, len(members), **figures))
    return rows


def _groups(
    questions: Sequence[PlannedQuestion],
) -> dict[tuple[int | None, str | None], list[PlannedQuestion]]:
    """Lengths that were chosen stand as they are, and those that were measured are rounded."""
    lengths = Counter(each.tokens for each in questions)
    chosen = len(lengths) <= _MOST_EXACT_LENGTHS and all(n % 1024 == 0 for n in lengths)
    groups: dict[tuple[int | None, str | None], list[PlannedQuestion]] = defaultdict(list)
    groups[None, None] = list(questions)
    for each in sorted(questions, key=lambda each: each.tokens):
        groups[each.tokens if chosen else nearest_power(each.tokens), None].append(each)
    for each in sorted(questions, key=lambda each: each.category):
        if each.category:
            groups[None, each.category].append(each)
    return groups


def _scores(marked: Sequence[tuple[str, QuestionResult, float]]) -> dict[str, Any]:
    if not marked:
        return {}
    cases, results, marks = zip(*marked, strict=True)
    low, high = interval(marks, cases)
    return {
        "scored": len(marks),
        "score": fmean(marks),
        "low": low,
        "high": high,
        "rule_score": fmean(each.score for each in results),
        "does_not_fit": sum(each.ending == DOES_NOT_FIT for each in results),
        "hit_limit": sum(each.ending.startswith("max_") for each in results),
    }


def _costs(results: Sequence[QuestionResult], priced: bool) -> dict[str, Any]:
    if not (ran := [each for each in results if each.ending != DOES_NOT_FIT]):
        return {}
    seconds = [each.seconds for each in ran]
    return {
        "cached": sum(each.usage.cache_hits > 0 for each in ran),
        "tokens": fmean(each.usage.tokens + each.usage.saved_tokens for each in ran),
        "uncached_cost": fmean(each.usage.uncached_cost for each in ran) if priced else None,
        "median_seconds": median(seconds),
        "p95_seconds": percentile(seconds, 0.95),
    }


def interval(scores: Sequence[float], clusters: Sequence[str]) -> tuple[float, float]:
    """Wilson's, which keeps its width when all are right or all wrong, as a bootstrap does not.

    No scores with a given mean vary more than zeros and ones, so partial credit makes it cautious.
    Where questions on the same context score alike, the sample size is reduced.
    """
    mean, size = fmean(scores), float(len(scores))
    if variance := _variance_of_mean(scores, clusters):
        size = min(size, mean * (1 - mean) / variance)
    spread = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2))
    centre, scale = mean + _Z**2 / (2 * size), 1 + _Z**2 / size
    low, high = (centre - spread) / scale, (centre + spread) / scale
    return max(0.0, min(low, mean)), min(1.0, max(high, mean))


def _variance_of_mean(scores: Sequence[float], clusters: Sequence[str]) -> float:
    """The cluster-robust estimate, or 0 where there is nothing to be learnt from clusters."""
    mean = fmean(scores)
    residuals: dict[str, float] = defaultdict(float)
    for score, cluster in zip(scores, clusters, strict=True):
        residuals[cluster] += score - mean
    count = len(residuals)
    if not (1 < count < len(scores) and 0 < mean < 1):
        return 0.0
    return count / (count - 1) * sum(each**2 for each in residuals.values()) / len(scores) ** 2


class ReportTable(NamedTuple):
    title: str
    head: list[str]
    rows: list[list[str]]


def tables(report: EvalReport) -> str:
    """All of it as Markdown."""
    shown = [f"{each.title}\n\n{markdown(each.head, each.rows)}" for each in layout(report)]
    return "\n\n".join(
        [f"# {report.task}", *warnings(report), introduction(report), *shown, *notes(report)]
    )


def warnings(report: EvalReport) -> list[str]:
    unfinished = "This run is unfinished, so the methods may not have had the same questions."
    return [PLUMBING] * report.plumbing + [unfinished] * (not report.complete)


def introduction(report: EvalReport) -> str:
    sub = f", sub-model {report.sub_model}" * (report.sub_model != report.model)
    rule = f"Scoring: {report.scoring}."
    if report.judge:
        rule = f"Scores are the judge {report.judge}'s. Rule: {report.scoring}."
    return f"Model {report.model}{sub}, seed {report.seed}. {rule}"


def notes(report: EvalReport) -> list[str]:
    spent = f"Spent on this run so far, with any judging: {Usage.from_dict(report.spent)}."
    method = (
        "Scores are percentages with 95% intervals. Tokens, cost and time are for one question "
        "that fitted. Tokens and cost are as with an empty cache, but cached replies save time."
    )
    return [*report.notes, method, spent]


def layout(report: EvalReport) -> list[ReportTable]:
    head = [
        "Method",
        "Score",
        "Rule",
        "Scored",
        "Tokens",
        "Uncached cost",
        "Median s",
        "p95 s",
        "Notes",
    ]
    rows = [
        [row.method, _score(row), _percent(row.rule_score), *_rest(row)] for row in report.overall
    ]
    if not report.judge:
        for each in (head, *rows):
            del each[2]
    methods = [row.method for row in report.overall]
    by: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for row in report.rows:
        kind, name = (
            ("Length", format_length(row.length)) if row.length else ("Category", row.category)
        )
        if name:
            by[kind].setdefault(name, [name, str(row.questions)]).append(_score(row))
    return (
        [ReportTable("By method", head, rows)]
        + [
            ReportTable(f"By {kind.lower()}", [kind, "Questions", *methods], list(groups.values()))
            for kind, groups in by.items()
            if len(groups) > 1
        ]
        + [methods_table(report.methods)]
    )


def methods_table(methods: Mapping[str, str]) -> ReportTable:
    return ReportTable("The methods", ["Method", "How it answers"], [*map(list, methods.items())])


def _score(row: ScoreRow) -> str:
    if row.low is None or row.high is None:
        return "not run"
    if row.does_not_fit == row.scored:
        return "does not fit"
    return f"{_percent(row.score)} ({100 * row.low:.0f}-{100 * row.high:.0f})" + "*" * bool(
        row.does_not_fit
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _rest(row: ScoreRow) -> list[str]:
    counts = {
        "* {} did not fit, and count as 0": row.does_not_fit,
        "{} met a question's limit": row.hit_limit,
        "{} used the cache": row.cached,
    }
    remarks = "; ".join(form.format(count) for form, count in counts.items() if count)
    spent = ["", "", "", ""]
    if row.tokens is not None:
        times = (f"{each:.2f}" for each in (row.median_seconds, row.p95_seconds))
        spent = [f"{row.tokens:,.0f}", dollars(row.uncached_cost), *times]
    return [f"{row.scored}/{row.questions}", *spent, remarks]
