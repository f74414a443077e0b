"""Markdown. A note with front matter is one memory, and any other file is one a section."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, Literal

from rlm_memory.env.exporting import ENVELOPE, TURN_MARK, VERSION
from rlm_memory.env.importing.front_matter import fields_of
from rlm_memory.env.importing.items import Item, Notice, Problem, Record, SessionFacts, digest
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_name, as_text, present
from rlm_memory.env.kinds import OBSERVATION
from rlm_memory.env.observation_lines import (
    TYPE_ALIASES,
    ObservationLine,
    parse_circled_line,
    parse_line,
)
from rlm_memory.errors import InputError

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_RULE = re.compile(r" {0,3}([-*_])\1\1+\s*")
BULLET = re.compile(r"(?:[-*+•]|\d{1,3}[.)])[ \t]+")
_OBSERVATION = re.compile(r"\[[\w-]+\|c=|[🔴🟡🟢]")

_DAY = re.compile(r"(?<!\d)(\d{4})[-_](\d\d)[-_](\d\d)(?!\d)")
# Names that say nothing of a note: dates, numbers, hashes, and those that programs give.
_NO_TITLE = re.compile(
    r"[\d\W_]*|[a-z]\d*|[0-9a-f-]{16,}|(index|readme|notes?|untitled|standard input)[\d\W_]*", re.I
)
_PLACEHOLDER = re.compile(r"\{\{ ?(date|time|title)\b[^{}\n]{0,80}\}\}|<%[^%]{0,500}%>")
_LONGEST_NOTE = 20_000
_SPOKEN = re.compile(r"(user|assistant): +(\S.*)", re.DOTALL)


@dataclass
class MarkdownBlock:
    kind: Literal["heading", "item", "paragraph"]
    first: int
    """The index of its first line."""
    end: int
    headings: tuple[str, ...]
    """Those that it stands under, outermost first. A heading stands under itself."""


@dataclass(frozen=True)
class Note:
    reading: Reading
    fields: dict[str, Any]
    """From the front matter."""
    has_front_matter: bool
    lines: list[str]
    first_line: int
    properties: dict[str, Any]
    """The front matter as it was written."""
    notices: list[Notice]

    @classmethod
    def of(cls, reading: Reading, front: dict[str, Any] | None, body: str, line: int) -> "Note":
        fields, causes = fields_of(front, reading.dates) if front else ({}, [])
        # The file is the source and its body the content, whatever the front matter says.
        for name in ("source", "content") if body.strip() else ("source",):
            if name in fields:
                fields.setdefault("metadata", {})[name] = fields.pop(name)
        notices = list(map(Notice, causes))
        return cls(reading, fields, front is not None, body.split("\n"), line, front or {}, notices)

    def title(self) -> str:
        """The file's name, if it is one that a person gave."""
        name = PurePosixPath(self.reading.label).stem
        return "" if _NO_TITLE.fullmatch(name) or name.startswith(".") else name

    def text(self, blocks: Sequence[MarkdownBlock]) -> str:
        lines = self.lines[blocks[0].first : blocks[-1].end]
        return "\n".join(line.rstrip() for line in lines).strip()

    def day(self, headings: Sequence[str] = ()) -> date | None:
        """The day that the nearest heading names, or else the file's name."""
        path = self.reading.source.path
        for text in (*reversed(headings), path.name, "-".join(path.parts[-3:])):
            if found := _DAY.search(text):
                try:
                    return date(*map(int, found.groups()))
                except ValueError:
                    continue
        return None

    def record(self, block: MarkdownBlock | None, content: str, **own: Any) -> Record:
        """Known by its words, its headings and its date, and so still known if the file moves."""
        headings = block.headings if block else ()
        day = self.day(headings)
        dated = own.pop("created_at", None) or self.fields.get("created_at")
        dated = dated or (day and self.reading.dates.read(day))
        metadata = self.fields.get("metadata", {}) | present(heading=" > ".join(headings))
        fields = {
            **self.fields,
            "content": content,
            "metadata": metadata | own.pop("metadata", {}),
            "origin": f"note:{digest(dated, self.fields.get('key'), *headings, *content.split())}",
            **present(source=self.reading.label, created_at=dated or self.reading.source.modified),
            **own,
        }
        return Record(self.first_line + block.first if block else 1, fields)

    def observation(self, block: MarkdownBlock, *, circles: bool = False) -> Record | None:
        """The record for a block in the observation line form."""
        if block.kind != "item":
            return None
        line = " ".join(self.text([block]).split())
        found = parse_line(line) or (parse_circled_line(line) if circles else None)
        if not found:
            return None
        day, fields = self.day(block.headings), observation_fields(found)
        if day and found.clock:
            fields["created_at"] = self.reading.dates.read(datetime.combine(day, found.clock))
        origin = observation_origin(day, found.text)
        return self.record(block, origin=origin, id=None, key=None, **fields)


def read(note: Note, *, circles: bool = False) -> Iterator[Item]:
    blocks = blocks_of(note.lines)
    observations = [note.observation(block, circles=circles) for block in blocks]
    body = note.text(blocks) if blocks else ""
    keyed = "key" in note.fields or "id" in note.fields
    if note.has_front_matter and not any(observations) and (keyed or len(body) <= _LONGEST_NOTE):
        if content := _titled(note, body) or note.fields.get("content"):
            yield note.record(None, str(content))
        return
    if (
        blocks
        and all(block.kind == "heading" for block in blocks)
        and not note.day(blocks[0].headings)
    ):
        yield note.record(blocks[0], body)
    yield from filter(None, observations)
    prose = [None if taken else b for b, taken in zip(blocks, observations, strict=True)]
    for section in _sections(prose):
        yield note.record(section[-1], note.text(section), id=None, key=None)


