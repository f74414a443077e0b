"""Works through a task's questions, several at once, holding few cases in memory."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from rlm_memory.errors import CancelledError, RLMMemoryError
from rlm_memory.evals.longcontext.calls import (
    CANCELLED,
    ERROR,
    MethodAttempt,
    MethodSetup,
    attempt,
)
from rlm_memory.evals.longcontext.folder import QuestionResult, RunFolder
from rlm_memory.evals.longcontext.judge import judge
from rlm_memory.evals.longcontext.methods import Method, OpenCase
from rlm_memory.evals.tasks.task import Case, EvalItem, Task
from rlm_memory.text import clip

RUN_BUDGET = "run_budget"
_UNFINISHED = (RUN_BUDGET, ERROR, CANCELLED)
_SHOWN_GOLD = 2000
INTERRUPTED = "it was interrupted"
_FAILURES_IN_A_ROW = 5
_TICK_SECONDS = 1.0


class Evaluator:
    """Puts one question to one method, and scores the reply."""

    def __init__(
        self,
        setup: MethodSetup,
        methods: dict[str, Method],
        judging: MethodSetup | None,
        folder: RunFolder,
    ) -> None:
        self.methods = methods
        self.judge = judging.model_name if judging else None
        self._setup = setup
        self._judging = judging
        self._folder = folder

    def is_done(self, method: str, id: str) -> bool:
        result = self._folder.results.get((method, id))
        return result is not None and result.mark(self.judge) is not None

    def evaluate(self, method: str, case: OpenCase, item: EvalItem) -> MethodAttempt | None:
        """Do what is still to do, and record it. Returns the attempt if it is unfinished."""
        result = self._folder.results.get((method, item.id))
        if result is None or result.score is None:
            made = self._attempt(method, case, item)
            result = self._result(method, item, made)
            self._folder.add(result)
            if result.score is None:
                return made
        return self._judge(self._judging, item, result) if self._judging else None

    def _attempt(self, method: str, case: OpenCase, item: EvalItem) -> MethodAttempt:
        try:
            return self._attribute_limit(self.methods[method].answer(case, item))
        except CancelledError:
            return MethodAttempt(ending=CANCELLED)
        except RLMMemoryError as error:
            return MethodAttempt(ending=ERROR, error=str(error))

    def _result(self, method: str, item: EvalItem, made: MethodAttempt) -> QuestionResult:
        gold = sorted(item.gold) if isinstance(item.gold, set) else item.gold
        shown = " | ".join(map(str, gold)) if isinstance(gold, list | tuple) else str(gold)
        return QuestionResult(
            item.id,
            method,
            item.prompt,
            clip(shown, _SHOWN_GOLD),
            made.reply,
            made.ending,
            None if made.ending in _UNFINISHED else item.rule(made.reply, item.gold),
            round(made.seconds, 3),
            made.usage,
            self._folder.keep_trajectory(made.trajectory, method, item.id),
            made.error,
            version=self.methods[method].version,
        )

    def _judge(
        self, judging: MethodSetup, item: EvalItem, result: QuestionResult
    ) -> MethodAttempt | None:
        made = self._attribute_limit(
            attempt(judging, item.question, lambda calls: str(judge(item, result.reply, calls.ask)))
        )
        self._folder.keep_trajectory(made.trajectory, f"{result.method}.judge", item.id)
        if made.ending == "answered":
            self._folder.add(replace(result, judge=self.judge, judged=float(made.reply)))
            return None
        if made.ending in (RUN_BUDGET, CANCELLED):
            return made
        return replace(made, ending=ERROR, error=f"the judge: {made.error or made.ending}")

    def _attribute_limit(self, made: MethodAttempt) -> MethodAttempt:
        """A limit is the method's failure only if it was the question's own, and not the run's."""
        spent = {"seconds": made.seconds, **made.usage.to_dict()}
        name = made.ending.removeprefix("max_")
        if name not in ("calls", "tokens", "cost", "seconds"):
            return made
        own = getattr(self._setup.settings.budget, made.ending)
        if own is None or getattr(self._setup.ledger.left(), name) < own - spent[name]:
            return replace(made, ending=RUN_BUDGET, error=made.ending)
        return made


@dataclass(frozen=True)
class _Answering:
    method: str
    case: OpenCase
    item: EvalItem


class EvalRunner:
    """`tick` is told how many answers are finished, after each and at least once a second."""

    def __init__(
        self,
        evaluator: Evaluator,
        open_case: Callable[[Case], OpenCase],
        cancel: threading.Event,
        tick: Callable[[int], None],
    ) -> None:
        self.halted: str | None = None
        """Why the run stopped before its end."""
        self.errors: Counter[str] = Counter()
        self._evaluator = evaluator
        self._open_case = open_case
        self._cancel = cancel
        self._tick = tick
        self._running: dict[Future[MethodAttempt | None], _Answering] = {}
        self._waiting: Counter[OpenCase] = Counter()
        self._failures: Counter[str] = Counter()
        self._finished = 0

    def run(self, task: Task, ids: Collection[str], width: int) -> None:
        try:
            with ThreadPoolExecutor(width) as pool:
                try:
                    self._feed(pool, self._jobs(task, ids), width)
                except KeyboardInterrupt:
                    self.halted = INTERRUPTED
                finally:
                    self._cancel.set()
        finally:
            for case in self._waiting:
                case.close()
            self._tick(self._finished)

    def _feed(self, pool: ThreadPoolExecutor, jobs: Iterator[_Answering], width: int) -> None:
        for job in jobs:
            self._running[pool.submit(self._evaluator.evaluate, job.method, job.case, job.item)] = (
                job
            )
            self._wait_until_fewer_than(width)
            if self.halted:
                break
        self._wait_until_fewer_than(1)

    def _jobs(self, task: Task, ids: Collection[str]) -> Iterator[_Answering]:
        """Question by question, so that a run cut short has asked every method the same ones."""
        left = {id for id in ids if self._methods_left(id)}
        for case in task.cases() if left else ():
            items = [item for item in case.items if item.id in left]
            todo = [(method, item) for item in items for method in self._methods_left(item.id)]
            if todo:
                opened = self._open_case(case)
                self._waiting[opened] = len(todo)
                yield from (_Answering(method, opened, item) for method, item in todo)
            left -= {item.id for item in items}
            if not left:
                return

    def _methods_left(self, id: str) -> list[str]:
        return [name for name in self._evaluator.methods if not self._evaluator.is_done(name, id)]

    def _wait_until_fewer_than(self, count: int) -> None:
        while len(self._running) >= count:
            for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
                job = self._running.pop(future)
                self._note(job.method, future.result())
                self._waiting[job.case] -= 1
                if not self._waiting[job.case]:
                    del self._waiting[job.case]
                    job.case.close()
            self._tick(self._finished)

    def _note(self, method: str, unfinished: MethodAttempt | None) -> None:
        if unfinished is None:
            self._finished += 1
            self._failures[method] = 0
        elif unfinished.ending == RUN_BUDGET:
            flag = str(unfinished.error).replace("_", "-")
            self.halted = f"its budget ran out. Raise --{flag}"
        elif unfinished.ending == ERROR:
            self.errors[str(unfinished.error)] += 1
            self._failures[method] += 1
            if self._failures[method] >= _FAILURES_IN_A_ROW:
                self.halted = f"{method} failed {_FAILURES_IN_A_ROW} times in a row"
