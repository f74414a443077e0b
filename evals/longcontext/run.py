"""One run from start to end: its plan, its estimate, its budget, its work and its report."""

import json
import platform
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlm_memory import Budget, __version__, clock
from rlm_memory.evals.longcontext.estimate import estimate
from rlm_memory.evals.longcontext.examiner import Examiner
from rlm_memory.evals.longcontext.folder import RunFolder, digest
from rlm_memory.evals.longcontext.methods import make_method
from rlm_memory.evals.longcontext.methods.base import Setup
from rlm_memory.evals.longcontext.methods.subject import Subject
from rlm_memory.evals.longcontext.plan import plan
from rlm_memory.evals.longcontext.prompting import templates
from rlm_memory.evals.longcontext.report.page import page
from rlm_memory.evals.longcontext.report.summary import Report, summarise
from rlm_memory.evals.longcontext.report.table import tables
from rlm_memory.evals.longcontext.runner import Runner
from rlm_memory.evals.longcontext.task import Case, Task
from rlm_memory.settings import Settings
from rlm_memory.subcalls.concurrency import Stop
from rlm_memory.subcalls.endpoints import Endpoints, required
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.secrets import Secrets

# These change how fast a run goes and not what it finds, so a run may resume with others.
_PACE = ("concurrency", "retries", "timeout", "cache", "trajectories")
_MARGIN = 3
_STAND_IN = (
    "This set's own scoring needs a model, so these scores are a stand-in and do not compare with "
    "published ones. Run again with --judge MODEL to mark the same replies."
)


@dataclass(frozen=True)
class Design:
    """The choices that are not the task's or the configuration's."""

    name: str
    methods: list[str]
    seed: int = 0
    limit: int | None = None
    categories: tuple[str, ...] = ()
    top_k: int = 20
    judge: str | None = None
    judge_api_base: str | None = None
    jobs: int = 4
    cap: Budget = field(default_factory=lambda: Budget(None, None, None, None))
    """Calls, tokens and dollars over all sittings, and seconds in this one."""
    out: Path | None = None
    plumbing: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)


