"""Methods that are not ours: a user's own function, and the `rlms` package.

Both reach the run's models only through `PlainCalls`, so their usage is counted, cached, logged and
held to the budget as ours is.
"""

import asyncio
import hashlib
import inspect
import json
import os
import signal
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlm_memory import Answer, Usage
from rlm_memory.errors import (
    BudgetExceededError,
    CancelledError,
    InputError,
    ModelError,
    RLMMemoryError,
    suggest,
)
from rlm_memory.evals.longcontext.calls import (
    MethodAttempt,
    MethodSetup,
    PlainCalls,
    TooLongError,
    attempt,
)
from rlm_memory.evals.longcontext.methods import Method, OpenCase, forecast_loop, records
from rlm_memory.evals.loopback import HttpFailure, LoopbackModel
from rlm_memory.evals.tasks.task import DocumentsContext, EvalItem
from rlm_memory.models import Message

_OPTIONAL = ("llm", "sub_llm", "records", "store")
_WORKER = Path(__file__).with_name("rlms_worker.py")
_POLL_SECONDS = 0.1


class UserFunction(Method):
    """`function(question, context)`, which may also name any of `_OPTIONAL` as a parameter."""

    caution = (
        "For your own method the estimate is only a guess, and only calls through its `llm` and "
        "`sub_llm`, or in an `Answer` that it returns, are counted."
    )

    def __init__(self, setup: MethodSetup, name: str) -> None:
        self._setup, self._name = setup, name
        self._function, self.version = _load(name)
        signature = inspect.signature(self._function)
        self._wanted = [each for each in list(signature.parameters)[2:] if each in _OPTIONAL]
        try:
            signature.bind("question", "context", **dict.fromkeys(self._wanted))
        except TypeError as error:
            raise InputError(
                f"the method {name} must take (question, context), and may also take "
                f"{', '.join(_OPTIONAL)}: {error}"
            ) from None
        summary = (inspect.getdoc(self._function) or "").partition("\n")[0]
        self.description = f"Your own function. {summary}".strip()

    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt:
        if "store" in self._wanted:
            case = case.copy_for(self._name)
            case.store()  # As for our own methods, indexing is not timed.
        return attempt(self._setup, item.prompt, partial(self._call, case, item))

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        return forecast_loop(self._setup, 1, tokens, share)

    def _call(self, case: OpenCase, item: EvalItem, calls: PlainCalls) -> str:
        calls.check_room()
        makers: dict[str, Callable[[], Any]] = {
            "llm": lambda: lambda prompt: calls.ask(prompt),
            "sub_llm": lambda: lambda prompt: calls.ask(prompt, sub=True),
            "records": lambda: [dict(each) for each in records(case.context)],
            "store": case.store,
        }
        extras = {name: makers[name]() for name in self._wanted}
        try:
            reply = self._function(item.prompt, case.context.text, **extras)
            reply = asyncio.run(reply) if inspect.iscoroutine(reply) else reply
        except (TooLongError, BudgetExceededError, CancelledError, ModelError):
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code.
            problem = f"{self._name} raised {_described(error)}"
            raise ModelError(self._setup.without_secrets(problem)) from None
        calls.check_time()  # The function may have caught an interruption and carried on.
        if isinstance(reply, Answer):
            calls.count_elsewhere(reply.usage)
            if reply.stop_reason == "model_error" and not calls.refused:
                raise ModelError(str(reply.error))
        if reply is None:
            raise ModelError(f"{self._name} returned None, and must return its answer")
        return str(reply)


@cache
def _load(name: str) -> tuple[Callable[..., Any], str]:
    """The function that `module:function` or `file.py:function` names, and its file's digest."""
    where, _, attribute = name.rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"the method {name} names a file that does not exist")
    sys.path.insert(0, str(Path(where).resolve().parent if is_file else Path.cwd()))
    try:
        module = import_module(Path(where).stem if is_file else where)
    except (Exception, SystemExit) as error:  # noqa: BLE001 - it is the user's code.
        raise InputError(f"the method {name} cannot be imported: {_described(error)}") from None
    file = Path(getattr(module, "__file__", None) or os.devnull)
    if is_file and not file.samefile(where):
        raise InputError(f"{where} has the name of another module, {file}: rename it")
    if not callable(function := getattr(module, attribute, None)):
        known = [each for each, value in vars(module).items() if callable(value)]
        raise InputError(f"{file} has no function {attribute!r}. {suggest(attribute, known)}")
    return function, hashlib.sha256(file.read_bytes()).hexdigest()[:10]


