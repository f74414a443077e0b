"""When and where a user lets hosts capture: pauses, and excluded folders."""

import json
import os
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from rlm_memory.env.machines import consent_path, read_consent, write_consent
from rlm_memory.errors import ConfigError
from rlm_memory.harness_bridges.adapter.conversation import Conversation
from rlm_memory.settings import Settings

_FORMAT = 1


@dataclass
class Consent:
    settings: Settings
    paused_since: float | None
    pauses: list[tuple[float, float]]
    """Those that have ended. A host may hand over their turns long afterwards."""
    folders: list[str]

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """A damaged file is an error, which stops capture: it may have held a pause."""
        if (text := read_consent(settings)) is None:
            return cls(settings, None, [], [])
        try:
            saved = json.loads(text)
            if saved["format"] != _FORMAT:
                raise ValueError("it is from a newer release")
            pauses = [(float(start), float(end)) for start, end in saved["pauses"]]
            return cls(settings, saved["paused_since"], pauses, list(saved["folders"]))
        except (ValueError, KeyError, TypeError) as error:
            path = "the consent in shared_files" if settings.database else consent_path(settings)
            raise ConfigError(f"cannot read {path} ({error}); delete it to start over") from None

    def save(self) -> None:
        values = {"paused_since": self.paused_since, "pauses": self.pauses, "folders": self.folders}
        write_consent(self.settings, json.dumps({"format": _FORMAT, **values}))

    @property
    def capturing(self) -> bool:
        return self.settings.bridges.capture and self.paused_since is None

    @property
    def excluded(self) -> list[str]:
        return [*self.settings.bridges.exclude_projects, *self.folders]

    def pause(self, now: datetime) -> None:
        self.paused_since = self.paused_since or now.timestamp()

    def resume(self, now: datetime) -> None:
        if self.paused_since is not None:
            self.pauses.append((self.paused_since, now.timestamp()))
            self.paused_since = None

    def was_paused(self, at: datetime) -> bool:
        return any(start <= at.timestamp() <= end for start, end in self.pauses)

    def excludes(self, conversation: Conversation) -> bool:
        """A pattern without a slash matches a folder's name anywhere."""
        if not (self.excluded and conversation.folder):
            return False
        here = [Path(os.path.realpath(conversation.folder)), Path(conversation.project or "/")]
        around = {each for folder in here for each in (folder, *folder.parents)}
        return any(_matches(folder, pattern) for folder in around for pattern in self.excluded)


def _matches(folder: Path, pattern: str) -> bool:
    pattern = os.path.expanduser(pattern)
    if "/" not in pattern.rstrip("/") and pattern != "/":
        return fnmatchcase(folder.name, pattern.rstrip("/"))
    whole = os.path.realpath(pattern) if os.path.isabs(pattern) else f"*/{pattern.rstrip('/')}"
    return str(folder) == whole or fnmatchcase(str(folder), whole)
