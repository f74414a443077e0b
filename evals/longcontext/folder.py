"""A run's folder: its settings, its results so far, what it has spent, and its trajectories."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlm_memory import Usage
from rlm_memory.errors import ConfigError, InputError
from rlm_memory.evals.longcontext.results import Result
from rlm_memory.home import make_private
from rlm_memory.subcalls.storage import read_records

FORMAT = 1


class RunFolder:
    """Reads what an earlier sitting left. Nothing is written outside `writing`."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path = path
        self._identity = identity
        self._lock = threading.Lock()
        self.results: dict[tuple[str, str], Result] = {}
        """The latest, by method and question."""
        self._sittings = self._check()
        self.spent_before = Usage.from_dict(self._read("spent.json") or {})
        for record in read_records(path / "results.jsonl"):
            with suppress(KeyError, TypeError):
                result = Result.from_dict(record)
                self.results[result.method, result.id] = result

    @contextmanager
    def writing(self, sitting: Mapping[str, Any]) -> Iterator[None]:
        with (make_private(self.path) / ".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is using {self.path}") from None
            record = {"format": FORMAT, **self._identity, "sittings": [*self._sittings, sitting]}
            self.write("run.json", json.dumps(record, indent=2))
            yield

    def add(self, result: Result) -> None:
        with self._lock, (self.path / "results.jsonl").open("ab+") as file:
            # A crash may have cut the last line short.
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.write(json.dumps(result.to_dict()).encode() + b"\n")
            self.results[result.method, result.id] = result

    def note_spend(self, this_sitting: Usage) -> None:
        self.write("spent.json", json.dumps((self.spent_before + this_sitting).to_dict()))

    def adopt(self, trajectory: Path | None, kind: str, id: str) -> str | None:
        """Move a trajectory in, beside those of any earlier attempts. Returns its new name."""
        if trajectory is None or not trajectory.exists():
            return None
        folder = make_private(self.path / "trajectories" / kind)
        target = folder / f"{re.sub(r'[^A-Za-z0-9-]+', '_', id)[:60]}_{trajectory.name}"
        shutil.move(trajectory, target)
        return target.relative_to(self.path).as_posix()

    def write(self, name: str, text: str) -> None:
        with self._lock:
            draft = self.path / f".{name}.tmp"
            draft.write_text(text + "\n", "utf-8", "replace")
            draft.replace(self.path / name)

    def _check(self) -> list[Any]:
        """The earlier sittings, if their results can stand beside this one's."""
        if (earlier := self._read("run.json")) is None:
            if self.path.exists() and any(f.name[0] != "." for f in self.path.iterdir()):
                raise InputError(f"{self.path} holds other files: give --out a folder of its own")
            return []
        if earlier.get("format") != FORMAT:
            raise InputError(f"{self.path} holds a run in another format: give a new --out")
        if changed := list(_differences(earlier, self._identity)):
            raise ConfigError(
                f"{self.path} holds a run with another {', '.join(changed)}, and their scores "
                "must not mix. Go back to what its run.json says, or give a new --out"
            )
        return list(earlier.get("sittings", []))

    def _read(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.path / name} is damaged: {error}") from None


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name, value in new.items():
        if isinstance(value, Mapping) and isinstance(old.get(name), Mapping):
            inner = _differences(old[name], dict.fromkeys(old[name]) | dict(value))
            yield from (f"{name}.{each}" for each in inner)
        elif old.get(name) != value:
            yield name