def _described(error: BaseException) -> str:
    """The error, with the last line that ran outside Python's library and installed packages."""
    libraries = ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [each for each in frames if not each.filename.startswith(libraries)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


class Rlms(Method):
    """The RLM paper's library, in a process of its own for each question.

    It changes its process's folder and standard output, and only a process can be stopped in the
    middle of a cell. Its OpenAI client is pointed at two loopback servers, which pass each request
    to the run's model and sub-model, so it holds no key and works with any model that we do.
    """

    caution = (
        "rlms runs the model's code with no sandbox, as you, with your files and your network. "
        "Use it only on data and models that you trust, or inside a container."
    )

    def __init__(self, setup: MethodSetup, depth: int, python: Path | None) -> None:
        self._setup, self._depth = setup, depth
        # Not resolved, since a virtual environment's Python is a link to one that lacks rlms.
        self._python = str(python.absolute()) if python else sys.executable
        self.version = _rlms_version(self._python)
        self.description = (
            f"The RLM paper's library, rlms {self.version}, with its own prompts and REPL, and "
            f"sub-calls to depth {depth}."
        )

    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt:
        timed: dict[str, float] = {}

        def work(calls: PlainCalls) -> str:
            outcome = self._run(case, item, calls)
            timed["seconds"] = outcome["seconds"]  # Without the start of its process.
            return str(outcome["reply"])

        made = attempt(self._setup, item.prompt, work)
        return replace(made, seconds=timed.get("seconds", made.seconds))

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        return forecast_loop(self._setup, self._depth, tokens, share)

    def _run(self, case: OpenCase, item: EvalItem, calls: PlainCalls) -> dict[str, Any]:
        failures: list[RLMMemoryError] = []

        def forward(sub: bool, messages: list[Message]) -> str | HttpFailure:
            try:
                return calls.ask(messages, sub=sub)
            except RLMMemoryError as error:
                # rlms shows a failed sub-call to its model, which can then send a shorter one.
                if not (sub and isinstance(error, TooLongError)):
                    failures.append(error)
                return HttpFailure(400, str(error))

        def check() -> None:
            if failures:
                raise failures[0]
            calls.check_time()

        context = case.context
        with (
            TemporaryDirectory(prefix="rlm-memory-") as scratch,
            LoopbackModel(partial(forward, False), record=False) as main,
            LoopbackModel(partial(forward, True), record=False) as sub,
        ):
            job = {
                "question": item.prompt,
                "context": dict(context.documents)
                if isinstance(context, DocumentsContext)
                else context.text,
                "servers": [main.api_base, sub.api_base],
                "max_depth": self._depth,
                "max_iterations": self._setup.settings.budget.max_turns,
            }
            return _run_worker(self._python, Path(scratch), job, check)


@cache
def _rlms_version(python: str) -> str:
    code = "from importlib.metadata import version; print(version('rlms'))"
    with suppress(OSError, subprocess.CalledProcessError):
        ran = subprocess.run([python, "-I", "-c", code], capture_output=True, text=True, check=True)
        return ran.stdout.strip()
    raise InputError(
        f"rlms is not installed for {python}. Run `pip install rlms`, here or in another "
        "environment whose Python you then name with --rlms-python"
    )


def _run_worker(
    python: str, folder: Path, job: dict[str, Any], check: Callable[[], None]
) -> dict[str, Any]:
    """The worker's outcome. It is ended, with all that it started, as soon as `check` raises."""
    (folder / "job.json").write_text(json.dumps(job), "utf-8")
    # No key is passed on, and rlms is kept from reading one out of a .env file.
    environment = {"PATH": os.environ.get("PATH", ""), "PYTHON_DOTENV_DISABLED": "1"}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            [python, "-I", _WORKER],
            cwd=folder,
            env=environment | dict.fromkeys(("HOME", "TMPDIR"), str(folder)),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as worker,
    ):
        try:
            while worker.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)
    check()
    try:
        return dict(json.loads((folder / "outcome.json").read_bytes()))
    except FileNotFoundError:
        said = (folder / "log").read_text("utf-8", "replace").strip().rpartition("\n")[2]
        raise ModelError(f"rlms ended with status {worker.returncode}. {said:.300}") from None
