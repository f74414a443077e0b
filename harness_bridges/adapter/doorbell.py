"""Lets a hook's short-lived process search through one that already has the embedder loaded.

A resident process listens on a socket of its owner's, and leaves the path in the user's folder:
the folder's own path may be too long for a socket. One JSON line goes each way.
"""

import json
import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from rlm_memory.home import user_path
from rlm_memory.memory import Hit
from rlm_memory.memory_store import MemoryStore
from rlm_memory.settings import Settings

_PATIENCE_SECONDS = 0.5
_TIMES = ("created_at", "recorded_at", "updated_at", "last_accessed", "valid_from", "valid_to")


def addresses(settings: Settings) -> Path:
    return user_path(settings) / "residents"


class VisitingStore(MemoryStore):
    """Loads no embedder. It searches through a resident process, or failing that, by keyword."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings=replace(settings, search=replace(settings.search, semantic=False))
        )
        self._residents = list(addresses(settings).glob("[0-9]*")) * settings.search.semantic

    def search(self, query: str, top_k: int | None = None, **options: Any) -> list[Hit]:
        request = {"query": query, "top_k": top_k, **options, "semantic": None}
        while self._residents:
            try:
                return [_hit(values) for values in _ask(self._residents[-1], request)]
            except (FileNotFoundError, ConnectionRefusedError):
                with suppress(OSError):
                    self._residents.pop().unlink()
            except (OSError, ValueError, TypeError):
                self._residents.clear()
        return super().search(query, top_k, **options)

    def announce_writes(self) -> None:
        """A search first embeds what is new. One that nobody awaits spares the next hook that."""
        for address in self._residents[-1:]:
            with suppress(OSError):
                _ask(address, {"query": "anything", "top_k": 1, "touch": False}, wait=False)


def _ask(address: Path, request: dict[str, Any], wait: bool = True) -> Any:
    import socket

    path = address.read_text(encoding="utf-8")
    if os.stat(path).st_uid != os.geteuid():
        raise ConnectionRefusedError(f"{path} is somebody else's by now")
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_PATIENCE_SECONDS)
        line.connect(path)
        line.sendall(as_line(request))
        with line.makefile("rb") as reply:
            return json.loads(reply.readline()) if wait else None


def as_line(value: object) -> bytes:
    return json.dumps(value, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.to_dict() if isinstance(value, Hit) else list(value)


def _hit(values: dict[str, Any]) -> Hit:
    times = {name: datetime.fromisoformat(values[name]) for name in _TIMES if values[name]}
    values.update(times)
    return Hit(**values)
