"""Observations: stored from their line form, or extracted by a model from a session's turns."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from rlm_memory.env.importance import STRUCTURAL
from rlm_memory.env.kinds import OBSERVATION, OBSERVED, PROMOTED
from rlm_memory.env.lifecycle.run import Run, exclusive
from rlm_memory.env.lifecycle.similarity import content_words
from rlm_memory.env.lifecycle.standing import find_standing
from rlm_memory.env.observation_lines import (
    TYPE_ALIASES,
    ObservationLine,
    format_line,
    parse_line,
    parse_lines,
)
from rlm_memory.env.sql import heartbeats
from rlm_memory.env.sql.memories import Stored
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.memory import Memory, localized
from rlm_memory.text import counted, shorten

_TYPES = ("decision", "lesson", "preference", "commitment", "fact", "relationship")

_CHUNK = 12_000  # Bytes, and so at most as many tokens; about a quarter of that in English.
_PIECE, _OVERLAP = 2_800, 200  # Characters.
_TURN_OVERHEAD = 40  # Characters of number, date and speaker.
_CALL_OVERHEAD = 450  # Tokens of instructions, and of a usual reply.
_NOTHING = re.compile(r"\b(none|nothing|no observations?)\b", re.IGNORECASE)
_CITED = re.compile(r"\s*[(\[]turns?:? *(\d{1,6}(?:[ ,-]+\d{1,6})*)[)\]]\.?\s*$", re.IGNORECASE)


def observe(store: Store, text: str, **fields: Any) -> list[Memory]:
    """Store every line of `text`, or none. A heading `## 2026-03-04` dates the lines below it."""
    records, day = [], None
    for number, raw in enumerate(text.lstrip("\ufeff").replace("\r\n", "\n").split("\n"), 1):
        if line := parse_line(raw):
            moment = store.clock().astimezone(store.settings.zone)
            clock = line.clock or (datetime.min.time() if day else moment.time())
            when = datetime.combine(day or moment.date(), clock, moment.tzinfo)
            records.append(_to_record(line, when) | fields)
        elif raw.lstrip().startswith("#"):
            day = _day(raw) or day
        elif raw.strip():
            raise InputError(
                f"line {number} is no observation: {raw.strip()!r:.80}. Write "
                "- [decision|c=0.9|i=0.85] text, with confidence and importance from 0 to 1"
            )
    with store.transaction("observe") as writer:
        return [added.memory for added in writer.add_many(records) if added.memory]


def as_lines(observations: Iterable[Memory]) -> str:
    """What `observe` reads: the lines under a heading for each day."""
    lines, day = [], None
    for each in sorted(observations, key=lambda each: each.created_at):
        if day != (day := each.created_at.date()):
            lines.append(f"## {day}")
        scores = each.confidence, each.importance
        line = ObservationLine(each.type, *scores, each.content, each.created_at.time())
        lines.append(format_line(line))
    return "\n".join(lines)


def request(store: Store, session_id: str) -> None:
    """Leave a session's turns waiting for the next extraction."""
    with store.db.writing() as connection:
        heartbeats.want(connection, store.settings.user, session_id)


def extract(run: Run, session_id: str | None = None, *, wait: bool = True) -> None:
    """From one session, or from all that wait. Each chunk commits with the place to resume at."""
    if session_id is not None and not run.store.sessions(session_id):
        raise NotFoundError(f"there is no session {session_id!r}")
    find_standing(run)
    if session_id is not None and not run.dry_run:
        request(run.store, session_id)
    with run.store.db.reading() as connection:
        waiting = [id for id in heartbeats.wanted(connection, run.user) if session_id in (id, None)]
    what = f"extraction from {counted(len(waiting), 'session')}"
    if not waiting or not run.may_ask(what):
        return
    _read_sessions(run, waiting, wait, lambda turns: None)


def extract_all(run: Run, progress: Callable[[int, int], None] | None) -> None:
    """From every turn not yet read, imported history included, as far as the budget goes."""
    find_standing(run)
    sessions = _unread(run)
    if not sessions or not run.may_ask(f"extraction from {_estimate(sessions)}"):
        return
    done, total = 0, sum(turns for turns, _ in sessions.values())

    def advance(turns: int) -> None:
        nonlocal done
        done += turns
        if progress:
            progress(done, max(total, done))

    advance(0)
    _read_sessions(run, list(sessions), True, advance)
    if left := _unread(run):
        run.skip(f"{_estimate(left)}, which the next `observe --pending` goes on with")


def _unread(run: Run) -> dict[str, tuple[int, int]]:
    with run.store.db.reading() as connection:
        return heartbeats.unread(connection, run.user)


def _estimate(sessions: dict[str, tuple[int, int]]) -> str:
    """What reading these takes, at four characters a token."""
    sizes = [characters + _TURN_OVERHEAD * turns for turns, characters in sessions.values()]
    calls = sum(math.ceil(size / (_CHUNK - _PIECE / 4)) for size in sizes)
    tokens = sum(sizes) // 4 + calls * _CALL_OVERHEAD
    about = f"about {counted(calls, 'call')} and {round(tokens, -2):,} tokens"
    return f"{counted(len(sessions), 'session')} ({about})"