def read_named(note: Note) -> Iterator[Item]:
    """In Obsidian and its like a file's name is the note's title, so search must see it."""
    title = "" if note.fields.get("metadata", {}).get("title") else note.title()
    name = " ".join(re.split(r"[\W_]+", title.casefold())).strip()
    body = " ".join(re.split(r"[\W_]+", "\n".join(note.lines).casefold()))
    lacking, empty = bool(title) and f" {name} " not in f" {body} ", True
    for item in read(note):
        empty = False
        if lacking and isinstance(item, Record) and item.fields["origin"].startswith("note:"):
            item.fields["content"] = f"{title}\n\n{item.fields['content']}"
            item.file_name, lacking = title, False
        yield item
    said = [f"{key}: {_in_words(value)}" for key, value in note.properties.items() if value]
    if empty and said:
        yield note.record(None, f"{title}\n\n{chr(10).join(said)}".strip())


def is_template(text: str) -> bool:
    """Whether it has placeholders, and says nothing but headings and labels."""
    if len(text) > _LONGEST_NOTE or not _PLACEHOLDER.search(text):
        return False
    body = re.sub(r"(?s)\A\s*---\n.*?\n---", "", text)
    lines = (line for line in body.split("\n") if not _PLACEHOLDER.search(line))
    return not any(re.search(r"\w", line) and not re.match(r"#|.*:\W*$", line) for line in lines)


def _in_words(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def read_own_export(front: dict[str, Any], body: str, line: int) -> Iterator[Item]:
    """A note or a session of a vault that `export` wrote."""
    if front.pop(ENVELOPE) != VERSION:
        raise InputError("written by a newer rlm-memory; upgrade to import it")
    if "id" in front:
        yield _exported(1, front, body)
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
            yield _exported(line, fields, rest.partition("\n")[2])  # Past the speaker's heading.
        line += turn.count("\n") + 1
    if session := as_text(front.get("session_id")):
        title, parent = as_text(front.get("title")), as_text(front.get("parent_id"))
        yield SessionFacts(session, title or None, parent or None)


def blocks_of(lines: list[str]) -> list[MarkdownBlock]:
    blocks: list[MarkdownBlock] = []
    trail: dict[int, str] = {}
    for first, end in units(lines):
        line, last = lines[first], blocks[-1] if blocks else None
        if heading := _HEADING.fullmatch(line):
            level = len(heading[1])
            trail = {n: text for n, text in trail.items() if n < level}
            trail[level] = heading[2].rstrip()
            blocks.append(MarkdownBlock("heading", first, end, tuple(trail.values())))
        elif BULLET.match(line) or _OBSERVATION.match(line):
            blocks.append(MarkdownBlock("item", first, end, tuple(trail.values())))
        elif last and last.kind != "heading" and _continues(line, last.end == first):
            last.end = end
        else:
            blocks.append(MarkdownBlock("paragraph", first, end, tuple(trail.values())))
    return blocks


def _continues(line: str, adjacent: bool) -> bool:
    """Indented lines and code belong with the words that lead up to them."""
    return adjacent or line[0] in " \t" or bool(_FENCE.match(line))


def units(lines: list[str]) -> Iterator[tuple[int, int]]:
    """Each line that says something, and each fence as a whole."""
    index = 0
    while index < len(lines):
        first, index = index, index + 1
        if fence := _FENCE.match(lines[first]):
            while index < len(lines) and not _closes(lines[index], fence[1]):
                index += 1
            index = min(index + 1, len(lines))
        if lines[first].strip() and not _RULE.fullmatch(lines[first]):
            yield first, index


def _closes(line: str, fence: str) -> bool:
    return line.strip().startswith(fence) and not line.strip().strip(fence[0])


def observation_fields(found: ObservationLine) -> dict[str, Any]:
    return {
        **spoken(found.text),
        "type": TYPE_ALIASES.get(found.type, found.type),
        "confidence": found.confidence,
        "importance": found.importance,
        "tags": [OBSERVATION, found.type] if found.type in TYPE_ALIASES else [OBSERVATION],
    }


def spoken(text: str) -> dict[str, Any]:
    """The content of `user: words`, and its role."""
    found = _SPOKEN.fullmatch(text)
    return {"content": found[2], "role": found[1]} if found else {"content": text}


def observation_origin(day: date | None, text: str) -> str:
    """The same for a line and for its copies, to which a vault adds [[links]]."""
    return f"observation:{digest(day, *text.replace('[[', '').replace(']]', '').lower().split())}"


def _titled(note: Note, body: str) -> str:
    """A title often holds the point, as in "Use SQLite", so search must be able to see it."""
    title = as_name(note.fields.get("metadata", {}).get("title")).strip()
    return body if title.casefold() in body.casefold() else f"{title}\n\n{body}".strip()


def _sections(blocks: list[MarkdownBlock | None]) -> Iterator[list[MarkdownBlock]]:
    """Runs of blocks under one heading, with the headings just before. None breaks a run."""
    for _, run in groupby(blocks, lambda block: block is None):
        section: list[MarkdownBlock] = []
        for block in filter(None, run):
            if section and block.kind == "heading" and section[-1].kind != "heading":
                yield section
                section = []
            section.append(block)
        if section and section[-1].kind != "heading":
            yield section


def _exported(line: int, fields: dict[str, Any], body: str) -> Record:
    """Text that Markdown cannot hold exactly is among the fields, and the body is for reading."""
    content = fields.get("content") or body.strip()
    origin = fields.get("origin") or f"export:{digest(fields.get('id'), fields.get('recorded_at'))}"
    return Record(line, fields | {"content": content, "origin": origin})
