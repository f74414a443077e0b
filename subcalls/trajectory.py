"""Trajectories: each question's events as JSON Lines. docs/ask.md describes the format."""

import contextlib
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlm_memory import clock, home
from rlm_memory.budget import Usage
from rlm_memory.env import machines
from rlm_memory.errors import InputError, NotFoundError, StoreError
from rlm_memory.settings import Settings
from rlm_memory.subcalls.secrets import Secrets
from rlm_memory.subcalls.storage import Folder
from rlm_memory.subcalls.trace import Event, Step, Tree

FORMAT = 1
_FOLDER = "trajectories"
_FIELDS: dict[str, Any] = {
    "phase": str,
    "kind": str,
    "id": int,
    "parent": int | None,
    "depth": int,
    "at": int | float,
    "data": dict,
}


class TrajectoryWriter:
    """A listener. Each line is written at once, so a crash leaves all that came before it.

    With a store on a server, other machines get the file once it is closed.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._secrets = settings, Secrets(settings)
        self._purges: int | None = None
        self._file: int | None = None
        self.path: Path | None = None
        if settings.calls.trajectories:
            if settings.database:
                with contextlib.suppress(StoreError):
                    self._purges = machines.purges_so_far(settings)
            name = f"{clock.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}.jsonl"
            path = Folder(settings, _FOLDER).path / name
            with contextlib.suppress(OSError):
                self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                self.path = path

    def __call__(self, event: Event) -> None:
        if self._file is not None:
            line = json.dumps({name: getattr(event, name) for name in _FIELDS}, ensure_ascii=False)
            with contextlib.suppress(OSError):
                safe = self._secrets.out_of_reply(line) + "\n"
                os.write(self._file, safe.encode(errors="backslashreplace"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)
            if self.path and self._purges is not None:
                with contextlib.suppress(StoreError, OSError):
                    machines.share_trajectory(self._settings, self.path, self._purges)


@dataclass(frozen=True)
class Trajectory:
    path: Path
    root: Step

    @property
    def name(self) -> str:
        return self.path.stem


def read_trajectory(path: str | os.PathLike[str]) -> Trajectory:
    """A run that crashed reads as far as it got. Raises `InputError` or `NotFoundError`."""
    path, tree = Path(path), Tree()
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise NotFoundError(f"cannot read the trajectory {path}: {error.strerror}") from None
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if event := _event(line):
            tree(event)
        elif line.strip() and number < len(lines):
            raise InputError(f"{path}, line {number}: not an event of a trajectory")
        written_as = tree.roots[0].data.get("format") if tree.roots else FORMAT
        if written_as is None:
            raise InputError(f"{path} lacks the start of its run")
        if written_as != FORMAT:
            raise InputError(
                f"{path} is in format {written_as}, and this release reads format {FORMAT}. "
                "Upgrade rlm-memory"
            )
    if not tree.roots:
        raise InputError(f"{path} holds no trajectory")
    return Trajectory(path, tree.roots[0])


def trajectory_paths(settings: Settings) -> list[Path]:
    """This user's, newest first."""
    if settings.database:
        machines.fetch_trajectories(settings)
    files = (home.user_path(settings) / _FOLDER).glob("*.jsonl")
    return sorted(files, key=lambda file: (file.name[:15], file.stat().st_mtime), reverse=True)


def find_trajectory(settings: Settings, name: str) -> Path:
    """By path, by any part of its name, or `last`."""
    if os.path.isfile(name):
        return Path(name)
    paths = trajectory_paths(settings)
    found = paths[:1] if name == "last" else [path for path in paths if name in path.name]
    if len(found) != 1:
        fault = f"{len(found)} trajectories match" if found else "no trajectory matches"
        raise NotFoundError(f"{fault} {name!r}. `rlm-memory trajectory list` shows them")
    return found[0]


def _event(line: str) -> Event | None:
    try:
        record = json.loads(line)
        fits = all(isinstance(record[name], kind) for name, kind in _FIELDS.items())
        _ = Usage() + Usage(**record["data"].get("bill", {}))  # Readers add the bills up.
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return Event(**{name: record[name] for name in _FIELDS}) if fits else None
