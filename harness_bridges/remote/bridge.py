"""A host's events and tool calls, passed on to a server.

What must not leave this machine is settled here: consent, and the removal of credentials.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rlm_memory.clock import now
from rlm_memory.env.actions import capped, is_action
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.adapter import Conversation
from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP, switched_off
from rlm_memory.harness_bridges.adapter.capture import prepared, turns
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.harness_bridges.adapter.conversation import editing_state, prune_states, read_state
from rlm_memory.harness_bridges.remote.client import Client, ServerError, as_json
from rlm_memory.harness_bridges.remote.spool import Spool
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.remote.toolbox import RemoteToolbox

HOOK_SECONDS = 2.0
"""How long an event waits for a silent server, and how long it spends catching up."""

_BATCH, _BATCH_BYTES = 200, 256 * 1024
_PROMPT_CHARS = 100_000


class RemoteBridge:
    """Has `Bridge`'s events, none of which raises. `failure` is the last one's error, if any.

    A host that hands over its whole history each time needs `ledger`, which notes what was dealt
    with, so that it is not sent again and a turn from a pause is not sent after it.
    """

    def __init__(
        self,
        url: str,
        settings: Settings,
        *,
        host: str,
        read_only: bool = False,
        prefix: str = "",
        max_chars: int = HOST_CAP,
        ledger: bool = False,
    ) -> None:
        self.settings, self.host = settings, host
        self.failure: Exception | None = None
        self._client = Client(url, settings, HOOK_SECONDS)
        self._spool = Spool(self._client)
        self._read_only, self._prefix, self._max_chars = read_only, prefix, max_chars
        self._ledger = ledger
        self._quiet_until = 0.0

    @cached_property
    def tools(self) -> "RemoteToolbox":
        from rlm_memory.harness_bridges.remote.toolbox import RemoteToolbox

        client = Client(self._client.url, self.settings)
        return RemoteToolbox(client, read_only=self._read_only, prefix=self._prefix)

    def session_start(self, conversation: Conversation, *, resumed: bool = False) -> str:
        prune_states(self.settings)
        return self._inject("session_start", conversation, resumed=resumed)

    def prompt(self, conversation: Conversation, text: str) -> str:
        return self._inject("prompt", conversation, text=capped(text, _PROMPT_CHARS))

    def after_compaction(self, conversation: Conversation) -> str:
        return self._inject("after_compaction", conversation)

    def recall_again(self, conversation: Conversation) -> str:
        return self._inject("recall_again", conversation)

    def turn_end(
        self, conversation: Conversation, messages: Iterable[Any], *, rest: bool = False
    ) -> bool:
        """True once the turns are safe on this machine's disk, whether or not they were sent."""
        if switched_off():
            return False
        with self._guarded("capture"):
            self._capture(conversation, messages, rest)
            self.catch_up()
            return True
        return False

    def before_compaction(self, conversation: Conversation) -> None:
        self._tell("before_compaction", conversation)

    def session_end(self, conversation: Conversation) -> None:
        self._tell("session_end", conversation)

    def seen(self, conversation: Conversation) -> set[str]:
        """The origins that were dealt with."""
        return set(read_state(self.settings, conversation.session_id).sent)

    def skip(self, conversation: Conversation, skipped: Iterable[str], copies: list[str]) -> None:
        """As `skip_origins` does in a store."""
        self._add("turn_end", conversation, skipped=(skipped := list(skipped)), copies=copies)
        self._note(conversation, [*skipped, *copies])
        self.catch_up()

    def catch_up(self) -> None:
        """Sends what any session left unsent."""
        if time.monotonic() >= self._quiet_until:
            with self._guarded("capture"):
                self._spool.send(until=time.monotonic() + HOOK_SECONDS)

    def _capture(self, conversation: Conversation, messages: Iterable[Any], rest: bool) -> None:
        seen, consent = self.seen(conversation), Consent.load(self.settings)
        new = [
            t for t in turns(messages, conversation.session_id, self.host) if _key(t) not in seen
        ]
        if consent.capturing and not consent.excludes(conversation):
            at = {"created_at": now()}  # They may reach the server days later.
            batches = list(_batches(at | record for record in prepared(consent, new)))
            for batch in batches or [[]] * rest:
                last = not batches or batch is batches[-1]
                self._add("turn_end", conversation, records=batch, rest=rest and last)
        elif origins := [turn["origin"] for turn in new if "origin" in turn]:
            # Only their ids go, so that no later reading of the transcript stores them.
            self._add("turn_end", Conversation("-"), skipped=origins)
        self._note(conversation, map(_key, new))

    def _note(self, conversation: Conversation, keys: Iterable[str]) -> None:
        if self._ledger:
            with editing_state(self.settings, conversation.session_id) as state:
                state.sent += keys

    def _tell(self, event: str, conversation: Conversation) -> None:
        with self._guarded(event):
            if not (switched_off() or Consent.load(self.settings).excludes(conversation)):
                self._add(event, conversation)
                self.catch_up()

    def _add(self, event: str, conversation: Conversation, **fields: Any) -> None:
        self._spool.add(self._request(event, conversation) | fields, conversation.project)

    def _inject(self, event: str, conversation: Conversation, **fields: Any) -> str:
        with self._guarded(event):
            if switched_off() or Consent.load(self.settings).excludes(conversation):
                return ""
            self.catch_up()
            if time.monotonic() >= self._quiet_until:
                fields["max_chars"] = self._max_chars if self.settings.bridges.inject else 0
                fields["project"] = self._client.project(conversation.folder)
                reply = self._client.call("/v1/inject", self._request(event, conversation) | fields)
                return str(reply["text"])
        return ""

    def _request(self, event: str, conversation: Conversation) -> dict[str, Any]:
        return {"event": event, "host": self.host, "session_id": conversation.session_id}

    @contextmanager
    def _guarded(self, hook: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
            if isinstance(error, ServerError) and error.status is None:
                # One hook is several events, and only the first should wait.
                self._quiet_until = time.monotonic() + HOOK_SECONDS
            self.failure = error
            failures.record(self.settings, hook, error)


def _key(turn: Mapping[str, Any]) -> str:
    """A tool call is handed over again when it ends, and is then news."""
    if is_action(turn):
        return json.dumps([turn.get(name) for name in ("origin", "call_id", "ok", "result")])
    return str(turn["origin"])


def _batches(records: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for record in records:
        size += (own := len(as_json(record)))
        if batch and (len(batch) == _BATCH or size > _BATCH_BYTES):
            yield batch
            batch, size = [], own
        batch.append(record)
    if batch:
        yield batch
