"""The options and the report that `eval locomo` and `eval beam` share."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError
from rlm_memory.evals.datasets.conversations import Conversation
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

if TYPE_CHECKING:
    from rlm_memory.evals.retrieval.scoring import Bench

OURS = "rlm-memory"


def add_options(parser: ArgumentParser, path_help: str) -> None:
    parser.add_argument("path", metavar="PATH", type=Path, help=path_help)
    parser.add_argument("-k", type=int, default=10, help="results a question (default 10)")
    parser.add_argument("--limit", metavar="N", type=int, help="only the first N conversations")
    parser.add_argument("--ablate", action="store_true", help="also switch off each signal in turn")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the stores here for reuse")


@contextmanager
def benches(args: Namespace, name: str, talks: Sequence[Conversation]) -> Iterator[list["Bench"]]:
    """A filled store for each conversation that has questions, under the user's search settings."""
    from hashlib import sha256

    from rlm_memory.evals.retrieval.scoring import Bench

    search = asdict(settings_from(args).search) | {"semantic": True, "background": False}
    settings = {f"search.{key}": value for key, value in search.items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:
        made = []
        for talk in talks:
            folder = f"{name}-{sha256(ascii(talk.records).encode()).hexdigest()[:12]}"
            bench = Bench(talk, (args.keep or Path(scratch)) / folder, settings)
            if bench.questions:
                print(f"embedding {talk.name}: {len(talk.records)} messages", file=sys.stderr)
                bench.fill()
                made.append(bench)
        if not made:
            raise InputError(f"the {name} data holds no question with evidence")
        yield made


def report(args: Namespace, name: str, conversations: Sequence[Conversation]) -> None:
    if args.k < 1 or (args.limit is not None and args.limit < 1):
        raise InputError("-k and --limit must be at least 1")
    with benches(args, name, conversations[: args.limit]) as made:
        recalls = {}
        for label, measure in _rankings(args.k, args.ablate).items():
            print(f"searching: {label}", file=sys.stderr)
            recalls[label] = [value for bench in made for value in measure(bench)]
    asked = [(bench.conversation.name, q.category) for bench in made for q in bench.questions]
    data: dict[str, Any] = {
        "data_set": name,
        "k": args.k,
        "questions": len(asked),
        "recall": fmean(recalls[OURS]),
        "rankings": {label: _row(values, recalls[OURS]) for label, values in recalls.items()},
        "by_conversation": _grouped([talk for talk, _ in asked], recalls[OURS]),
        "by_category": _grouped([category for _, category in asked], recalls[OURS]),
    }
    emit(args, data, _text(data))


def _rankings(k: int, ablate: bool) -> dict[str, Callable[["Bench"], list[float]]]:
    from rlm_memory.env.search.ranking import WEIGHTS
    from rlm_memory.evals.retrieval.scoring import only

    def ours(changes: dict[str, Any]) -> Callable[["Bench"], list[float]]:
        return lambda bench: bench.recalls(k, changes)

    rankings = {
        "BM25": ours(only("keywords") | {"search.semantic": False}),
        "Vectors alone": ours(only("meaning")),
        "Weighted RRF": ours({"search.fusion": "rrf"}),
        "LanceDB vectors": lambda bench: bench.peer_recalls(k, hybrid=False),
        "LanceDB hybrid": lambda bench: bench.peer_recalls(k, hybrid=True),
        f"{OURS}, no embedder": ours({"search.semantic": False}),
        OURS: ours({}),
    }
    without = {f"without {name}": ours({"search.weights": {name: 0}}) for name in WEIGHTS}
    return rankings | (without if ablate else {})


def _row(values: list[float], ours: list[float]) -> dict[str, Any]:
    from rlm_memory.evals.retrieval.scoring import interval

    gaps = [value - own for value, own in zip(values, ours, strict=True)]
    return {
        "recall": fmean(values),
        "interval": interval(values),
        "difference": fmean(gaps),
        "difference_interval": interval(gaps),
    }


def _grouped(groups: list[str], values: list[float]) -> dict[str, float]:
    pairs = list(zip(groups, values, strict=True))
    return {name: fmean(v for group, v in pairs if group == name) for name in dict.fromkeys(groups)}


def _text(data: dict[str, Any]) -> str:
    lines = [
        f"{data['data_set']}: evidence recall@{data['k']} over {data['questions']} questions\n",
        "| Ranking | Recall | 95% interval | Against ours (paired) |",
        "|---|---|---|---|",
    ]
    for label, row in data["rankings"].items():
        spread = "{:.3f} to {:.3f}".format(*row["interval"])
        gap = "{:+.3f} ({:+.3f} to {:+.3f})".format(row["difference"], *row["difference_interval"])
        lines.append(f"| {label} | {row['recall']:.3f} | {spread} | {gap * (label != OURS)} |")
    for key in ("by_conversation", "by_category"):
        parts = ", ".join(f"{name} {value:.3f}" for name, value in data[key].items())
        lines.append(f"\nOurs {key.replace('_', ' ')}: {parts}")
    return "\n".join(lines)
