"""Where things are in the home. All of it is private to the owner."""

import hashlib
from pathlib import Path

from rlm_memory.errors import StoreError
from rlm_memory.settings import Settings
from rlm_memory.settings.addresses import place_of


def database_path(settings: Settings) -> Path:
    return settings.home / f"{settings.agent}.sqlite"


def vectors_path(settings: Settings) -> Path:
    return settings.home / f"{settings.agent}.lance"


def user_hash(user: str) -> str:
    """Stands for a user in paths and indexes. Stores rest on it, so it must never change."""
    return hashlib.sha256(user.encode()).hexdigest()[:24]


def user_path(settings: Settings) -> Path:
    """The folder for all that is derived from one user's memories. Any purge deletes it.

    Named by a hash, so that no user name can leave the home or outlive a purge. Each database has
    folders of its own, as they hold its rows.
    """
    server = f".{user_hash(place_of(settings.database))[:12]}" if settings.database else ""
    return settings.home / f"{settings.agent}{server}.users" / user_hash(settings.user)


def user_folder(settings: Settings, name: str) -> Path:
    """A folder inside `user_path`, such as `trajectories`, made if it is missing."""
    return make_private(user_path(settings) / name)


def make_private(folder: Path) -> Path:
    """Make `folder` and any missing parents, for the owner alone."""
    try:
        for each in reversed([folder, *folder.parents]):
            if not each.is_dir():
                each.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise StoreError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder
