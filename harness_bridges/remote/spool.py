"""What hooks have captured and the server has not yet acknowledged, a file for each request.

Every capture is written here first, so it outlives the hook, the session and the transcript.
Two hooks may send the same file, which is safe: the server stores each turn once, by its origin.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlm_memory.errors import ConfigError, StoreError
from rlm_memory.files import write_whole
from rlm_memory.harness_bridges import failures
from rlm_memory.harness_bridges.remote.client import Client, ServerError, as_json

# The request itself is at fault, so sending it again would hold up all that follows for ever.
_HOPELESS = (400, 413, 422)


class Spool:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.folder = client.folder / "unsent"

    def add(self, request: dict[str, Any], folder: str | None) -> None:
        """The project of `folder` is looked up at sending, since that needs the server."""
        name = f"{time.time_ns():020}-{os.urandom(4).hex()}.{self._sender()}.json"
        write_whole(self.folder / name, as_json({"request": request, "folder": folder}))

    def waiting(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("[0-9]*.json"))

    def refused(self) -> list[Path]:
        return sorted(self.folder.glob("*.refused"))

    def send(self, until: float) -> None:
        """Sends what waits, in order. No request starts after the monotonic time `until`."""
        names: dict[str | None, str | None] = {}
        for path in filter(self._is_own, self.waiting()):
            if time.monotonic() > until:
                return
            with suppress(FileNotFoundError):  # Another hook has sent it.
                try:
                    saved = json.loads(path.read_bytes())
                    request, folder = saved["request"], saved["folder"]
                except (ValueError, LookupError, TypeError) as error:
                    self._set_aside(path, error)
                    continue
                if folder not in names:
                    names[folder] = self._client.project(folder)
                self._send(path, request | {"project": names[folder]})

    def _send(self, path: Path, request: dict[str, Any]) -> None:
        try:
            self._client.call("/v1/records", request, headers={"Idempotency-Key": path.stem})
        except ServerError as error:
            if error.status in _HOPELESS:
                self._set_aside(path, error)
            elif error.status == 500:  # It may pass or it may not, so the others go ahead.
                failures.record(self._client.settings, "capture", error)
            else:
                raise
        else:
            path.unlink()

    def _set_aside(self, path: Path, cause: Exception) -> None:
        kept = path.rename(path.with_suffix(".refused"))
        failures.record(self._client.settings, "capture", StoreError(f"{cause}; kept in {kept}"))

    def _is_own(self, path: Path) -> bool:
        """A user's new token takes over what the old one left, and another user's does not."""
        own = self._client.folder / f"{self._sender()}.user"
        if not own.exists():
            write_whole(own, self._client.call("/v1/me")["user"])
        theirs = own.with_stem(path.stem.rpartition(".")[2])
        # A token that the server never accepted, such as a mistyped one, was nobody's.
        return not theirs.exists() or theirs.read_bytes() == own.read_bytes()

    def _sender(self) -> str:
        try:
            return hashlib.sha256(self._client.token.encode()).hexdigest()[:16]
        except ConfigError:
            return "none"
