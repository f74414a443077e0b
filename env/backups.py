"""Backing up and restoring an agent's store, every user included."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from glob import escape
from pathlib import Path

from rlm_memory.env.machines import drop_outdated_caches, follow_purges
from rlm_memory.env.search.flushing import LanceFolder
from rlm_memory.env.search.notices import say_once
from rlm_memory.env.sql import administration, erasure, keywords
from rlm_memory.env.sql.database import Database, UnwritableError
from rlm_memory.env.sql.opening import open_database
from rlm_memory.env.store import Store
from rlm_memory.errors import InputError
from rlm_memory.files import locked
from rlm_memory.home import database_path, make_private, vectors_path
from rlm_memory.progress import progress
from rlm_memory.settings import Settings

READER_SECONDS = 10
"""How long a purge waits for a reader that began before it."""

# The first release gave its drafts random names, and kept no record of them.
_UNRECORDED_DRAFTS = f".{'[0-9a-f]' * 12}.partial*"


@progress("Backing up")
def back_up(
    db: Database, settings: Settings, target: str | os.PathLike[str] | None, now: datetime
) -> Path:
    """Copy the store to a new file, or into a folder: by default `backups` in the home."""
    path = Path(target).expanduser().absolute() if target else make_private(_folder(settings))
    with administering(settings, db):
        if path.is_dir():
            path = _fresh_name(path, settings, now)
        elif path.exists():
            raise InputError(f"{path} exists, and a backup never overwrites; choose another name")
        make_private(path.parent)
        try:
            with db.writing() as connection:
                administration.begin_backup(connection, path, now)
        except UnwritableError:
            unknown = "the store cannot be written, so a later purge will not list this backup"
            say_once(settings, "backup", unknown)
        try:
            with _drafts_removed_if_terminated(path):
                administration.copy_out(db, path)
        finally:
            with suppress(UnwritableError):
                settle_drafts(db, settings)
    return path


@progress("Restoring")
def restore(settings: Settings, source: str | os.PathLike[str], now: datetime) -> Path | None:
    """Put a backup in the store's place. Returns where the replaced store was kept, if any."""
    path, live = Path(source).expanduser().absolute(), database_path(settings)
    if not path.is_file():
        raise InputError(f"there is no backup at {path}")
    if live.exists() and path.samefile(live):
        raise InputError(f"{path} is the store itself, not a backup of it")
    if settings.database:
        return _restore_to_server(settings, path, now)
    folder, vectors = make_private(_folder(settings)), LanceFolder(vectors_path(settings))
    with administering(settings, None), vectors.locked():
        spare = _fresh_name(folder, settings, now, "-replaced")
        with _drafts_removed_if_terminated(live, spare):
            existed = administration.copy_in(path, live, spare, now)
        vectors.erase()
        drop_outdated_caches(settings)
    return spare if existed else None


def _restore_to_server(settings: Settings, backup: Path, now: datetime) -> Path:
    with closing(open_database(settings)) as db, administering(settings, db):
        spare = _fresh_name(make_private(_folder(settings)), settings, now, "-replaced")
        with _drafts_removed_if_terminated(database_path(settings), spare):
            administration.copy_to_server(backup, db, database_path(settings), spare, now)
        follow_purges(db, settings)
    return spare


@contextmanager
def administering(settings: Settings, db: Database | None, *, wait: bool = True) -> Iterator[bool]:
    """Backups, restores and the file work of purges take turns. Yields whether it is this one's."""
    if db and db.shared:
        with db.locked("administration", wait=wait) as held:
            yield held
    elif os.access(settings.home, os.W_OK):
        with locked(settings.home / f"{settings.agent}.lock", wait=wait) as held:
            yield held
    else:
        yield wait


def settle_drafts(db: Database, settings: Settings) -> None:
    """Remove what interrupted backups and restores left. Call it while `administering`."""
    with db.reading() as connection:
        begun = administration.backups(connection, finished=False)
    for path in begun:
        administration.remove_draft(path)
        with db.writing() as connection:
            administration.end_backup(connection, path, made=path.exists())
    administration.remove_draft(database_path(settings))
    for draft in _folder(settings).glob(_UNRECORDED_DRAFTS):
        draft.unlink()


def known_backups(db: Database, settings: Settings) -> list[Path]:
    """Those on record, wherever they are now, and any other of this agent's in the home."""
    with db.reading() as connection:
        recorded = administration.backups(connection, finished=True)
        recorded += filter(Path.exists, administration.backups(connection, finished=False))
    pattern = f"{escape(settings.agent)}-{'[0-9]' * 8}T*{administration.BACKUP_SUFFIX}"
    return list(dict.fromkeys([*recorded, *sorted(_folder(settings).glob(pattern))]))


@contextmanager
def _drafts_removed_if_terminated(*targets: Path) -> Iterator[None]:
    """SIGTERM ends Python with no cleaning up. A program's own handler is left in charge."""

    def terminate(number: int, frame: object) -> None:
        for target in targets:
            administration.remove_draft(target)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    main = threading.current_thread() is threading.main_thread()
    unhandled = [
        each
        for each in (signal.SIGTERM, signal.SIGHUP)
        if main and signal.getsignal(each) is signal.SIG_DFL
    ]
    for each in unhandled:
        signal.signal(each, terminate)
    try:
        yield
    finally:
        for each in unhandled:
            signal.signal(each, signal.SIG_DFL)


def _folder(settings: Settings) -> Path:
    return settings.home / "backups"


def _fresh_name(folder: Path, settings: Settings, now: datetime, ending: str = "") -> Path:
    stem = f"{settings.agent}-{now:%Y%m%dT%H%M%SZ}{ending}"
    path, copies = folder / f"{stem}{administration.BACKUP_SUFFIX}", 1
    while path.exists():
        copies += 1
        path = folder / f"{stem}-{copies}{administration.BACKUP_SUFFIX}"
    return path


@progress("Checking the store")
def problems(store: Store) -> list[str]:
    if damage := store.db.damage():
        return [f"the database is damaged: {line}" for line in damage]
    with store.db.reading() as connection:
        found = keywords.check(connection)
        if erasure.unfinished(connection):
            found.append("a purge is unfinished, so files may still hold what it erased")
    # Checking the vectors takes their lock, which cannot be had in a read-only home.
    return found + (store.searcher.check() if os.access(store.settings.home, os.W_OK) else [])


@progress("Rebuilding the indexes")
def repair(store: Store) -> None:
    """Rebuild every index from the memories, and finish any purge that was cut short."""
    with store.db.writing(alone=True) as connection:
        administration.rebuild_indexes(connection)
    store.searcher.repair()
    store.finish_purges()
    store.db.rewrite()
    store.db.empty_log(READER_SECONDS)
