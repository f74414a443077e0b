"""The SQLite database in which current releases of OpenClaw keep an agent's sessions."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from io import BufferedReader, BytesIO
from pathlib import Path

from rlm_memory.env.importing.formats.openclaw import read_session
from rlm_memory.env.importing.items import LARGEST_VALUE, Item, Problem, UnrecognisedError
from rlm_memory.env.importing.json_values import Value
from rlm_memory.env.importing.reading import Reading
from rlm_memory.env.importing.shapes import as_dict, as_text
from rlm_memory.env.importing.sources import Source
from rlm_memory.env.sql import openclaw
from rlm_memory.errors import InputError

_MAGIC = b"SQLite format 3\0"


def matches(source: Source) -> bool:
    with source.open() as raw:
        return raw.read(len(_MAGIC)) == _MAGIC


def read(reading: Reading) -> Iterator[Item]:
    with ExitStack() as stack:
        path, uploaded = Path(reading.source.path), reading.source.uploaded
        if uploaded or not path.is_file():  # It was piped in, or is in a zip.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "sessions")
            with reading.source.open() as raw, path.open("wb") as copy:
                shutil.copyfileobj(raw, copy)
        database = stack.enter_context(openclaw.opened(path))
        if not openclaw.holds_sessions(database):
            raise UnrecognisedError("a SQLite database, but not one of OpenClaw's sessions")
        for session, encoding, blob in openclaw.archives(database):
            yield from _session(session, _lines(blob, packed=encoding == "zstd"), uploaded)
        for session, name, stored in openclaw.cold_archives(database):
            file = path.parent.parent / "sessions" / "cold" / Path(name).name
            if stored or (not uploaded and file.is_file()):
                lines = _lines(stored or file.read_bytes(), packed=True)
                yield from _session(session, _cold_events(lines), uploaded)
            else:
                yield Problem(0, f"session {session} is archived in {file}, which is missing")
        for session in openclaw.sessions(database):
            events = openclaw.events(database, session)
            texts = (text or b"".join(_lines(packed, packed=True)) for text, packed in events)
            yield from _session(session, texts, uploaded)


def _session(id: str, events: Iterable[str | bytes], uploaded: bool) -> Iterator[Item]:
    values = (
        Value(data=_parsed(text), line=number)
        for number, text in enumerate(events, 1)
        if text.strip()
    )
    for item in read_session(values, id, uploaded):
        is_bad = isinstance(item, Problem)
        yield Problem(0, f"session {id}: an event is damaged") if is_bad else item


def _cold_events(lines: Iterable[bytes]) -> Iterator[str]:
    for record in map(as_dict, map(_parsed, lines)):
        if record.get("kind") == "event":
            yield as_text(as_dict(record.get("row")).get("event_json"))


def _lines(blob: bytes, *, packed: bool) -> Iterator[bytes]:
    import pyarrow as pa

    raw = pa.CompressedInputStream(pa.BufferReader(blob), "zstd") if packed else BytesIO(blob)
    with BufferedReader(raw) as stream:
        while line := stream.readline(LARGEST_VALUE + 1):
            if len(line) > LARGEST_VALUE:
                raise InputError(f"an event is over the limit of {LARGEST_VALUE:,} characters")
            yield line


def _parsed(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
