"""The ways of answering that are compared."""

import hashlib
import math
import shutil
import threading
from abc import ABC, abstractmethod
from base64 import b32encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rlm_memory import RLM, MemoryStore, Usage
from rlm_memory.errors import CancelledError, EmbedderError
from rlm_memory.evals.longcontext.calls import (
    ERROR,
    MethodAttempt,
    MethodSetup,
    PlainCalls,
    TooLongError,
    attempt,
    calls_to,
    fill,
    pieces,
    tagged,
)
from rlm_memory.evals.tasks.task import (
    ChatContext,
    DocumentsContext,
    EvalItem,
    Record,
    TaskContext,
    line_of,
)
from rlm_memory.settings import Settings
from rlm_memory.text import clip

PASSAGE_TOKENS = 200
_QUESTION_TOKENS, _LIKELY_REPLY, _LONG_REPLY = 200, 150, 500
_QUERY_CHARS = 2000
# A set may count tokens its own way, so only a context this many windows long is refused untried.
_SURELY_TOO_LONG = 1.5
_PIECE_SHARE, _NOTES_SHARE, _LONGEST_NOTES = 0.6, 0.1, 3000
# A loop's turns, and the tokens that each sends and receives.
_LIKELY_LOOP, _LONG_LOOP = (3, 1500, 150), (6, 4000, 500)
_CHILDREN_A_LEVEL = 4
_FRAMING, _LABELS = 1.2, 0.15


class OpenCase:
    """A case while its questions are asked, with a scratch store if a method wants one."""

    def __init__(
        self,
        context: TaskContext,
        name: str,
        settings: Settings,
        folder: Path,
        cancel: threading.Event,
    ) -> None:
        self.context = context
        self._cancel = cancel
        # The store gets no model, because it would call it outside the run's budget.
        self._settings = replace(settings, home=folder, agent=_id(name), model=None, sub_model=None)
        self._store: MemoryStore | None = None
        self._records: dict[str, tuple[int, Record]] = {}
        self._copies: dict[str, OpenCase] = {}
        self._lock = threading.Lock()

    def store(self) -> MemoryStore:
        """Built at its first use. Its ids are the same each time, so that cached calls apply."""
        with self._lock:
            if self._store is None:
                self._delete_files()
                numbered = enumerate(records(self.context))
                self._records = {_id(str(at)): (at, record) for at, record in numbered}
                store = MemoryStore(settings=self._settings)
                try:
                    self._fill(store)
                except BaseException:
                    store.close()
                    raise
                self._store = store
            return self._store

    def search(self, query: str, top_k: int) -> list[tuple[int, Record]]:
        """The best records, each with its place in the context."""
        return [self._records[hit.id] for hit in self.store().search(query, top_k, touch=False)]

    def copy_for(self, method: str) -> "OpenCase":
        """With a store of its own, for a method that might change it, if only by searching."""
        name, home = f"{self._settings.agent} {method}", self._settings.home
        copy = OpenCase(self.context, name, self._settings, home, self._cancel)
        return self._copies.setdefault(method, copy)

    def close(self) -> None:
        for copy in self._copies.values():
            copy.close()
        if self._store is not None:
            self._store.close()
            self._delete_files()

    def _fill(self, store: MemoryStore) -> None:
        self._check_cancel()
        store.add_many(each | {"id": id} for id, (_, each) in self._records.items())
        problem = store.sync(lambda done, total: self._check_cancel()).problem
        self._check_cancel()
        if problem:
            # Otherwise the run would search by keyword alone, and its report would not say so.
            raise EmbedderError(f"{problem}. To do without, add --set search.semantic=false")

    def _check_cancel(self) -> None:
        if self._cancel.is_set():
            raise CancelledError("cancelled")

    def _delete_files(self) -> None:
        """All but the cache of replies, which a resumed run wants."""
        home, agent = self._settings.home, self._settings.agent
        for path in home.glob(f"{agent}.*"):
            if not path.is_dir():
                path.unlink()
            elif path.suffix != ".users":
                shutil.rmtree(path)


def records(context: TaskContext) -> Iterator[Record]:
    """The context as memories: a conversation's turns, or else passages."""
    if isinstance(context, ChatContext):
        yield from context.turns
        return
    named = isinstance(context, DocumentsContext)
    texts = context.documents if isinstance(context, DocumentsContext) else {"text": context.text}
    for name, text in texts.items():
        for seq, passage in enumerate(pieces(text, PASSAGE_TOKENS)):
            record = {"content": passage.strip(), "type": "episode", "session_id": name, "seq": seq}
            yield record | ({"source": name} if named else {})


def _id(text: str) -> str:
    return "m" + b32encode(hashlib.sha256(text.encode()).digest())[:9].decode().lower()


class Method(ABC):
    description: str
    """What the model gets, for the report."""
    caution = ""
    """What the user should know before running it."""
    version = ""
    """Of code that is not ours. Results from another version are made again."""

    @abstractmethod
    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt: ...

    @abstractmethod
    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        """What one question on a context that long will use.

        Given the `share` of it that needs a model's reading, this is a likely figure. Otherwise it
        is a high one.
        """


