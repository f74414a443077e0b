"""A pass of maintenance: whatever is due, for whatever is new."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

from rlm_memory.env.kinds import is_comparable
from rlm_memory.env.lifecycle import corrections, liveness, promotion, reflection, tiers
from rlm_memory.env.lifecycle.conflicts.claims import claims_in
from rlm_memory.env.lifecycle.conflicts.detection import Detector
from rlm_memory.env.lifecycle.conflicts.judging import judge
from rlm_memory.env.lifecycle.consolidation import consolidate, preview
from rlm_memory.env.lifecycle.observations import extract, request
from rlm_memory.env.lifecycle.promotion import score
from rlm_memory.env.lifecycle.run import AUTOMATIC, Report, Run, exclusive
from rlm_memory.env.sql import changes, maintenance
from rlm_memory.env.sql.maintenance import Mark
from rlm_memory.env.store import Store
from rlm_memory.env.watching import scan_watched
from rlm_memory.memory import Memory
from rlm_memory.progress import progress, tracked

_PASS, _SCAN, _NOTES = "pass", "scan", "notes"
_LOCK = "maintenance"
_BATCH = 100  # Notes compared in one transaction, which is how long a writer may have to wait.
_FOR_THE_MODEL = 200  # Notes that a step shows the model in one pass.


def maintain(store: Store, *, dry_run: bool, full: bool, stop: threading.Event | None) -> Report:
    with exclusive(store, _LOCK, wait=True):
        run = Run(store, "maintain", dry_run, stop)
        _scan(run)
        _pass(run, full)
        return run.report


def maintain_if_due(store: Store, stop: threading.Event | None) -> Report | None:
    with exclusive(store, _LOCK, wait=False) as alone:
        due = _due(store)
        if not (alone and any(due.values())):
            return None
        run = Run(store, "maintain", stop=stop)
        if due[_SCAN]:
            _scan(run)
        if due[_PASS]:
            _pass(run, full=False)
        return run.report


def _due(store: Store) -> dict[str, bool]:
    settings, marks = store.settings, _marks(store)
    minutes = {_SCAN: settings.imports.scan_minutes, _PASS: settings.lifecycle.maintain_minutes}
    return {k: bool(v) and _elapsed(store, marks.get(k), v) for k, v in minutes.items()}


@progress("Scanning the watched folders")
def _scan(run: Run) -> None:
    summary = scan_watched(run.store, dry_run=run.dry_run)
    if summary.changed or (run.dry_run and summary.files):
        run.note("scan", summary.text().partition("\n")[0], [])
    for problem in summary.problems:
        run.skip(f"in a watched folder, {problem}")
    _mark(run, _SCAN)


@progress("Maintaining")
def _pass(run: Run, full: bool) -> None:
    marks = {} if full else _marks(run.store)
    for heartbeat in liveness.unclosed(run.store) if not run.dry_run else []:
        if liveness.cause_of_death(run.store, heartbeat):
            request(run.store, heartbeat.session_id)
    read = marks[corrections.STEP].change if corrections.STEP in marks else 0
    _mark(run, corrections.STEP, corrections.correct(run, read))
    extract(run, wait=False)
    new = _new_notes(run, marks[_NOTES].change if _NOTES in marks else 0)
    if run.settings.scoring == "model":
        _with_model(run, "score", score, "scoring importance by model")
    _with_model(run, "judge", judge, "contradictions that the rules cannot see")
    if _elapsed(run.store, marks.get("consolidate"), run.settings.consolidate_hours * 60):
        if run.dry_run and run.model:
            preview(run, [*new[-_FOR_THE_MODEL:], *_queued(run, "consolidate")])
        else:
            _with_model(run, "consolidate", consolidate, "consolidation")
    _last_week(run, marks)
    tiers.curate(run)
    if not run.stopped:
        _mark(run, _PASS)


def _new_notes(run: Run, since: int) -> list[str]:
    """Apply the rules to the notes written after `since`, and return their ids.

    The mark moves only at the end, so an interrupted pass starts over.
    """
    store, detector = run.store, Detector(run)
    with store.db.reading() as connection:
        seen = changes.revision(connection, run.user).change
        ids = maintenance.notes_written_since(connection, run.user, since, AUTOMATIC)
    steps = ["judge", "consolidate", *["score"] * (run.settings.scoring == "model")]
    observations = []
    for start in tracked("Comparing notes", range(0, len(ids), _BATCH)):
        if run.stopped:
            return []
        batch = ids[start : start + _BATCH]
        with store.db.reading() if run.dry_run else store.db.writing() as connection:
            found = {note.id: note for note in run.current(batch) if is_comparable(note)}
            for id in batch:
                if id in found and id not in run.retired:
                    detector.check(connection, found[id])
            observations += [id for id, note in found.items() if promotion.awaits(note)]
            if not run.dry_run:
                detector.topics.save(connection)
                for step in steps if run.model else []:
                    maintenance.enqueue(connection, run.user, step, found)
        time.sleep(tiers.WRITER_PAUSE if len(batch) == _BATCH else 0)
    promotion.promote(run, observations)
    if len(ids) > _BATCH:
        claims_in.cache_clear()  # A resident process should not keep a large pass's memory.
    _mark(run, _NOTES, seen)
    return ids


def _with_model(
    run: Run, step: str, work: Callable[[Run, Sequence[Memory]], bool], what: str
) -> None:
    if not run.may_ask(what):
        return
    ids = _queued(run, step)
    ids, more = ids[:_FOR_THE_MODEL], ids[_FOR_THE_MODEL:]
    if ids and work(run, run.current(ids)):
        with run.store.db.writing() as connection:
            maintenance.dequeue(connection, run.user, step, ids)
        if more:
            run.skip(f"{what} beyond the newest {_FOR_THE_MODEL} notes, until the next pass")
        else:
            _mark(run, step)


def _queued(run: Run, step: str) -> list[str]:
    """One more than a pass takes, to tell whether any are left."""
    with run.store.db.reading() as connection:
        return maintenance.queued(connection, run.user, step, _FOR_THE_MODEL + 1)


def _last_week(run: Run, marks: Mapping[str, Mark]) -> None:
    last = marks.get("reflect")
    due = last is None or reflection.week_of(last.at) != reflection.week_of(run.now)
    if due and run.may_ask("last week's digest (`reflect` writes one without a model)"):
        reflection.reflect(run, reflection.week_of(run.now - reflection.WEEK))
        if run.may_ask("last week's digest"):
            _mark(run, "reflect")


def _marks(store: Store) -> dict[str, Mark]:
    with store.db.reading() as connection:
        return maintenance.marks(connection, store.settings.user)


def _mark(run: Run, step: str, change: int = 0) -> None:
    if not run.dry_run:
        with run.store.db.writing() as connection:
            maintenance.set_mark(connection, run.user, step, Mark(run.now, change))


def _elapsed(store: Store, mark: Mark | None, minutes: float) -> bool:
    """A mark in the future means that the clock was set back, and counts as long ago."""
    return mark is None or not 0 <= (store.clock() - mark.at) / timedelta(minutes=1) < minutes
