"""Measuring, and showing what was measured beside its target."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rlm_memory.errors import StoreError


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool | None:
        """None for a figure with no target."""
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least

    @property
    def measured(self) -> str:
        return f"{_number(self.value)} {self.unit}".rstrip()

    @property
    def target(self) -> str:
        if self.at_most is not None:
            return f"at most {_number(self.at_most)}"
        return "" if self.at_least is None else f"at least {_number(self.at_least)}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"met": self.met}


def percentile(values: Sequence[float], share: float) -> float:
    """The nearest-rank percentile; `share` is 0.5 for the median."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def table(figures: Sequence[Figure]) -> str:
    """A Markdown table, as the docs show it."""
    lines = [
        f"| {each.name} | {each.measured} | {each.target}{': MISSED' * (each.met is False)} |"
        for each in figures
    ]
    return "\n".join(["| Figure | Measured | Target |", "|---|---|---|", *lines])


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in [head, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def dollars(cost: float | None) -> str:
    if cost is None:
        return "no price"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


@dataclass(frozen=True)
class MeasuredCommand:
    output: Any
    """The JSON that it printed."""
    seconds: float
    cpu_seconds: float
    peak_mb: float


# A process's peak memory starts at its parent's, so a small one has to be the parent.
_MEASURE = """
import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    cpu = used.ru_utime + used.ru_stime
    print(status, time.perf_counter() - began, cpu, used.ru_maxrss, file=report)
"""


def measure_command(
    home: Path, *words: str, check: bool = True, given: str = ""
) -> MeasuredCommand:
    """Run `rlm-memory WORDS` in a process of its own, whatever the environment configures.

    `given` is a short text for its standard input.
    """
    command = [sys.executable, "-P", "-m", "rlm_memory", f"--home={home}", "--json", *words]
    plain = {k: v for k, v in os.environ.items() if not k.startswith("RLM_MEMORY_")}
    with tempfile.NamedTemporaryFile() as report:
        measured = [sys.executable, "-S", "-c", _MEASURE, report.name, *command]
        ran = subprocess.run(measured, input=given.encode(), stdout=subprocess.PIPE, env=plain)
        status, seconds, cpu, peak = map(float, report.read().split())
    if status and check:
        raise StoreError(f"`{' '.join(words)}` failed: {ran.stdout.decode(errors='replace')}")
    peak *= (1 if sys.platform == "darwin" else 1024) / 1e6
    return MeasuredCommand(json.loads(ran.stdout or "null"), seconds, cpu, peak)
