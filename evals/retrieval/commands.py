"""`eval locomo`, `eval beam` and `eval ranking`."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import sha256
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.retrieval.recall import ChatStore, interval
from rlm_memory.evals.retrieval.signals import SIGNALS, UNIT_WEIGHTS, example, fit, only
from rlm_memory.evals.tasks.conversations import AnnotatedChat, load_locomo, read_beam
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

OURS = "rlm-memory"


def locomo(parser: EvalParser) -> None:
    """Evidence recall on LoCoMo, beside BM25, vectors alone, RRF and LanceDB's hybrid search."""
    args = _parse(parser, "data/locomo10.json of snap-research/LoCoMo")
    report(args, "LoCoMo", load_locomo(args.path))


def beam(parser: EvalParser) -> None:
    """Evidence recall on BEAM, beside BM25, vectors alone, RRF and LanceDB's hybrid search."""
    args = _parse(parser, "chats/100K of mohammadtavakoli78/BEAM, or one folder in it")
    report(args, "BEAM", read_beam(args.path))


def ranking(parser: EvalParser) -> None:
    """Fit the signals' weights, and score each conversation with weights fitted without it."""
    parser.add_argument("locomo", metavar="LOCOMO", type=Path, help="as for `eval locomo`")
    parser.add_argument("beam", metavar="BEAM", type=Path, help="as for `eval beam`")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the stores here for reuse")
    args = parser.parse()
    sets = {"LoCoMo": load_locomo(args.locomo), "BEAM": list(read_beam(args.beam))}
    folds = []
    for name, conversations in sets.items():
        with filled_stores(args, name, conversations) as made:
            importance = 1 / sum(len(chat.questions) for chat in made)  # The sets count alike.
            for chat in made:
                with chat.open({"search.weights": UNIT_WEIGHTS}) as store:
                    folds.append((name, [example(store, q, importance) for q in chat.questions]))
    recalls: dict[str, list[float]] = {name: [] for name in sets}
    for name, held_out in folds:
        weights = fit([each for _, fold in folds if fold is not held_out for each in fold])
        recalls[name] += [each.recall(weights, 10) for each in held_out]
    weights = fit([each for _, fold in folds for each in fold])
    fitted = dict(zip(SIGNALS, weights.round(1).tolist(), strict=True))
    scores = {name: (fmean(values), *interval(values)) for name, values in recalls.items()}
    lines = [
        "{}: recall@10 {:.3f} ({:.3f} to {:.3f}), leaving one conversation out".format(name, *score)
        for name, score in scores.items()
    ]
    lines += ["", "[search.weights]", *(f"{name} = {weight}" for name, weight in fitted.items())]
    held = {name: {"recall": mean, "interval": spread} for name, (mean, *spread) in scores.items()}
    emit(args, {"held_out": held, "weights": fitted}, "\n".join(lines))


def _parse(parser: EvalParser, path_help: str) -> Namespace:
    parser.add_argument("path", metavar="PATH", type=Path, help=path_help)
    parser.add_argument("-k", type=int, default=10, help="results a question (default 10)")
    parser.add_argument(
        "--tokens", metavar="N", type=int, default=2000, help="a printed budget (default 2000)"
    )
    parser.add_argument("--limit", metavar="N", type=int, help="only the first N conversations")
    parser.add_argument("--ablate", action="store_true", help="also switch off each signal in turn")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the stores here for reuse")
    return parser.parse()


def search_settings(args: Namespace) -> dict[str, Any]:
    """The user's search settings, for a store of the eval's own."""
    search = asdict(settings_from(args).search) | {"semantic": True, "background": False}
    return {f"search.{key}": value for key, value in search.items() if value is not None}


@contextmanager
def filled_stores(
    args: Namespace, name: str, talks: Sequence[AnnotatedChat]
) -> Iterator[list[ChatStore]]:
    """A filled store for each conversation that has questions, under the user's search settings."""

    settings = search_settings(args)
    with tempfile.TemporaryDirectory() as scratch:
        made = []
        for talk in talks:
            folder = f"{name}-{sha256(ascii(talk.records).encode()).hexdigest()[:12]}"
            chat = ChatStore(talk, (args.keep or Path(scratch)) / folder, settings)
            if chat.questions:
                print(f"embedding {talk.name}: {len(talk.records)} messages", file=sys.stderr)
                chat.fill()
                made.append(chat)
        if not made:
            raise InputError(f"the {name} data holds no question with evidence")
        yield made


def report(args: Namespace, name: str, conversations: Iterable[AnnotatedChat]) -> None:
    if args.k < 1 or args.tokens < 1 or (args.limit is not None and args.limit < 1):
        raise InputError("-k, --tokens and --limit must be at least 1")
    with filled_stores(args, name, list(islice(conversations, args.limit))) as made:
        recalls = {}
        for label, measure in _rankings(args.k, args.ablate).items():
            print(f"searching: {label}", file=sys.stderr)
            recalls[label] = [value for chat in made for value in measure(chat)]
        print(f"searching: within {args.tokens:,} tokens", file=sys.stderr)
        printed = [value for chat in made for value in chat.printed_recalls(args.tokens)]
    asked = [(chat.conversation.name, q.category) for chat in made for q in chat.questions]
    data: dict[str, Any] = {
        "data_set": name,
        "k": args.k,
        "questions": len(asked),
        "recall": fmean(recalls[OURS]),
        "within_budget": {
            "tokens": args.tokens,
            "recall": fmean(printed),
            "interval": interval(printed),
        },
        "rankings": {label: _row(values, recalls[OURS]) for label, values in recalls.items()},
        "by_conversation": _grouped([talk for talk, _ in asked], recalls[OURS]),
        "by_category": _grouped([category for _, category in asked], recalls[OURS]),
    }
    emit(args, data, _text(data))


def _rankings(k: int, ablate: bool) -> dict[str, Callable[[ChatStore], list[float]]]:

    def ours(changes: dict[str, Any]) -> Callable[[ChatStore], list[float]]:
        return lambda chat: chat.recalls(k, changes)

    rankings = {
        "BM25": ours({"search.weights": only("keywords")} | {"search.semantic": False}),
        "Vectors alone": ours({"search.weights": only("meaning")}),
        "Weighted RRF": ours({"search.fusion": "rrf"}),
        "LanceDB vectors": lambda chat: chat.peer_recalls(k, hybrid=False),
        "LanceDB hybrid": lambda chat: chat.peer_recalls(k, hybrid=True),
        f"{OURS}, no embedder": ours({"search.semantic": False}),
        OURS: ours({}),
    }
    without = {f"without {name}": ours({"search.weights": {name: 0}}) for name in SIGNALS}
    return rankings | (without if ablate else {})


def _row(values: list[float], ours: list[float]) -> dict[str, Any]:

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
    within = data["within_budget"]
    lines.append(
        "\nEvidence within {tokens:,} printed tokens: {recall:.3f}".format(**within)
        + " ({:.3f} to {:.3f})".format(*within["interval"])
    )
    for key in ("by_conversation", "by_category"):
        parts = ", ".join(f"{name} {value:.3f}" for name, value in data[key].items())
        lines.append(f"\nOurs {key.replace('_', ' ')}: {parts}")
    return "\n".join(lines)
