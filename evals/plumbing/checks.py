"""The plumbing checks. Each is an ordinary run, with the script behind a loopback server."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil

from rlm_memory import Budget, clock
from rlm_memory.errors import ModelError
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.figures import table
from rlm_memory.evals.longcontext.report import PLUMBING, EvalReport
from rlm_memory.evals.longcontext.run import EvalRun, RunOptions, method_names
from rlm_memory.evals.longcontext.runner import INTERRUPTED
from rlm_memory.evals.loopback import LoopbackModel
from rlm_memory.evals.plumbing import program
from rlm_memory.evals.plumbing.index import PlumbingCheck, ScriptedRun, index_page, verdict
from rlm_memory.evals.plumbing.model import ScriptedModel
from rlm_memory.evals.tasks.counting import (
    LabelledTexts,
    aggregation_cases,
    aggregation_item,
    pair_cases,
)
from rlm_memory.evals.tasks.needles import needle_task
from rlm_memory.evals.tasks.task import Case, K, Task, parse_length
from rlm_memory.files import write_whole
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.progress import progress
from rlm_memory.settings import Settings
from rlm_memory.settings.sections import CallSettings
from rlm_memory.tokens import count_tokens

_MODEL = "openai/scripted"
# Small, so that the longer of the side-by-side lengths does not fit.
_WINDOW = 16 * K
_SCORING = "each generated task's own"
_EVERY_SECONDS = 0.2


def plumbing(parser: EvalParser) -> int:
    """Prove the plumbing with no key: a scripted model, through the real sandbox and litellm.

    It checks that every row of a long input reaches the sub-model once, that the root prompt stays
    small, that memory stays bounded, and that a wrong model scores near zero. It says nothing of
    any real model's accuracy.
    """
    add = parser.add_argument
    add("--tokens", type=parse_length, default="10M", metavar="N", help="(default: 10M)")
    add("--out", type=Path, metavar="DIR", help="where to keep the runs (default: in the home)")
    args = parser.parse()
    settings = settings_from(args)
    # Each time is a new run, since resuming a finished one would check nothing.
    out = (args.out or settings.home / "evals") / f"plumbing-{clock.now():%Y%m%d-%H%M%S-%f}"
    with TemporaryDirectory(prefix="rlm-memory-") as scratch, PeakMemory() as peak:
        runs = ScriptedRuns(scripted_settings(settings, Path(scratch)), out)
        found = [*at_scale(runs, args.tokens, ScriptedModel()), *side_by_side(runs)]
    found.append(
        PlumbingCheck(
            "Peak memory, all processes",
            peak.bytes / 1e6,
            "MB",
            at_most=1500,
            shows="This command, the server and all sandboxes together, sampled every 0.2 s.",
        )
    )
    write_whole(index := out / "index.html", index_page(found, runs.finished))
    ok = all(figure.met is not False for figure in found)
    listed = [figure.to_dict() for figure in found]
    data = {"ok": ok, "plumbing": True, "note": PLUMBING, "figures": listed, "folder": str(out)}
    where = f"{verdict(found)} What was asked and checked is in {index}"
    emit(args, data | {"index": str(index)}, f"{PLUMBING}\n\n{table(found)}\n\n{where}")
    return int(not ok)


@dataclass(frozen=True)
class ScriptedRuns:
    """Runs tasks under `settings`, which name no server yet, into folders under `out`."""

    settings: Settings
    out: Path
    finished: list[ScriptedRun] = field(default_factory=list)

    def run(
        self, name: str, purpose: str, task: Task, methods: list[str], model: ScriptedModel
    ) -> EvalReport:
        options = RunOptions(name, methods, jobs=2, out=self.out / name, plumbing=True)
        with LoopbackModel(model, record=False) as server, progress(name) as bar:
            run = EvalRun(task, options, replace(self.settings, api_base=server.api_base))
            report = run.execute(bar)
        if report.halted == INTERRUPTED:
            raise KeyboardInterrupt
        if not report.complete:
            raise ModelError(f"{name} did not finish: {[*report.errors, report.halted][0]}")
        self.finished.append(ScriptedRun(purpose, report, list(run.folder.results.values())))
        return report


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


def topic_texts() -> LabelledTexts:
    """Sentences whose label the script can tell from one word."""
    people = ("My neighbour", "An old colleague", "Her cousin", "The new tenant", "Our teacher")
    deeds = ("asked about", "had a lot to say about", "forgot all about", "wrote to us about")
    times = ("last week", "before the storm", "on the way home", "twice this morning")
    return LabelledTexts(
        {
            label: [f"{a} {b} the {c} {d}." for a, b, c, d in product(people, deeds, words, times)]
            for label, words in program.TOPICS.items()
        }
    )


def at_scale(runs: ScriptedRuns, tokens: int, model: ScriptedModel) -> Iterator[PlumbingCheck]:
    """Needles found by code, then a count for which the sub-model must label every row."""
    purpose = "Eight access codes are hidden in a long text, and the script finds them with code."
    needles = runs.run("needles", purpose, needle_task([tokens], 1, 8, 0), ["rlm-1"], model)
    rng = random.Random(0)
    sample = topic_texts().sample(tokens, rng)
    case = Case("count", sample.context, [aggregation_item("count", sample, 0, rng)])
    started = time.monotonic()
    purpose = "A long list with hidden labels. The script has the sub-model label every row."
    count = runs.run("count", purpose, Task(lambda: [case], _SCORING), ["rlm-1"], model)
    seconds, rows, seen = time.monotonic() - started, len(sample.instances), model.rows_seen
    lost = sum(row not in seen for row in range(rows))
    expected = [program.checksum(each.label for each in sample.instances)]
    yield PlumbingCheck(
        "Tokens in the input",
        count_tokens(case.context.text),
        at_least=tokens * 0.99,
        shows="The list is as long as was asked for.",
    )
    yield PlumbingCheck("Rows in the input", rows)
    yield PlumbingCheck(
        "Rows that never reached the sub-model",
        lost,
        at_most=0,
        shows="Each row carries its number, and the model's server tallies them.",
    )
    yield PlumbingCheck(
        "Rows that reached it again",
        seen.total() - (rows - lost),
        at_most=0,
        shows="By the same tally, nothing is paid for twice.",
    )
    yield PlumbingCheck(
        "Labels came back in order (1 is yes)",
        int(model.checksums == expected),
        at_least=1,
        shows="A checksum of the labels in the REPL equals that of the true ones.",
    )
    yield PlumbingCheck(
        "Longest root prompt",
        model.longest_turn,
        "tokens",
        at_most=7999,
        shows="The input stays in the REPL, and out of the root model's prompt.",
    )
    yield PlumbingCheck("Calls for the count", count.spent["calls"])
    yield PlumbingCheck("Time for the count", seconds, "s")
    yield PlumbingCheck(
        "Script's score on the count",
        count.overall[0].score or 0,
        at_least=1,
        shows="The right count comes out at the end.",
    )
    yield PlumbingCheck(
        "Script's score on eight needles",
        needles.overall[0].score or 0,
        at_least=1,
        shows="Code in the sandbox can reach all of a long text.",
    )


def side_by_side(runs: ScriptedRuns) -> Iterator[PlumbingCheck]:
    """Every method on every generated task, by the script and by one that answers wrongly."""
    labelled, lengths, methods = topic_texts(), (8 * K, 32 * K), method_names(None, 2)

    def cases() -> Iterator[Case]:
        tasks = {
            "needles": needle_task(lengths, 1, 3, 0).cases(),
            "aggregation": aggregation_cases(labelled, lengths, 2, 0),
            "pairs": pair_cases(labelled, lengths, 1, 0),
        }
        for kind, made in tasks.items():
            for case in made:
                name = f"{kind}-{case.name}"
                yield Case(name, case.context, [replace(case.items[0], id=name, category=kind)])

    purpose = (
        "Every generated task at 8K and 32K tokens, by every method. The script's window is 16K, "
        "so the methods that have no REPL cannot see all of the longer ones, and may miss."
    )
    right = runs.run("right-script", purpose, Task(cases, _SCORING), methods, ScriptedModel())
    purpose = "The same questions, put to a script that alters each answer to a wrong one."
    wrong = runs.run(
        "wrong-script", purpose, Task(cases, _SCORING), methods, ScriptedModel(wrong=True)
    )
    worst = min(row.score or 0 for row in right.overall if row.method.startswith(("repl", "rlm")))
    yield PlumbingCheck(
        "Script's lowest score with a REPL, at depths 0 to 2",
        worst,
        at_least=1,
        shows="Right answers are scored as right, with and without sub-calls.",
    )
    best = max(row.score or 0 for row in wrong.overall)
    yield PlumbingCheck(
        "Wrong script's highest score by any method",
        best,
        at_most=0.05,
        shows="Wrong answers are scored as wrong, so the scores above could have failed.",
    )


class PeakMemory:
    """Of this process and all beneath it. A page that forked workers share counts once (PSS)."""

    def __init__(self) -> None:
        self.bytes = 0
        self._over = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._watcher.join()

    def _watch(self) -> None:
        own = psutil.Process()
        while True:
            self.bytes = max(self.bytes, sum(map(_size, [own, *own.children(recursive=True)])))
            if self._over.wait(_EVERY_SECONDS):
                return


def _size(process: psutil.Process) -> int:
    with suppress(psutil.Error, AttributeError):
        return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)  # Larger, so the check errs towards failing.
    return 0
