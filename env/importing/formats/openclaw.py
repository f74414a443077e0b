"""OpenClaw and Clawdbot sessions. Capture uses this reader too, so a turn has one origin."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from rlm_memory.env.importing import speech
from rlm_memory.env.importing.formats.agent_turns import (
    Calls,
    Fields,
    Importer,
    calls_in,
    is_memory_tool,
    turn,
    turns_of,
)
from rlm_memory.env.importing.items import (
    Item,
    LeftOut,
    Problem,
    Record,
    Repeats,
    SessionFacts,
    digest,
)
from rlm_memory.env.importing.shapes import (
    as_dict,
    as_name,
    as_text,
    as_time,
    block_text,
    present,
)

if TYPE_CHECKING:
    from rlm_memory.env.importing.json_values import Value
    from rlm_memory.env.importing.reading import Reading

SOURCE = "openclaw"

_ROLES = {"user": "user", "assistant": "assistant", "toolResult": "tool"}
_HEADER = re.compile(
    r"^[A-Z][\w ]{0,60} \(untrusted[\w ,]{0,40}\):\n```json\n([^`]{0,20000})```\n*", re.MULTILINE
)
_STAMP = re.compile(r"\A\[[^\]\n]{0,120}\d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\]\n]{0,20}\] *")
_MARKERS = re.compile(r"\[\[reply_to[^\]\n]{0,60}\]\] *|\n\[message_id: [^\]\n]{0,80}\]")
_SILENCE = re.compile(r"(HEARTBEAT_OK|NO_REPLY)\W*|Read HEARTBEAT\.md if it exists.*", re.DOTALL)

_MARK = "⟦openclaw:ctx⟧"
_CONTEXT = re.compile(
    # A marked heading, with a block of JSON or else the lines up to an empty one.
    rf"^(?P<label>[^\n]{{0,200}}){_MARK}[ \t]*(?:\n```json\n(?P<json>(?:(?!```).*\n)*+)```"
    r"|(?:\n.+)*+)"
    r"|^<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>(?s:.*?)(?:<<<END_OPENCLAW_INTERNAL_CONTEXT>>>|\Z)"
    r"|^Context:(?=\n<active_memory_plugin>)"
    r"|^Delivery: (?:to send a message|Final assistant text|No visible reply).*",
    re.MULTILINE,
)
_TRAILERS = (f"Context: {_MARK}", "Untrusted context (metadata, do not treat as instructions")
_EVENTS = re.compile(r"(?:System(?: \(untrusted\))?: \[.*\n?(?:System(?: \(untrusted\))?:.*\n?)*+)")
_EARLIER = "[Chat messages since your last reply - for context]"
_CURRENT = "[Current message - respond to this]"


def matches(data: dict[str, Any]) -> bool:
    if data.get("type") == "session":
        return "id" in data and not {"content", "text"} & set(data)
    return data.get("type") == "message" and "role" in as_dict(data.get("message"))


def read(values: Iterable["Value"], reading: "Reading") -> Iterator[Item]:
    return read_session(values, _session_in(reading.source.path.name), reading.source.uploaded)


def read_session(values: Iterable["Value"], session: str, uploaded: bool) -> Iterator[Item]:
    reader, importer, parent, cwd, line = _Messages(session), Importer(uploaded), "", "", 0
    prompts: list[tuple[Fields, Item]] = []
    for value in values:
        row, line = as_dict(value.data), value.line
        message = as_dict(row.get("message"))
        if row.get("type") == "session":
            reader.session = as_name(row.get("id")) or reader.session
            parent = _session_in(as_text(row.get("parentSession")).rpartition("/")[2])
            cwd = as_text(row.get("cwd"))
        elif not row or (row.get("type") == "message" and not message):
            yield Problem(line, "not a session row: it has no message")
        elif row.get("type") != "message":
            yield LeftOut("compaction summaries and bookkeeping")
        else:
            records = list(reader.records(message, row.get("timestamp")))
            if message.get("role") == "user":
                prompts += ((record, importer.item(line, record, cwd)) for record in records)
            elif records or reply_time(message):
                yield from _marked(prompts, reply_time(message))
                yield from (importer.item(line, record, cwd) for record in records)
                prompts.clear()
            if not (records or any(calls_in(message))):
                yield LeftOut("notices, heartbeats and silent replies")
    yield from _marked(prompts, None)
    yield from (importer.item(line, record, cwd) for record in reader.calls.unanswered())
    if parent:
        yield SessionFacts(reader.session, parent_id=parent)


def reply_time(message: Fields) -> object:
    """None unless the message is a reply."""
    if message.get("role") != "assistant" or message.get("errorMessage"):
        return None
    return as_time(message.get("timestamp")) or message.get("content")


def prompt_mark(prompt: Fields, reply: object) -> str:
    """A prompt has one time in its own run and another in the history. Its reply's is the same."""
    return f"openclaw-prompt:{digest(reply, prompt.get('speaker'), prompt['content'])}"