class Direct(Method):
    description = "The whole context in one prompt. What is past the model's window scores 0."

    def __init__(self, setup: MethodSetup) -> None:
        self._setup = setup
        self._main = setup.endpoints.main

    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt:
        return attempt(self._setup, item.prompt, partial(self._read, case.context, item))

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        return self._one_call(tokens, share) if tokens <= self._main.max_input_tokens else Usage()

    def _read(self, context: TaskContext, item: EvalItem, calls: PlainCalls) -> str:
        if context.tokens > self._main.max_input_tokens * _SURELY_TOO_LONG:
            raise TooLongError
        return _answer(calls, context.text, item)

    def _one_call(self, tokens: int, share: float | None) -> Usage:
        reply = _LONG_REPLY if share is None else _LIKELY_REPLY
        return calls_to(self._main, 1, tokens + _QUESTION_TOKENS, reply)


class Retrieval(Direct):
    description = "One prompt with the store's best search hits, in the order of the context."

    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt:
        case.store()  # Indexing serves every question, so it is not timed.
        return attempt(self._setup, item.prompt, partial(self._search, case, item))

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        return self._one_call(min(tokens, self._setup.top_k * PASSAGE_TOKENS), share)

    def _search(self, case: OpenCase, item: EvalItem, calls: PlainCalls) -> str:
        hits = case.search(item.question[:_QUERY_CHARS], self._setup.top_k)
        while True:
            lines = [line_of(record) for _, record in sorted(hits, key=lambda hit: hit[0])]
            try:
                return _answer(calls, "\n\n".join(lines), item)
            except TooLongError:
                if len(hits) <= 1:
                    raise
                hits = hits[: len(hits) * 3 // 4]


class Compaction(Direct):
    description = (
        "As direct if the context fits. Otherwise the sub-model, knowing the question, folds it "
        "into running notes, and the model gets the notes and the last part."
    )

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        if tokens <= self._main.max_input_tokens:
            return self._one_call(tokens, share)
        piece, notes = self._sizes()
        folds = math.ceil(tokens / piece) - 1
        folding = calls_to(self._setup.endpoints.sub, folds, piece + notes, notes)
        return folding + self._one_call(tokens - folds * piece + notes, share)

    def _read(self, context: TaskContext, item: EvalItem, calls: PlainCalls) -> str:
        with suppress(TooLongError):
            return super()._read(context, item, calls)
        *earlier, last = list(pieces(context.text, self._sizes()[0])) or [""]
        notes = tagged("notes", self._fold(earlier, item, calls))
        return _answer(calls, f"Your notes on the earlier part:\n{notes}\nThe rest:\n{last}", item)

    def _fold(self, parts: Sequence[str], item: EvalItem, calls: PlainCalls) -> str:
        notes, size = "None yet.", self._sizes()[1]
        for part in parts:
            shown = {"notes": tagged("notes", notes), "material": tagged("material", part)}
            prompt = fill("compact", words=size * 2 // 3, question=item.prompt, **shown)
            notes = clip(calls.ask(prompt, sub=True), size * 6)
        return notes

    def _sizes(self) -> tuple[int, int]:
        """Tokens in one piece, and in the notes."""
        window = min(self._main.max_input_tokens, self._setup.endpoints.sub.max_input_tokens)
        return int(window * _PIECE_SHARE), min(_LONGEST_NOTES, int(window * _NOTES_SHARE))


def _answer(calls: PlainCalls, text: str, item: EvalItem) -> str:
    return calls.ask(fill("answer", material=tagged("material", text), question=item.prompt))


class Recursive(Method):
    """The RLM at one depth. At depth 0 it is the REPL with no sub-calls."""

    def __init__(self, setup: MethodSetup, depth: int) -> None:
        self._setup = setup
        self._depth = depth
        self.description = "The model writes code over the context in a sandboxed REPL, " + (
            f"with sub-calls to depth {depth}." if depth else "with no sub-calls."
        )
        budget = replace(setup.settings.budget, max_depth=depth)
        self._rlm = RLM(budget=budget, settings=setup.settings, within=setup.ledger)

    def answer(self, case: OpenCase, item: EvalItem) -> MethodAttempt:
        context = case.context.for_repl()
        store = case.store() if context is None else None
        got = self._rlm.ask(item.prompt, store, context, read_only=True, cancel=self._setup.cancel)
        ending = ERROR if got.stop_reason == "model_error" else got.stop_reason
        return MethodAttempt(str(got), ending, got.usage, got.seconds, got.trajectory, got.error)

    def forecast(self, tokens: int, share: float | None = None) -> Usage:
        return forecast_loop(self._setup, self._depth, tokens, share)


def forecast_loop(setup: MethodSetup, depth: int, tokens: int, share: float | None) -> Usage:
    """The high figure has the sub-model read everything once, and each level start children."""
    endpoints = setup.endpoints
    turns, sent, received = _LONG_LOOP if share is None else _LIKELY_LOOP
    usage = calls_to(endpoints.main, turns, sent, received)
    if depth and (read := tokens * (1 if share is None else share)):
        packs = math.ceil(read / setup.settings.calls.pack_tokens)
        usage += calls_to(endpoints.sub, packs, read / packs * _FRAMING, read / packs * _LABELS)
    if depth > 1 and share is None:
        usage += calls_to(endpoints.sub, turns * _CHILDREN_A_LEVEL * (depth - 1), sent, received)
    return usage
