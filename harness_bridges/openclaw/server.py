"""Serves the plugin over standard input and output, a JSON object a line.

A request is `{"id", "event", ...}` and its reply `{"id", "result"}` or `{"id", "error"}`. Each
runs on a thread of its own, so a hook never waits behind a cell. At the end of input, cells are
stopped and extraction is left to finish.

OpenClaw gives each prompt several times, and it must be stored once. A prompt has one time in its
own run, another in the history of later runs, and a third if the run is retried after an overflow.
The reply's time is the same in all of them.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TextIO

from rlm_memory import MemoryStore
from rlm_memory.env.capturing import is_new, skip_origins
from rlm_memory.env.importing.formats.openclaw import prompt_mark, reply_time, turns
from rlm_memory.env.importing.shapes import as_dict, as_list, as_text, as_time
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP
from rlm_memory.harness_bridges.openclaw import PREFIX
from rlm_memory.harness_bridges.remote.bridge import RemoteBridge
from rlm_memory.harness_bridges.tools.catalogue import instructions, offered
from rlm_memory.settings import Settings

_ROOM = HOST_CAP // 2  # For one injection. The plugin sends those that still apply together.

Request = dict[str, Any]
AnyBridge = Bridge | RemoteBridge


def describe(settings: Settings, *, read_only: bool, url: str | None = None) -> dict[str, Any]:
    """What the plugin registers."""
    tools = offered(settings, read_only=read_only, prefix=PREFIX)
    if url:
        with _opened(settings, read_only, url) as bridge:
            tools = bridge.tools.tools
    return {
        "tools": [tool.schema() for tool in tools],
        "instructions": instructions(PREFIX),
    }


def serve(settings: Settings, *, read_only: bool, url: str | None = None) -> None:
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
        with _opened(settings, read_only, url) as bridge:
            server = _PluginServer(bridge, replies)
            try:
                for line in sys.stdin.buffer:
                    with suppress(ValueError, RecursionError):
                        server.accept(as_dict(json.loads(line)))
            finally:
                server.finish()


@contextmanager
def _opened(settings: Settings, read_only: bool, url: str | None) -> Iterator[AnyBridge]:
    options: dict[str, Any] = {"read_only": read_only, "prefix": PREFIX, "max_chars": _ROOM}
    if url:
        yield RemoteBridge(url, settings, host="openclaw", ledger=True, **options)
        return
    with (
        MemoryStore(settings=settings) as store,
        Bridge(store, host="openclaw", **options) as bridge,
    ):
        yield bridge


class _PluginServer:
    def __init__(self, bridge: AnyBridge, replies: TextIO) -> None:
        self._bridge, self._replies = bridge, replies
        self._writing = threading.Lock()
        self._running: dict[str, tuple[threading.Thread, threading.Event]] = {}
        self._capturing = threading.Lock()
        self._unanswered: dict[Conversation, list[Turn]] = {}

    def accept(self, request: Request) -> None:
        id = str(request.get("id"))
        if request.get("event") == "cancel":
            if running := self._running.get(id):
                running[1].set()
            return
        cancel = threading.Event()
        thread = threading.Thread(target=self._answer, args=(request, cancel))
        self._running[id] = (thread, cancel)
        thread.start()

    def finish(self) -> None:
        for thread, cancel in list(self._running.values()):
            cancel.set()
            thread.join()
        for conversation, held in self._unanswered.items():
            self._bridge.turn_end(conversation, held)

    def _answer(self, request: Request, cancel: threading.Event) -> None:
        try:
            reply = {"result": self._handle(request, cancel)}
        except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
            failures.record(self._bridge.settings, str(request.get("event")), error)
            reply = {"error": str(error)}
        with self._writing, suppress(OSError):
            print(json.dumps({"id": request.get("id"), **reply}), file=self._replies, flush=True)
        self._running.pop(str(request.get("id")), None)

    def _handle(self, request: Request, cancel: threading.Event) -> Any:
        bridge, session = self._bridge, as_text(request.get("session")) or "openclaw"
        conversation = Conversation(session, as_text(request.get("folder")))
        match request.get("event"):
            case "tool":
                result = bridge.tools.call(
                    as_text(request.get("name")),
                    request.get("arguments"),
                    session=session,
                    project=bridge.tools.project(conversation.folder),
                    cancel=cancel,
                )
                return {"text": result.text, "ok": result.ok}
            case "prompt":
                parts = turns([{"role": "user", "content": request.get("prompt")}], session)
                said = "".join(part["content"] for part in parts if part["role"] == "user")
                return bridge.prompt(conversation, said)
            case "turn_end":
                return self._capture(conversation, request, last=False)
            case "before_compaction":
                self._capture(conversation, request, last=False)
                return bridge.before_compaction(conversation)
            case "after_compaction":
                return bridge.after_compaction(conversation)
            case "recall_again":
                return bridge.recall_again(conversation)
            case "session_start":
                return bridge.session_start(conversation)
            case "session_end":
                self._capture(conversation, request, last=True)
                return bridge.session_end(conversation)
        raise InputError(f"unknown event {request.get('event')!r:.80}")

    def _capture(self, conversation: Conversation, request: Request, *, last: bool) -> None:
        """An unanswered prompt is held back until its reply comes, or it leaves the history."""
        messages = as_list(request.get("messages"))
        if not (messages or last):
            return
        with self._capturing:
            history = History(self._is_new(conversation), conversation.session_id, messages)
            held = self._unanswered.pop(conversation, [])
            lost = [turn for turn in held if turn["content"] not in history.prompts]
            if history.unanswered and not last:
                self._unanswered[conversation] = history.unanswered
            due = [*lost, *history.turns, *history.unanswered * last]
            if self._bridge.turn_end(conversation, due, rest=request.get("event") == "turn_end"):
                self._mark_saved(conversation, history)

    def _is_new(self, conversation: Conversation) -> Callable[[str], bool]:
        if isinstance(bridge := self._bridge, Bridge):
            return partial(is_new, bridge.store)
        seen = bridge.seen(conversation)
        return lambda origin: origin not in seen

    def _mark_saved(self, conversation: Conversation, history: "History") -> None:
        """Records the prompts' copies too, so that importing the session later adds nothing."""
        if not (history.marks or history.copies):
            return
        if isinstance(self._bridge, Bridge):
            skip_origins(self._bridge.store, history.marks, history.copies)
        else:
            self._bridge.skip(conversation, history.marks, history.copies)


