"""A run's folder: its settings, its results so far, what it has spent, and its trajectories."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from rlm_memory import Usage
from rlm_memory.errors import ConfigError, InputError
from rlm_memory.files import locked, replacing
from rlm_memory.home import make_private

FORMAT = 1


@dataclass(frozen=True)
class QuestionResult:
    id: str
    method: str
    question: str
    expected: str
    reply: str
    ending: str
    """`answered`, `does_not_fit`, a limit of the question's own budget, or why it is unfinished."""
    score: float | None
    """By the set's rule. None if the attempt is unfinished, and so is to be made again."""
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    trajectory: str | None = None
    error: str | None = None
    judge: str | None = None
    judged: float | None = None
    version: str = ""
    """The method's, if its code is not ours."""

    def mark(self, judge: str | None) -> float | None:
        """The score that counts, or None if there is still work to do for it."""
        if judge is None or self.score is None:
            return self.score
        return self.judged if self.judge == judge else None

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"usage": self.usage.to_dict()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        own = {each.name: values[each.name] for each in fields(cls) if each.name in values}
        own["usage"] = Usage.from_dict(own["usage"])
        return cls(**own)


class RunFolder:
    """Reads what an earlier invocation left. Nothing is written outside `writing`."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path = path
        self._identity = identity
        self._lock = threading.Lock()
        self.results: dict[tuple[str, str], QuestionResult] = {}
        """The latest, by method and question."""
        self._invocations = self._check()
        self.spent_before = Usage.from_dict(self._read("spent.json") or {})
        with suppress(FileNotFoundError), (path / "results.jsonl").open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # A crash may have cut it short.
                    result = QuestionResult.from_dict(json.loads(line))
                    self.results[result.method, result.id] = result

    def drop_outdated(self, versions: Mapping[str, str]) -> None:
        """Disregard the results of a method whose code has changed since."""
        for key, result in list(self.results.items()):
            if versions.get(result.method, result.version) != result.version:
                del self.results[key]

    @contextmanager
    def writing(self, invocation: Mapping[str, Any]) -> Iterator[None]:
        with locked(make_private(self.path) / ".lock", wait=False) as held:
            if not held:
                raise InputError(f"another run is using {self.path}")
            record = {**self._identity, "sittings": [*self._invocations, invocation]}
            self.write("run.json", json.dumps({"format": FORMAT, **record}, indent=2))
            yield

    def add(self, result: QuestionResult) -> None:
        with self._lock, (self.path / "results.jsonl").open("ab+") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")
            file.write(json.dumps(result.to_dict()).encode() + b"\n")
            self.results[result.method, result.id] = result

    def note_spend(self, since_start: Usage) -> None:
        self.write("spent.json", json.dumps((self.spent_before + since_start).to_dict()))

    def keep_trajectory(self, trajectory: Path | None, kind: str, id: str) -> str | None:
        """Move a trajectory in, beside those of any earlier attempts. Returns its new name."""
        if trajectory is None or not trajectory.exists():
            return None
        folder = make_private(
            self.path / "trajectories" / re.sub(r"[^\w.-]+", "_", kind).lstrip(".")
        )
        target = folder / f"{re.sub(r'[^A-Za-z0-9-]+', '_', id)[:60]}_{trajectory.name}"
        shutil.move(trajectory, target)
        return target.relative_to(self.path).as_posix()

    def write(self, name: str, text: str) -> None:
        with replacing(self.path / name) as draft:
            draft.write_text(text + "\n", "utf-8", "replace")

    def _check(self) -> list[Any]:
        """The earlier invocations. Refuses a folder whose results would not be comparable."""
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
