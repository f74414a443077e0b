"""The plumbing checks. Each is an ordinary run, with the script behind a loopback server."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from rlm_memory import Budget
from rlm_memory.errors import ModelError
from rlm_memory.evals.figures import Figure
from rlm_memory.evals.longcontext.generated.aggregation import aggregation_cases, aggregation_item
from rlm_memory.evals.longcontext.generated.instances import Pool
from rlm_memory.evals.longcontext.generated.needles import needle_task
from rlm_memory.evals.longcontext.generated.pairs import pair_cases
from rlm_memory.evals.longcontext.methods import method_names
from rlm_memory.evals.longcontext.report.summary import Report
from rlm_memory.evals.longcontext.run import Design, Run
from rlm_memory.evals.longcontext.runner import INTERRUPTED
from rlm_memory.evals.longcontext.scripted import program
from rlm_memory.evals.longcontext.scripted.memory import PeakMemory
from rlm_memory.evals.longcontext.scripted.model import ScriptedModel
from rlm_memory.evals.longcontext.sizes import K
from rlm_memory.evals.longcontext.task import Case, Task
from rlm_memory.evals.loopback import LoopbackModel
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings
from rlm_memory.tokens import count_tokens

Progress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

_MODEL = "openai/scripted"
# Small, so that the longer of the side-by-side lengths does not fit.
_WINDOW = 16 * K
_SCORING = "each generated task's own"


@dataclass(frozen=True)
class Rig:
    """Runs tasks under `settings`, which name no server yet, into folders under `out`."""

    settings: Settings
    out: Path
    progress: Progress

    def run(self, name: str, task: Task, methods: list[str], model: ScriptedModel) -> Report:
        design = Design(name, methods, jobs=2, out=self.out / name, plumbing=True)
        with LoopbackModel(model, record=False) as server, self.progress(name) as bar:
            report = Run(task, design, replace(self.settings, api_base=server.api_base)).execute(
                bar
            )
        if report.halted == INTERRUPTED:
            raise KeyboardInterrupt
        if not report.complete:
            raise ModelError(f"{name} did not finish: {[*report.errors, report.halted][0]}")
        return report


def check_plumbing(given: Settings, tokens: int, out: Path, progress: Progress) -> list[Figure]:
    with TemporaryDirectory(prefix="rlm-memory-") as scratch, PeakMemory() as peak:
        rig = Rig(scripted_settings(given, Path(scratch)), out, progress)
        figures = [*at_scale(rig, tokens, ScriptedModel()), *side_by_side(rig)]
    return [*figures, Figure("Peak memory, all processes", peak.bytes / 1e6, "MB", at_most=1500)]


def scripted_settings(given: Settings, home: Path) -> Settings:
    """Only the sandbox is as configured. No real key is sent, and nothing is downloaded."""
    calls = CallSettings(
        max_input_tokens=_WINDOW,
        cache=False,
        prices={_MODEL: (1.0, 4.0)},
        parameters={"api_key": "no-key-is-needed"},
    )
    search, budget = replace(Settings(home).search, semantic=False), Budget(None, None, None, None)
    return Settings(home, model=_MODEL, search=search, repl=given.repl, budget=budget, calls=calls)


def topic_pool() -> Pool:
    """Sentences whose label the script can tell from one word."""
    people = ("My neighbour", "An old colleague", "Her cousin", "The new tenant", "Our teacher")
    deeds = ("asked about", "had a lot to say about", "forgot all about", "wrote to us about")
    times = ("last week", "before the storm", "on the way home", "twice this morning")
    return Pool(
        {
            label: [f"{a} {b} the {c} {d}." for a, b, c, d in product(people, deeds, words, times)]
            for label, words in program.TOPICS.items()
        }
    )


def at_scale(rig: Rig, tokens: int, model: ScriptedModel) -> Iterator[Figure]:
    """Needles found by code, then a count for which the sub-model must label every row."""
    needles = rig.run("needles", needle_task([tokens], 1, 8, 0), ["rlm-1"], model)
    rng = random.Random(0)
    sample = topic_pool().sample(tokens, rng)
    case = Case("count", sample.material, [aggregation_item("count", sample, 0, rng)])
    started = time.monotonic()
    count = rig.run("count", Task(lambda: [case], _SCORING), ["rlm-1"], model)
    seconds, rows, seen = time.monotonic() - started, len(sample.instances), model.rows_seen
    lost = sum(row not in seen for row in range(rows))
    expected = [program.checksum(each.label for each in sample.instances)]
    yield Figure("Tokens in the input", count_tokens(case.material.text), at_least=tokens * 0.99)
    yield Figure("Rows in the input", rows)
    yield Figure("Rows that never reached the sub-model", lost, at_most=0)
    yield Figure("Rows that reached it again", seen.total() - (rows - lost), at_most=0)
    yield Figure(
        "Labels came back in order (1 is yes)", int(model.checksums == expected), at_least=1
    )
    yield Figure("Longest root prompt", model.longest_turn, "tokens", at_most=7999)
    yield Figure("Calls for the count", count.spent["calls"])
    yield Figure("Time for the count", seconds, "s")
    yield Figure("Script's score on the count", count.overall[0].score or 0, at_least=1)
    yield Figure("Script's score on eight needles", needles.overall[0].score or 0, at_least=1)


def side_by_side(rig: Rig) -> Iterator[Figure]:
    """Every method on every generated task, by the script and by its wrong twin."""
    pool, lengths, methods = topic_pool(), (8 * K, 32 * K), method_names(None, 2)

    def cases() -> Iterator[Case]:
        tasks = {
            "needles": needle_task(lengths, 1, 3, 0).cases(),
            "aggregation": aggregation_cases(pool, lengths, 2, 0),
            "pairs": pair_cases(pool, lengths, 1, 0),
        }
        for kind, made in tasks.items():
            for case in made:
                name = f"{kind}-{case.name}"
                yield Case(name, case.material, [replace(case.items[0], id=name, category=kind)])

    right = rig.run("right-script", Task(cases, _SCORING), methods, ScriptedModel())
    wrong = rig.run("wrong-script", Task(cases, _SCORING), methods, ScriptedModel(wrong=True))
    worst = min(row.score or 0 for row in right.overall if row.method.startswith(("repl", "rlm")))
    yield Figure("Script's lowest score with a REPL, at depths 0 to 2", worst, at_least=1)
    best = max(row.score or 0 for row in wrong.overall)
    yield Figure("Wrong script's highest score by any method", best, at_most=0.05)
