"""Bearer tokens for the HTTP server. Each stands for one user, and only its hash is kept."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path

from rlm_memory.files import write_whole
from rlm_memory.settings import Settings


@dataclass(frozen=True)
class Grant:
    user: str
    read_only: bool
    format: int = 1


def issue(settings: Settings, *, read_only: bool = False) -> str:
    """A new token for the settings' user."""
    token = f"rlm_{secrets.token_urlsafe(32)}"
    write_whole(_path(settings, token), json.dumps(asdict(Grant(settings.user, read_only))))
    return token


def revoke(settings: Settings) -> int:
    """End all of that user's tokens, on running servers too. Returns how many there were."""
    own = [path for path, grant in grants(settings).items() if grant.user == settings.user]
    for path in own:
        path.unlink(missing_ok=True)
    return len(own)


def grant_for(settings: Settings, token: str) -> Grant | None:
    return _read(_path(settings, token))


def grants(settings: Settings) -> dict[Path, Grant]:
    return {path: grant for path in _folder(settings).glob("*.json") if (grant := _read(path))}


def _read(path: Path) -> Grant | None:
    try:
        grant = Grant(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return grant if grant.format == Grant.format else None


def _path(settings: Settings, token: str) -> Path:
    return _folder(settings) / f"{hashlib.sha256(token.encode(errors='replace')).hexdigest()}.json"


def _folder(settings: Settings) -> Path:
    return settings.home / f"{settings.agent}.tokens"
