"""`eval conflicts`: how well maintenance finds notes that contradict each other."""

import csv
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from rlm_memory import MemoryStore
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.figures import Figure, table
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from
from rlm_memory.settings import Settings

SETS = Path(__file__).parent / "data" / "conflict_pairs"
_START = datetime(2025, 1, 1, tzinfo=UTC)


class PairOutcome(NamedTuple):
    label: str
    earlier: str
    later: str
    result: str
    """retired, flagged or kept."""


def conflicts(parser: EvalParser) -> None:
    """Precision and recall of conflict detection, on model-labelled pairs of notes.

    Each pair is stored a day apart in a project of its own, and one maintenance pass runs. The
    rules were tuned on every set but `fresh`, which was written without sight of them. With
    `--model`, the configured model judges too.
    """
    parser.add_argument("--model", action="store_true", help="let the configured model judge too")
    parser.add_argument("--misses", action="store_true", help="list the pairs that it got wrong")
    args = parser.parse()
    settings = settings_from(args)
    if not args.model:
        settings = replace(settings, model=None, sub_model=None)
    data, parts = {}, []
    for file in sorted(SETS.glob("*.tsv"), reverse=True):
        found = outcomes(file, settings)
        wrong = [each for each in found if (each.label == "conflict") == (each.result == "kept")]
        data[file.stem] = {
            "figures": [figure.to_dict() for figure in figures(found)],
            "misses": [each._asdict() for each in wrong],
        }
        parts.append(
            f"## {file.stem}: {len(found)} model-labelled pairs\n\n{table(figures(found))}"
        )
        if args.misses:
            parts.append(
                "\n".join(f"{o.label}, {o.result}: {o.earlier} / {o.later}" for o in wrong)
            )
    emit(args, data, "\n\n".join(parts))


def outcomes(file: Path, settings: Settings) -> list[PairOutcome]:
    with file.open(encoding="utf-8", newline="") as lines:
        rows = list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]
    with tempfile.TemporaryDirectory() as home, MemoryStore(home, settings=settings) as store:
        stored = store.add_many(
            {"content": text, "project": str(number), "created_at": _START + timedelta(days=day)}
            for number, (_, *texts) in enumerate(rows)
            for day, text in enumerate(texts)
        )
        # A pass shows the model only so many notes, and says when more wait.
        while any("next pass" in what and "beyond" in what for what in store.maintain().skipped):
            pass
        flagged = {conflict.earlier.id for conflict in store.conflicts()}
        results = [
            "retired" if not store.get(each.id) else "flagged" if each.id in flagged else "kept"
            for each in stored[::2]
        ]
    return [
        PairOutcome(row[0], row[1], row[2], result)
        for row, result in zip(rows, results, strict=True)
    ]


def figures(found: list[PairOutcome]) -> list[Figure]:
    true = [each.result for each in found if each.label == "conflict"]
    false = [each.result for each in found if each.label != "conflict"]
    hits, alarms = (len(each) - each.count("kept") for each in (true, false))
    return [
        Figure("Recall: conflicts flagged or retired", hits / len(true), at_least=0.5),
        Figure("Precision of those flagged or retired", hits / max(hits + alarms, 1)),
        Figure("Conflicts retired without review", true.count("retired") / len(true)),
        Figure(
            "Compatible notes wrongly retired", false.count("retired") / len(false), at_most=0.01
        ),
    ]
