"""Fit the search signals' weights, and score each conversation with weights fitted without it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import fmean

from rlm_memory.evals.datasets import beam, locomo
from rlm_memory.evals.retrieval.report import benches
from rlm_memory.harness_bridges.cli.output import emit


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("locomo", metavar="LOCOMO", type=Path, help="as for `eval locomo`")
    parser.add_argument("beam", metavar="BEAM", type=Path, help="as for `eval beam`")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the stores here for reuse")


def run(args: Namespace) -> None:
    from rlm_memory.env.search.ranking import WEIGHTS
    from rlm_memory.evals.retrieval.fitting import examples, fit
    from rlm_memory.evals.retrieval.scoring import interval

    sets = {"LoCoMo": locomo.load(args.locomo), "BEAM": beam.load(args.beam)}
    folds = []
    for name, conversations in sets.items():
        with benches(args, name, conversations) as made:
            importance = 1 / sum(len(bench.questions) for bench in made)  # The sets count alike.
            folds += [(name, examples(bench, importance)) for bench in made]
    recalls: dict[str, list[float]] = {name: [] for name in sets}
    for name, held_out in folds:
        weights = fit([each for _, fold in folds if fold is not held_out for each in fold])
        recalls[name] += [example.recall(weights, 10) for example in held_out]
    weights = fit([each for _, fold in folds for each in fold])
    fitted = dict(zip(WEIGHTS, weights.round(1).tolist(), strict=True))
    scores = {name: (fmean(values), *interval(values)) for name, values in recalls.items()}
    lines = [
        "{}: recall@10 {:.3f} ({:.3f} to {:.3f}), leaving one conversation out".format(name, *score)
        for name, score in scores.items()
    ]
    lines += ["", "[search.weights]", *(f"{name} = {weight}" for name, weight in fitted.items())]
    held = {name: {"recall": mean, "interval": spread} for name, (mean, *spread) in scores.items()}
    emit(args, {"held_out": held, "weights": fitted}, "\n".join(lines))
