"""Keeps one machine's files in step with a store on a server, which other machines use too.

Consent to capture and trajectories are shared through the database. Caches stay on each machine,
which drops a user's once it sees that the user was purged.
"""

import json
from contextlib import suppress
from pathlib import Path

from rlm_memory.env.sharing import folders_to_purge
from rlm_memory.env.sql import shared_files
from rlm_memory.env.sql.database import Database
from rlm_memory.env.sql.opening import borrowed
from rlm_memory.env.sql.shared_files import TRAJECTORIES
from rlm_memory.files import remove_folder, write_whole
from rlm_memory.home import user_hash, user_path
from rlm_memory.settings import Settings

_CONSENT = "consent"
# What a user's folder holds that describes the store's rows, and is wrong for a restored store.
_OUTDATED = ("snapshot", "vectors", "conversations")


def follow_purges(db: Database, settings: Settings) -> None:
    """Drop the folders of the users who were purged since this machine last looked."""
    users, seen = user_path(settings).parent, {}
    record = users.with_suffix(".purges")
    with suppress(OSError, ValueError):
        seen = json.loads(record.read_bytes())
    with db.reading() as connection:
        if shared_files.total_purges(connection) == sum(seen.values()):
            return
        counts = shared_files.purges(connection)
    for owner in (owner for owner, count in counts.items() if seen.get(owner) != count):
        if owner == "*":
            drop_outdated_caches(settings)
        else:
            for folder in folders_to_purge(db, settings, owner):
                remove_folder(folder)
    write_whole(record, json.dumps(counts))


def drop_outdated_caches(settings: Settings) -> None:
    for name in _OUTDATED:
        for cache in user_path(settings).parent.glob(f"*/{name}"):
            remove_folder(cache)


def consent_path(settings: Settings, owner: str | None = None) -> Path:
    """Outside the user's folder, because a purge must not switch capture back on."""
    return settings.home / f"{settings.agent}.capture" / f"{owner or user_hash(settings.user)}.json"


def read_consent(settings: Settings) -> str | bytes | None:
    if settings.database is None:
        with suppress(FileNotFoundError):
            return consent_path(settings).read_bytes()
        return None
    with borrowed(settings) as db, db.reading() as connection:
        return shared_files.read(connection, user_hash(settings.user), _CONSENT)


def write_consent(settings: Settings, text: str) -> None:
    if settings.database is None:
        write_whole(consent_path(settings), text)
        return
    with borrowed(settings) as db, db.writing(user=settings.user) as connection:
        shared_files.write(connection, user_hash(settings.user), _CONSENT, text)


def purges_so_far(settings: Settings) -> int:
    with borrowed(settings) as db:
        follow_purges(db, settings)  # Now, or it would later take the new trajectory too.
        with db.reading() as connection:
            return shared_files.purges_concerning(connection, user_hash(settings.user))


def share_trajectory(settings: Settings, path: Path, purges: int) -> None:
    """Unless the user was purged since there were `purges`, as it may then quote what is gone."""
    with borrowed(settings) as db, db.writing(user=settings.user) as connection:
        if shared_files.purges_concerning(connection, user_hash(settings.user)) == purges:
            owner, text = user_hash(settings.user), path.read_text("utf-8")
            shared_files.write(connection, owner, TRAJECTORIES + path.name, text)


def fetch_trajectories(settings: Settings) -> None:
    """Bring those that other machines wrote into the user's folder."""
    owner = user_hash(settings.user)
    with borrowed(settings) as db:
        follow_purges(db, settings)
        with db.reading() as connection:
            for name in shared_files.names(connection, owner, TRAJECTORIES):
                if not (path := _local_path(settings, owner, name)).exists():
                    write_whole(path, shared_files.read(connection, owner, name) or "")


def copy_files(source: Database, origin: Settings, target: Database, destination: Settings) -> None:
    """What is shared is rows on a server, and files in any other store's home."""

    def put(owner: str, name: str, text: str) -> None:
        if not target.shared:
            write_whole(_local_path(destination, owner, name), text)
            return
        with target.writing() as connection:
            shared_files.write(connection, owner, name, text)

    if source.shared:
        with source.reading() as connection:
            for owner, name in shared_files.every_name(connection):
                put(owner, name, shared_files.read(connection, owner, name) or "")
        return
    for path in consent_path(origin).parent.glob("*.json"):
        put(path.stem, _CONSENT, path.read_text("utf-8"))
    for path in user_path(origin).parent.glob(f"*/{TRAJECTORIES}*.jsonl"):
        put(path.parts[-3], TRAJECTORIES + path.name, path.read_text("utf-8", "replace"))


def _local_path(settings: Settings, owner: str, name: str) -> Path:
    owner = Path(owner).name
    if name == _CONSENT:
        return consent_path(settings, owner)
    return user_path(settings).with_name(owner) / TRAJECTORIES / Path(name).name
