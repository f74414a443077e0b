"""Checks and stores the lines of our own JSON Lines export, with their versions and links."""

import re
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from rlm_memory.clock import to_utc
from rlm_memory.env import actions, projects
from rlm_memory.env.exporting import ENVELOPE, VERSION
from rlm_memory.env.importing.shapes import as_dict
from rlm_memory.env.records import (
    checked_fields,
    checked_flag,
    checked_metadata,
    checked_text,
    complete,
    fingerprint,
)
from rlm_memory.env.sql import changes, links, memories, origins, transfer, versions
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.sql.projects import ProjectName
from rlm_memory.env.sql.sessions import SESSION_FIELDS
from rlm_memory.env.writer import Writer, add_record
from rlm_memory.errors import InputError
from rlm_memory.memory import FIELDS, Link, Memory, ToolCall

_DRIFTING = ("updated_at", "last_accessed", "access_count", "valid_to")


@dataclass
class Archived:
    versions: list[Memory]
    """Every version, oldest first. Empty on a line that has only sessions and origins."""
    links: list[Link]
    sessions: list[dict[str, Any]]
    origins: dict[bytes, str]
    calls: list[ToolCall]
    project_names: list[ProjectName]


def checked(line: dict[str, Any], user: str, now: datetime) -> Archived:
    extra = as_dict(line[ENVELOPE])
    if extra.get("version") != VERSION:
        raise InputError("not in a format that this rlm-memory knows; upgrade to import it")
    try:
        past = [*extra.get("versions", [])]
        history = [_version(each, user, now) for each in [*past, line]] if len(line) > 1 else []
        numbers = [version.version for version in history]
        if len({version.id for version in history}) > 1 or numbers != sorted(set(numbers)):
            raise ValueError
        ends = [
            (checked_text("kind", k), checked_text("link", to)) for k, to in extra.get("links", [])
        ]
        return Archived(
            history,
            [Link(history[-1].id, kind, to) for kind, to in ends],
            [_session(each) for each in extra.get("sessions", [])],
            {bytes.fromhex(h): checked_text("holder", id) for h, id in extra.get("origins", [])},
            [_call(each) for each in extra.get("actions", [])],
            [_project_name(each) for each in extra.get("projects", [])],
        )
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f"the versions, links, sessions, actions or projects under {ENVELOPE!r} are damaged"
        ) from None


def store(writer: Writer, line: Archived, local_ids: dict[str, str]) -> str | None:
    """The outcome for the line's memory. `local_ids` maps an exported id to its own id here."""
    connection = writer.connection
    for session in line.sessions:
        fill_session(writer, session)
    outcome = _store_memory(writer, line.versions, local_ids) if line.versions else None
    for link in line.links if outcome != "known" else ():
        start = local_ids.get(link.from_id, link.from_id)
        links.add(connection, writer.user, replace(link, from_id=start), writer.change())
    for hashed in transfer.unknown_origins(connection, writer.user, line.origins):
        transfer.claim_hashed(
            connection, writer.user, hashed, line.origins[hashed], writer.change()
        )
    if line.project_names:
        projects.adopt(connection, writer.user, line.project_names)
    for call in line.calls:
        actions.add(writer, call)
    return outcome


def was_taken_back(connection: Connection, stored: Stored) -> bool:
    """Whether it went with an undo. Unlike one that the user forgot, it may be imported again."""
    gone = stored.memory.status == "forgotten"
    return gone and changes.action_of(connection, stored.change_id) == "undo"


def fill_session(writer: Writer, session: dict[str, Any]) -> None:
    """What the store already says about a session stands."""
    saved = next(transfer.saved_sessions(writer.connection, writer.user, session["id"]), {})
    if missing := {name: value for name, value in session.items() if name not in saved}:
        writer.save_session(**{"id": session["id"]} | missing)


def _version(fields: dict[str, Any], user: str, now: datetime) -> Memory:
    given = checked_fields({k: v for k, v in fields.items() if k in FIELDS} | {"user_id": user})
    if "id" not in given:
        raise InputError(f"id is missing; a line of your own needs no {ENVELOPE!r} key")
    if own := {k: v for k, v in fields.items() if k not in FIELDS and k != ENVELOPE}:
        given["metadata"] = checked_metadata("metadata", own | given.get("metadata", {}))
    return replace(complete(given, user, now), version=given.get("version", 1))


