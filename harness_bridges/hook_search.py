"""Lets a hook's short-lived process search through one that already has the embedder loaded.

The background service listens on a private socket, and writes its path in the user's folder,
whose own path may be too long for a socket. One JSON line goes each way.
"""

import json
import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.home import user_path
from rlm_memory.memory import TIMES, Hit
from rlm_memory.settings import Settings

_TIMEOUT_SECONDS = 0.5


def addresses(settings: Settings) -> Path:
    return user_path(settings) / "residents"


class HookStore(MemoryStore):
    """Loads no embedder. It searches through a resident process, or failing that, by keyword."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings=replace(settings, search=replace(settings.search, semantic=False))
        )
        self._servers = list(addresses(settings).glob("[0-9]*")) * settings.search.semantic

    def search(self, query: str, top_k: int | None = None, **options: Any) -> list[Hit]:
        request = {"query": query, "top_k": top_k, **options, "semantic": None}
        while self._servers:
            try:
                return [_hit(values) for values in _ask(self._servers[-1], request)]
            except (FileNotFoundError, ConnectionRefusedError):
                with suppress(OSError):
                    self._servers.pop().unlink()
            except (OSError, ValueError, TypeError):
                self._servers.clear()
        return super().search(query, top_k, **options)

    def request_embedding(self) -> None:
        """Send a search and do not wait: it embeds the new turns before the next hook asks."""
        for address in self._servers[-1:]:
            with suppress(OSError):
                _ask(address, {"query": "anything", "top_k": 1, "touch": False}, wait=False)


def _ask(address: Path, request: dict[str, Any], wait: bool = True) -> Any:
    import socket

    path = address.read_text(encoding="utf-8")
    if os.stat(path).st_uid != os.geteuid():
        raise ConnectionRefusedError(f"{path} belongs to another account")
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_TIMEOUT_SECONDS)
        client.connect(path)
        client.sendall(as_line(request))
        with client.makefile("rb") as reply:
            return json.loads(reply.readline()) if wait else None


def as_line(value: object) -> bytes:
    return json.dumps(value, default=_plain).encode() + b"\n"


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    return value.to_dict() if isinstance(value, Hit) else list(value)


def _hit(values: dict[str, Any]) -> Hit:
    times = {name: datetime.fromisoformat(values[name]) for name in TIMES if values.get(name)}
    values.update(times)
    return Hit(**values)
