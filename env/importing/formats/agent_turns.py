"""What the transcripts of agents have in common: turns, and tool calls paired with results."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Protocol

from rlm_memory.env.actions import ACTION, cleaned, is_action
from rlm_memory.env.importing.items import Called, Item, Record
from rlm_memory.env.importing.shapes import as_dict, as_list, as_name, as_text, block_text, present
from rlm_memory.env.importing.speech import Part
from rlm_memory.env.projects import project_of
from rlm_memory.env.redaction import redact

Fields = dict[str, Any]
"""A turn, as `add_many` takes it, or a tool call, as env/actions.py describes it."""

_MEMORY_TOOL = re.compile(
    r"rlm[-_]memory|(^|_)memory_(repl|search|recall|get|ask|store|update|forget)$"
)
_FAILURE = (
    r"(?i)\s*(?:\w*error\b:|\w*exception:|traceback \(most|exit[ _](?:code|status)\W{1,3}[1-9])"
)
_project = lru_cache(maxsize=256)(project_of)


def is_memory_tool(name: str) -> bool:
    """Storing such a call or its result would copy the memory into itself at every use."""
    return bool(_MEMORY_TOOL.search(name))


def turn(text: str, role: str, **fields: Any) -> Fields:
    """A turn's record. What a tool or another agent gave is untrusted: anyone may be behind it."""
    kind: Fields = {"type": "tool_result" if role == "tool" else "episode"}
    if role == "agent":
        fields["speaker"] = "agent"
    if role in ("tool", "agent"):
        fields["trusted"] = False
    return {"content": text, "role": role, **kind, **present(**fields)}


def turns_of(parts: Iterable[Part], origin: str, **fields: Any) -> Iterator[Fields]:
    """The turns that one message holds. The first bears the message's origin."""
    for number, part in enumerate(parts):
        metadata = fields.get("metadata", {}) | present(tool=part.tool)
        own = {"origin": f"{origin}/{number}" if number else origin, "metadata": metadata}
        speaker = fields.get("speaker") if part.role == "user" else None
        yield turn(part.text, part.role, **fields | own | {"speaker": speaker})


class Calls:
    """Pairs tool calls with their results. A call is given out after the result that it names."""

    def __init__(self, tools: dict[str, str] | None = None) -> None:
        self.tools = {} if tools is None else tools
        """The tool of each call that has not ended, by the call's id."""
        self._held: dict[str, Fields] = {}

    def made(self, id: str, tool: str, arguments: object, **fields: Any) -> Iterator[Fields]:
        if id in self._held:  # Some models use one id for every call.
            yield self._held.pop(id)
        self.tools[id] = tool
        if tool and not is_memory_tool(tool):
            call = {"role": ACTION, "call_id": id, "tool": tool, "arguments": arguments}
            self._held[id] = call | present(**fields)

    def answered(
        self, id: str, ok: bool | None, result: Fields | None, **place: Any
    ) -> Iterator[Fields]:
        """`ok` is None for a call that runs on in the background."""
        tool = self.tools.get(id, "") if ok is None else self.tools.pop(id, "")
        if is_memory_tool(tool):
            return
        if result:
            result["metadata"] = present(tool=tool) | result.get("metadata", {})
            yield result
        call = self._held.pop(id, None) or {"role": ACTION, "call_id": id, **present(**place)}
        yield call | present(ok=ok, result=result and result["origin"])

    def drop(self, id: str) -> None:
        self._held.pop(id, None)
        self.tools.pop(id, None)

    def unanswered(self) -> Iterator[Fields]:
        while self._held:
            yield self._held.pop(next(iter(self._held)))


def calls_in(message: Mapping[str, Any]) -> Iterator[tuple[str, str, object]]:
    """The id, tool and arguments of each call in a message of any of the usual forms."""
    older = as_dict(message.get("function_call"))
    for call in map(as_dict, [*as_list(message.get("tool_calls")), *([older] if older else [])]):
        named = as_dict(call.get("function") or call.get("custom")) or call
        arguments = named.get("arguments", named.get("args", named.get("input")))
        yield as_name(call.get("id")), as_text(named.get("name")), arguments
    for block in map(as_dict, [message, *as_list(message.get("content"))]):
        if block.get("type") in ("tool_use", "toolCall", "function_call", "custom_tool_call"):
            id = as_name(block.get("call_id") or block.get("id"))
            yield id, as_text(block.get("name")), block.get("input", block.get("arguments"))


def results_in(message: Mapping[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """The call's id, the text, and whether it succeeded, for each result in such a message."""
    for block in map(as_dict, [message, *as_list(message.get("content"))]):
        kind = as_text(block.get("type"))
        if block.get("role") in ("tool", "function") or kind.endswith(("_result", "_call_output")):
            id = block.get("tool_use_id") or block.get("tool_call_id") or block.get("call_id")
            text = block_text(block.get("content", block.get("output")))
            flag = True if block.get("status") == "error" else block.get("is_error")
            yield as_name(id), text, not flag if isinstance(flag, bool) else seems_ok(text)


def seems_ok(result: str) -> bool:
    """Whether a call succeeded, for a host that does not say: by how its result begins."""
    if result.startswith("{"):
        try:
            fields = as_dict(json.loads(result))
        except (ValueError, RecursionError):
            return True
        fields |= as_dict(fields.get("metadata"))
        return not any(fields.get(name) for name in ("error", "exit_code", "returncode"))
    return not re.match(_FAILURE, result[:200])


class Importer:
    """Makes a reader's records into items, as capture would have stored them."""

    def __init__(self, uploaded: bool) -> None:
        self._uploaded = uploaded
        self._after: str | None = None

    def item(self, line: int, record: Fields, cwd: str = "") -> Item:
        folder = record.get("metadata", {}).get("cwd") or cwd
        project = present(project=folder.rstrip("/") if self._uploaded else _project(folder))
        if is_action(record):
            return Called(line, cleaned(record) | project | present(after=self._after))
        self._after = record["origin"]
        return Record(line, record | project | {"content": redact(record["content"])})


class RowReader(Protocol):
    """Reads a transcript a row at a time. It is made from a `state`, which it keeps up to date."""

    calls: Calls

    def records(self, row: Fields) -> Iterator[Fields]: ...


def read_on(path: str, offset: int, reader: RowReader) -> tuple[list[Fields], int]:
    """The records from byte `offset` of a live transcript, and the offset to go on from."""
    records: list[Fields] = []
    with open(path, "rb") as file:
        offset = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                if not line.endswith(b"\n"):
                    break  # Still being written.
            else:
                records += reader.records(as_dict(row))
            offset += len(line)
    return [*records, *reader.calls.unanswered()], offset
