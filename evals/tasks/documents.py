"""The published sets of questions about documents: LongBench v2 and BrowseComp-Plus."""

import heapq
import random
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rlm_memory.evals.tasks import scoring
from rlm_memory.evals.tasks.rows import (
    TABLES,
    InputRow,
    read_folder,
    read_rows,
    text_in,
    visible_files,
)
from rlm_memory.evals.tasks.task import Case, DocumentsContext, EvalItem, TextContext

_LETTERS = ("A", "B", "C", "D")
CHOICE_FORMAT = 'End your answer with "The correct answer is (X)", where X is the letter.'
_ENCRYPTED = re.compile(r"[A-Za-z0-9+/]{40,}={0,2}")


def longbench_cases(path: Path) -> Iterator[Case]:
    """Multiple choice, from `data.json` of LongBench v2 (Bai et al., 2024)."""
    for number, row in enumerate(read_rows(path, ("question", "answer")), 1):
        name, gold = str(row.first("_id", "id") or number), row.text("answer").strip().upper()
        choices = [f"({each}) {row.text(f'choice_{each.lower()}').strip()}" for each in _LETTERS]
        if gold not in _LETTERS:
            raise row.fault(f"'answer' must be A, B, C or D, not {gold!r:.40}")
        question = "\n".join([row.text("question").strip(), *choices])
        item = EvalItem(
            name, question, gold, scoring.choice, CHOICE_FORMAT, str(row.get("domain") or "")
        )
        yield Case(name, TextContext(row.text("context")), [item])


Document = tuple[str, str]
"""Its id and its text."""


def browsecomp_cases(path: Path, corpus: Path | None, size: int, seed: int) -> Iterator[Case]:
    """From texttron/BrowseComp-Plus (Chen et al., 2025).

    A question that lists its evidence gets that, then its hard negatives, then others up to
    `size`, all shuffled. The other questions get the whole corpus.
    """
    others: list[Document] | None = None
    on_the_whole: list[EvalItem] = []
    for number, row in enumerate(read_rows(path, ("query", "question", "answer")), 1):
        item = _browsecomp_item(row, number)
        chosen = dict(chain(_listed(row, "gold_docs"), _listed(row, "evidence_docs")))
        if not chosen:
            if corpus is None:
                raise row.fault("it has no 'gold_docs' or 'evidence_docs', so --corpus is needed")
            on_the_whole.append(item)
            continue
        if others is None:
            others = _sample_of(corpus, size, seed) if corpus else []
        for name, text in chain(_listed(row, "negative_docs"), others):
            if len(chosen) < size:
                chosen.setdefault(name, text)
        shuffled = random.Random(f"{seed} {item.id}").sample(list(chosen.items()), len(chosen))
        yield Case(item.id, DocumentsContext(dict(shuffled)), [item])
    if corpus and on_the_whole:
        yield Case("corpus", DocumentsContext(dict(read_corpus(corpus))), on_the_whole)


def read_corpus(path: Path) -> Iterator[Document]:
    """Rows of `docid` and `text`, or a folder with a file for each document."""
    files = visible_files(path) if path.is_dir() else []
    if any(file.suffix.lower() not in TABLES and file.stem != "README" for file in files):
        yield from read_folder(path).items()
        return
    for number, row in enumerate(read_rows(path, ("docid", "id", "text")), 1):
        name = row.first("docid", "id")
        yield str(number if name is None else name), row.text("text", "content")


def _browsecomp_item(row: InputRow, number: int) -> EvalItem:
    question, name = row.text("query", "question"), row.first("query_id", "id")
    if _ENCRYPTED.fullmatch(question):
        raise row.fault("it is still encrypted: run BrowseComp-Plus's decrypt_dataset.py first")
    name = number if name is None else name
    form = "Give just the exact answer."
    return EvalItem(str(name), question, row.text("answer"), scoring.contains, form)


def _listed(row: InputRow, field: str) -> list[Document]:
    with row.shaped_as("BrowseComp-Plus"):
        return [(str(each["docid"]), text_in(each, "text")) for each in row.get(field) or ()]


def _sample_of(corpus: Path, size: int, seed: int) -> list[Document]:
    rng = random.Random(f"corpus {seed}")
    return heapq.nsmallest(size, read_corpus(corpus), key=lambda _: rng.random())
