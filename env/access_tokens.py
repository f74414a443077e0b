"""Bearer tokens for the HTTP server. The database keeps each one's hash and its rights."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rlm_memory.clock import TimeLike, time_ahead
from rlm_memory.env.records import checked_text
from rlm_memory.env.sql import access
from rlm_memory.env.sql.access import TokenRow
from rlm_memory.env.sql.rows import from_micros, to_json, to_micros
from rlm_memory.env.store import Store
from rlm_memory.errors import InputError, NotFoundError

_ID_LENGTH = 12


@dataclass(frozen=True)
class Grant:
    """What a token allows. A service token has no `user`, and each request names one."""

    id: str
    user: str | None
    label: str
    read_only: bool
    shared: tuple[str, ...]
    """The other users whose memories it reads."""
    writable: tuple[str, ...]
    """Those of them that it may also write to."""
    issued_at: datetime
    expires_at: datetime | None

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def to_dict(self) -> dict[str, Any]:
        return {k: v.isoformat() if isinstance(v, datetime) else v for k, v in vars(self).items()}


def issue(
    store: Store,
    *,
    service: bool = False,
    read_only: bool = False,
    shared: Sequence[str] = (),
    writable: Sequence[str] = (),
    label: str = "",
    expires_at: TimeLike | timedelta | None = None,
) -> str:
    """A new token for the store's user, or with `service`, for every user."""
    settings, now = store.settings, store.clock()
    if read_only and writable:
        raise InputError("a read-only token cannot write to a shared user")
    readable = [replace(settings, user=name).user for name in dict.fromkeys([*shared, *writable])]
    end = None if expires_at is None else time_ahead(expires_at, now, "expires", settings.zone)
    if end is not None and end <= now:
        raise InputError(f"the token would have expired already, at {end.isoformat()}")
    token = f"rlm_{secrets.token_urlsafe(32)}"
    row = TokenRow(
        "" if service else settings.user,
        _digest(token),
        checked_text("label", label),
        int(read_only),
        to_json(readable),
        to_json(list(writable)),
        to_micros(now),
        None if end is None else to_micros(end),
    )
    with store.db.writing() as connection:
        access.save_token(connection, row)
    return token


def grant_for(store: Store, token: str) -> Grant | None:
    """None if there is no such token. The grant may have expired."""
    digest = _digest(token)
    with store.db.reading() as connection:
        row = access.token(connection, digest)
    row = row or _from_file(_folder(store) / f"{digest}.json")
    return row and _grant(row)


def grants(store: Store) -> list[Grant]:
    """Every user's, oldest first."""
    return [_grant(row) for row in _rows(store)]


def revoke(store: Store, id: str | None = None) -> int:
    """End one token, named by its id or given whole, or else all of the store's user's.

    Running servers refuse it from their next request. Returns how many were ended.
    """
    rows = _rows(store)
    if id is None:
        rows = [row for row in rows if row.user_id == store.settings.user]
    elif not (rows := [r for r in rows if id == r.digest[:_ID_LENGTH] or _digest(id) == r.digest]):
        raise NotFoundError("there is no such token; `rlm-memory tokens` lists their ids")
    with store.db.writing() as connection:
        for row in rows:
            (_folder(store) / f"{row.digest}.json").unlink(missing_ok=True)
            access.delete_token(connection, row)
    return len(rows)


def adopt_files(store: Store) -> None:
    """Move the tokens that release 0.1 kept as files into the database, for other machines."""
    if files := list(_folder(store).glob("*.json")):
        with store.db.writing() as connection:
            rows = {path: row for path in files if (row := _from_file(path))}
            for row in rows.values():
                access.save_token(connection, row)
        for path in rows:
            path.unlink(missing_ok=True)


def _rows(store: Store) -> list[TokenRow]:
    in_files = filter(None, map(_from_file, _folder(store).glob("*.json")))
    with store.db.reading() as connection:
        return list({row.digest: row for row in (*in_files, *access.tokens(connection))}.values())


def _grant(row: TokenRow) -> Grant:
    return Grant(
        row.digest[:_ID_LENGTH],
        row.user_id or None,
        row.label,
        bool(row.read_only),
        tuple(json.loads(row.shared)),
        tuple(json.loads(row.writable)),
        from_micros(row.issued_at),
        None if row.expires_at is None else from_micros(row.expires_at),
    )


def _from_file(path: Path) -> TokenRow | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        saved, issued_at = json.loads(path.read_bytes()), path.stat().st_mtime_ns // 1000
        # With an empty user, a damaged file would become a service token.
        if saved["format"] == 1 and saved["user"] and isinstance(saved["user"], str):
            read_only = int(bool(saved["read_only"]))
            return TokenRow(saved["user"], path.stem, "", read_only, "[]", "[]", issued_at, None)
    return None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _folder(store: Store) -> Path:
    return store.settings.home / f"{store.settings.agent}.tokens"
