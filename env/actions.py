"""Agents' tool calls: what is kept of each, and how it is tied to its result.

A reader gives a call as a record beside the turns, with the role `action`:

- `origin`, `tool` and `arguments` say what was called, and `created_at` when;
- `session_id` and `call_id` are the host's names for the place and the call;
- `ok`, and `result`, the origin of the turn that holds the output, say how it ended.

A record without a `tool` only says how an earlier call ended.
"""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rlm_memory.env.kinds import HANDOFF
from rlm_memory.env.records import MAX_TEXT
from rlm_memory.env.redaction import redact
from rlm_memory.env.sql import actions, memories, origins, versions
from rlm_memory.env.sql.actions import Ending
from rlm_memory.env.sql.database import Connection
from rlm_memory.env.sql.rows import to_json
from rlm_memory.memory import ToolCall
from rlm_memory.text import clip

if TYPE_CHECKING:
    from rlm_memory.env.writer import Writer

ACTION = "action"
COMMAND_CHARS, ARGUMENT_CHARS = 2_000, 4_000

_MARK = "[redacted]"
_WIDTHS = (2_000, 600, 200, 80)  # Characters of each value: the most with which all still fit.
_DEEPEST, _LONGEST_LIST, _MOST_PATHS = 8, 200, 200
# Redaction sees this much beyond a cut, so that no credential is halved before it is recognised.
_MARGIN = 20_000
_PATH_NAMES = ("file_path", "notebook_path", "filePath", "target_file", "filename", "file", "path")
_EDITOR_COMMANDS = ("view", "create", "str_replace", "insert", "undo_edit")
_PATCHED = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)"


def is_action(record: Mapping[str, Any]) -> bool:
    return record.get("role") == ACTION


def capped(text: str, limit: int) -> str:
    """The two ends of `text` in `limit` characters, without credentials."""
    ends = limit + _MARGIN
    dropped = max(0, len(text) - 2 * ends)
    parts = [text[:ends], text[-ends:]] if dropped else [text]
    return clip("\n".join(map(redact, parts)), limit, dropped=dropped)[:limit]


def cleaned(record: Mapping[str, Any]) -> dict[str, Any]:
    """A reader's record as `save` takes it: redacted, capped, with its `command` and `paths`."""
    if "tool" not in record:
        return dict(record)
    arguments = _named(record.get("arguments"))
    # A record that a client has cleaned has these already, from arguments that were still whole.
    command = record.get("command") or _command(arguments)
    paths = record.get("paths") or _paths(arguments)
    patching = bool(paths) and command.startswith("apply_patch")
    return {
        **record,
        "tool": "apply_patch" if patching else record["tool"],
        "command": "" if patching else capped(command, COMMAND_CHARS),
        "paths": [redact(path[:MAX_TEXT]) for path in paths[:_MOST_PATHS]],
        "arguments": _as_json(arguments),
    }


