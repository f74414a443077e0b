"""The plumbing checks' page: each check with its outcome, then what each run was asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import shorten

from rlm_memory.evals.figures import Figure
from rlm_memory.evals.longcontext.folder import QuestionResult
from rlm_memory.evals.longcontext.page import document, html_table, paragraphs
from rlm_memory.evals.longcontext.report import PLUMBING, EvalReport, ReportTable, methods_table

_OUTCOMES = {True: "passed", False: "FAILED", None: ""}
_SHOWN_CHARS = 80


@dataclass(frozen=True)
class PlumbingCheck(Figure):
    shows: str = ""
    """How the figure is taken, and what it proves."""


@dataclass(frozen=True)
class ScriptedRun:
    purpose: str
    report: EvalReport
    results: Sequence[QuestionResult]


def verdict(checks: Sequence[PlumbingCheck]) -> str:
    outcomes = [check for check in checks if check.met is not None]
    if failed := [check.name for check in outcomes if not check.met]:
        return f"{len(failed)} of {len(outcomes)} checks failed: {'; '.join(failed)}."
    return f"All {len(outcomes)} checks passed."


def index_page(checks: Sequence[PlumbingCheck], runs: Sequence[ScriptedRun]) -> str:
    rows = [[_OUTCOMES[c.met], c.name, c.measured, c.target, c.shows] for c in checks]
    head = ["Outcome", "Check", "Measured", "Target", "What it shows"]
    methods = {name: text for run in runs for name, text in run.report.methods.items()}
    return document(
        "plumbing",
        paragraphs("warning", [PLUMBING]),
        html_table(ReportTable(verdict(checks), head, rows)),
        *map(_questions, runs),
        html_table(methods_table(dict(sorted(methods.items())))),
    )


def _questions(run: ScriptedRun) -> str:
    """A row for each question, with every method's score."""
    methods, name = list(run.report.methods), run.report.task
    scores = {(each.id, each.method): _score(each) for each in run.results}
    asked = {each.id: each for each in sorted(run.results, key=lambda each: each.id)}
    rows = [
        [id, each.question.partition("\n")[0], shorten(each.expected, _SHOWN_CHARS)]
        + [scores[id, method] for method in methods]
        for id, each in asked.items()
    ]
    lead = f'<p>{escape(run.purpose)} <a href="{escape(name)}/report.html">Its report</a></p>'
    return html_table(
        ReportTable(f"Run: {name}", ["Id", "Asked", "Expected", *methods], rows), lead
    )


def _score(result: QuestionResult) -> str:
    return "too long" if result.ending == "does_not_fit" else f"{result.score:.0%}"
