"""The public loop: a model that answers by writing code over memory that it never sees whole."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from rlm_memory import __version__, clock
from rlm_memory.answer import Answer, as_json, check_citations
from rlm_memory.budget import Budget
from rlm_memory.errors import InputError
from rlm_memory.memory_repl import Repl, checked_budget, checked_instructions, settings_for
from rlm_memory.models import Model
from rlm_memory.settings import Overrides, Settings
from rlm_memory.subcalls.caller import Caller, TreePosition
from rlm_memory.subcalls.concurrency import Stop, off_the_event_loop
from rlm_memory.subcalls.endpoints import Endpoints, required
from rlm_memory.subcalls.functions import declarations
from rlm_memory.subcalls.ledger import Ledger
from rlm_memory.subcalls.loop.loop import Loop
from rlm_memory.subcalls.replay import Recording
from rlm_memory.subcalls.schema import Schema, answer_schema
from rlm_memory.subcalls.trace import Listener, Trace, Tree
from rlm_memory.subcalls.trajectory import FORMAT, TrajectoryWriter, read_trajectory
from rlm_memory.subcalls.user_functions import Functions, user_functions
from rlm_memory.subcalls.workspace import Workspace

if TYPE_CHECKING:
    from rlm_memory.env.store import Store
    from rlm_memory.memory_store import MemoryStore

_SHOWN_CITATIONS = 50


class AskOptions(TypedDict, total=False):
    """The keyword arguments of `RLM.ask`."""

    schema: Any
    repl: Repl | None
    read_only: bool
    on_event: Listener | None
    cancel: threading.Event | None


class RLM:
    """Answers questions, any number at once. `budget` is for each of them.

    `model` runs the loop and `sub_model` its sub-calls. What is left out comes from the store's
    configuration. Every question also spends `within` that ledger, if one is given.

    The model's code may call `functions`, which run on the host, and it is told `instructions`.
    Children have both.
    """

    def __init__(
        self,
        model: Model | None = None,
        sub_model: Model | None = None,
        budget: Budget | None = None,
        *,
        api_base: str | None = None,
        settings: Overrides | Settings | None = None,
        within: Ledger | None = None,
        functions: Functions | None = None,
        instructions: str | None = None,
    ) -> None:
        self._models = (model, sub_model)
        self._budget = checked_budget(budget)
        self._api_base = api_base
        self._settings = settings
        self._within = within
        self._functions = user_functions(functions)
        self._instructions = checked_instructions(instructions)
        self._known_endpoints: list[tuple[object, Endpoints]] = []
        self._lock = threading.Lock()

    def ask(
        self,
        question: str,
        store: "MemoryStore | None" = None,
        context: Any = None,
        *,
        schema: Any = None,
        repl: Repl | None = None,
        read_only: bool = False,
        on_event: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Answer:
        """Run the loop until the model finishes, a limit is met, or `cancel` is set.

        `schema` is a pydantic model, a type or a JSON Schema that the answer must fit. Questions
        asked in one `repl` share its store, its variables and their earlier answers. `on_event` is
        called from other threads as each step starts and ends.
        """
        if repl is not None and (store is not None or context is not None or read_only):
            raise InputError("a repl has its own store, context and read_only: give those to it")
        if repl is not None and not repl._workspace.offers(self._functions):
            raise InputError("a repl's functions are fixed when it starts: give them to it too")
        shape = None if schema is None else answer_schema(schema)
        asked = _Question(question, shape, on_event, Stop((cancel,) if cancel else ()))
        settings = settings_for(repl or store, self._settings)
        if self._api_base:
            settings = replace(settings, api_base=self._api_base)
        endpoints = self._endpoints(settings)
        budget = self._budget or settings.budget
        endpoints.check_prices(
            budget, *(each.budget for each in getattr(self._within, "chain", ()))
        )
        with contextlib.ExitStack() as stack:
            workspace = (
                repl._workspace
                if repl
                else stack.enter_context(
                    Workspace(
                        store,
                        settings,
                        context,
                        [*declarations(), *self._functions],
                        read_only=read_only,
                    )
                )
            )
            if not workspace.is_used and (notice := workspace.sandbox.skipped_notice):
                logging.getLogger(__name__).warning("rlm-memory: %s", notice)
            for endpoint in endpoints.all:
                endpoint.load()
            told = filter(
                None, dict.fromkeys([repl._instructions if repl else "", self._instructions])
            )
            make_caller = partial(Caller, settings, endpoints, instructions="\n".join(told))
            ledger = Ledger(budget, self._within)
            found = _answer(asked, workspace, settings, ledger, make_caller)
            return _with_cited(found, workspace.store)

    async def aask(
        self,
        question: str,
        store: "MemoryStore | None" = None,
        context: Any = None,
        **options: Unpack[AskOptions],
    ) -> Answer:
        """`ask`, without blocking the event loop. Cancelling the task stops the run."""
        cancel = options["cancel"] = options.get("cancel") or threading.Event()
        ask = partial(self.ask, question, store, context, **options)
        return await off_the_event_loop(ask, cancel.set)

    @staticmethod
    def replay(
        trajectory: str | os.PathLike[str],
        store: "MemoryStore | None" = None,
        context: Any = None,
        *,
        settings: Overrides | Settings | None = None,
    ) -> Answer:
        """Run a trajectory's code again, read-only, with its recorded replies and no model."""
        recorded = read_trajectory(trajectory)
        head = recorded.root.data
        recording = Recording(recorded, settings_for(store, settings))
        if context is None and head.get("context_path"):
            context = Path(str(head["context_path"]))
        for name, given in (("store", store), ("context", context)):
            if head.get(f"has_{name}") and given is None:
                raise InputError(f"this run had a {name}, which is not recorded: pass it again")
        shape = answer_schema(head["schema"]) if head.get("schema") else None
        with Workspace(
            store,
            recording.settings,
            context,
            [*declarations(), *recording.functions],
            read_only=True,
        ) as workspace:
            return _answer(
                _Question(head.get("question", ""), shape),
                workspace,
                recording.settings,
                Ledger(recording.budget),
                recording.caller,
            )

    def _endpoints(self, settings: Settings) -> Endpoints:
        """Kept, so that questions asked at once share one limit on calls in flight."""
        key = (
            settings.model,
            settings.sub_model,
            settings.api_base,
            settings.calls,
            settings.models,
        )
        with self._lock:
            for known, endpoints in self._known_endpoints:
                if known == key:
                    return endpoints
            endpoints = required(Endpoints.configured(settings, *self._models))
            self._known_endpoints.append((key, endpoints))
            return endpoints


