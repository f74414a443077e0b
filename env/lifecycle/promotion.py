"""Raises what a note counts for: a model scores its importance, and observations are promoted."""

from collections.abc import Sequence
from functools import partial

from rlm_memory.env.importance import POTENTIAL, STRUCTURAL, rule_score
from rlm_memory.env.kinds import OBSERVATION, PROMOTED, REPEATS
from rlm_memory.env.lifecycle import similarity
from rlm_memory.env.lifecycle.conflicts import rules
from rlm_memory.env.lifecycle.conflicts.claims import NAME, WORDS, words_of
from rlm_memory.env.lifecycle.prompting import answers, dated, numbered
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.sql import maintenance, memories
from rlm_memory.env.writer import Writer
from rlm_memory.memory import Memory

_PER_CALL = 25
_SCORE = r"0\.\d+|1\.0+|[01](?!\.?\d)"

_PARAPHRASE = 0.7  # Loose, since a promotion retires nothing.
_NEIGHBOURS = 8


def score(run: Run, fresh: Sequence[Memory]) -> bool:
    """False if the model failed before every note was seen."""
    with run.store.db.reading() as connection:
        overruled = maintenance.overruled(connection, run.user, "score")
    unscored = [
        note
        for note in fresh
        if note.importance == rule_score(note.content, note.type)
        and not (note.id in overruled or OBSERVATION in note.tags)
    ]
    for start in range(0, len(unscored), _PER_CALL):
        batch = unscored[start : start + _PER_CALL]
        rows = numbered(map(dated, batch))
        if (reply := run.ask("score", bool, notes=rows)) is None:
            return False
        given = answers(reply, _SCORE)
        scores = {note.id: float(given[at]) for at, note in enumerate(batch) if at in given}
        run.apply(
            "score", f"the model scored {len(scores)} notes", batch, partial(_write_scores, scores)
        )
    return True


def promote(run: Run, ids: Sequence[str]) -> None:
    fresh = sorted(filter(awaits, run.current(ids)), key=lambda note: note.valid_from)
    if not fresh:
        return
    with run.store.db.reading() as connection:
        done = maintenance.overruled(connection, run.user, "promote")
        observations = maintenance.ids(connection, run.user, OBSERVATION)
    potential = [note for note in fresh if note.importance < STRUCTURAL]
    alike = similarity.nearest(run, potential, observations, _PARAPHRASE, _NEIGHBOURS)
    for note in fresh:
        if note.id in done:
            continue
        if note.importance >= STRUCTURAL:
            reason = f"{note.id} is structural (importance {note.importance:g})"
            run.apply("promote", reason, [note], partial(_write, run, note, []))
            continue
        sightings = _sightings(run, note, [like.id for like in alike.get(note.id, [])])
        dates = {each.valid_from.date() for each in (note, *sightings)}
        if len(dates) < 2 or any(
            each.id in done and each.status == "current" for each in sightings
        ):
            continue
        # One of them stands for all: the one that was promoted before, or else the latest.
        standing = [each for each in (note, *sightings) if each.status == "current"]
        chosen = max(standing, key=lambda each: (PROMOTED in each.tags, each.valid_from))
        linked = {link.to_id for link in run.store.links(from_id=chosen.id, kind=REPEATS)}
        others = [each for each in (note, *sightings) if each.id not in {chosen.id, *linked}]
        if PROMOTED in chosen.tags and not others:
            continue
        reason = f"{chosen.id} was seen on {len(dates)} dates, last on {max(dates)}"
        run.apply("promote", reason, [chosen, *others], partial(_write, run, chosen, others))
        done.update(each.id for each in standing)


def awaits(note: Memory) -> bool:
    return OBSERVATION in note.tags and PROMOTED not in note.tags and note.importance >= POTENTIAL


def _write_scores(scores: dict[str, float], writer: Writer) -> list[str]:
    return [writer.update(id, importance=value).id for id, value in scores.items()]


def _sightings(run: Run, note: Memory, alike: list[str]) -> list[Memory]:
    """The note's merged duplicates, and its paraphrases."""
    repeated: list[str] = []
    queue = [note.id]
    while queue and len(repeated) < _NEIGHBOURS * 4:
        queue = [x.to_id for id in queue for x in run.store.links(from_id=id, kind=REPEATS)]
        repeated += queue
    with run.store.db.reading() as connection:
        found = memories.by_ids(connection, run.user, [*repeated, *alike]).values()
    return [
        each
        for each in found
        if each.status != "forgotten" and each.id != note.id and _same_thing(each, note)
    ]


def _same_thing(one: Memory, other: Memory) -> bool:
    """Embeddings put a note beside its denial, and beside the same said of someone else."""
    if (one.project, one.speaker) != (other.project, other.speaker):
        return False
    if rules.compare(one.content, other.content) or rules.compare(other.content, one.content):
        return False
    (names, words), (other_names, other_words) = _particulars(one), _particulars(other)
    denials = [not each.isdisjoint(WORDS["negations"]) for each in (words, other_words)]
    return denials[0] == denials[1] and (names <= other_words or other_names <= words)


def _particulars(note: Memory) -> tuple[set[str], set[str]]:
    """The names and values in a note, and all of its words."""
    words = words_of(note.content[:1000])
    plain = WORDS["articles"] | WORDS["owners"] | WORDS["fillers"] | {"user", "we"}
    names = {w.stem for w in words if w.kind and not (w.kind == NAME and w.text in plain)}
    return names, {each.stem for each in words}


def _write(run: Run, note: Memory, sightings: list[Memory], writer: Writer) -> list[str]:
    tags = run.store.recall(id=note.id)[0].tags
    writer.update(note.id, tier="warm", tags=[*tags, PROMOTED])
    run.store.touch([note.id] if sightings else [])
    for each in sightings:
        writer.link(note.id, REPEATS, each.id)
    return [note.id]
