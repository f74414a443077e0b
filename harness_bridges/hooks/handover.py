"""How a hook hands its event to a resident process, which has the store's code loaded.

Importing that code takes longer than any event does. Each resident listens on a private socket, and
leaves its path in the home, whose own path may be too long for a socket. The hook sends a `Hook` as
a JSON line, and if a line comes back, the event. The `Outcome` follows as another.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlm_memory import __version__

RESIDENTS = "residents"
# Below the time that the plugin asks the host for. The next hook saves what this one could not.
TIMEOUT_SECONDS = 8.0

_ACCEPT_SECONDS = 0.5


class Hook(NamedTuple):
    """All that an answer takes from the hook's process, so that any other gives the same one."""

    host: str
    home: str
    agent: str | None
    user: str | None
    overrides: list[str]
    variables: dict[str, str]
    parent: int
    version: str = __version__


class Outcome(NamedTuple):
    reply: dict[str, Any]
    error: str | None = None
    command: list[str] | None = None
    """For the hook to start and leave running: a resident may lack the keys of the models."""


BUSY = Outcome({}, "the store is busy, so this hook gave up")


def from_a_resident(hook: Hook, event: bytes) -> Outcome | None:
    """One that dies halfway is passed over too, as handling an event twice stores it once."""
    with suppress(OSError):
        for address in Path(hook.home, RESIDENTS).glob("[0-9]*"):
            try:
                return _ask(address.read_text(encoding="utf-8"), hook, event)
            except (FileNotFoundError, ConnectionRefusedError):
                with suppress(OSError):
                    address.unlink()
            except (OSError, ValueError, TypeError):
                continue
    return None


def _ask(path: str, hook: Hook, event: bytes) -> Outcome:
    import socket

    if os.stat(path).st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another account")
    with socket.socket(socket.AF_UNIX) as resident, resident.makefile("rb") as replies:
        resident.settimeout(_ACCEPT_SECONDS)
        resident.connect(path)
        resident.sendall(as_line(hook))
        if not replies.readline():
            raise ConnectionAbortedError("it serves another store")
        resident.settimeout(TIMEOUT_SECONDS)
        try:
            resident.sendall(event)
            resident.shutdown(socket.SHUT_WR)
            return Outcome(*json.loads(replies.readline()))
        except TimeoutError:
            return BUSY


def as_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"
