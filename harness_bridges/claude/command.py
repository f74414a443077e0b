"""A command hook: one process for one event, which must be quick and must never fail."""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.adapter import Bridge
from rlm_memory.harness_bridges.claude.events import handle
from rlm_memory.harness_bridges.hook_search import HookStore
from rlm_memory.settings import Settings

# Below the time that the plugin asks the host for. The next hook saves what this one could not.
_TIMEOUT_SECONDS = 8.0


class _HookBridge(Bridge):
    """A hook exits at once, so the host owns the session and a new process extracts."""

    def __init__(self, store: HookStore, host: str, overrides: Sequence[str]) -> None:
        super().__init__(store, host=host, resident=False)
        self._launch = (store.settings, overrides)
        self.starting = False

    @property
    def _pid(self) -> int | None:
        from rlm_memory.env.lifecycle.liveness import calling_process

        return calling_process() if self.starting else None

    def _start_extraction(self, session_id: str, last: bool) -> None:
        import subprocess

        from rlm_memory.harness_bridges.installing import command_for

        work = ["sleep", f"--session={session_id}"] if last else ["observe", "--pending"]
        command = [*command_for(*self._launch), *work]
        null = subprocess.DEVNULL
        subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)


def main(
    host: str, load: Callable[[], Settings], overrides: Sequence[str], url: str | None = None
) -> None:
    raw = sys.stdin.buffer.read()
    if os.environ.get("RLM_MEMORY_NO_HOOKS"):
        return
    replies: list[dict[str, Any]] = []
    work = threading.Thread(
        target=lambda: replies.append(_reply(raw, host, load, overrides, url)), daemon=True
    )
    work.start()
    work.join(_TIMEOUT_SECONDS)
    if not replies:
        print("rlm-memory: the store is busy, so this hook gave up", file=sys.stderr)
    elif replies[0]:
        print(json.dumps(replies[0]))


def _reply(
    raw: bytes, host: str, load: Callable[[], Settings], overrides: Sequence[str], url: str | None = None
) -> dict[str, Any]:
    starting = False
    try:
        if not isinstance(event := json.loads(raw), dict):
            raise InputError("the event is not a JSON object")
        starting = event.get("hook_event_name") == "SessionStart"
        if url:
            return _remote_reply(event, url, load(), host)
        with HookStore(load()) as store:
            bridge = _HookBridge(store, host, overrides)
            bridge.starting = starting
            reply = handle(bridge, event)
            if event.get("hook_event_name") == "Stop":
                store.request_embedding()
            return reply
    except Exception as error:  # noqa: BLE001 (a failure of ours never breaks the host's turn)
        print(f"rlm-memory: {error}", file=sys.stderr)
        # Shown to the user and not to the model, once a session.
        return {"systemMessage": f"rlm-memory is not working: {error}"} if starting else {}


def _remote_reply(event: dict[str, Any], url: str, settings: Settings, host: str) -> dict[str, Any]:
    from rlm_memory.harness_bridges.remote.bridge import RemoteBridge

    bridge = RemoteBridge(url, settings, host=host)
    reply = handle(bridge, event)
    bridge.catch_up()  # Also if this session had nothing new.
    if bridge.failure and event.get("hook_event_name") == "SessionStart":
        reply["systemMessage"] = f"rlm-memory: {bridge.failure}. Turns are kept, and sent later."
    return reply
