"""Replaces each cluster of similar notes by one summary, once that has been checked."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlm_memory.env.kinds import OBSERVATION, SUMMARY, is_comparable, setting_of
from rlm_memory.env.lifecycle import similarity
from rlm_memory.env.lifecycle.prompting import LONGEST_NOTE, dated, numbered
from rlm_memory.env.lifecycle.run import Run
from rlm_memory.env.records import MAX_TAGS
from rlm_memory.env.sql import maintenance
from rlm_memory.env.writer import Writer
from rlm_memory.memory import Memory

_LARGEST = 20
_DIGITS = re.compile(r"\d+")


def consolidate(run: Run, fresh: Sequence[Memory]) -> bool:
    """False if the model failed before every cluster was seen."""
    return all(_summarise(run, cluster) for cluster in _clusters(run, fresh))


def preview(run: Run, ids: Sequence[str]) -> None:
    """For a dry run: the clusters that the model would be asked to summarise."""
    for cluster in _clusters(run, run.current(ids)):
        members = [each.id for each in cluster]
        run.note("consolidate", f"one summary of {', '.join(members)}, if it verifies", members)


def replace_by_summary(
    writer: Writer, text: str, sources: Sequence[Memory], metadata: Mapping[str, Any] | None = None
) -> Memory:
    """Store `text` in place of `sources`, oldest first. Forgetting any of them forgets it too."""
    latest = sources[-1]
    tags = dict.fromkeys([SUMMARY, *(tag for each in sources for tag in each.tags)])
    triggers = [t for each in sources if isinstance(t := each.metadata.get("triggers"), list)]
    phrases = list(dict.fromkeys(str(phrase) for each in triggers for phrase in each))
    summary = writer.derive(
        text,
        [source.id for source in sources],
        type=latest.type,
        importance=max(each.importance for each in sources),
        confidence=min(each.confidence for each in sources),
        tier="warm",
        tags=[tag for tag in tags if tag != OBSERVATION][:MAX_TAGS],
        pool=latest.pool,
        project=latest.project,
        speaker=latest.speaker,
        created_at=latest.valid_from,
        # The count also keeps a summary from being merged into a source with the same words.
        metadata={"sources": len(sources), **(metadata or {})}
        | ({"triggers": phrases} if phrases else {}),
    )
    for source in sources:
        writer.supersede(source.id, by=summary.id, at=latest.valid_from)
    return summary


def _clusters(run: Run, fresh: Sequence[Memory]) -> Iterator[list[Memory]]:
    """Every member is close to one centre, so that a chain of small steps joins nothing."""
    settings = run.settings
    with run.store.db.reading() as connection:
        among = maintenance.ids(connection, run.user)
        taken = maintenance.restored(connection, run.user)
        for link, _ in maintenance.open_conflicts(connection, run.user):
            taken |= {link.from_id, link.to_id}
    count = max(_LARGEST, settings.cluster_size) - 1
    alike = similarity.nearest(run, fresh, among, settings.similarity, count)
    # A new note may be at the edge of a cluster whose centre is an old one.
    near = run.current({like.id for each in alike.values() for like in each} - alike.keys())
    alike |= similarity.nearest(run, near, among, settings.similarity, count)
    for centre in sorted([*fresh, *near], key=lambda note: -len(alike.get(note.id, []))):
        ids = {centre.id, *(like.id for like in alike.get(centre.id, []))} - taken
        if centre.id not in ids or len(ids) < settings.cluster_size:
            continue
        cluster = [each for each in run.current(ids) if _may_join(each, centre)]
        if len(cluster) >= settings.cluster_size:
            taken.update(each.id for each in cluster)
            yield sorted(cluster, key=lambda note: (note.valid_from, note.content))


def _may_join(note: Memory, centre: Memory) -> bool:
    """A commitment is closed on its own, and a key or a pin says that a note is wanted as it is."""
    free = not (note.key or note.pinned or note.type == "commitment")
    short = len(note.content) <= LONGEST_NOTE
    same = (note.type, setting_of(note)) == (centre.type, setting_of(centre))
    return free and short and same and is_comparable(note)


def _summarise(run: Run, cluster: list[Memory]) -> bool:
    rows = numbered(map(dated, cluster))
    if (reply := run.ask("summarise", bool, notes=rows)) is None:
        return False
    summary, ids = reply.strip(), [each.id for each in cluster]
    if not (fault := _fault(summary, cluster)):
        verdict = run.ask("check_summary", bool, notes=rows, summary=summary)
        if verdict is None:
            return False
        if not re.match(r"\W*(supported|yes)\b", verdict, re.IGNORECASE):
            fault = "the notes do not bear the summary out"
    if fault:
        run.skip(f"consolidating {', '.join(ids)}: {fault}")
        return True

    def write(writer: Writer) -> list[str]:
        return [replace_by_summary(writer, summary, cluster).id, *ids]

    run.apply("consolidate", f"one verified summary of {', '.join(ids)}", cluster, write, ids)
    return True


def _fault(summary: str, cluster: list[Memory]) -> str:
    """What can be seen to be wrong with a summary without asking a model to mark its own work."""
    if summary.strip(".").upper() == "NONE":
        return "the model finds that they tell of separate things"
    text = " ".join(each.content for each in cluster)
    dates = " ".join(f"{each.valid_from:%Y %m %d %-m %-d}" for each in cluster)
    given, kept = set(_DIGITS.findall(text)), set(_DIGITS.findall(summary))
    if not given <= kept <= {*given, *dates.split(), str(len(cluster))}:
        return "the summary's numbers are not those of the notes"
    words = similarity.content_words(summary)
    if len(words & similarity.content_words(text)) * 3 <= len(words):
        return "the summary has little in common with the notes"
    return "the summary is longer than the notes" if len(summary) > len(text) else ""
