"""Files that give a memory a paragraph: plain text, and the notes of an OpenClaw workspace."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from rlm_memory.env.importing import items
from rlm_memory.env.importing.formats.markdown import BULLET, Note, blocks_of
from rlm_memory.env.importing.items import Item, Record, digest
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import present

_LONG_PARAGRAPH = 4_000

_DAILY = re.compile(r"\d{4}-\d\d-\d\d(-.*)?\.md")
_SAYS_NOTHING = re.compile(r"[\d\W]*|(long[- ]term )?memory(\.md)?\b.*|\d{4}-\d\d-\d\d.*", re.I)


def read_text(reading: Reading) -> Iterator[Item]:
    for line, text in _paragraphs(reading):
        origin = f"text:{digest(*text.split())}"
        place = present(source=reading.label, created_at=reading.source.modified, origin=origin)
        yield Record(line, {"content": text, **place})


def is_workspace_note(path: PurePosixPath) -> bool:
    daily = path.parent.name == "memory" and _DAILY.fullmatch(path.name)
    return bool(daily) or path.name == "MEMORY.md"


def read_workspace(note: Note) -> Iterator[Item]:
    """These files keep changing, so each item is a memory: a change adds only what is new."""
    for block in blocks_of(note.lines):
        if observation := note.observation(block):
            yield observation
        elif block.kind != "heading":
            text = note.text([block])
            text = text[bullet.end() :] if (bullet := BULLET.match(text)) else text
            # "Likes tea" means little without the "Ada" that it stands under.
            topics = [each for each in block.headings if not _SAYS_NOTHING.fullmatch(each)]
            lead = (
                f"{topics[-1].rstrip(':')}:{chr(10) if text[:3] in ('```', '~~~') else ' '}"
                if topics
                else ""
            )
            yield note.record(block, lead + text, id=None, key=None)


def _paragraphs(reading: Reading) -> Iterator[tuple[int, str]]:
    """A log has no blank lines, so a long paragraph also ends at the next line ending."""
    held: list[str] = []
    first = size = 0
    with reading.open() as stream:
        lines = iter(lambda: stream.readline(items.LARGEST_VALUE), "")
        for number, raw in enumerate(lines, 1):
            line = raw.rstrip().strip("\ufeff\x1a")
            if held and (not line or size > _LONG_PARAGRAPH):
                yield first, "\n".join(held).strip()
                held, size = [], 0
            if line:
                first = first if held else number
                held.append(line)
                size += len(line)
    if held:
        yield first, "\n".join(held).strip()