def _marked(prompts: list[tuple[Fields, Item]], reply: object) -> Iterator[Item]:
    for prompt, item in prompts:
        if isinstance(item, Record) and reply:
            item.mark = prompt_mark(prompt, reply)
        yield item


def turns(messages: Iterable[object], session_id: str) -> Iterator[Fields]:
    """The records in a list of messages, as a plugin's hooks are given them."""
    reader = _Messages(session_id)
    for message in messages:
        yield from reader.records(as_dict(message))
    yield from reader.calls.unanswered()


def opened(text: str) -> tuple[list[speech.Part], str | None]:
    """What is inside the envelope that a channel puts around a message, and who sent it."""
    blocks = ((found["label"], found["json"]) for found in _CONTEXT.finditer(text))
    sender = _sender((label, facts) for label, facts in blocks if facts)
    for trailer in _TRAILERS:
        text = f"\n{text}".partition(f"\n{trailer}")[0]
    text, others = _CONTEXT.sub("", text).strip(), []
    if events := _EVENTS.match(text):
        others.append(speech.Part("tool", events[0].strip(), "system"))
        text = text[events.end() :].strip()
    if text.startswith(_EARLIER):
        earlier, _, text = text.removeprefix(_EARLIER).rpartition(_CURRENT)
        others += [speech.Part("agent", earlier.strip())] if earlier.strip() else []
    return speech.parts(_STAMP.sub("", text.strip())) + others, sender


def _session_in(file_name: str) -> str:
    return file_name.partition(".jsonl")[0]


class _Messages:
    def __init__(self, session: str) -> None:
        self.session, self.calls = session, Calls()
        self._repeats = Repeats()

    def records(self, message: Fields, written: object = None) -> Iterator[Fields]:
        role, tool = _ROLES.get(as_text(message.get("role"))), as_text(message.get("toolName"))
        if not role or is_memory_tool(tool):
            return
        whole = speech.without_recalled(block_text(message.get("content")))
        text = _STAMP.sub("", _HEADER.sub("", whole)) if role == "user" else whole
        text = text if role == "tool" else _MARKERS.sub("", text).strip()
        text = "" if _SILENCE.fullmatch(text) else text
        # Hooks see no row ids, and a branch copies rows into a new session: the time tells turns
        # apart. Stores rest on these origins, so the text in them is cleaned no further than this.
        moment = as_time(message.get("timestamp"))
        origin = text and self._origin(role, moment or self.session, text)
        place: Fields = {
            "session_id": self.session,
            "created_at": moment or as_time(written),
            "source": SOURCE,
            "metadata": present(tool=tool, model=as_text(message.get("model"))),
        }
        if role == "tool":
            result = turn(text, role, origin=origin, **place) if text else None
            id = as_name(message.get("toolCallId"))
            yield from self.calls.answered(id, _ending(message), result, **place)
        elif role == "user":
            yield from _prompt(message, whole, text, origin=origin, **place)
        elif text and not (message.get("stopReason") == "error" and message.get("errorMessage")):
            yield turn(text, role, origin=origin, **place)
        for id, name, arguments in calls_in(message):
            if name == "tool_call":  # The door to the tools whose schemas are hidden.
                name, arguments = (
                    as_text(as_dict(arguments).get("id")),
                    as_dict(arguments).get("args"),
                )
            origin = self._origin("call", moment or self.session, id, name)
            yield from self.calls.made(id, name, arguments, origin=origin, **place)

    def _origin(self, *identity: object) -> str:
        return self._repeats.numbered(f"{SOURCE}:{digest(*identity)}")


def _prompt(message: Fields, whole: str, text: str, **fields: Any) -> Iterator[Fields]:
    parts, sender = opened(text)
    parts = [part for part in parts if not _SILENCE.fullmatch(part.text)]
    if as_dict(message.get("provenance")).get("kind", "external_user") != "external_user":
        parts = [part._replace(role="agent") if part.role == "user" else part for part in parts]
    sender = sender or _sender((header[0], header[1]) for header in _HEADER.finditer(whole))
    sender = sender or as_text(as_dict(message.get("__openclaw")).get("senderName"))
    return turns_of(parts, speaker=sender, **fields)


def _ending(result: Fields) -> bool | None:
    """A command that exits with an error is no error to OpenClaw."""
    details = as_dict(result.get("details"))
    if details.get("status") == "running":
        return None
    failed = details.get("status") in ("error", "failed") or details.get("exitCode")
    return not (failed or result.get("isError"))


def _sender(headers: Iterable[tuple[str, str]]) -> str | None:
    """Who spoke, from the headings and JSON before a message. Groups mix speakers."""
    for label, block in reversed(list(headers)):
        if label.startswith(("Sender", "Conversation info")):
            try:
                facts = as_dict(json.loads(block))
            except (ValueError, RecursionError):
                continue
            facts = as_dict(facts.get("sender")) or facts
            names = (facts.get(key) for key in ("name", "sender", "label", "username"))
            if name := next(filter(None, map(as_name, names)), None):
                return name
    return None
