"""Tells a file's format from its content, and runs that format's reader."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any
from zipfile import BadZipFile

from rlm_memory.env.exporting import ENVELOPE
from rlm_memory.env.importing import json_values
from rlm_memory.env.importing.columns import Columns
from rlm_memory.env.importing.dates import Dates
from rlm_memory.env.importing.formats import (
    chatgpt,
    claude_ai,
    claude_code,
    clawvault,
    codex,
    git,
    knowledge_graph,
    logseq,
    markdown,
    mem0,
    messages,
    openclaw,
    openclaw_database,
    plain,
    rows,
    table,
    whatsapp,
)
from rlm_memory.env.importing.front_matter import UNREAD, FrontMatterError, split_front_matter
from rlm_memory.env.importing.items import Item, Notice, Problem, UnrecognisedError
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Options, Reading
from rlm_memory.env.importing.shapes import as_dict, as_list
from rlm_memory.env.importing.sources import Source
from rlm_memory.errors import InputError

_JsonReader = Callable[[Iterable[Value], Reading], Iterator[Item]]
_JSON_FORMATS: dict[str, tuple[Callable[[dict[str, Any]], bool], _JsonReader]] = {
    "chatgpt": (chatgpt.matches, chatgpt.read),
    "claude-ai": (claude_ai.matches, claude_ai.read),
    "claude-code": (claude_code.matches, claude_code.read),
    "codex": (codex.matches, codex.read),
    "openclaw": (openclaw.matches, openclaw.read),
    "mem0": (mem0.matches, mem0.read),
    "mcp-memory": (knowledge_graph.matches, knowledge_graph.read),
}
_SUFFIXES = {".md": "markdown", ".markdown": "markdown", ".csv": "csv", ".tsv": "tsv"}
_SUFFIXES |= {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_WRAPPERS = ("results", "memories", "conversations", "data", "items", "records", "rows", "entries")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*){0,3}\{\s*["}]')
_LOOKS_LIKE_MARKDOWN = re.compile(r"\A---\n|^#{1,6} \S|^- \[\w+\|c=", re.MULTILINE)
_HEAD = 64 * 1024
_SAMPLE = 25


class FileReader:
    """The items of one file. `format` is known once the first has come."""

    def __init__(self, source: Source, options: Options) -> None:
        dates = Dates(options.date_order, options.zone(), self._survey)
        self._reading = Reading(source, options, dates)
        self.format = "text"

    def __iter__(self) -> Iterator[Item]:
        """Raises `UnrecognisedError` if the file holds no history. Other faults are items."""
        try:
            yield from self._items(self._reading)
        except UnrecognisedError:
            raise
        except InputError as error:
            yield Problem(0, str(error))
        except RecursionError:
            yield Problem(0, json_values.TOO_DEEP)
        # A zip member that is encrypted or packed in an unknown way raises RuntimeError.
        except (OSError, EOFError, BadZipFile, zlib.error, RuntimeError, UnicodeError) as error:
            yield Problem(0, f"cannot be read: {getattr(error, 'strerror', None) or error}")

    def _survey(self, dates: Dates) -> None:
        again = replace(self._reading, source=replace(self._reading.source), dates=dates)
        for _ in self._items(again):
            pass

    def _items(self, reading: Reading) -> Iterator[Item]:
        if reading.source.is_repository:
            self.format = "git"
            yield from git.read(reading)
            return
        if openclaw_database.matches(reading.source):
            self.format = "openclaw"
            yield from openclaw_database.read(reading)
            return
        with reading.open() as stream:
            head = stream.read(_HEAD).lstrip("\ufeff")
        if not head.strip():
            return
        self.format = reading.options.format or _family(head, reading)
        if self.format == "markdown":
            yield from self._markdown(reading)
        elif self.format == "text":
            yield from plain.read_text(reading)
        elif self.format == "whatsapp":
            yield from whatsapp.read(reading)
        elif self.format in ("csv", "tsv"):
            yield from table.read(reading, head)
        else:
            yield from self._json(reading, head)

    def _markdown(self, reading: Reading) -> Iterator[Item]:
        text, notices = reading.whole_text(), []
        ours, source = f"\n{ENVELOPE}:" in text, reading.source
        if not (ours or source.named) and (source.among_templates or markdown.is_template(text)):
            raise UnrecognisedError("a template")
        try:
            front, body, line = split_front_matter(text)
        except FrontMatterError as error:
            if ours:
                raise  # Our own export holds ids and times there, which text would lose.
            front, body, line = None, text, 1
            notices.append(Notice(f"{error}; it was read as text"))
        if front and ENVELOPE in front:
            return markdown.read_own_export(front, body, line)
        note = markdown.Note.of(reading, front, body, line)
        if notices:
            note.fields["metadata"] = {UNREAD: True}
        return chain(notices, note.notices, self._note(note))

    def _note(self, note: markdown.Note) -> Iterator[Item]:
        source = note.reading.source
        if plain.is_workspace_note(source.path):
            self.format = "openclaw"
            return plain.read_workspace(note)
        if inside := source.vault_path:
            self.format = "clawvault"
            return clawvault.read_note(note, inside)
        if logseq.matches(note):
            self.format = "logseq"
            return logseq.read(note)
        return markdown.read_named(note)

    def _json(self, reading: Reading, head: str) -> Iterator[Item]:
        lined = json_values.is_json_lines(head) or (self.format == "jsonl" and _opens_a_line(head))
        problems: list[Problem] = []
        with reading.open() as stream:
            found = (
                json_values.line_values(stream) if lined else json_values.document_values(stream)
            )
            values = _unwrapped(_sound(found, problems), reading)
            sample = _sample(values)
            if not sample and not reading.source.named and problems:
                raise UnrecognisedError(problems[0].message)
            for item in self._json_reader(sample, reading)(chain(sample, values), reading):
                yield from problems
                problems.clear()
                yield item
        yield from problems

    def _json_reader(self, sample: list[Value], reading: Reading) -> _JsonReader:
        inside = reading.source.vault_path
        if inside and clawvault.holds_state(inside):
            self.format = "clawvault"
            return clawvault.read_state
        if not reading.options.format:
            self.format = _json_format(sample, reading) or self.format
        if self.format in _JSON_FORMATS:
            return _JSON_FORMATS[self.format][1]
        return messages.read if self.format == "messages" else rows.read


def _family(head: str, reading: Reading) -> str:
    by_suffix = _SUFFIXES.get(reading.source.path.suffix.lower())
    if _STARTS_AS_JSON.match(head):
        return "jsonl" if by_suffix == "jsonl" or json_values.is_json_lines(head) else "json"
    if by_suffix:
        return by_suffix
    if whatsapp.matches(head):
        return "whatsapp"
    if json_values.is_json_lines(head) and reading.source.path.suffix.lower() != ".txt":
        return "jsonl"
    header = table.find_header(head, Columns(reading.options.columns, reading.dates))
    if header and (len(header.fields) > 1 or reading.options.columns) and table.fits(head, header):
        return "tsv" if header.delimiter == "\t" else "csv"
    return "markdown" if _LOOKS_LIKE_MARKDOWN.search(head) else "text"


def _opens_a_line(head: str) -> bool:
    """False for a file that is named .jsonl but holds a list, or objects spread over lines."""
    first = head.lstrip().partition("\n")[0].rstrip()
    return not first.startswith("[") and not (len(first) < 200 and first.endswith(("{", "[")))


def _sound(found: Iterable[Value | Problem], problems: list[Problem]) -> Iterator[Value]:
    for each in found:
        if isinstance(each, Problem):
            problems.append(each)
        else:
            yield each


def _unwrapped(values: Iterable[Value], reading: Reading) -> Iterator[Value]:
    """The records inside `{"results": [...]}` and its like."""
    columns = Columns(reading.options.columns, reading.dates, {})
    for value in values:
        data = as_dict(value.data)
        if "content" in data or "memory_files" in data:
            yield value
            continue
        lists = [name for name in _WRAPPERS if isinstance(data.get(name), list)]
        if not lists and not value.group and len(data) == 1:
            lists = [name for name in data if as_dict(next(iter(as_list(data[name])), None))]
        if not lists or columns.has_content(data) or messages.matches(data) or "text" in data:
            yield value
            continue
        for inner in json_values.elements(data[lists[0]], value.line):
            yield replace(inner, group=value.line)


def _sample(values: Iterator[Value]) -> list[Value]:
    """The first few values. One whole conversation is enough, and may be large."""
    sample = list(islice(values, 1))
    if sample and not {"mapping", "chat_messages"} & set(as_dict(sample[0].data)):
        sample += islice(values, _SAMPLE - 1)
    return sample


def _json_format(sample: list[Value], reading: Reading) -> str | None:
    """None for plain records."""
    objects = [value.data for value in sample if isinstance(value.data, dict)]
    if not sample or any(ENVELOPE in each for each in objects):
        return None
    for name, (matches, _) in _JSON_FORMATS.items():
        if not reading.options.columns and any(map(matches, objects)):
            return name
    listed = [as_dict(value.data[0]) for value in sample if as_list(value.data)]
    if (objects or listed) and all(map(messages.matches, objects or listed)):
        return "messages"
    columns = Columns(reading.options.columns, reading.dates)
    if any(map(messages.is_conversation, objects)) or messages.is_listed_message(sample[0]):
        return "messages"
    if reading.source.named and objects:
        columns.check_chosen(name for each in objects for name in each)
    if not reading.source.named and not any(map(columns.has_content, objects)):
        raise UnrecognisedError("no history in it")
    if not reading.source.named and len(sample) == 1 and not _is_plainly_a_memory(sample[0]):
        raise UnrecognisedError("no history in it")
    return None


def _is_plainly_a_memory(value: Value) -> bool:
    """A lone object with a `description`, found in a folder, is some program's manifest."""
    return bool(value.group or {"content", "text", "memory"} & set(as_dict(value.data)))
