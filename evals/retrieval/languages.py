"""`eval languages`: how well the configured embedder serves each of six languages."""

import tempfile
import tomllib
from pathlib import Path
from statistics import fmean

from rlm_memory import MemoryStore
from rlm_memory.errors import EmbedderError
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.figures import markdown
from rlm_memory.evals.retrieval.commands import search_settings
from rlm_memory.harness_bridges.cli.output import emit

_DATA = Path(__file__).parent.parent / "data" / "languages.toml"


def languages(parser: EvalParser) -> None:
    """The share of model-written questions whose note comes first, in six languages.

    Each language's notes are asked about in that language, and in English. To compare embedders,
    run it once with each: --set search.embedder=NAME
    """
    args = parser.parse()
    settings = search_settings(args)
    sets = tomllib.loads(_DATA.read_text(encoding="utf-8"))
    scores = {}
    for language, each in sets.items():
        with tempfile.TemporaryDirectory() as home, MemoryStore(home, settings=settings) as store:
            ids = [note.id for note in store.add_many({"content": n} for n in each["notes"])]
            if problem := store.sync().problem:
                raise EmbedderError(problem)
            scores[language] = {
                "same_language": _first(store, each["questions"], ids),
                "in_english": _first(store, sets["English"]["questions"], ids),
            }
    rows = [[name, *(f"{share:.2f}" for share in row.values())] for name, row in scores.items()]
    emit(args, scores, markdown(["Notes in", "Asked in the same", "Asked in English"], rows))


def _first(store: MemoryStore, questions: list[str], ids: list[str]) -> float:
    found = ([hit.id for hit in store.search(each, 1, touch=False)] for each in questions)
    return fmean(hits == [wanted] for hits, wanted in zip(found, ids, strict=True))
