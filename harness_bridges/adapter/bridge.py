"""A host's events, turned into capture, injection and the lifecycle."""

import copy
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.asynchronous import threaded
from rlm_memory.env import projects
from rlm_memory.env.lifecycle import liveness
from rlm_memory.env.lines import quote
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import (
    Conversation,
    HookState,
    editing_state,
    prune_states,
)

if TYPE_CHECKING:
    from rlm_memory import Memory, MemoryStore
    from rlm_memory.env.lifecycle.waking import Recovery
    from rlm_memory.harness_bridges.background import BackgroundService
    from rlm_memory.harness_bridges.tools import Toolbox

HOST_CAP = 10_000
"""Characters of injected context that every known host passes on whole."""


_LAST_TURNS, _WIDTH = 6, 400
_ABRUPT = "from a session that ended abruptly"
# How long after a bridge is made its prompts wait for the embedder. OpenClaw's plugin allows 10.
_WARMING_SECONDS = 8.0


@dataclass
class Injection:
    """All that one hook injects. `room` is in characters; `fast` loads no model or tokenizer."""

    store: "MemoryStore"
    conversation: Conversation
    state: HookState
    room: int
    fast: bool
    text: str = ""
    prompt: str = ""
    reasons: "list[tuple[Memory, str]]" = field(default_factory=list)

    @cached_property
    def project(self) -> str:
        """Outside any project it is empty, which admits only the memories that have none."""
        named, folder = self.conversation.project_name, self.conversation.folder
        return named or projects.enter(self.store, folder, wait=False) or ""

    def add_recovery(self, died: "Recovery") -> None:
        """What a session that died was doing. It may take a third of the room."""
        # A capture has no need of these.
        from rlm_memory.env.context.assembly import LineBudget
        from rlm_memory.env.context.occasions import is_withheld, occasion_of

        left = [*([died.state] if died.state else []), *died.turns[-_LAST_TURNS:]]
        block, shown = LineBudget(self._budget // 3, self.room // 3, exact=not self.fast), []
        here = (*projects.names_of(self.store, self.project), None)
        for memory in left:
            own = memory.session_id == died.session_id
            allowed = own and memory.trusted and memory.project in here
            allowed = allowed and not is_withheld(memory, occasion_of(self.project, ""))
            line = quote(memory, _WIDTH, _ABRUPT)
            if allowed and memory.id not in self.state.shown and block.add(line):
                shown.append((memory, _ABRUPT))
        self._add(block.text, shown)

    def add_context(self, prompt: str | None = None, profile: str = "default") -> None:
        """What `prompt` calls for, or without one, what any task here would want."""
        if not self.room:
            return
        session, since = self.conversation.session_id, self.state.window_from
        visible = [] if since is None else self.store.own.recall(session_id=session, since=since)
        context = self.store.context(
            prompt,
            budget=self._budget,
            max_chars=self.room,
            profile=profile,
            project=self.project,
            exclude=[*self.state.shown, *(turn.id for turn in visible if turn.trusted)],
            exclude_sessions=[session] if since is None else [],
            relevant_only=prompt is not None,
            fast=self.fast,
        )
        self._add(context.text, [(item.memory, item.reason) for item in context.items])
        self.prompt = prompt or self.prompt

    def record(self, host: str, event: str, *, keep_prompt: bool) -> None:
        """Enter it in the record that the web app shows."""
        from rlm_memory.env import injections

        injections.record(
            self.store,
            self.text,
            [injections.Told(each.id, each.version, reason) for each, reason in self.reasons],
            session_id=self.conversation.session_id,
            project=self.project,
            host=host,
            event=event,
            prompt=self.prompt,
            keep_prompt=keep_prompt,
        )

    @property
    def _budget(self) -> int:
        """The tokens left, counting each byte so far as a token, which never underestimates."""
        return max(0, self.store.settings.lifecycle.context_tokens - len(self.text.encode()))

    def _add(self, block: str, reasons: "Sequence[tuple[Memory, str]]") -> None:
        if block:
            self.text = f"{self.text}\n{block}" if self.text else block
            self.room = max(0, self.room - len(block.encode("utf-16-le")) // 2 - 1)
            self.state.shown += [memory.id for memory, _ in reasons]
            self.reasons += reasons


class Bridge:
    """Call each method at the host's event of that name, from any thread. None of them raises.

    Each has an async twin, such as `aprompt`.

    Those that return text return what to inject, often nothing. Those that take `messages` take
    chat messages, the whole history or only the new ones, and store each once.

    `read_only` and `prefix` are for the `tools`. A `resident` bridge loads the embedder in the
    background and maintains the store when idle; any other searches by keyword. Closing it waits
    for extraction, and leaves the store open.
    """

    def __init__(
        self,
        store: "MemoryStore",
        *,
        host: str = "agent",
        read_only: bool = False,
        prefix: str = "",
        max_chars: int = HOST_CAP,
        resident: bool = True,
    ) -> None:
        self.store, self.host = store, host
        self.settings = store.settings
        self._read_only, self._prefix, self._max_chars = read_only, prefix, max_chars
        self._first = self
        self._extractions: set[threading.Thread] = set()
        self._service: BackgroundService | None = None
        self._warm_by = time.monotonic() + _WARMING_SECONDS
        if resident:
            from rlm_memory.harness_bridges import background

            self._service = background.BackgroundService(
                store,
                lambda: self.tools.idle_seconds,
                maintain=True,
                on_tick=lambda: self.tools.close_idle(),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._first is not self:
            return
        if self._service:
            self._service.close()
        for thread in list(self._extractions):
            thread.join()
        if "tools" in vars(self):
            self.tools.close()

    def for_user(self, user: object) -> "Bridge":
        """The bridge for a user's name, or for what `MemoryStore.for_user` gave. None is an error.

        Make one for each request. It works with this one's threads and REPLs, and needs no closing.
        """
        tools = self.tools.for_user(user)
        if tools is self.tools:
            return self
        if self._service:
            self._service.visited(tools.store)
        other = copy.copy(self)
        other.store, other.settings, other.tools = tools.store, tools.store.settings, tools
        return other

    @cached_property
    def tools(self) -> "Toolbox":
        from rlm_memory.harness_bridges.tools import Toolbox

        return Toolbox(self.store, read_only=self._read_only, prefix=self._prefix)

    def wait_until_warm(self) -> None:
        """Until the embedder has loaded. A prompt waits only 8 seconds, then goes by keyword."""
        if self._service:
            self._service.warm.wait()

    def session_start(self, conversation: Conversation, *, resumed: bool = False) -> str:
        """`resumed` says that the model still sees the conversation, and what was injected."""
        return self._inject("session_start", conversation, lambda into: self._open(into, resumed))

    def prompt(self, conversation: Conversation, text: str) -> str:
        """Starts the session too, for hosts that have no event for that.

        Only the person's own words call for memories, and not what a harness sends as a prompt.
        """
        from rlm_memory.env.importing.speech import spoken

        def fill(into: Injection) -> None:
            if into.state.started:
                liveness.heartbeat(
                    self.store, conversation.session_id, project=into.project, pid=self._pid
                )
            if said := spoken(text, strict=self.host in ("claude-code", "codex")):
                into.add_context(said)
            if not into.state.started and (said or not text.strip()):
                self._open(into, resumed=True)

        return self._inject("prompt", conversation, fill)

    def turn_end(
        self, conversation: Conversation, messages: Iterable[Any], *, rest: bool = False
    ) -> bool:
        """False if the turns could not be saved. With `rest`, the session counts as closed until
        its next prompt, as suits a host that may never say that it has ended."""
        from rlm_memory.harness_bridges.adapter.capture import capture, turns

        if switched_off():
            return False
        with self._guarded("capture"):
            capture(
                self.store.own, conversation, turns(messages, conversation.session_id, self.host)
            )
            if rest and liveness.find(self.store, conversation.session_id):
                liveness.end(self.store, conversation.session_id)
            return True
        return False

    def before_compaction(self, conversation: Conversation, messages: Iterable[Any] = ()) -> None:
        """Saves the turns at once, and extracts observations from them in the background."""
        if self.turn_end(conversation, messages):
            with self._guarded("before_compaction"):
                self._request_extraction(conversation, last=False)

    def after_compaction(self, conversation: Conversation) -> str:
        def fill(into: Injection) -> None:
            self._clear_window(into)
            into.add_context(profile="handoff")

        return self._inject("after_compaction", conversation, fill)

    def recall_again(self, conversation: Conversation) -> str:
        """For a host that has dropped what was injected, and still has the turns."""

        def fill(into: Injection) -> None:
            into.state.shown = []
            self._open(into, resumed=True)

        return self._inject("recall_again", conversation, fill)

    def session_end(self, conversation: Conversation, messages: Iterable[Any] = ()) -> None:
        """Saves the turns and closes the session. Extraction and a handoff follow behind."""
        if self.turn_end(conversation, messages, rest=True):
            with self._guarded("session_end"):
                self._request_extraction(conversation, last=True)

    asession_start = threaded(session_start)
    aprompt = threaded(prompt)
    aturn_end = threaded(turn_end)
    abefore_compaction = threaded(before_compaction)
    aafter_compaction = threaded(after_compaction)
    arecall_again = threaded(recall_again)
    asession_end = threaded(session_end)
    aclose = threaded(close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _pid(self) -> int | None:
        """The process that the sessions live and die with."""
        return os.getpid()

    def _request_extraction(self, conversation: Conversation, *, last: bool) -> None:
        """The request is stored, so maintenance finishes what a killed extraction leaves."""
        from rlm_memory.env.lifecycle import observations

        session = conversation.session_id
        if self.store.own.recall(1, session_id=session):
            observations.request(self.store, session)
            if last or self.settings.model or self.settings.sub_model:
                self._start_extraction(session, last)

    def _start_extraction(self, session_id: str, last: bool) -> None:
        """A session's `last` extraction is a `sleep`, which leaves a handoff even with no model."""

        def work() -> None:
            with self._guarded("extraction"):
                (self.store.sleep if last else self.store.extract)(session_id=session_id)

        thread = threading.Thread(target=work, name="rlm-memory-extraction")
        thread.start()
        self._extractions.add(thread)
        self._extractions -= {each for each in list(self._extractions) if not each.is_alive()}

    def _open(self, into: Injection, resumed: bool) -> None:
        from rlm_memory.env.lifecycle.waking import wake

        session = into.conversation.session_id
        prune_states(self.settings)
        if not resumed and into.state.started:
            self._clear_window(into)
        into.state.started = True
        waking = wake(
            self.store.own,
            session,
            project=into.project,
            pid=self._pid,
            caller=None,
            parent_id=None,
            with_recap=False,
        )
        for died in waking.recovered[:1]:
            if died.session_id != session:
                into.add_recovery(died)
        into.add_context()

    def _clear_window(self, into: Injection) -> None:
        into.state.shown, into.state.window_from = [], self.store.clock().timestamp()

    def _inject(
        self, hook: str, conversation: Conversation, fill: Callable[[Injection], None]
    ) -> str:
        with self._guarded(hook):
            if switched_off() or (consent := Consent.load(self.settings)).excludes(conversation):
                return ""
            room = self._max_chars if self.settings.bridges.inject else 0
            fast = not self._is_warm(wait=hook == "prompt" and room > 0)
            with self._editing_state(conversation.session_id) as state:
                fill(into := Injection(self.store, conversation, state, room, fast))
            if into.text:
                with self._guarded("recording an injection"):
                    into.record(self.host, hook, keep_prompt=consent.capturing)
            return into.text
        return ""

    def _editing_state(self, session_id: str) -> AbstractContextManager[HookState]:
        return editing_state(self.settings, session_id)

    def _is_warm(self, *, wait: bool) -> bool:
        """A bridge made for one request gets its only prompt while the embedder is loading."""
        patience = max(0.0, self._warm_by - time.monotonic()) if wait else 0.0
        return self._service is not None and self._service.warm.wait(patience)

    @contextmanager
    def _guarded(self, hook: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
            failures.record(self.settings, hook, error)


def switched_off() -> bool:
    """We set this when a coding client answers our sub-calls, so that those are not captured."""
    return bool(os.environ.get("RLM_MEMORY_NO_HOOKS"))