def _session(fields: dict[str, Any]) -> dict[str, Any]:
    def value(name: str) -> object:
        if name.endswith("_at"):
            return to_utc(fields[name], name)
        return (checked_metadata if name == "metadata" else checked_text)(name, fields[name])

    return {"id": value("id")} | {n: value(n) for n in SESSION_FIELDS if n in fields}


def _project_name(fields: dict[str, Any]) -> ProjectName:
    given = {name: fields.get(name) for name in ProjectName._fields}
    return ProjectName(
        **{n: checked_text(n, text) for n, text in given.items() if text is not None}
    )


def _call(fields: dict[str, Any]) -> ToolCall:
    if not re.fullmatch(r"a[0-9a-f]{14}(\.\d{1,3})?", fields["id"]):
        raise ValueError
    texts: dict[str, Any] = {
        name: None if fields[name] is None else checked_text(name, fields[name])
        for name in ("session_id", "project", "command", "path", "result_id")
    }
    texts |= {n: checked_text(n, fields[n]) for n in ("id", "tool", "arguments")}
    ok = None if fields["ok"] is None else checked_flag("ok", fields["ok"])
    return ToolCall(**texts, created_at=to_utc(fields["created_at"], "created_at"), ok=ok)


def _store_memory(writer: Writer, past: list[Memory], local_ids: dict[str, str]) -> str:
    connection, latest = writer.connection, past[-1]
    # The claim on its id is what keeps a memory out once it has been purged here.
    claims = [f"export:{latest.id}", *filter(None, [latest.origin])]
    if stored := memories.by_id(connection, writer.user, latest.id):
        outcome = _catch_up(writer, stored, past)
    elif (holder := _other_holder(writer, claims, latest.id)) is not None:
        local_ids[latest.id] = holder
        return "known"
    elif latest.key is not None and memories.by_key(connection, writer.user, latest.key):
        return _under_key(writer, latest, claims[0], local_ids)
    else:
        for version in past[:-1]:
            versions.archive(connection, version, writer.change())
        writer.insert(latest, fingerprint(latest))
        outcome = "added"
    if outcome != "known":
        origins.claim(connection, writer.user, claims[-1], latest.id, writer.change())
    return outcome


def _other_holder(writer: Writer, claims: list[str], id: str) -> str | None:
    holders = (origins.holder(writer.connection, writer.user, each) for each in claims)
    return next((holder for holder in holders if holder not in (None, id)), None)


def _under_key(writer: Writer, latest: Memory, claim: str, local_ids: dict[str, str]) -> str:
    """The key names one memory, so this becomes a version of the one that is here."""
    if latest.status != "current":
        return "known"
    fields = vars(latest) | {"id": None, "origin": latest.origin or claim}
    memory, outcome = add_record(writer, fields)
    local_ids[latest.id] = memory.id if memory else ""
    return outcome


def _catch_up(writer: Writer, stored: Stored, past: list[Memory]) -> str:
    """A later export brings the later versions, unless the memory has changed here as well."""
    here, latest = stored.memory, past[-1]
    fields = dict(vars(latest))
    holder = latest.key and memories.by_key(writer.connection, writer.user, latest.key)
    if holder and holder.n != stored.n:
        fields["key"] = here.key
    if was_taken_back(writer.connection, stored) and latest.status != "forgotten":
        writer.revise(stored, **fields)
        return "added"
    shared = [n for n, m in enumerate(past) if _same(m, here)]
    if not shared or shared[-1] == len(past) - 1 or here.status == "forgotten":
        return "known"
    for version in past[shared[-1] + 1 :]:
        current = memories.by_id(writer.connection, here.user_id, here.id) or stored
        writer.revise(current, **vars(version) | {"key": fields["key"]})
    return "updated"


def _same(a: Memory, b: Memory) -> bool:
    """The same version, though it may have been read or ended since."""
    return all(getattr(a, name) == getattr(b, name) for name in FIELDS if name not in _DRIFTING)
