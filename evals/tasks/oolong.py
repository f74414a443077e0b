"""OOLONG's published files, and the labelled texts from which we generate questions like them.

The sets are oolongbench/oolong-synth and oolong-real (Bertsch et al.), and mit-oasys/oolong-pairs
(Zhang, Kraska and Khattab).
"""

import ast
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from itertools import chain, groupby
from pathlib import Path

from rlm_memory.errors import InputError
from rlm_memory.evals.tasks import scoring
from rlm_memory.evals.tasks.rows import TABLES, InputRow, opened, read_rows
from rlm_memory.evals.tasks.task import Case, EvalItem, TextContext, nearest_power

_WINDOW = ("context_window_id", "context_window_text", "context_len", "dataset")
_COLUMNS = (*_WINDOW, "id", "question", "answer", "answer_type", "task_group", "question_type")
TEXT_COLUMNS = ("text", "sentence", "question", "content", "instance")
LABEL_COLUMNS = ("label_text", "label", "coarse_label", "category", "class")
_MOST_LABELS = 200


def is_published(path: Path) -> bool:
    """Whether `path` holds OOLONG's own rows, and not labelled texts."""
    if not path.is_dir() and path.suffix.lower() not in (".json", ".jsonl", ".parquet"):
        return False
    return "context_window_text" in next(read_rows(path, _COLUMNS, only=True), {})


def cases(path: Path, dataset: str | None, lengths: Collection[int] | None) -> Iterator[Case]:
    wanted = {nearest_power(length) for length in lengths or ()}
    rows = read_rows(path, _COLUMNS, only=True)
    for name, group in groupby((r for r in rows if dataset in (None, r.get("dataset"))), _window):
        first = next(group)
        context = _context(first)
        if not wanted or nearest_power(context.tokens) in wanted:
            yield Case(name, context, [_item(row) for row in chain([first], group)])


def pair_cases(path: Path, contexts: Path, length: int | None) -> Iterator[Case]:
    """The questions are about OOLONG-synth's first `trec_coarse` window of the file's length."""
    named = re.search(r"\d{4,}$", path.stem)
    if not (length := length or (int(named[0]) if named else None)):
        raise InputError(f"the name of {path} does not end in its length: give it with --lengths")
    for row in read_rows(contexts, _WINDOW, only=True):
        if row.get("dataset") == "trec_coarse" and _context(row).tokens == nearest_power(length):
            items = [_pair_item(each, length) for each in read_rows(path, ("question", "answer"))]
            yield Case(_window(row), _context(row), items)
            return
    raise InputError(f"{contexts} has no trec_coarse window of {length:,} tokens")


def _window(row: InputRow) -> str:
    return f"{row.get('dataset', 'real')}-{row.get('context_len')}-{row.need('context_window_id')}"


def _context(row: InputRow) -> TextContext:
    with row.shaped_as("OOLONG"):
        return TextContext(
            row.text("context_window_text"), int(row.get("context_len") or 0) or None
        )


def _item(row: InputRow) -> EvalItem:
    name, question, answer = row.text("id"), row.text("question"), row.need("answer")
    category = str(row.first("task_group", "question_type") or "")
    if "answer_type" not in row:
        form = r"Put your final answer in \boxed{}."
        return EvalItem(name, question, str(answer), scoring.oolong_real, form, category)
    gold: int | date | str
    with row.shaped_as("OOLONG"):
        if day := re.match(r"\[datetime\.date\((\d+), (\d+), (\d+)\)", str(answer)):
            gold = date(*map(int, day.groups()))
        else:
            first = (answer if isinstance(answer, list) else ast.literal_eval(answer))[0]
            gold = int(first) if row["answer_type"] == "ANSWER_TYPE.NUMERIC" else str(first)
    return EvalItem(name, question, gold, scoring.oolong, category=category)


def _pair_item(row: InputRow, length: int) -> EvalItem:
    answer = row.need("answer")
    if not isinstance(answer, list) or not all(scoring.pairs_in(str(each)) for each in answer):
        raise row.fault("'answer' must be a list of pairs, such as \"(12, 34)\"")
    gold = scoring.pairs_in(str(answer))
    return EvalItem(f"{length}-{row.text('id')}", row.text("question"), gold, scoring.pairs)


def load_labelled(
    path: Path, names: Sequence[str] = (), text: str | None = None, label: str | None = None
) -> dict[str, list[str]]:
    """Distinct texts by label. `names` replaces the labels 0, 1, 2 and so on.

    A text with two labels has no right answer, so it is left out.
    """
    labels_of: dict[str, set[str]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for place, raw_label, raw_text in _entries(path, text, label):
        name = _label(place, raw_label, names)
        labels_of[" ".join(raw_text.split())].add(spellings.setdefault(name.casefold(), name))
    texts: dict[str, list[str]] = defaultdict(list)
    for each, labels in labels_of.items():
        if len(labels) == 1:
            texts[labels.pop()].append(each)
    if not 2 <= len(texts) <= _MOST_LABELS:
        raise InputError(
            f"{path} has {len(texts):,} different labels, and needs 2 to {_MOST_LABELS}. It should "
            "hold lines of `LABEL text`, or be a table with `text` and `label` columns"
        )
    return dict(texts)


def _entries(path: Path, text: str | None, label: str | None) -> Iterator[tuple[str, str, str]]:
    if path.is_dir() or path.suffix.lower() in TABLES:
        texts = ("_".join(text.lower().split()),) if text else TEXT_COLUMNS
        labels = ("_".join(label.lower().split()),) if label else LABEL_COLUMNS
        for row in read_rows(path, (*texts, *labels)):
            yield row.place, row.text(*labels), row.text(*texts)
        return
    with opened(path) as lines:
        for number, raw in enumerate(lines, 1):
            line = raw.strip(" \t\n\ufeff\x1a")
            parts = line.split("\t" if "\t" in line else None, 1)
            if len(parts) == 1 and line:
                raise InputError(f"{path}, line {number}: expected `LABEL text`, not {line!r:.60}")
            if parts:
                yield f"{path}, line {number}", parts[0].removeprefix("__label__"), parts[1]


def _label(place: str, raw: str, names: Sequence[str]) -> str:
    raw = re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", raw).strip(" ."))
    if names:
        if not (raw.isdecimal() and len(raw) < 9 and int(raw) < len(names)):
            raise InputError(
                f"{place}: the label is {raw!r:.40}, but --label-names names 0 to {len(names) - 1}"
            )
        raw = names[int(raw)]
    # OOLONG's scoring cuts a reply at its last colon and drops these other marks.
    return " ".join(re.sub(r"[:*\[\]]", " ", raw).split()) or raw
