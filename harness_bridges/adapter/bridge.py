"""A host's events, turned into capture, injection and the lifecycle."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from rlm_memory.env.lifecycle import liveness
from rlm_memory.harness_bridges.adapter import failures
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import Conversation, editing_notes, prune_notes
from rlm_memory.harness_bridges.adapter.injection import Injection

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.adapter.residence import Residence
    from rlm_memory.harness_bridges.tools import Toolbox
    from rlm_memory.memory_store import MemoryStore

HOST_CAP = 10_000
"""Characters of injected context that every known host passes on whole."""


class Bridge:
    """Call each method at the host's event of that name, from any thread. None of them raises.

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
        self._settings = store.settings
        self._read_only, self._prefix, self._max_chars = read_only, prefix, max_chars
        self._extractions: list[threading.Thread] = []
        self._residence: Residence | None = None
        if resident:
            from rlm_memory.harness_bridges.adapter import residence

            self._residence = residence.Residence(self.tools, answer_hooks=False, maintain=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._residence:
            self._residence.close()
        for thread in self._extractions:
            thread.join()
        if "tools" in vars(self):
            self.tools.close()

    @cached_property
    def tools(self) -> "Toolbox":
        from rlm_memory.harness_bridges.tools import Toolbox

        return Toolbox(self.store, read_only=self._read_only, prefix=self._prefix)

    def wait_until_warm(self) -> None:
        """Until then, a resident bridge recalls by keyword and does not keep a turn waiting."""
        if self._residence:
            self._residence.warm.wait()

    def session_start(self, conversation: Conversation, *, resumed: bool = False) -> str:
        """`resumed` says that the model still sees the conversation, and what was injected."""
        return self._inject("session_start", conversation, lambda into: self._open(into, resumed))

    def prompt(self, conversation: Conversation, text: str) -> str:
        """Starts the session too, for hosts that have no event for that."""

        def fill(into: Injection) -> None:
            if into.notes.started:
                liveness.heartbeat(
                    self.store, conversation.session_id, project=conversation.project, pid=self._pid
                )
            if text.strip():
                into.add_context(text)
            if not into.notes.started:
                self._open(into, resumed=True)

        return self._inject("prompt", conversation, fill)

    def turn_end(
        self, conversation: Conversation, messages: Iterable[Any], *, rest: bool = False
    ) -> bool:
        """False if the turns could not be saved. With `rest`, the session counts as closed until
        its next prompt, as suits a host that may never say that it has ended."""
        from rlm_memory.harness_bridges.adapter.capture import capture
        from rlm_memory.harness_bridges.adapter.messages import turns

        if _switched_off():
            return False
        with self._guarded("capture"):
            capture(self.store, conversation, turns(messages, conversation.session_id, self.host))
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
            into.notes.shown = []
            self._open(into, resumed=True)

        return self._inject("recall_again", conversation, fill)

    def session_end(self, conversation: Conversation, messages: Iterable[Any] = ()) -> None:
        """Saves the turns and closes the session. Extraction and a handoff follow behind."""
        if self.turn_end(conversation, messages, rest=True):
            with self._guarded("session_end"):
                self._request_extraction(conversation, last=True)

    @property
    def _pid(self) -> int | None:
        """The process that the sessions live and die with."""
        return os.getpid()

    def _request_extraction(self, conversation: Conversation, *, last: bool) -> None:
        """The request is stored, so maintenance finishes what a killed extraction leaves."""
        from rlm_memory.env.lifecycle import observations

        session = conversation.session_id
        if self.store.recall(1, session_id=session):
            observations.request(self.store, session)
            if last or self._settings.model or self._settings.sub_model:
                self._start_extraction(session, last)

    def _start_extraction(self, session_id: str, last: bool) -> None:
        """The last one is a sleep, which also leaves a handoff and needs no model for that."""

        def work() -> None:
            with self._guarded("extraction"):
                (self.store.sleep if last else self.store.extract)(session_id=session_id)

        thread = threading.Thread(target=work, name="rlm-memory-extraction")
        thread.start()
        self._extractions = [*filter(threading.Thread.is_alive, self._extractions), thread]

    def _open(self, into: Injection, resumed: bool) -> None:
        from rlm_memory.env.lifecycle.waking import wake

        session = into.conversation.session_id
        prune_notes(self._settings)
        if not resumed and into.notes.started:
            self._clear_window(into)
        into.notes.started = True
        waking = wake(
            self.store,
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
        into.notes.shown, into.notes.window_from = [], self.store.clock().timestamp()

    def _inject(
        self, hook: str, conversation: Conversation, fill: Callable[[Injection], None]
    ) -> str:
        with self._guarded(hook):
            if _switched_off() or Consent.load(self._settings).excludes(conversation):
                return ""
            room = self._max_chars if self._settings.bridges.inject else 0
            fast = not (self._residence and self._residence.warm.is_set())
            with editing_notes(self._settings, conversation.session_id) as notes:
                fill(into := Injection(self.store, conversation, notes, room, fast))
            return into.text
        return ""

    @contextmanager
    def _guarded(self, hook: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
            failures.record(self._settings, hook, error)


def _switched_off() -> bool:
    """Set for a command-line model that we started, whose turns are our own sub-calls."""
    return bool(os.environ.get("RLM_MEMORY_NO_HOOKS"))