@dataclass(frozen=True)
class _Question:
    text: str
    schema: Schema | None = None
    on_event: Listener | None = None
    stop: Stop = field(default_factory=Stop)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text.strip():
            raise InputError(f"a question is text that is not empty, not {self.text!r:.60}")


def _answer(
    question: _Question,
    workspace: Workspace,
    settings: Settings,
    ledger: Ledger,
    make_caller: Callable[[Ledger, Trace], Caller],
) -> Answer:
    started, tree, over = time.monotonic(), Tree(), threading.Event()
    text = question.text.encode(errors="replace").decode()
    with workspace.busy, TrajectoryWriter(settings) as writer:
        listeners: list[Listener] = [tree, writer, *filter(None, [question.on_event])]
        trace = Trace(lambda: ledger.usage, listeners)
        caller, purges = make_caller(ledger, trace), workspace.purges()
        with trace.start("ask", None, 0, **_head(question, caller), **workspace.origin) as span:
            position = TreePosition(0, span, question.stop.also(over))
            loop = Loop(workspace, caller, position, text, schema=question.schema)
            span.result["system"] = loop.system
            try:
                outcome = loop.run()
            finally:
                over.set()  # After Ctrl-C, no thread of this run may go on spending.
            value, ids = (outcome.final.value, outcome.final.ids) if outcome.final else (None, ())
            kept = [*ids, *(name for each in outcome.buffer for name in each["ids"])]
            citations, rejected = check_citations(workspace.store, kept, as_json(value))
            answer = Answer(
                value=value,
                citations=citations,
                rejected_citations=rejected,
                usage=ledger.usage,
                stop_reason=outcome.stop_reason,
                buffer=outcome.buffer,
                error=outcome.error,
                tree=tree.roots[0],
            )
            span.result |= answer.to_dict()
            del span.result["seconds"], span.result["trajectory"]
        workspace.note_answer(purges, text, str(answer) or "(none)")
    return replace(answer, seconds=time.monotonic() - started, trajectory=writer.path)


def _head(question: _Question, caller: Caller) -> dict[str, Any]:
    """What a reader needs to know of the run, and a replay to repeat it."""
    endpoints = caller.endpoints
    return {
        "format": FORMAT,
        "version": __version__,
        "time": clock.now().isoformat(timespec="seconds"),
        "question": question.text,
        "schema": question.schema.json if question.schema else None,
        "model": endpoints.main.name,
        "sub_model": endpoints.sub.name,
        "windows": {endpoint.name: endpoint.max_input_tokens for endpoint in endpoints.all},
        "instructions": caller.instructions,
        "pack_tokens": endpoints.calls.pack_tokens,
        "budget": asdict(caller.ledger.budget),
    }


def _with_cited(found: Answer, store: "Store | None") -> Answer:
    """Read now, since a notebook may show the answer after the store is closed."""
    cited = map(store.get, found.citations[:_SHOWN_CITATIONS]) if store else ()
    return replace(found, _cited={memory.id: memory for memory in cited if memory})
