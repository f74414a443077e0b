"""One run from start to end: its plan, its estimate, its budget, its work and its report."""

import json
import platform
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlm_memory import Budget, Usage, __version__, clock
from rlm_memory.errors import InputError, suggest
from rlm_memory.evals.longcontext.calls import MethodSetup, templates
from rlm_memory.evals.longcontext.folder import RunFolder, digest
from rlm_memory.evals.longcontext.methods import (
    Compaction,
    Direct,
    Method,
    OpenCase,
    Recursive,
    Retrieval,
)
from rlm_memory.evals.longcontext.outside import Rlms, UserFunction
from rlm_memory.evals.longcontext.page import page
from rlm_memory.evals.longcontext.plan import estimate, plan
from rlm_memory.evals.longcontext.report import EvalReport, summarise, tables
from rlm_memory.evals.longcontext.runner import EvalRunner, Evaluator
from rlm_memory.evals.tasks.task import Case, Task
from rlm_memory.settings import Settings

# These change how fast a run goes and not what it finds, so a run may resume with others.
_PACE = ("concurrency", "retries", "timeout", "cache", "trajectories")
_MARGIN = 3
_BASELINES = {"direct": Direct, "retrieval": Retrieval, "compaction": Compaction}
_STAND_IN = (
    "This set's own scoring needs a model, so these scores are a stand-in and do not compare with "
    "published ones. Run again with --judge MODEL to mark the same replies."
)


@dataclass(frozen=True)
class RunOptions:
    """What the command line chose, apart from the task and the settings."""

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
    """Calls, tokens and dollars over all invocations, and seconds in this one."""
    out: Path | None = None
    rlms_python: Path | None = None
    plumbing: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)


