"""The user's own questions. docs/evals.md describes the fields."""

from collections.abc import Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from rlm_memory.clock import to_utc
from rlm_memory.errors import InputError, suggest
from rlm_memory.evals.tasks import documents, scoring
from rlm_memory.evals.tasks.rows import (
    InputRow,
    fingerprint,
    opened,
    read_folder,
    read_rows,
    well_formed,
)
from rlm_memory.evals.tasks.task import (
    Case,
    ChatContext,
    DocumentsContext,
    EvalItem,
    Record,
    Rule,
    TaskContext,
    TextContext,
)

METRICS: dict[str, Rule] = {
    "contains": scoring.contains,
    "exact": scoring.exact,
    "f1": scoring.word_f1,
    "number": scoring.number,
    "choice": scoring.choice,
}
_QUESTION, _ANSWER = ("question", "query", "input"), ("answer", "answers", "target", "expected")
_BRIEF = "Give just the answer."
_FORMS = {"number": "End your answer with the number.", "choice": documents.CHOICE_FORMAT}


def cases(path: Path, shared: Path | None, metric: str) -> Iterator[Case]:
    """Neighbouring questions on the same context make one case."""
    rows = enumerate(read_rows(path, (*_QUESTION, *_ANSWER)), 1)
    for source, group in groupby(rows, lambda numbered: _source(numbered[1], path, shared)):
        first = next(group)
        items = [_item(row, number, metric) for number, row in chain([first], group)]
        name = str(source) if isinstance(source, Path) else items[0].id
        yield Case(name, _context(first[1], source, path), items)


def fingerprints(path: Path, shared: Path | None) -> list[str]:
    """Of the questions and of each file that they name."""
    own = fingerprint(path)
    sources = (_source(row, path, shared) for row in read_rows(path, (*_QUESTION, *_ANSWER)))
    return [own, *map(fingerprint, dict.fromkeys(s for s in sources if isinstance(s, Path)))]


def _source(row: InputRow, path: Path, shared: Path | None) -> Any:
    row.need(*_QUESTION)
    if row.first("context_file") is None:
        return row.first("context") or shared or row.need("context", "context_file")
    file = (path if path.is_dir() else path.parent) / row.text("context_file")
    if not file.exists():
        raise row.fault(f"its context_file {file} does not exist")
    return file


def _context(row: InputRow, source: Any, questions: Path) -> TaskContext:
    if isinstance(source, Path):
        if source.is_dir():
            # The questions' own file may lie among the documents, and it holds the answers.
            own, texts = questions.resolve(), read_folder(source).items()
            return DocumentsContext({n: text for n, text in texts if (source / n).resolve() != own})
        with opened(source) as stream:
            return TextContext(stream.read())
    if isinstance(source, str):
        return TextContext(well_formed(source))
    if isinstance(source, list) and all(isinstance(each, str) for each in source):
        return DocumentsContext({str(at): well_formed(text) for at, text in enumerate(source, 1)})
    if isinstance(source, list) and all(_is_message(each) for each in source):
        return ChatContext([_turn(row, seq, each) for seq, each in enumerate(source)])
    raise row.fault("'context' must be text, a list of texts, or a list of messages with 'content'")


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("content"), str)


def _turn(row: InputRow, seq: int, message: dict[str, Any]) -> Record:
    turn = {
        "content": well_formed(message["content"]),
        "type": "episode",
        "speaker": str(message.get("speaker") or message.get("role") or "user"),
        "session_id": str(message.get("session_id") or "session"),
        "seq": seq,
    }
    try:
        when = message.get("created_at")
        return turn | ({"created_at": to_utc(when, "created_at")} if when else {})
    except InputError as error:
        raise row.fault(f"message {seq + 1}: {error}") from None


def _item(row: InputRow, number: int, default: str) -> EvalItem:
    metric, name = str(row.first("metric") or default).strip().lower(), row.first("id")
    if metric not in METRICS:
        raise row.fault(f"unknown metric {metric!r:.40}. {suggest(metric, METRICS)}")
    return EvalItem(
        str(number if name is None else name),
        row.text(*_QUESTION),
        _gold(row, metric),
        METRICS[metric],
        _FORMS.get(metric, _BRIEF),
        str(row.first("category") or ""),
    )


def _gold(row: InputRow, metric: str) -> Any:
    gold = row.need(*_ANSWER)
    if metric == "number":
        try:
            return float(gold)
        except (TypeError, ValueError, OverflowError):
            raise row.fault(f"the answer must be a plain number, not {gold!r:.40}") from None
    if metric == "choice":
        letter = str(gold).strip(" ()").upper()
        if not (len(letter) == 1 and "A" <= letter <= "Z"):
            raise row.fault(f"the answer must be one letter, not {gold!r:.40}")
        return letter
    answers = gold if isinstance(gold, list) else [gold]
    if not answers or not all(isinstance(a, str | int | float) and str(a).strip() for a in answers):
        raise row.fault(f"the answer must be text, a number or a list of those, not {gold!r:.60}")
    return [well_formed(str(each)) for each in answers]
