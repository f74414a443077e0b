"""A command hook: one process for one event, which must be quick and must never fail."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from rlm_memory.harness_bridges.hooks.handover import (
    BUSY,
    TIMEOUT_SECONDS,
    Hook,
    Outcome,
    from_a_resident,
)


def main(
    host: str,
    home: str | None,
    agent: str | None,
    user: str | None,
    overrides: list[str],
    url: str | None,
) -> None:
    event = sys.stdin.buffer.read()
    if os.environ.get("RLM_MEMORY_NO_HOOKS"):
        return
    if not home:
        from rlm_memory.settings.loading import find_home

        home = str(find_home(None))
    home = str(Path(os.path.expanduser(home)).absolute())
    variables = {name: text for name, text in os.environ.items() if name.startswith("RLM_MEMORY_")}
    hook = Hook(host, home, agent, user, overrides, variables, os.getppid())
    outcome = (None if url else from_a_resident(hook, event)) or _from_here(hook, event, url)
    if outcome.error:
        print(f"rlm-memory: {outcome.error}", file=sys.stderr)
    if outcome.reply:
        print(json.dumps(outcome.reply))
    if outcome.command:
        from subprocess import DEVNULL, Popen

        with suppress(OSError):  # The request is stored, and maintenance will carry it out.
            Popen(
                outcome.command,
                stdin=DEVNULL,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )


def _from_here(hook: Hook, event: bytes, url: str | None) -> Outcome:
    import threading

    from rlm_memory.harness_bridges.hooks.answering import answer

    outcomes: list[Outcome] = []
    work = threading.Thread(target=lambda: outcomes.append(answer(hook, event, url)), daemon=True)
    work.start()
    work.join(TIMEOUT_SECONDS)
    return outcomes[0] if outcomes else BUSY
