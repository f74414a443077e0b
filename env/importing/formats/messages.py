"""OpenAI-style message lists: one bare list, or conversations that each hold one."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any

from rlm_memory.env.actions import cleaned, is_action
from rlm_memory.env.importing import speech
from rlm_memory.env.importing.columns import ALIASES, Columns
from rlm_memory.env.importing.formats.agent_turns import (
    Calls,
    Fields,
    calls_in,
    results_in,
    turn,
    turns_of,
)
from rlm_memory.env.importing.items import (
    Called,
    Item,
    LeftOut,
    Problem,
    Record,
    Repeats,
    SessionFacts,
    digest,
)
from rlm_memory.env.importing.json_values import Value, elements
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_dict, as_list, as_name, as_text, present
from rlm_memory.errors import InputError

_LISTS = ("messages", "conversations", "conversation", "turns", "history")
_MESSAGE_KEYS = {"role", "content", "name", "tool_calls", "tool_call_id", "function_call"}
_MESSAGE_KEYS |= {"refusal", "annotations", "audio", "weight", "timestamp", "model", "is_error"}
_INHERITED = ("created_at", "user_id", "project", "pool", "tags", "source")


def matches(data: dict[str, Any]) -> bool:
    """A conversation, or else a message with nothing that says which session it is from."""
    return bool(_list_name(data)) or ("role" in data and data.keys() <= _MESSAGE_KEYS)


def read(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    reader = _Reader(reading)
    for (nested, _), group in groupby(values, lambda v: (is_conversation(v.data), v.group)):
        if not nested:
            yield from reader.conversation({}, group, 1)
            continue
        for value in group:
            name = _list_name(value.data)
            about = {key: each for key, each in as_dict(value.data).items() if key != name}
            messages = value.data[name] if name else value.data
            yield from reader.conversation(about, _flat(messages, value.line), value.line)


def is_listed_message(value: Value) -> bool:
    """In a JSON list, as against JSON Lines, a role is enough to tell a message from a memory."""
    keys = as_dict(value.data).keys()
    return bool(value.group) and "role" in keys and not keys & {"type", "key", "session_id"}


def _flat(messages: list[Any], line: int) -> Iterator[Value]:
    """Some programs group a question and its answer in a list of their own."""
    for value in elements(messages, line):
        yield from elements(value.data, value.line) if as_list(value.data) else [value]


def is_conversation(data: object) -> bool:
    return isinstance(data, list) or bool(_list_name(data))


def _list_name(data: object) -> str | None:
    whole = as_dict(data)
    for name in _LISTS if "content" not in whole else ():
        if isinstance(whole.get(name), list):
            first = as_dict(next(iter(whole[name]), None))
            if not any(as_list(first.get(each)) for each in (*_LISTS, "chat_messages")):
                return None if "mapping" in first else name
    return None


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self._columns = Columns(reading.options.columns, reading.dates)
        self._heading = Columns({}, reading.dates, {**ALIASES, "content": "", "speaker": ""})
        self._source = reading.label
        self._openings = Repeats()

    def conversation(
        self, about: dict[str, Any], messages: Iterator[Value], line: int
    ) -> Iterator[Item]:
        try:
            shared = self._heading.fields(about)
        except InputError as error:
            yield Problem(line, str(error))
            return
        session = as_name(shared.get("session_id") or about.get("id"))
        if not session:
            # Named after how it opens, which stays the same when the file is renamed or grows.
            instructions: list[Value] = []
            messages = _spoken(messages, instructions)
            opening = list(islice(messages, 2))
            said = digest(shared.get("created_at"), *(each.data for each in opening))
            session = self._openings.numbered(f"chat-{said}")
            messages = chain(instructions, opening, messages)
        shared = {name: shared[name] for name in (*_INHERITED, "metadata") if name in shared}
        shared = {"session_id": session, "source": self._source} | shared
        repeats, tools = Repeats(), _ToolUse(shared)
        for message in messages:
            yield from tools.items(self._turn(message, shared, repeats), message)
        yield from tools.unanswered(line)
        if title := as_text(about.get("title") or about.get("name")):
            yield SessionFacts(session, title)

    def _turn(self, message: Value, shared: dict[str, Any], repeats: Repeats) -> Item:
        if not isinstance(message.data, dict):
            return Problem(message.line, f"expected a message, not {message.data!r:.60}")
        try:
            own = self._columns.fields(message.data)
        except InputError as error:
            return Problem(message.line, str(error))
        calls = message.data.keys() & {"tool_calls", "function_call", "refusal"}
        if own.get("content") in ("", None) and (calls or "content" in own):
            return LeftOut("messages without text")
        metadata = shared.get("metadata", {}) | own.get("metadata", {})
        metadata |= present(id=own.pop("id", None))
        fields = {"type": "episode"} | shared | own | {"metadata": metadata}
        said = (fields.get(name) for name in ("session_id", "role", "speaker", "content"))
        fields["origin"] = repeats.numbered(f"message:{digest(*said, own.get('created_at'))}")
        return Record(message.line, fields)


class _ToolUse:
    """The calls and results in one conversation, and what else a user's turn may hold."""

    def __init__(self, shared: dict[str, Any]) -> None:
        self._shared = shared
        self._calls, self._repeats = Calls(), Repeats()
        self._after: str | None = None

    def items(self, item: Item, message: Value) -> Iterator[Item]:
        """`item` is the message as a plain turn."""
        data, own = as_dict(message.data), item.fields if isinstance(item, Record) else {}
        place = self._shared | present(created_at=own.get("created_at"))
        records: list[Fields] = []
        for id, text, ok in results_in(data):
            result = own if data.get("role") in ("tool", "function") else None
            if result is None and text.strip():
                result = turn(text, "tool", origin=self._origin(id, text), **place)
            own = {} if result is own else own
            records += self._calls.answered(id, ok, result, **place)
        records += _by_speaker(own) if own else []
        made = list(calls_in(data))
        for id, tool, arguments in made:
            origin = self._origin(id, tool, arguments)
            records += self._calls.made(id, tool, arguments, origin=origin, **place)
        if not isinstance(item, Record) and (isinstance(item, Problem) or not (records or made)):
            yield item
        yield from (self._item(message.line, record) for record in records)

    def unanswered(self, line: int) -> Iterator[Item]:
        return (self._item(line, record) for record in self._calls.unanswered())

    def _item(self, line: int, record: Fields) -> Item:
        if is_action(record):
            return Called(line, cleaned(record) | present(after=self._after))
        self._after = record["origin"]
        return Record(line, record)

    def _origin(self, *identity: object) -> str:
        return self._repeats.numbered(f"message:{digest(self._shared['session_id'], *identity)}")


def _by_speaker(fields: Fields) -> Iterable[Fields]:
    """A turn as it is, unless a harness put something into it."""
    text = as_text(fields.get("content")).strip()
    if fields.get("role") != "user" or not text:
        return [fields]
    parts = speech.parts(text, strict=False)
    if parts == [speech.Part("user", text)]:
        return [fields]
    return turns_of(parts, **{k: fields[k] for k in fields.keys() - {"content", "role", "type"}})


def _spoken(messages: Iterator[Value], instructions: list[Value]) -> Iterator[Value]:
    """`messages` from the first that is not a system prompt. Those before go to `instructions`."""
    for message in messages:
        if as_dict(message.data).get("role") not in ("system", "developer"):
            yield message
            break
        instructions.append(message)
    yield from messages
