"""Asks a model about the pairs that the rules doubted, or that only look alike."""

from collections.abc import Sequence
from functools import partial

from rlm_memory.env.kinds import is_comparable, may_conflict
from rlm_memory.env.lifecycle import similarity
from rlm_memory.env.lifecycle.conflicts import resolution
from rlm_memory.env.lifecycle.conflicts.rules import Verdict
from rlm_memory.env.lifecycle.prompting import LONGEST_NOTE, answers, dated, numbered
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.sql import maintenance
from rlm_memory.memory import Memory

_RELATED = 0.5
_NEIGHBOURS = 3
_PER_CALL = 15
_ANSWER = "replaced|unsure|compatible"

Pairs = dict[tuple[str, str], tuple[Memory, Memory]]


def judge(run: Run, fresh: Sequence[Memory]) -> bool:
    """False if the model failed before every pair was seen."""
    ids = {note.id for note in fresh}
    flagged: Pairs = {
        (each.earlier.id, each.later.id): (each.earlier, each.later)
        for each in resolution.queue(run.store)
        if ids & {each.earlier.id, each.later.id}
    }
    pairs = [
        pair
        for pair in (flagged | _alike(run, fresh)).values()
        if all(len(note.content) <= LONGEST_NOTE for note in pair)
    ]
    for start in range(0, len(pairs), _PER_CALL):
        batch = pairs[start : start + _PER_CALL]
        rows = (f"earlier: {dated(a)} later: {dated(b)}" for a, b in batch)
        reply = run.ask("judge", bool, pairs=numbered(rows))
        if reply is None:
            return False
        verdicts = answers(reply, _ANSWER)
        for at, (earlier, later) in enumerate(batch):
            if at not in verdicts:
                run.skip("pairs on which the model gave no verdict")
            elif not run.retired & {earlier.id, later.id}:
                _follow(run, earlier, later, verdicts[at], (earlier.id, later.id) in flagged)
    return True


def _alike(run: Run, fresh: Sequence[Memory]) -> Pairs:
    with run.store.db.reading() as connection:
        among = maintenance.ids(connection, run.user)
    alike = similarity.nearest(run, fresh, among, _RELATED, _NEIGHBOURS * 3)
    pairs: Pairs = {}
    for note in fresh:
        others = {m.id: m for m in run.current(like.id for like in alike.get(note.id, []))}
        ranked = [others[like.id] for like in alike.get(note.id, []) if like.id in others]
        same = [m for m in ranked if is_comparable(m) and may_conflict(m, note)]
        with run.store.db.reading() as connection:
            new = [
                m for m in same if not maintenance.ever_linked(connection, run.user, m.id, note.id)
            ]
        for earlier, later in (run.in_order(note, other) for other in new[:_NEIGHBOURS]):
            if not (earlier.key and later.key):
                pairs[earlier.id, later.id] = (earlier, later)
    return pairs


def _follow(run: Run, earlier: Memory, later: Memory, answer: str, flagged: bool) -> None:
    if answer != "compatible":
        verdict = Verdict(answer == "replaced", "the model finds them at odds")
        resolution.settle(run, earlier, later, verdict)
    elif flagged and run.settings.conflicts != "ask":
        reason = f"the model finds {earlier.id} and {later.id} compatible"
        write = partial(resolution.dismiss, earlier=earlier, later=later)
        run.apply("flag", reason, [earlier, later], write)
