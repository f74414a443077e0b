"""One conversation in a host, and what hooks must remember of it between their processes."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rlm_memory.env.projects import project_of
from rlm_memory.files import write_whole
from rlm_memory.home import user_path
from rlm_memory.settings import Settings

_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Conversation:
    """`folder` is where the agent works. Its git root, or else the folder, is the project.

    A server cannot see its clients' folders, and is given `project_name` in place of one.
    """

    session_id: str
    folder: str | os.PathLike[str] | None = None
    project_name: str | None = None

    @cached_property
    def project(self) -> str | None:
        return self.project_name or project_of(self.folder)


@dataclass
class HookState:
    """Kept between hooks. Losing it only repeats an injection and the reading of a transcript."""

    shown: list[str] = field(default_factory=list)
    """What was injected and is still in the model's window."""
    window_from: float | None = None
    """Since when, in epoch seconds, the model can see the conversation's own turns."""
    transcripts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each of the host's transcripts, the `offset` reached and what its reader knew there."""
    started: bool = False
    sent: list[str] = field(default_factory=list)
    """The turns that were dealt with, if the store is a server's and so cannot be asked."""


def read_state(settings: Settings, session_id: str) -> HookState:
    try:
        saved = dict(json.loads(_state_path(settings, session_id).read_bytes()))
        return HookState(**{name: saved[name] for name in vars(HookState()) if name in saved})
    except (OSError, ValueError, TypeError):
        return HookState()


@contextmanager
def editing_state(settings: Settings, session_id: str) -> Iterator[HookState]:
    """The state is in a file, not the database, so that a hook never waits for a writer."""
    state = read_state(settings, session_id)
    before = asdict(state)
    yield state
    if asdict(state) != before:
        write_whole(_state_path(settings, session_id), json.dumps(asdict(state)))


def prune_states(settings: Settings) -> None:
    for path in (user_path(settings) / "conversations").glob("*.json"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                path.unlink()


def _state_path(settings: Settings, session_id: str) -> Path:
    name = hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:24]
    return user_path(settings) / "conversations" / f"{name}.json"