def _named(arguments: object) -> dict[str, Any]:
    """Arguments come as an object, as its JSON text, or as the one free-form input of a tool."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            return {"input": arguments}
    if isinstance(arguments, Mapping):
        return dict(arguments)
    return {} if arguments is None else {"input": arguments}


def _command(arguments: Mapping[str, Any]) -> str:
    command = arguments.get("command") or arguments.get("cmd")
    if isinstance(command, list):
        words = list(map(str, command))
        in_shell = len(words) == 3 and words[1] in ("-c", "-lc") and words[0].endswith("sh")
        return words[2] if in_shell else shlex.join(words)
    return command if isinstance(command, str) and command not in _EDITOR_COMMANDS else ""


def _paths(arguments: Mapping[str, Any]) -> list[str]:
    for name in _PATH_NAMES:
        if isinstance(path := arguments.get(name), str) and path:
            return [path]
    for value in arguments.values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and "*** Begin Patch" in text:
                return list(dict.fromkeys(path.strip() for path in re.findall(_PATCHED, text)))
    return []


def _as_json(arguments: dict[str, Any]) -> str:
    """Long values are cut, and not the text as a whole, so that it stays JSON."""
    for width in _WIDTHS:
        arguments = _reduced("", arguments, width, _DEEPEST)
        if len(text := to_json(arguments)) <= ARGUMENT_CHARS:
            return text
    return to_json({"input": clip(text, ARGUMENT_CHARS // 2 - 20)})


def _reduced(name: str, value: Any, width: int, depth: int) -> Any:
    """A secret may be known only by its name, or by the word before it in a list."""
    if isinstance(value, Mapping | list | tuple) and not depth:
        return "…"
    if isinstance(value, Mapping):
        pairs = ((str(key), each) for key, each in list(value.items())[:_LONGEST_LIST])
        return {capped(key, 200): _reduced(key, each, width, depth - 1) for key, each in pairs}
    if isinstance(value, list | tuple):
        items = [_reduced(name, each, width, depth - 1) for each in value[:_LONGEST_LIST]]
        line = " ".join(items) if all(isinstance(each, str) for each in items) else ""
        return items if redact(line) == line else capped(line, width)
    if value is None or isinstance(value, bool):
        return value
    text = capped(str(value), width)
    assigned = f'"{name[-200:]}": "{text}"'
    if _MARK not in text and redact(assigned) != assigned:
        return _MARK
    return value if isinstance(value, int | float) and abs(value) < 1e300 else text


def id_of(origin: str) -> str:
    digest = hashlib.blake2b(origin.encode(errors="surrogatepass"), digest_size=7)
    return f"a{digest.hexdigest()}"


def is_new(connection: Connection, user: str, origin: str) -> bool:
    id = id_of(origin)
    return not (actions.ending(connection, user, id) or _was_purged(connection, user, id))


def adds_anything(connection: Connection, user: str, record: Mapping[str, Any]) -> bool:
    """Whether `save` may have something to write. Hosts hand over the same calls at every turn."""
    if "tool" not in record:
        return True
    id = id_of(record["origin"])
    if (known := actions.ending(connection, user, id)) is None:
        return not _was_purged(connection, user, id)
    return known.ok is None and (
        record.get("ok") is not None or ("result" in record and known.result_id is None)
    )


def save(writer: "Writer", record: Mapping[str, Any]) -> None:
    """Store a cleaned record, after the turn that holds its result."""
    connection, user = writer.connection, writer.user
    session, call_id = _storable(record.get("session_id", "")), _storable(record.get("call_id", ""))
    result = origins.holder(connection, user, record["result"]) if "result" in record else None
    how = Ending(record.get("ok"), result or None)
    if "tool" not in record:
        if id := actions.awaiting(connection, user, session, call_id):
            _end(writer, id, how)
        return
    if result == "" or _is_in_a_purged_session(writer, record):
        return
    call = ToolCall(
        id=id_of(record["origin"]),
        session_id=session or None,
        project=record.get("project"),
        created_at=record.get("created_at") or writer.now,
        tool=_storable(record["tool"]),
        command=_storable(record["command"]) or None,
        path=None,
        arguments=_storable(record["arguments"]),
        ok=how.ok,
        result_id=how.result_id,
    )
    parts = [
        replace(call, id=f"{call.id}.{part}" if part else call.id, path=_storable(path))
        for part, path in enumerate(record["paths"])
    ]
    for part in parts or [call]:
        add(writer, part, call_id)


def add(writer: "Writer", call: ToolCall, call_id: str = "") -> None:
    """Store a row, unless it is stored or was purged."""
    connection, user = writer.connection, writer.user
    if actions.ending(connection, user, call.id):
        _end(writer, call.id, Ending(call.ok, call.result_id))
    elif not _was_purged(connection, user, call.id.partition(".")[0]):
        writer.calls += 1
        actions.insert(connection, user, call, call_id, writer.change(), writer.calls)


def _end(writer: "Writer", id: str, how: Ending) -> None:
    """Once it is known how a call ended, that stands."""
    known = actions.ending(writer.connection, writer.user, id)
    if known and known.ok is None:
        how = Ending(how.ok, how.result_id or known.result_id)
        if how != known:
            actions.end(writer.connection, writer.user, id, how)
            writer.change()


def erase(writer: "Writer", ids: list[str]) -> None:
    """Purge these calls for good."""
    connection, user = writer.connection, writer.user
    actions.erase(connection, user, ids)
    for id in ids:
        origins.bar(connection, user, f"{ACTION}:{id}")


def quoting(connection: Connection, user: str, sessions: Iterable[str | None]) -> list[str]:
    """The handoffs that were gathered from these sessions' calls, which have no links to them."""
    names = {name for each in sessions if each for name in (each, each.rpartition("/")[0])}
    found = (memories.by_key(connection, user, f"{HANDOFF}:{name}") for name in names)
    return [
        stored.memory.id
        for stored in filter(None, found)
        if any(past.source for past, _ in versions.history(connection, user, stored.memory.id))
    ]


def _was_purged(connection: Connection, user: str, id: str) -> bool:
    return origins.holder(connection, user, f"{ACTION}:{id}") is not None


def _is_in_a_purged_session(writer: "Writer", record: Mapping[str, Any]) -> bool:
    """A session may have been purged before its calls were stored. `after` is a turn's origin."""
    connection, user = writer.connection, writer.user
    return (
        "after" in record
        and origins.holder(connection, user, record["after"]) == ""
        and memories.last_seq(connection, user, record.get("session_id", "")) is None
    )


def _storable(text: str) -> str:
    """A model can write NUL or half a surrogate pair, and not every database can hold them."""
    return text[:MAX_TEXT].replace("\0", "\ufffd").encode(errors="replace").decode()
