"""A Logseq page or journal: an outline, whose blocks carry the program's own properties."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from textwrap import dedent
from urllib.parse import unquote

from rlm_memory.env.importing.columns import as_words
from rlm_memory.env.importing.formats.markdown import MarkdownBlock, Note, units
from rlm_memory.env.importing.items import Item, LeftOut, UnrecognisedError
from rlm_memory.env.importing.reading import Reading

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SIGNS = rf"(?m)^[ \t]+(?:id:: {_UUID}|collapsed:: true)[ \t]*$"
_PROPERTY = r"(?:- |  )?([\w.-]+):: ?(.*)"
_HIDDEN = (
    r"\s*(?:- )?(?:id|collapsed|heading|background[-_]color|(?:created|updated|last-modified)[-_]at"
    r"|(?:query|card|hl|ls)-[\w-]+|logseq\.[\w.-]+|filters|icon|public|exclude-from-graph-view"
    r"|template-including-parent|todo|doing|now|later|done)::.*"
    r"|\s*(?::LOGBOOK:|CLOCK: \[.*|\* State \".*|:END:|-)\s*"
)
_REFERENCE = rf"\{{\{{embed \(\(({_UUID})\)\) ?\}}\}}|\(\(({_UUID})\)\)"


def matches(note: Note) -> bool:
    return note.reading.source.in_outline or bool(re.search(_SIGNS, "\n".join(note.lines)))


def read(note: Note) -> Iterator[Item]:
    """Each outermost block, with those under it, is a memory that is led by the page's name."""
    found = takewhile(bool, (re.fullmatch(_PROPERTY, line) for line in note.lines))
    page = {each[1].lower(): each[2].strip() for each in found if each}
    if "template" in page:
        raise UnrecognisedError("a template")
    if tags := as_words(re.sub(r"\[\[|\]\]", "", page.get("tags", ""))):
        note = replace(note, fields={"tags": tags} | note.fields)
    title = page.get("title") or unquote(note.title()).replace("___", "/")
    for first, lines in _blocks(note.lines):
        if any(re.match(r"(?:- |  )template:: ", line) for line in lines):
            yield LeftOut("templates")
        elif text := _resolved(_text(lines), note.reading):
            place = MarkdownBlock("item", first, first + len(lines), ())
            content = f"{title}: {text}" if title and title not in text else text
            yield note.record(place, content, id=None, key=None)


def _blocks(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    starts = [n for n, _ in units(lines) if re.match(r"-(\s|$)|#+ ", lines[n])]
    for first, end in zip([0, *starts], [*starts, len(lines)], strict=True):
        yield first, lines[first:end]


def _text(lines: list[str]) -> str:
    """Without the block's own bullet, and with nothing taken out of its code."""
    lines = [re.sub(r"^\t+", lambda tabs: "  " * len(tabs[0]), line) for line in lines]
    fences = [re.sub(r"^\s*- ", "", line) for line in lines]
    hidden = {n for n, end in units(fences) if end == n + 1 and re.fullmatch(_HIDDEN, lines[n])}
    kept = [
        line.rstrip() for n, line in enumerate(lines) if n not in hidden and line.strip() != "-"
    ]
    return dedent(re.sub(r"\A- ", "  ", "\n".join(kept))).strip()


def _resolved(text: str, reading: Reading) -> str:
    """With the words of each block that it refers to, in place of that block's id."""

    def words(found: re.Match[str]) -> str:
        return _block_texts(reading).get(found[1] or found[2], found[0])

    return re.sub(_REFERENCE, words, text)


def _block_texts(reading: Reading) -> dict[str, str]:
    """The first line of each block that has an id. The graph is read for them once."""
    source = reading.source
    if not source.block_texts:
        source.block_texts[""] = ""
        for page in source.neighbours.values() or [source]:
            if page is source or (page.in_outline and not page.passed_over):
                source.block_texts.update(_with_ids(replace(reading, source=replace(page))))
    return source.block_texts


def _with_ids(reading: Reading) -> Iterator[tuple[str, str]]:
    try:
        lines = reading.whole_text().split("\n")
    except (OSError, ValueError):
        return  # The page is reported when its own turn comes.
    first = ""
    for line in map(str.strip, lines):
        if line.startswith(("- ", "#")):
            first = line.removeprefix("- ").lstrip("# ")
        elif line.startswith("id:: ") and first:
            yield line.removeprefix("id:: "), first