class Run:
    """Making one reads the task and any earlier results, and calls no model."""

    def __init__(self, task: Task, design: Design, settings: Settings) -> None:
        self._task, self._design = task, design
        self._settings = settings = replace(
            settings, calls=replace(settings.calls, trajectories=True)
        )
        self.questions = plan(task, design.seed, design.limit, design.categories)
        self._roster = required(Endpoints.configured(settings))
        self._judge = (
            Endpoints.configured(self._judge_settings, design.judge) if design.judge else None
        )
        for roster in filter(None, (self._roster, self._judge)):
            roster.check_prices(design.cap, settings.budget)
        self._identity = identity = self._without_secrets(self._what_decides_the_scores())
        default = settings.home / "evals" / f"{design.name}-{digest(identity)}"
        self.folder = RunFolder(design.out or default, identity)
        idle = self._setup(Ledger(design.cap))
        methods = {name: make_method(name, idle) for name in design.methods}
        judge = self._judge.main if self._judge else None
        self.estimate = estimate(self.questions, methods, judge, self.folder, settings.budget)

    @property
    def allowance(self) -> Budget:
        """What this sitting may spend."""
        cap, spent = self._design.cap, self.folder.spent_before
        used = {"max_calls": spent.calls, "max_tokens": spent.tokens, "max_cost": spent.cost}
        left: dict[str, Any] = {
            name: max(0, limit - amount)
            for name, amount in used.items()
            if (limit := getattr(cap, name)) is not None
        }
        # Never less than one question's own budget, or the last one might never get to finish.
        least = self._settings.budget.max_tokens or Budget().max_tokens or 0
        usual = {"max_tokens": max(least, _MARGIN * self.estimate.total.tokens)}
        return replace(cap, **(left or usual))

    def execute(self, progress: Callable[[int, int], None] = lambda done, total: None) -> Report:
        design, folder = self._design, self.folder
        setup = self._setup(Ledger(self.allowance))
        judging = None
        if self._judge:
            judging = replace(setup, settings=self._judge_settings, roster=self._judge)
        methods = {name: make_method(name, setup) for name in design.methods}
        examiner = Examiner(setup, methods, judging, folder)

        def tick(finished: int) -> None:
            folder.note_spend(setup.ledger.usage)
            progress(finished, self.estimate.answers)

        def open_case(case: Case) -> Subject:
            name = f"{case.name} {case.items[0].id}"
            stop = Stop((setup.cancel,))
            return Subject(case.material, name, self._settings, folder.path / "stores", stop)

        runner = Runner(examiner, open_case, setup.cancel, tick)
        with folder.writing(self._without_secrets(self._sitting())):
            runner.run(self._task, {each.id for each in self.questions}, design.jobs)
            report = self._report(runner, examiner.judge, setup.ledger)
            folder.write("report.json", json.dumps(asdict(report), indent=2))
            folder.write("report.md", tables(report))
            folder.write("report.html", page(report))
        return report

    @property
    def _judge_settings(self) -> Settings:
        given = self._design.judge_api_base
        base = self._settings.api_base if given is None else None if given == "none" else given
        return replace(self._settings, api_base=base)

    def _setup(self, ledger: Ledger) -> Setup:
        return Setup(self._settings, self._roster, ledger, self._design.top_k, threading.Event())

    def _report(self, runner: Runner, judge: str | None, ledger: Ledger) -> Report:
        task, design, roster = self._task, self._design, self._roster
        priced = all(each.price() is not None for each in (roster.main, roster.sub))
        return Report(
            task=design.name,
            plumbing=design.plumbing,
            model=roster.main.name,
            sub_model=roster.sub.name,
            judge=judge,
            seed=design.seed,
            scoring=task.scoring,
            rows=summarise(self.questions, design.methods, self.folder.results, judge, priced),
            spent=(self.folder.spent_before + ledger.usage).to_dict(),
            halted=runner.halted,
            errors=dict(runner.errors.most_common(5)),
            notes=[*task.notes, *[_STAND_IN] * (task.needs_judge and not judge)],
            folder=str(self.folder.path),
            settings={name: self._identity[name] for name in ("source", "top_k", "settings")},
        )

    def _what_decides_the_scores(self) -> dict[str, Any]:
        settings, roster = self._settings, self._roster
        return {
            "task": self._design.name,
            "release": __version__,  # Stands for the engine's prompts, and for the rules.
            "source": dict(self._task.source),
            "seed": self._design.seed,
            "top_k": self._design.top_k,
            "settings": {
                "model": roster.main.name,
                "sub_model": roster.sub.name,
                # A command's arguments choose its model, and may also hold a key.
                "models_digest": digest([settings.model, settings.sub_model]),
                "api_base": None if self._design.plumbing else settings.api_base,
                "budget": asdict(settings.budget),
                "calls": {k: v for k, v in asdict(settings.calls).items() if k not in _PACE},
                "repl": asdict(settings.repl),
                "search": asdict(settings.search),
            },
            "prompts": templates(),
        }

    def _sitting(self) -> dict[str, Any]:
        return {
            "started": clock.now().isoformat(timespec="seconds"),
            "python": platform.python_version(),
            "platform": platform.platform(),
            "arguments": self._design.arguments,
            "methods": self._design.methods,
            "judge": self._judge.main.name if self._judge else None,
            "allowance": asdict(self.allowance),
            "estimate": self.estimate.to_dict(),
            "questions": [each.id for each in self.questions],
        }

    def _without_secrets(self, values: dict[str, Any]) -> dict[str, Any]:
        """As it will read back from JSON."""
        hide = Secrets(self._settings).out_of_error

        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: clean(each) for name, each in value.items()}
            if isinstance(value, list | tuple):
                return [clean(each) for each in value]
            return value if isinstance(value, int | float | None) else hide(str(value))

        return dict(clean(values))