def _read_sessions(run: Run, ids: list[str], wait: bool, advance: Callable[[int], None]) -> None:
    zone = run.store.settings.zone
    with exclusive(run.store, "extraction", wait=wait) as alone:
        if not alone:
            run.skip(f"extraction from {counted(len(ids), 'session')}: another process is at it")
        for id in takewhile(lambda _: alone and run.may_ask("extraction"), ids):
            with run.store.db.reading() as connection:
                stored = heartbeats.unread_turns(connection, run.user, id)
            turns = [each._replace(memory=localized(each.memory, zone)) for each in stored]
            # Stops at the first chunk that fails, so that none is ever passed over.
            for chunk in takewhile(partial(_read, run, id), _chunks(turns)):
                advance(sum(bool(piece.completes) for piece in chunk))


def _to_record(line: ObservationLine, when: datetime) -> dict[str, Any]:
    """A structural observation is promoted as it is written."""
    structural = line.importance >= STRUCTURAL
    return {
        "content": line.text,
        "type": TYPE_ALIASES.get(line.type, line.type),
        "created_at": when,
        "metadata": {OBSERVED: when.date().isoformat()},
        "confidence": line.confidence,
        "importance": line.importance,
        "tags": [OBSERVATION, PROMOTED] if structural else [OBSERVATION],
        "tier": "warm" if structural else "hot",
    }


def _day(heading: str) -> date | None:
    try:
        return date.fromisoformat(heading.strip("# \t"))
    except ValueError:
        return None


class _Piece(NamedTuple):
    turn: Memory
    text: str
    completes: int
    """The number of the turn if this is its last piece, and else 0."""


def _chunks(turns: Sequence[Stored]) -> Iterator[list[_Piece]]:
    chunk: list[_Piece] = []
    size = 0
    for turn, n, _ in turns:
        starts = range(0, max(len(turn.content) - _OVERLAP, 1), _PIECE - _OVERLAP)
        for start in starts:
            piece = _Piece(turn, turn.content[start : start + _PIECE], n * (start == starts[-1]))
            cost = len(piece.text.encode()) + _TURN_OVERHEAD
            if chunk and size + cost > _CHUNK:
                yield chunk
                chunk, size = [], 0
            chunk.append(piece)
            size += cost
    if chunk:
        yield chunk


def _read(run: Run, session_id: str, chunk: list[_Piece]) -> bool:
    rows = "\n".join(
        f"{number}. {piece.turn.created_at:%Y-%m-%d} "
        f"{shorten(piece.turn.speaker or piece.turn.role or 'user', 40)}: "
        f"{json.dumps(piece.text, ensure_ascii=False)}"
        for number, piece in enumerate(chunk, 1)
    )
    if (reply := run.ask("extract", _is_answer, turns=rows)) is None:
        return False
    found = [_sourced(line, chunk) for line in parse_lines(reply)]
    reason = f"{counted(len(found), 'observation')} from session {session_id}"
    write = partial(_write, session_id, found, max(piece.completes for piece in chunk))
    return run.apply("extract", reason, [piece.turn for piece in chunk], write)


def _is_answer(reply: str) -> bool:
    return bool(parse_lines(reply)) or bool(_NOTHING.search(reply))


def _sourced(line: ObservationLine, chunk: list[_Piece]) -> tuple[ObservationLine, list[Memory]]:
    """The line without its citation, and the turns cited, or else the one most like it."""
    cited = _CITED.search(line.text)
    text = (line.text[: cited.start()] if cited else "") or line.text
    numbers = [int(number) for number in re.findall(r"\d+", cited[1] if cited else "")]
    pieces = [chunk[number - 1] for number in numbers if 0 < number <= len(chunk)]
    words = content_words(text)
    pieces = pieces or [max(chunk, key=lambda piece: len(words & content_words(piece.text)))]
    kind = line.type if line.type in _TYPES else "fact"
    turns = {piece.turn.id: piece.turn for piece in pieces}
    return ObservationLine(kind, line.confidence, line.importance, text), list(turns.values())


def _write(
    session_id: str, found: list[tuple[ObservationLine, list[Memory]]], n: int, writer: Writer
) -> list[str]:
    ids = []
    for line, turns in found:
        latest = max(turns, key=lambda turn: turn.created_at)
        record: dict[str, Any] = _to_record(line, latest.created_at) | {
            "session_id": session_id,
            # What the user likes holds in every project; a project's conventions are decisions.
            "project": None if line.type == "preference" else latest.project,
            "source": "extraction",
        }
        ids.append(writer.derive(record.pop("content"), [turn.id for turn in turns], **record).id)
    heartbeats.mark_read(writer.connection, writer.user, session_id, n)
    return ids
