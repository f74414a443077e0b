"""A simulated year of daily sessions, and the cost of maintenance on a large store. No model.

Important facts are planted once and never looked up until the end, so nothing keeps them warm.
"""

import random
import tempfile
from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rlm_memory import MemoryStore, clock
from rlm_memory.evals import corpus
from rlm_memory.evals.figures import Figure, measure_command

_START = datetime(2025, 1, 1, 9, tzinfo=UTC)
_PER_DAY, _SEARCHES = 30, 2
_PEOPLE = ("Amara", "Bastian", "Chiyo", "Dagny", "Emeka", "Farida", "Gustav", "Hollis")
_IMPORTANT = (
    ("{} is allergic to {}", "What allergy does {} have?", "walnuts latex sesame penicillin"),
    ("{} keeps the spare keys in the {}", "Where are {}'s spare keys?", "shed attic van cellar"),
    ("{} must never be phoned before {}", "When can I phone {}?", "9am 10am 11am noon"),
    ("{} has a daughter named {}", "What is {}'s daughter called?", "Wren Isolde Pilar Signe"),
    ("{} holds a pilot licence from {}", "Is {} licensed as a pilot?", "2009 2012 2016 2020"),
)
_CHANGING = (
    ("{} lives in {}", "Where does {} live?", "Oslo Porto Leeds Graz Turku"),
    ("{} works at {}", "Who does {} work for?", "Acme Globex Initech Hooli Contoso"),
    ("{}'s desk number is {}", "Which desk does {} have?", "114 207 331 452 518"),
)
_CHANGES = 4
_NEW = 50
_AGE = timedelta(days=60)
_OFFLINE = {"search.background": False}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--days", type=int, default=365, help="0 leaves the year out")
    parser.add_argument("--memories", type=int, default=50_000, help="0 leaves the large store out")
    parser.add_argument("--keywords", action="store_true", help="run the year with no embedder")
    parser.add_argument(
        "--notes", action="store_true", help="a large store of notes, with no turns"
    )


def run(args: Namespace) -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        if args.days:
            figures += _year(Path(folder, "year"), args.days, semantic=not args.keywords)
        if args.memories:
            figures += _large_store(Path(folder, "scale"), args.memories, only_notes=args.notes)
    return figures


class Planted(NamedTuple):
    day: int
    text: str
    question: str
    important: bool


def _year(home: Path, days: int, *, semantic: bool) -> list[Figure]:
    """On an injected clock: wake, talk, take notes, sleep and maintain, every day."""
    now = _START
    planted, sizes = _plant(days), []
    settings = {"search.semantic": semantic, "search.background": False}
    records, queries = corpus.records(days * _PER_DAY), corpus.queries(days * _SEARCHES)
    with MemoryStore(home, settings=settings, clock=lambda: now) as store:
        for day in range(days):
            now = _START + timedelta(days=day)
            session = store.wake().session_id
            store.add_many(
                each | {"created_at": now, "session_id": session, "seq": None}
                for each in islice(records, _PER_DAY)
            )
            for fact in (each for each in planted if each.day == day):
                store.add(fact.text, importance=0.85 if fact.important else None)
            for query in queries[day * _SEARCHES : (day + 1) * _SEARCHES]:
                store.search(query, semantic=False)
            store.sleep(f"The work of day {day}")
            store.maintain()
            sizes.append(store.count(tier="hot"))
        store.sync()
        half = len(sizes) // 2
        return [
            Figure(f"Memories after {days} days", store.count()),
            *_recall(store, planted),
            Figure("Largest hot set", max(sizes)),
            Figure(
                "Largest hot set, second half against first",
                max(sizes[half:]) / max(sizes[: half or 1]),
                "x",
                at_most=1.25,
            ),
        ]


def _plant(days: int) -> list[Planted]:
    chance, planted = random.Random(0), []
    for person in _PEOPLE:
        for shapes, times in ((_IMPORTANT, 1), (_CHANGING, min(_CHANGES, days))):
            for text, question, values in shapes:
                when = sorted(chance.sample(range(days), times))
                planted += [
                    Planted(day, text.format(person, value), question.format(person), times == 1)
                    for day, value in zip(when, chance.sample(values.split(), times), strict=True)
                ]
    return planted


def _recall(store: MemoryStore, planted: list[Planted]) -> list[Figure]:
    versions: dict[str, list[Planted]] = {}
    for fact in planted:
        versions.setdefault(fact.question, []).append(fact)
    kept: list[bool] = []
    current: list[bool] = []
    settled: list[bool] = []
    flagged = {each.earlier.content for each in store.conflicts()}
    for question, (*outdated, last) in versions.items():
        found = {hit.content for hit in store.search(question, 10, touch=False)}
        older = found.intersection(each.text for each in outdated)
        (kept if last.important else current).append(last.text in found and older <= flagged)
        if not last.important:
            settled.append(last.text in found and not older)
    return [
        Figure(f"Of {len(kept)} important facts, in the top 10", _share(kept), at_least=1),
        Figure(
            f"Of {len(current)} changed facts, in the top 10 with older values retired or flagged",
            _share(current),
            at_least=1,
        ),
        Figure("Of the same, with no older value left for review", _share(settled)),
    ]


def _share(results: list[bool]) -> float:
    return sum(results) / max(len(results), 1)


def _large_store(home: Path, count: int, *, only_notes: bool) -> list[Figure]:
    """`maintain` as a whole process, on a store in which nearly everything must change tier."""
    records = (_as_note(each) if only_notes else each for each in corpus.records(count + _NEW))
    with MemoryStore(home, settings=_OFFLINE, clock=lambda: clock.now() - _AGE) as store:
        store.add_many(islice(records, count))
    full = measure_command(home, "maintain")
    with MemoryStore(home, settings=_OFFLINE) as store:
        store.add_many(records)
    small = measure_command(home, "maintain")
    return [
        Figure(f"A full pass over {count:,} memories", full.seconds, "s", at_most=60),
        Figure("Its CPU time", full.cpu_seconds, "s"),
        Figure("Its peak memory", full.peak_mb, "MB", at_most=1000),
        Figure("Memories that it changed", sum(full.output["counts"].values())),
        Figure(f"A pass with {_NEW} new memories", small.seconds, "s", at_most=2),
        Figure("That pass's CPU time", small.cpu_seconds, "s"),
    ]


def _as_note(record: dict[str, Any]) -> dict[str, Any]:
    return {"content": record["content"], "created_at": record["created_at"]}
