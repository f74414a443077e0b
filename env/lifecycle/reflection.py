"""A week's digest, in which every line cites the memories that it rests on."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Any

from rlm_memory.env.kinds import HANDOFF, PROMOTED, RECORDS, REFLECTION, REPEATS, SUMMARY
from rlm_memory.env.lifecycle.conflicts import resolution
from rlm_memory.env.lifecycle.prompting import dated
from rlm_memory.env.lifecycle.recap import open_commitments
from rlm_memory.env.lifecycle.run import Report, Run
from rlm_memory.env.sql import maintenance
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError
from rlm_memory.memory import DERIVED_FROM, SUPERSEDED_BY, Memory
from rlm_memory.text import shorten

WEEK = timedelta(days=7)
_READ, _SHOWN_TO_MODEL, _LINES, _WIDTH = 500, 80, 12, 200
_CITED = re.compile(r"^\s*[-*]\s*(.+?)\s*\[([^\[\]]+)\]\.?\s*$", re.MULTILINE)

Line = tuple[str, list[str]]


@dataclass(frozen=True)
class Digest:
    """`content` is empty for a week with nothing to tell. `id` is None unless it is stored."""

    week: str
    content: str
    citations: list[str]
    id: str | None
    report: Report

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"report": self.report.to_dict()}

    def text(self) -> str:
        skipped = [f"Skipped {what}." for what in self.report.skipped]
        return "\n\n".join([self.content or f"Nothing to reflect on in {self.week}.", *skipped])


def week_of(time: datetime) -> str:
    return f"{time:%G-W%V}"


def reflect(run: Run, week: str | None = None, project: str | None = None) -> Digest:
    """For an ISO week such as 2026-W10, or else the last seven days. Again makes a new version."""
    zone = run.store.settings.zone
    span = (run.now - WEEK, run.now) if week is None else _span(week, zone)
    week = week_of(span[1].astimezone(zone))
    sections = _sections(run, span, project)
    parts = [
        "\n".join([f"## {title}", *(f"- {text} [{', '.join(ids)}]" for text, ids in lines)])
        for title, lines in sections.items()
        if lines
    ]
    if not parts:
        return Digest(week, "", [], None, run.report)
    content = "\n\n".join([f"# Week {week}", *parts])
    cited = list(dict.fromkeys(id for each in sections.values() for _, ids in each for id in ids))
    key = ":".join(filter(None, (REFLECTION, week, project)))
    sources = run.store.recall(id=cited, status=["current", "superseded"])

    def write(writer: Writer) -> list[str]:
        fields = {"type": REFLECTION, "tier": "warm", "importance": 0.6, "project": project}
        return [writer.derive(content, cited, key=key, **fields).id]

    stored = run.store.get(key=key)
    if len(sources) == len(cited) and not (stored and stored.content == content):
        run.apply("reflect", f"the digest of {week}", sources, write)
        stored = run.store.get(key=key)
    return Digest(week, content, cited, stored.id if stored else None, run.report)


def _span(week: str, zone: tzinfo) -> tuple[datetime, datetime]:
    try:
        start = datetime.fromisoformat(f"{week.strip().upper()}-1").replace(tzinfo=zone)
        return start, start + WEEK - timedelta(microseconds=1)
    except (ValueError, AttributeError, OverflowError):
        raise InputError(f"week must be an ISO week such as 2026-W10, not {week!r:.80}") from None


def _sections(
    run: Run, span: tuple[datetime, datetime], project: str | None
) -> dict[str, list[Line]]:
    with run.store.db.reading() as connection:
        kinds = [kind for kind in maintenance.types(connection, run.user) if kind not in RECORDS]
        week = maintenance.select(
            connection,
            run.user,
            kinds,
            project=project,
            limit=_READ,
            between=span,
            by_importance=True,
        )
        handoffs = maintenance.select(
            connection, run.user, [HANDOFF], project=project, limit=1, between=span
        )
        owed = [
            m for m in open_commitments(connection, run.user, project) if m.created_at <= span[1]
        ]
    sections = {
        "Patterns": _noticed(run, week) + _recurring(run, week),
        "Decisions": [_line(note) for note in week if note.type == "decision"],
        "Lessons": [_line(note) for note in week if note.type == "lesson"],
        "Open loops": _left_open(handoffs) + [_line(note) for note in owed],
        "Contradictions": _contradictions(run, week),
    }
    return {title: lines[:_LINES] for title, lines in sections.items() if week or handoffs}


def _line(note: Memory, lead: str = "", others: list[str] | None = None) -> Line:
    return lead + shorten(note.content, _WIDTH), [note.id, *(others or [])]


def _recurring(run: Run, week: list[Memory]) -> list[Line]:
    lines = []
    for note in week:
        repeats = [link.to_id for link in run.store.links(from_id=note.id, kind=REPEATS)]
        if (repeats and PROMOTED in note.tags) or SUMMARY in note.tags:
            kept = run.store.recall(5, id=repeats, status=["current", "superseded"])
            lines.append(_line(note, "Recurring: ", [each.id for each in kept]))
    return lines


def _noticed(run: Run, week: list[Memory]) -> list[Line]:
    """The model's patterns. A line that does not cite two of the week's notes is dropped."""
    shown = {note.id: note for note in week[:_SHOWN_TO_MODEL] if len(note.content) <= 2 * _WIDTH}
    if len(shown) < 2 or not run.may_ask("looking for patterns beyond what was repeated"):
        return []
    rows = "\n".join(f"{id} {note.type} {dated(note)}" for id, note in shown.items())
    found = [
        (shorten(text, 2 * _WIDTH), list(dict.fromkeys(ids.replace(",", " ").split())))
        for text, ids in _CITED.findall(run.ask("patterns", bool, notes=rows) or "")
    ]
    return [(text, ids) for text, ids in found if len(ids) > 1 and shown.keys() >= set(ids)]


def _left_open(handoffs: list[Memory]) -> list[Line]:
    labels = {"blocked": "Blocked", "open_questions": "Open question", "next_steps": "Next"}
    return [
        (f"{label}: {shorten(str(item), _WIDTH)}", [handoff.id])
        for handoff in handoffs
        for name, label in labels.items()
        if isinstance(items := handoff.metadata.get(name), list)
        for item in items
    ]


def _contradictions(run: Run, week: list[Memory]) -> list[Line]:
    """What was replaced is cited and not quoted, so that a search does not find it as current."""
    store, ids = run.store, {note.id for note in week}
    lines = [
        _line(each.later, "Unsettled: ", [each.earlier.id])
        for each in resolution.queue(store)
        if each.later.id in ids
    ]
    for note in week:
        replaced = {link.from_id for link in store.links(to_id=note.id, kind=SUPERSEDED_BY)}
        replaced -= {
            link.to_id
            for link in store.links(from_id=note.id)
            if link.kind in (REPEATS, DERIVED_FROM)
        }
        if kept := store.recall(id=replaced, status="superseded") if replaced else []:
            lines.append(_line(note, "Changed to: ", [each.id for each in kept]))
    return lines
