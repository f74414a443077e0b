"""A ClawVault vault. It writes one observation in up to five places, and we store it once."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import PurePosixPath
from typing import Any

from rlm_memory.env.importing.columns import as_words, normal
from rlm_memory.env.importing.formats import markdown
from rlm_memory.env.importing.formats.markdown import BULLET, Note, blocks_of, observation_origin
from rlm_memory.env.importing.items import Item, LeftOut, Problem, Record, Repeats, digest
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_dict, as_name, as_text, present
from rlm_memory.env.observation_lines import ObservationLine, parse_lines
from rlm_memory.errors import InputError

_COPIES = "copies of a vault's observations"
_FOLDER_TYPES = {
    **{f"{kind}s": kind for kind in ("decision", "lesson", "preference", "commitment", "rule")},
    "projects": "project",
    "feelings": "feeling",
    "people": "relationship",
    **dict.fromkeys(("tasks", "backlog"), "commitment"),
}
_HANDOFF_LISTS = ("working_on", "blocked", "next_steps", "decisions", "open_questions")
_CREATED = re.compile(r"^\*\*Created:\*\* (\S+)", re.MULTILINE)
_EXTRACTED = re.compile(r"^Original observation: (?:\d\d:\d\d )?(.+)\s*\Z", re.MULTILINE)
_FROM_AN_OBSERVATION = re.compile(r"\d+\] |- \[\w+\|")


def holds_state(inside: PurePosixPath) -> bool:
    return inside.parts[0] == ".clawvault" or inside.parts[:2] == ("ledger", "raw")


def read_note(note: Note, inside: PurePosixPath) -> Iterator[Item]:
    folder = inside.parts[0] if len(inside.parts) > 1 else ""
    if folder and folder != "ledger":
        note.fields.setdefault("type", _FOLDER_TYPES.get(folder, "fact"))
        note.fields.setdefault("metadata", {}).setdefault("category", folder)
    body = "\n".join(note.lines)
    if inside.parts[:2] == ("ledger", "reflections"):
        yield from _reflection(note)
    elif note.fields.get("type") == "handoff":
        yield _handoff(note, body.strip())
    elif (copy := _EXTRACTED.search(body)) and (created := note.fields.get("created_at")):
        yield note.record(None, body.strip(), origin=observation_origin(created.date(), copy[1]))
    else:
        yield from markdown.read(note, circles=not note.has_front_matter)


def read_state(values: Iterable[Value], reading: Reading) -> Iterator[Item]:
    """The raw transcripts, the facts and the checkpoints."""
    turns = _Turns(reading)
    for value in values:
        row = as_dict(value.data)
        try:
            if "message" in row:
                yield turns.record(row, value.line)
            elif _FROM_AN_OBSERVATION.match(as_text(row.get("rawText"))):
                yield LeftOut(_COPIES)
            elif "relation" in row:
                yield Record(value.line, _fact(row, reading))
            elif "workingOn" in row:
                yield Record(value.line, _checkpoint(row, reading))
            else:
                yield Problem(value.line, "not a vault's message, fact or checkpoint")
        except InputError as error:
            yield Problem(value.line, str(error))


def _reflection(note: Note) -> Iterator[Item]:
    for block in blocks_of(note.lines):
        if note.observation(block, circles=True):
            yield LeftOut(_COPIES)
        elif block.kind != "heading" and "Citations" not in block.headings:
            text = note.text([block])
            text = text[bullet.end() :] if (bullet := BULLET.match(text)) else text
            yield note.record(block, text, type="reflection")


def _handoff(note: Note, body: str) -> Record:
    facts = {normal(name): value for name, value in note.fields.pop("metadata", {}).items()}
    facts |= {name: as_words(facts.get(name) or []) for name in _HANDOFF_LISTS}
    exact = _CREATED.search(body)
    created = note.reading.dates.read(exact[1]) if exact else None
    return note.record(None, body, created_at=created, metadata=facts)


def _fact(row: dict[str, Any], reading: Reading) -> dict[str, Any]:
    words = (as_name(row.get(name)) for name in ("entity", "relation", "value"))
    text = " ".join(words).strip()
    since, until = (
        row.get(name) and reading.dates.read(row[name], name)
        for name in ("validFrom", "validUntil")
    )
    return present(
        content=text,
        type="fact",
        confidence=row.get("confidence"),
        created_at=since or None,
        valid_to=until or None,
        status="superseded" if until else None,
        source=reading.label,
        origin=f"clawvault:{digest(row.get('id'), text)}",
        metadata={
            name: row[name] for name in ("entity", "relation", "value", "category") if name in row
        },
    )


def _checkpoint(row: dict[str, Any], reading: Reading) -> dict[str, Any]:
    facts = {normal(name): value for name, value in row.items() if value and name != "timestamp"}
    labels = {"working_on": "Working on", "focus": "Focus", "blocked": "Blocked"}
    text = "\n".join(f"{label}: {facts[name]}" for name, label in labels.items() if name in facts)
    return present(
        content=text or "Checkpoint",
        type="checkpoint",
        created_at=reading.dates.read(row["timestamp"]) if row.get("timestamp") else None,
        source=reading.label,
        origin=f"clawvault:{digest(row.get('timestamp'), text)}",
        metadata=facts,
    )


class _Turns:
    """A raw turn that was observed word for word takes the observation's type and scores."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._repeats = reading, Repeats()
        self._observed: dict[date, dict[str, ObservationLine]] = {}

    def record(self, row: dict[str, Any], line: int) -> Record:
        said, when = as_text(row["message"]), row.get("timestamp") or row.get("recordedAt")
        moment = self._reading.dates.read(when) if when else None
        session = as_name(row.get("sessionKey") or row.get("transcriptId"))
        fields = markdown.spoken(said) | {"type": "episode"}
        origin = f"clawvault:{digest(session, when, said)}"
        if moment:
            shared = observation_origin(moment.date(), said)
            if found := self._observations(moment.date()).pop(shared, None):
                fields, origin = markdown.observation_fields(found) | markdown.spoken(said), shared
        place = present(session_id=session, created_at=moment, source=self._reading.label)
        return Record(line, fields | place | {"origin": self._repeats.numbered(origin)}, True)

    def _observations(self, day: date) -> dict[str, ObservationLine]:
        if day not in self._observed:
            source, found = self._reading.source, []
            root = (
                source.path.parents[len(source.vault_path.parts) - 1]
                if source.vault_path
                else source.path
            )
            for folder in ("ledger/observations", "ledger/archive/observations"):
                if ledger := source.neighbours.get(root / folder / f"{day:%Y/%m/%d}.md"):
                    with ledger.text() as stream:
                        found += parse_lines(stream.read())
            self._observed[day] = {observation_origin(day, each.text): each for each in found}
        return self._observed[day]
