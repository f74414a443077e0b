"""What model calls leave in the user's folder: cached replies, and older bills."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from rlm_memory import home
from rlm_memory.budget import Usage
from rlm_memory.env import spending
from rlm_memory.errors import StoreError
from rlm_memory.settings import Settings
from rlm_memory.subcalls.endpoints import Endpoint

_FORMAT = 2  # Format 1 kept refusals, and replies with their thinking.
_DAY = 86_400
_KEPT_DAYS = 30
_SPEND = "spend"


class Folder:
    """A folder of JSON Lines files. Once a purge has deleted it, this object writes no more."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._settings = settings
        self._name = name
        self._made: tuple[int, int] | None = None

    @cached_property
    def path(self) -> Path:
        with contextlib.suppress(StoreError, OSError):
            home.user_folder(self._settings, self._name)
            os.close(os.open(self._marker, os.O_WRONLY | os.O_CREAT, 0o600))
            self._made = self._identity()
        return home.user_path(self._settings) / self._name

    def read(self, name: str) -> Iterator[dict[str, Any]]:
        return read_records(self.path / name)

    def append(self, name: str, record: dict[str, Any]) -> None:
        # The line break comes first, so that a line cut short by a crash spoils no other.
        with contextlib.suppress(OSError):
            path = f"{self.path}/{name}"
            if self._identity() != self._made:
                return  # A purge deleted the folder, and later work made a new one.
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                os.write(file, b"\n" + json.dumps(record).encode())
            finally:
                os.close(file)

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.path / name).unlink()

    @cached_property
    def _marker(self) -> Path:
        return home.user_path(self._settings) / "made"

    def _identity(self) -> tuple[int, int]:
        status = os.stat(self._marker)
        return status.st_ino, status.st_mtime_ns


def read_records(file: Path) -> Iterator[dict[str, Any]]:
    """The objects in a JSON Lines file, without any that is damaged. None if it is missing."""
    with contextlib.suppress(OSError), file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                if isinstance(record := json.loads(line), dict):
                    yield record


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Saved:
    """A reply or one row's result, and what it took to get."""

    value: Any
    tokens: float = 0
    cost: float = 0.0


class Cache(Protocol):
    """Each key names a table: a call's has one entry, and an operator's has one a row."""

    def load(self, endpoint: Endpoint, key: str) -> Mapping[str, Saved]: ...

    def save(self, endpoint: Endpoint, key: str, entries: Mapping[str, Saved]) -> None: ...

    def drop(self, endpoint: Endpoint, key: str) -> None: ...


class DiskCache:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._on = settings.calls.cache

    def load(self, endpoint: Endpoint, key: str) -> Mapping[str, Saved]:
        entries: dict[str, Saved] = {}
        for record in self._folder.read(_file(endpoint, key)) if self._on else ():
            with contextlib.suppress(TypeError):
                entries |= {name: Saved(*fields) for name, fields in record.items()}
        return entries

    def save(self, endpoint: Endpoint, key: str, entries: Mapping[str, Saved]) -> None:
        if self._on and entries:
            record = {name: [each.value, each.tokens, each.cost] for name, each in entries.items()}
            self._folder.append(_file(endpoint, key), record)

    def drop(self, endpoint: Endpoint, key: str) -> None:
        if self._on:
            self._folder.remove(_file(endpoint, key))

    @cached_property
    def _folder(self) -> Folder:
        folder = Folder(self._settings, "call-cache")
        with contextlib.suppress(OSError):
            _expire(folder)
        return folder


def _file(endpoint: Endpoint, key: str) -> str:
    return digest(_FORMAT, endpoint.backend.identity, key)


def _expire(folder: Folder) -> None:
    """Delete old entries, looking at most once a day."""
    marker, now = folder.path / "swept", time.time()
    if marker.exists() and marker.stat().st_mtime > now - _DAY:
        return
    marker.touch(0o600)
    with os.scandir(folder.path) as files:
        for file in files:
            if file.stat().st_mtime < now - _KEPT_DAYS * _DAY:
                folder.remove(file.name)


def total_spend(settings: Settings, since: datetime | None = None) -> Usage:
    """All that this user's calls have used, with `by_model`."""
    by_model = spend_in_files(settings, since)
    for model, used in spending.recorded(settings, since).items():
        by_model[model] = by_model.get(model, Usage()) + used
    return sum(by_model.values(), Usage(by_model=by_model))


def spend_in_files(settings: Settings, since: datetime | None) -> dict[str, Usage]:
    """By model, the bills from when the store had format 1, which kept them in the folder."""
    start = int(since.timestamp()) if since else 0
    by_model: dict[str, Usage] = {}
    for file in sorted((home.user_path(settings) / _SPEND).glob("*.jsonl")):
        for bill in read_records(file):
            with contextlib.suppress(KeyError, TypeError):
                if bill["at"] >= start:
                    one = Usage(
                        1, bill["input"], bill["output"], bill["cost"], 0, bill["estimated"]
                    )
                    by_model[bill["model"]] = by_model.get(bill["model"], Usage()) + one
    return by_model