class EvalRun:
    """Making one reads the task and any earlier results, and calls no model."""

    def __init__(self, task: Task, options: RunOptions, settings: Settings) -> None:
        self._task, self._options = task, options
        self._settings = replace(settings, calls=replace(settings.calls, trajectories=True))
        self.questions = plan(task, options.seed, options.limit, options.categories)
        self._setup = setup = MethodSetup.create(self._settings, options.cap, options.top_k)
        judging = self._judging(setup)
        self._identity = setup.without_secrets(self._what_decides_the_scores())
        default = settings.home / "evals" / f"{options.name}-{digest(self._identity)}"
        self.folder = RunFolder(options.out or default, self._identity)
        self.methods = methods = self._methods(setup)
        self.folder.drop_outdated({name: method.version for name, method in methods.items()})
        self.estimate = estimate(
            self.questions, methods, judging, self.folder, settings.budget, task.share_to_read
        )
        cautions = dict.fromkeys(each.caution for each in methods.values() if each.caution)
        self.notes = [*task.notes, *cautions]

    @property
    def allowance(self) -> Budget:
        """What this invocation may spend."""
        cap, spent = self._options.cap, self.folder.spent_before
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

    def execute(
        self, progress: Callable[[int, int], None] = lambda done, total: None
    ) -> EvalReport:
        options, folder = self._options, self.folder
        setup = self._setup.with_budget(self.allowance)
        evaluator = Evaluator(setup, self._methods(setup), self._judging(setup), folder)

        def tick(finished: int) -> None:
            folder.note_spend(setup.ledger.usage)
            progress(finished, self.estimate.answers)

        def open_case(case: Case) -> OpenCase:
            name = f"{case.name} {case.items[0].id}"
            return OpenCase(
                case.context, name, self._settings, folder.path / "stores", setup.cancel
            )

        runner = EvalRunner(evaluator, open_case, setup.cancel, tick)
        with folder.writing(setup.without_secrets(self._invocation(evaluator.judge))):
            runner.run(self._task, {each.id for each in self.questions}, options.jobs)
            report = self._report(runner, evaluator.judge, setup.ledger.usage)
            folder.write("report.json", json.dumps(asdict(report), indent=2))
            folder.write("report.md", tables(report))
            folder.write("report.html", page(report))
        return report

    def _methods(self, setup: MethodSetup) -> dict[str, Method]:
        python = self._options.rlms_python
        return {name: _make_method(name, setup, python) for name in self._options.methods}

    def _judging(self, setup: MethodSetup) -> MethodSetup | None:
        judge, api_base = self._options.judge, self._options.judge_api_base
        return setup.for_judge(judge, api_base) if judge else None

    def _report(self, runner: EvalRunner, judge: str | None, spent: Usage) -> EvalReport:
        task, options, endpoints = self._task, self._options, self._setup.endpoints
        priced = all(each.price() is not None for each in (endpoints.main, endpoints.sub))
        return EvalReport(
            task=options.name,
            plumbing=options.plumbing,
            model=endpoints.main.name,
            sub_model=endpoints.sub.name,
            judge=judge,
            seed=options.seed,
            scoring=task.scoring,
            rows=summarise(self.questions, options.methods, self.folder.results, judge, priced),
            spent=(self.folder.spent_before + spent).to_dict(),
            halted=runner.halted,
            errors=dict(runner.errors.most_common(5)),
            methods={name: method.description for name, method in self.methods.items()},
            notes=[*self.notes, *[_STAND_IN] * (task.needs_judge and not judge)],
            folder=str(self.folder.path),
            settings={name: self._identity[name] for name in ("source", "top_k", "settings")},
        )

    def _what_decides_the_scores(self) -> dict[str, Any]:
        settings, endpoints = self._settings, self._setup.endpoints
        own = {
            name: {key: value for key, value in table.items() if key not in _PACE}
            for name, table in settings.models.items()
            if name in (settings.model, settings.sub_model, *settings.calls.models)
        }
        return {
            "task": self._options.name,
            "release": __version__,  # Stands for the engine's prompts, and for the rules.
            "source": dict(self._task.source),
            "seed": self._options.seed,
            "top_k": self._options.top_k,
            "settings": {
                "model": endpoints.main.name,
                "sub_model": endpoints.sub.name,
                # A command's arguments choose its model, and may also hold a key.
                "models_digest": digest([settings.model, settings.sub_model]),
                "api_base": None if self._options.plumbing else settings.api_base,
                "budget": asdict(settings.budget),
                "calls": {k: v for k, v in asdict(settings.calls).items() if k not in _PACE},
                "models": own,
                "repl": asdict(settings.repl),
                "search": asdict(settings.search),
            },
            "prompts": templates(),
        }

    def _invocation(self, judge: str | None) -> dict[str, Any]:
        return {
            "started": clock.now().isoformat(timespec="seconds"),
            "python": platform.python_version(),
            "platform": platform.platform(),
            "arguments": self._options.arguments,
            "methods": self._options.methods,
            "judge": judge,
            "allowance": asdict(self.allowance),
            "estimate": self.estimate.to_dict(),
            "questions": [each.id for each in self.questions],
        }


def method_names(given: str | None, max_depth: int) -> list[str]:
    """From a list with commas, in which `rlm` is every depth up to `max_depth`."""
    depths = [f"rlm-{depth}" for depth in range(1, max(1, max_depth) + 1)]
    ours = [*_BASELINES, "repl", *depths]
    names: list[str] = []
    for word in map(str.strip, given.split(",")) if given else ours:
        if ":" in word:
            names.append(word)
        elif (name := word.lower()) == "rlm":
            names += depths
        elif name in ours or re.fullmatch(r"rlms|rlms?-[1-9]", name):
            names.append(name)
        else:
            hint = suggest(name, [*ours, "rlms"])
            raise InputError(f"unknown method {name!r:.40}. {hint} Your own is MODULE:FUNCTION")
    return list(dict.fromkeys(names))


def _make_method(name: str, setup: MethodSetup, rlms_python: Path | None) -> Method:
    if name in _BASELINES:
        return _BASELINES[name](setup)
    if ":" in name:
        return UserFunction(setup, name)
    kind, _, depth = name.partition("-")
    if kind == "rlms":
        return Rlms(setup, int(depth or 1), rlms_python)
    return Recursive(setup, int(depth or 0))