Turn = dict[str, Any]


class History:
    """The turns in one hook's messages, less the prompts that were dealt with before.

    A prompt with no reply yet is `unanswered`, since its run may be tried again.
    """

    def __init__(
        self, is_unseen: Callable[[str], bool], session: str, messages: Sequence[object]
    ) -> None:
        self.turns: list[Turn] = []
        self.unanswered: list[Turn] = []
        self.prompts: set[str] = set()
        self.marks: set[str] = set()
        self.copies: list[str] = []
        replies = _reply_times(messages)
        for turn in turns(messages, session):
            if not _is_in_a_prompt(turn) or "created_at" not in turn:
                self.turns.append(turn)
                continue
            self.prompts.add(turn["content"])
            if (reply := replies.get(turn["created_at"])) is None:
                self.unanswered.append(turn)
                continue
            mark = prompt_mark(turn, reply)
            if mark not in self.marks and is_unseen(mark):
                self.marks.add(mark)
                self.turns.append(turn)
            elif is_unseen(turn["origin"]):
                self.copies.append(turn["origin"])


def _is_in_a_prompt(turn: Turn) -> bool:
    return turn["role"] in ("user", "agent") or turn.get("metadata", {}).get("tool") == "system"


def _reply_times(messages: Sequence[object]) -> dict[object, object]:
    """For the time of each prompt that has a reply, the time of that reply."""
    times: dict[object, object] = {}
    reply = None
    for message in map(as_dict, reversed(messages)):
        reply = reply_time(message) or reply
        if message.get("role") == "user" and reply is not None:
            times[as_time(message.get("timestamp"))] = reply
    return times
