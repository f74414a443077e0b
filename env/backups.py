"""Backing up, restoring, checking and repairing an agent's store, every user included."""

import os
from datetime import datetime
from pathlib import Path

from rlm_memory.env.purging import drop_folder
from rlm_memory.env.sql import administration, keywords
from rlm_memory.env.sql.database import Database
from rlm_memory.env.store import Store
from rlm_memory.errors import InputError
from rlm_memory.home import database_path, make_private, user_path, vectors_path
from rlm_memory.settings import Settings


def back_up(
    db: Database, settings: Settings, target: str | os.PathLike[str] | None, now: datetime
) -> Path:
    """Copy the store to a new file, or into a folder: by default `backups` in the home."""
    path = Path(target).expanduser().absolute() if target else make_private(_folder(settings))
    if path.is_dir():
        path = _fresh_name(path, settings, now)
    elif path.exists():
        raise InputError(f"{path} exists, and a backup never overwrites; choose another name")
    make_private(path.parent)
    administration.copy_out(db, path, now)
    return path


def restore(settings: Settings, source: str | os.PathLike[str], now: datetime) -> Path | None:
    """Put a backup in the store's place. Returns where the replaced store was kept, if any."""
    path, live = Path(source).expanduser().absolute(), database_path(settings)
    if not path.is_file():
        raise InputError(f"there is no backup at {path}")
    if live.exists() and path.samefile(live):
        raise InputError(f"{path} is the store itself, not a backup of it")
    spare = _fresh_name(make_private(_folder(settings)), settings, now, "-replaced")
    existed = administration.copy_in(path, live, spare, now)
    drop_folder(vectors_path(settings))
    drop_folder(user_path(settings).parent)
    return spare if existed else None


def _folder(settings: Settings) -> Path:
    return settings.home / "backups"


def _fresh_name(folder: Path, settings: Settings, now: datetime, ending: str = "") -> Path:
    stem = f"{settings.agent}-{now:%Y%m%dT%H%M%SZ}{ending}"
    path, copies = folder / f"{stem}{administration.BACKUP_SUFFIX}", 1
    while path.exists():
        copies += 1
        path = folder / f"{stem}-{copies}{administration.BACKUP_SUFFIX}"
    return path


def problems(store: Store) -> list[str]:
    with store.db.reading() as connection:
        if damage := administration.damage(connection):
            return [f"the database is damaged: {line}" for line in damage]
        found = keywords.check(connection)
    return found + store.searcher.check()


def repair(store: Store) -> None:
    """Rebuild every index from the memories. This also finishes a purge that was cut short."""
    with store.db.writing() as connection:
        administration.rebuild_indexes(connection)
    store.searcher.repair()
    administration.rewrite(store.db)
