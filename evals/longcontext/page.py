"""The report as one HTML page. Its plots are inline SVG, so it loads nothing else."""

import json
import math
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

from rlm_memory.evals.longcontext.report import (
    EvalReport,
    ReportTable,
    ScoreRow,
    introduction,
    layout,
    notes,
    warnings,
)
from rlm_memory.evals.tasks.task import format_length

_MOST_TICKS = 7
_LONGEST_UNWRAPPED = 30
_WIDTH, _HEIGHT = 520, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 508, 14, 284
_INSET = 36
_NUDGE = 6
# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes differ too.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8a8a8a")
_SHAPES = (
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "M-4-4h8v8h-8z",
    "M0-5.5L5 4H-5z",
    "M0-5.5L5.5 0L0 5.5L-5.5 0z",
    "M0 5.5L5-4H-5z",
    "M-5.5 0L4-5V5z",
)


class PlotPoint(NamedTuple):
    x: float
    score: float
    low: float
    high: float
    hollow: bool
    tip: str


def page(report: EvalReport) -> str:
    legend = [f"{key(at)} {escape(row.method)}" for at, row in enumerate(report.overall)]
    if any(row.does_not_fit for row in report.overall):
        legend.append(f"{key(6, hollow=True)} hollow: some or all did not fit, and count as 0")
    spans = "".join(f"<span>{each}</span>" for each in legend)
    settings = escape(json.dumps(report.settings, indent=2))
    return document(
        report.task,
        paragraphs("warning", warnings(report)),
        paragraphs("", [introduction(report)]),
        f'<div class="plots">{_against_length(report)}{_against_cost(report)}</div>',
        f'<p class="legend">{spans}</p>',
        *map(html_table, layout(report)),
        paragraphs("note", notes(report)),
        f"<details><summary>Settings</summary><pre>{settings}</pre></details>",
    )


def document(title: str, *markup: str) -> str:
    template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.substitute(title=escape(title), body="\n".join(markup))


def _against_length(report: EvalReport) -> str:
    series = [
        [
            _point(row, row.length)
            for row in report.rows
            if row.method == each.method and row.length and row.scored
        ]
        for each in report.overall
    ]
    lengths = sorted({row.length for row in report.rows if row.length})
    ticks = {float(each): format_length(each) for each in lengths[:: math.ceil(len(lengths) / 12)]}
    drawn = plot(series, ticks, "Length of the context in tokens", nudge=True)
    return f"<section><h2>Score against length</h2>{drawn}</section>"


def _against_cost(report: EvalReport) -> str:
    """In dollars, or in tokens where the model has no price or is free."""
    priced = any(row.uncached_cost for row in report.overall)
    costs = [row.uncached_cost if priced else row.tokens for row in report.overall]
    if not (known := [cost for cost in costs if cost]):
        return ""
    series = [[_point(r, c)] if c else [] for r, c in zip(report.overall, costs, strict=True)]
    form = (lambda x: f"${x:,.10f}".rstrip("0").rstrip(".")) if priced else "{:,.0f}".format
    ticks = {x: form(x) for x in _round_numbers(min(known), max(known))}
    axis = f"Uncached {'cost' if priced else 'tokens'} of one question"
    return f"<section><h2>Score against cost</h2>{plot(series, ticks, axis, nudge=False)}</section>"


def _round_numbers(least: float, most: float) -> list[float]:
    """Ticks that enclose the range."""
    powers = range(math.floor(math.log10(least)) - 1, math.ceil(math.log10(most)) + 2)
    for steps in ((1, 2, 5), (1,)):
        ticks = [step * 10.0**power for power in powers for step in steps]
        first, last = max(t for t in ticks if t <= least), min(t for t in ticks if t >= most)
        ticks = [tick for tick in ticks if first <= tick <= last]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks


def _point(row: ScoreRow, x: float) -> PlotPoint:
    score, low, high = row.score or 0, row.low or 0, row.high or 0
    if row.does_not_fit == row.scored:
        return PlotPoint(x, 0, 0, 0, True, f"{row.method}: does not fit")
    tip = f"{row.method}: {score:.1%} ({low:.0%} to {high:.0%}) on {row.scored} questions"
    return PlotPoint(x, score, low, high, bool(row.does_not_fit), tip)


def html_table(shown: ReportTable, lead_markup: str = "") -> str:
    def cell(text: str) -> str:
        kind = ' class="long"' if len(text) > _LONGEST_UNWRAPPED else ""
        return f"<td{kind}>{escape(text)}</td>"

    head = "".join(f"<th>{escape(name)}</th>" for name in shown.head)
    lines = "\n".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in shown.rows)
    table = f'<div class="wide"><table><tr>{head}</tr>\n{lines}</table></div>'
    return f"<h2>{escape(shown.title)}</h2>{lead_markup}{table}"


def paragraphs(kind: str, texts: Sequence[str]) -> str:
    return "\n".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts)


def plot(
    series: Sequence[Sequence[PlotPoint]], ticks: Mapping[float, str], axis: str, *, nudge: bool
) -> str:
    """One series a method. With `nudge`, points at the same x stand side by side."""
    logs = [math.log(x) for x in (*ticks, *(point.x for each in series for point in each))]
    first, span = min(logs), max(logs) - min(logs)

    def across(x: float) -> float:
        share = (math.log(x) - first) / span if span else 0.5
        return _LEFT + _INSET + share * (_RIGHT - _LEFT - 2 * _INSET)

    parts = [_frame(axis), *(_text(across(x), _BOTTOM + 20, name) for x, name in ticks.items())]
    for number, points in enumerate(series):
        shift = (number - (len(series) - 1) / 2) * _NUDGE * nudge
        parts.append(_series(number, [(across(each.x) + shift, each) for each in points]))
    title = f'role="img" aria-label="Score against {escape(axis)}"'
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" {title}>{"".join(parts)}</svg>'


def key(number: int, *, hollow: bool = False) -> str:
    """A series' marker, for a legend."""
    return f'<svg class="key" viewBox="-7 -7 14 14">{_marker(number, 0, 0, hollow, "")}</svg>'


def _frame(axis: str) -> str:
    parts = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, axis)]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(f'<path class="grid" d="M{_LEFT} {_up(share)}H{_RIGHT}"/>')
        parts.append(_text(_LEFT - 22, _up(share) + 4, f"{share:.0%}"))
    return "".join(parts)


def _series(number: int, placed: Sequence[tuple[float, PlotPoint]]) -> str:
    line = " ".join(f"{x:.1f},{_up(point.score)}" for x, point in placed)
    bars = "".join(f"M{x:.1f} {_up(p.low)}V{_up(p.high)}" for x, p in placed if p.low < p.high)
    markers = "".join(_marker(number, x, _up(p.score), p.hollow, p.tip) for x, p in placed)
    return (
        f'<g stroke="{_COLOURS[number % len(_COLOURS)]}" fill="none" stroke-width="1.5">'
        f'<path d="{bars}" opacity=".35"/><polyline points="{line}"/></g>{markers}'
    )


def _marker(number: int, x: float, y: float, hollow: bool, tip: str) -> str:
    colour = _COLOURS[number % len(_COLOURS)]
    return (
        f'<path transform="translate({x:.1f} {y})" d="{_SHAPES[number % len(_SHAPES)]}" '
        f'stroke="{colour}" fill="{"Canvas" if hollow else colour}" stroke-width="1.5">'
        f"<title>{escape(tip)}</title></path>"
    )


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}">{escape(text)}</text>'


def _up(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)
