"""Our own exports: the lossless JSON Lines, and the Markdown vault."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from rlm_memory.clock import to_utc
from rlm_memory.env.exporting import ENVELOPE, TURN_MARK, VERSION
from rlm_memory.env.importing.items import Item, Problem, Record, SessionFacts, digest
from rlm_memory.env.importing.shapes import as_dict, as_text
from rlm_memory.env.records import (
    checked_fields,
    checked_metadata,
    checked_text,
    complete,
    fingerprint,
)
from rlm_memory.env.sql import changes, links, memories, origins, transfer, versions
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.writer import Writer, add_record
from rlm_memory.errors import InputError
from rlm_memory.memory import FIELDS, Link, Memory

_DRIFTING = ("updated_at", "last_accessed", "access_count", "valid_to")


@dataclass
class Archived:
    images: list[Memory]
    """Every version, oldest first. Empty on a line that has only sessions and origins."""
    links: list[Link]
    sessions: list[dict[str, Any]]
    origins: dict[bytes, str]


def checked(line: dict[str, Any], user: str, now: datetime) -> Archived:
    extra = as_dict(line[ENVELOPE])
    if extra.get("version") != VERSION:
        raise InputError("not in a format that this rlm-memory knows; upgrade to import it")
    try:
        past = [*extra.get("versions", [])]
        images = [_image(each, user, now) for each in [*past, line]] if len(line) > 1 else []
        numbers = [image.version for image in images]
        if len({image.id for image in images}) > 1 or numbers != sorted(set(numbers)):
            raise ValueError
        ends = [
            (checked_text("kind", k), checked_text("link", to)) for k, to in extra.get("links", [])
        ]
        return Archived(
            images,
            [Link(images[-1].id, kind, to) for kind, to in ends],
            [_session(each) for each in extra.get("sessions", [])],
            {bytes.fromhex(h): checked_text("holder", id) for h, id in extra.get("origins", [])},
        )
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError):
        raise InputError(
            f"the versions, links or sessions under {ENVELOPE!r} are damaged"
        ) from None


def _image(fields: dict[str, Any], user: str, now: datetime) -> Memory:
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

    return {"id": value("id")} | {n: value(n) for n in transfer.SESSION_FIELDS if n in fields}


def store(writer: Writer, line: Archived, twins: dict[str, str]) -> str | None:
    """The outcome for the line's memory. `twins` collects the ids that are here under another."""
    connection = writer.connection
    for session in line.sessions:
        fill_session(writer, session)
    outcome = _store_memory(writer, line.images, twins) if line.images else None
    for link in line.links if outcome != "known" else ():
        start = twins.get(link.from_id, link.from_id)
        links.add(connection, writer.user, replace(link, from_id=start), writer.change())
    for hashed in transfer.unknown_origins(connection, writer.user, line.origins):
        transfer.claim_hashed(
            connection, writer.user, hashed, line.origins[hashed], writer.change()
        )
    return outcome


def fill_session(writer: Writer, session: dict[str, Any]) -> None:
    """What the store already says about a session stands."""
    saved = next(transfer.saved_sessions(writer.connection, writer.user, session["id"]), {})
    if missing := {name: value for name, value in session.items() if name not in saved}:
        writer.save_session(**{"id": session["id"]} | missing)


def _store_memory(writer: Writer, past: list[Memory], twins: dict[str, str]) -> str:
    connection, latest = writer.connection, past[-1]
    # The claim on its id is what keeps a memory out once it has been purged here.
    claims = [f"export:{latest.id}", *filter(None, [latest.origin])]
    if stored := memories.by_id(connection, writer.user, latest.id):
        outcome = _catch_up(writer, stored, past)
    elif (holder := _other_holder(writer, claims, latest.id)) is not None:
        twins[latest.id] = holder
        return "known"
    elif latest.key is not None and memories.by_key(connection, writer.user, latest.key):
        return _under_key(writer, latest, claims[0], twins)
    else:
        for image in past[:-1]:
            versions.archive(connection, image, writer.change())
        writer.insert(latest, fingerprint(latest))
        outcome = "added"
    if outcome != "known":
        origins.claim(connection, writer.user, claims[-1], latest.id, writer.change())
    return outcome


def _other_holder(writer: Writer, claims: list[str], id: str) -> str | None:
    holders = (origins.holder(writer.connection, writer.user, each) for each in claims)
    return next((holder for holder in holders if holder not in (None, id)), None)


def _under_key(writer: Writer, latest: Memory, claim: str, twins: dict[str, str]) -> str:
    """The key names one memory, so this becomes a version of the one that is here."""
    if latest.status != "current":
        return "known"
    fields = vars(latest) | {"id": None, "origin": latest.origin or claim}
    memory, outcome = add_record(writer, fields)
    twins[latest.id] = memory.id if memory else ""
    return outcome


def _catch_up(writer: Writer, stored: Stored, past: list[Memory]) -> str:
    """A later export brings the later versions, unless the memory has changed here as well."""
    here, latest = stored.memory, past[-1]
    fields = dict(vars(latest))
    holder = latest.key and memories.by_key(writer.connection, writer.user, latest.key)
    if holder and holder.n != stored.n:
        fields["key"] = here.key
    undone = changes.action_of(writer.connection, stored.change_id) == "undo"
    if undone and here.status == "forgotten" and latest.status != "forgotten":
        writer.revise(stored, **fields)
        return "added"
    shared = [n for n, m in enumerate(past) if _same(m, here)]
    if not shared or shared[-1] == len(past) - 1 or here.status == "forgotten":
        return "known"
    for image in past[shared[-1] + 1 :]:
        current = memories.by_id(writer.connection, here.user_id, here.id) or stored
        writer.revise(current, **vars(image) | {"key": fields["key"]})
    return "updated"


def _same(a: Memory, b: Memory) -> bool:
    """The same version, though it may have been read or ended since."""
    return all(getattr(a, name) == getattr(b, name) for name in FIELDS if name not in _DRIFTING)


def read(front: dict[str, Any], body: str, line: int) -> Iterator[Item]:
    if front.pop(ENVELOPE) != VERSION:
        raise InputError("written by a newer rlm-memory; upgrade to import it")
    if "id" in front:
        yield _record(1, front, body)
        return
    before, *turns = f"\n{body}".split(f"\n{TURN_MARK}")
    line += before.count("\n")
    for turn in turns:
        mark, _, rest = turn.partition("\n")
        try:
            fields = dict(json.loads(mark.rstrip().removesuffix("-->")))
        except (ValueError, TypeError, RecursionError):
            yield Problem(line, "the comment that holds this turn's fields is damaged")
        else:
            yield _record(line, fields, rest.partition("\n")[2])  # Past the speaker's heading.
        line += turn.count("\n") + 1
    if session := as_text(front.get("session_id")):
        title, parent = as_text(front.get("title")), as_text(front.get("parent_id"))
        yield SessionFacts(session, title or None, parent or None)


def _record(line: int, fields: dict[str, Any], body: str) -> Record:
    """Text that Markdown cannot hold exactly is among the fields, and the body is for reading."""
    content = fields.get("content") or body.strip()
    origin = fields.get("origin") or f"export:{digest(fields.get('id'), fields.get('recorded_at'))}"
    return Record(line, fields | {"content": content, "origin": origin})
