"""Claude Code transcripts. Capture uses this reader too, so a turn has one origin either way."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing import speech
from rlm_memory.env.importing.formats.agent_turns import (
    Calls,
    Fields,
    Importer,
    calls_in,
    turn,
    turns_of,
)
from rlm_memory.env.importing.items import Item, LeftOut, Problem, SessionFacts, digest
from rlm_memory.env.importing.shapes import (
    as_dict,
    as_list,
    as_name,
    as_text,
    as_time,
    block_text,
    present,
)

if TYPE_CHECKING:
    from rlm_memory.env.importing.json_values import Value
    from rlm_memory.env.importing.reading import Reading

SOURCE = "claude-code"

_TITLES = {"ai-title": "aiTitle", "custom-title": "customTitle", "summary": "summary"}
_BOOKKEEPING = ("file-history-snapshot", "queue-operation")
_UNSPOKEN = ("isMeta", "isCompactSummary", "isApiErrorMessage", "isVisibleInTranscriptOnly")
_NOTIFICATION = "<task-notification>"


def matches(data: dict[str, Any]) -> bool:
    kind = as_text(data.get("type"))
    if kind in ("user", "assistant") and isinstance(data.get("message"), dict):
        return True
    if kind == "attachment":
        return "sessionId" in data
    return kind in _BOOKKEEPING or (kind in _TITLES and bool({"leafUuid", "sessionId"} & set(data)))


def read(values: Iterable["Value"], reading: "Reading") -> Iterator[Item]:
    reader, importer = ClaudeRows({}), Importer(reading.source.uploaded)
    session, title, line = reading.source.path.stem, None, 0
    for value in values:
        row, line = as_dict(value.data), value.line
        kind = as_text(row.get("type"))
        session = as_name(row.get("sessionId")) or session
        if not row or (kind in ("user", "assistant") and not as_dict(row.get("message"))):
            yield Problem(line, "not a transcript row: it has no message")
        elif kind in _TITLES:
            title = as_text(row.get(_TITLES[kind]) or row.get("title")) or title
        elif records := list(reader.records({**row, "sessionId": session})):
            yield from (importer.item(line, record) for record in records)
        elif not any(calls_in(as_dict(row.get("message")))):
            yield LeftOut("thinking, notices and bookkeeping")
    yield from (importer.item(line, record) for record in reader.calls.unanswered())
    if title:
        yield SessionFacts(session, title)


class ClaudeRows:
    def __init__(self, state: dict[str, Any]) -> None:
        self.calls = Calls(state.setdefault("tools", {}))

    def records(self, row: Fields) -> Iterator[Fields]:
        kind, attachment = row.get("type"), as_dict(row.get("attachment"))
        content = as_dict(row.get("message")).get("content")
        if kind == "attachment" and attachment.get("type") == "queued_command":
            # What arrived while the model was at work: from the person, or from anyone else.
            row = row | {"uuid": attachment.get("source_uuid") or row.get("uuid")}
            yield from self._prompt(row, block_text(attachment.get("prompt")), attachment)
        elif kind == "user":
            for block in map(as_dict, as_list(content)):
                if block.get("type") == "tool_result":
                    yield from self._result(row, block)
            yield from self._prompt(row, block_text(content), row)
        elif kind == "assistant" and not any(map(row.get, _UNSPOKEN)):
            yield from self._reply(row, block_text(content))

    def _prompt(self, row: Fields, said: str, about: Fields) -> Iterator[Fields]:
        """`about` says where the text came from."""
        if said.lstrip().startswith(_NOTIFICATION):
            yield from self._notification(row, said)
        if not said or any(map(about.get, _UNSPOKEN)):
            return
        sender = as_dict(about.get("origin")).get("kind", "human")
        mode = about.get("commandMode", "prompt")
        parts = speech.parts(said) if mode != "bash" else []
        if sender != "human" or mode != "prompt" or row.get("isSidechain"):
            # A subagent's "user" is the agent that started it.
            parts = [part._replace(role="agent") if part.role == "user" else part for part in parts]
        yield from turns_of(parts, _origin(row, "", said), **_place(row))

    def _reply(self, row: Fields, said: str) -> Iterator[Fields]:
        text, place = speech.without_injected(said), _place(row)
        if text and place["metadata"].get("model") != "<synthetic>":
            # A subagent speaks to an agent, which takes its words as a tool's.
            trusted = False if row.get("isSidechain") else None
            yield turn(text, "assistant", origin=_origin(row, "", said), trusted=trusted, **place)
        for id, tool, arguments in calls_in(as_dict(row.get("message"))):
            yield from self.calls.made(id, tool, arguments, origin=_origin(row, id, tool), **place)

    def _result(self, row: Fields, block: Fields) -> Iterator[Fields]:
        details = as_dict(row.get("toolUseResult"))
        running = details.get("backgroundTaskId") or details.get("isAsync")
        ok = None if running else not (block.get("is_error") or details.get("interrupted"))
        id, said = as_name(block.get("tool_use_id")), block_text(block.get("content"))
        return self._answered(row, id, ok, said)

    def _notification(self, row: Fields, said: str) -> Iterator[Fields]:
        """The end of a call that ran in the background, with a subagent's report."""
        head, _, report = said.partition("<result>")
        fields = dict(re.findall(r"<(tool-use-id|status|summary)>([^<]*)<", head))
        if "tool-use-id" in fields and "status" in fields:
            text = report.rpartition("</result>")[0] or fields.get("summary", "")
            ok = fields["status"] == "completed"
            yield from self._answered(row, fields["tool-use-id"], ok, text)

    def _answered(self, row: Fields, id: str, ok: bool | None, said: str) -> Iterator[Fields]:
        text, place = speech.without_injected(said), _place(row)
        result = turn(text, "tool", origin=_origin(row, id, said), **place) if text else None
        return self.calls.answered(id, ok, result, **place)


def _origin(row: Fields, call: str, said: str) -> str:
    # A resumed session repeats earlier rows under its own id, so the session is left out of this.
    session = as_name(row.get("sessionId"))
    identity = as_name(row.get("uuid")) or digest(session, row.get("timestamp"))
    return f"{SOURCE}:{digest(identity, call, said)}"


def _place(row: Fields) -> Fields:
    session = as_name(row.get("sessionId"))
    subagent = row.get("isSidechain") and (as_name(row.get("agentId")) or "subagent")
    return {
        "session_id": f"{session}/{subagent}" if subagent and session else session,
        "created_at": as_time(row.get("timestamp")),
        "source": SOURCE,
        "metadata": present(
            cwd=as_text(row.get("cwd")),
            git_branch=as_text(row.get("gitBranch")),
            model=as_text(as_dict(row.get("message")).get("model")),
        ),
    }
