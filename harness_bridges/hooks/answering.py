"""Answers a command hook's event, in the hook's own process or in a resident one."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.adapter import Bridge
from rlm_memory.harness_bridges.hooks.events import handle
from rlm_memory.harness_bridges.hooks.handover import Hook, Outcome
from rlm_memory.memory import Hit
from rlm_memory.settings import Settings
from rlm_memory.settings.loading import load_settings, parse_pairs

Search = Callable[..., list[Hit] | None]
"""Takes the arguments of `MemoryStore.search`, and returns None if it cannot answer in time."""


class _HookStore(MemoryStore):
    """Loads no embedder. It searches with `by_meaning`, or failing that, by keyword."""

    def __init__(self, settings: Settings, by_meaning: Search | None) -> None:
        super().__init__(
            settings=replace(settings, search=replace(settings.search, semantic=False))
        )
        self._by_meaning = by_meaning if settings.search.semantic else None

    def search(self, query: str, top_k: int | None = None, **options: Any) -> list[Hit]:
        if self._by_meaning:
            if (hits := self._by_meaning(query, top_k, **options | {"semantic": None})) is not None:
                return hits
            self._by_meaning = None
        return super().search(query, top_k, **options)


class _HookBridge(Bridge):
    """A hook exits at once, so the host owns the session and a new process extracts."""

    def __init__(self, store: MemoryStore, hook: Hook, starting: bool) -> None:
        super().__init__(store, host=hook.host, resident=False)
        self._hook, self._starting = hook, starting
        self.extraction: list[str] | None = None

    @property
    def _pid(self) -> int | None:
        from rlm_memory.env.lifecycle.liveness import calling_process

        return calling_process(self._hook.parent) if self._starting else None

    def _start_extraction(self, session_id: str, last: bool) -> None:
        from rlm_memory.harness_bridges.installing import command_for

        work = ["sleep", f"--session={session_id}"] if last else ["observe", "--pending"]
        self.extraction = [*command_for(self.store.settings, self._hook.overrides), *work]


def settings_of(hook: Hook) -> Settings:
    overrides = parse_pairs(hook.overrides)
    return load_settings(hook.home, overrides, hook.variables, agent=hook.agent, user=hook.user)


def answer(
    hook: Hook, raw: bytes, url: str | None = None, by_meaning: Search | None = None
) -> Outcome:
    starting = False
    try:
        if not isinstance(event := json.loads(raw), dict):
            raise InputError("the event is not a JSON object")
        starting = event.get("hook_event_name") == "SessionStart"
        if url:
            return Outcome(_remote_reply(event, url, settings_of(hook), hook.host))
        with _HookStore(settings_of(hook), by_meaning) as store:
            bridge = _HookBridge(store, hook, starting)
            reply = handle(bridge, event)
            return Outcome(reply, command=bridge.extraction)
    except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
        # Shown to the user and not to the model, once a session.
        reply = {"systemMessage": f"rlm-memory is not working: {error}"} if starting else {}
        return Outcome(reply, str(error))


def _remote_reply(event: dict[str, Any], url: str, settings: Settings, host: str) -> dict[str, Any]:
    from rlm_memory.harness_bridges.remote.bridge import RemoteBridge

    bridge = RemoteBridge(url, settings, host=host)
    reply = handle(bridge, event)
    bridge.catch_up()  # Also if this session had nothing new.
    if bridge.failure and event.get("hook_event_name") == "SessionStart":
        reply["systemMessage"] = f"rlm-memory: {bridge.failure}. Turns are kept, and sent later."
    return reply
