"""The published sets of questions about conversations: LoCoMo, BEAM and LongMemEval."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.evals.tasks import scoring
from rlm_memory.evals.tasks.rows import InputRow, expecting, opened, read_rows, text_in
from rlm_memory.evals.tasks.task import Case, ChatContext, EvalItem, Judging, Record

# The fifth category is adversarial: its questions have no answer in the conversation.
_LOCOMO_CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop"}
_MARKER = re.compile(r"\s*->->\s*\S*\s*$")
_ANSWERS = ("answer", "ideal_answer", "ideal_response", "ideal_summary", "expected_compliance")
_JUDGING: dict[str, Judging] = {
    "temporal-reasoning": "elapsed",
    "knowledge-update": "updated",
    "single-session-preference": "preference",
}


@dataclass(frozen=True)
class ChatQuestion:
    text: str
    answer: str
    category: str
    evidence: frozenset[str]
    """The `metadata["ref"]` of each message that supports the answer. It may be empty."""
    rubric: tuple[str, ...] = ()


@dataclass(frozen=True)
class AnnotatedChat:
    name: str
    records: list[dict[str, Any]]
    """One a message, ready for `add_many`."""
    questions: list[ChatQuestion]


def read_json(path: Path) -> Any:
    try:
        with opened(path) as stream:
            return json.load(stream)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None


def load_locomo(path: Path) -> list[AnnotatedChat]:
    """`data/locomo10.json` of snap-research/LoCoMo (Maharana et al., 2024)."""
    with expecting("LoCoMo", path):
        samples = list(read_json(path))
    chats = []
    for at, sample in enumerate(samples):
        with expecting("LoCoMo", f"{path}, conversation {at + 1}"):
            chats.append(_locomo_chat(sample, at))
    return chats


def _locomo_chat(sample: dict[str, Any], position: int) -> AnnotatedChat:
    talk = sample["conversation"]
    numbers = sorted(int(key[8:]) for key in talk if re.fullmatch(r"session_\d+", key))
    records = [
        _locomo_turn(turn, f"session_{number}", seq, talk[f"session_{number}_date_time"])
        for number in numbers
        for seq, turn in enumerate(talk[f"session_{number}"])
    ]
    refs = {record["metadata"]["ref"] for record in records}
    questions = [
        ChatQuestion(
            text=text_in(each, "question"),
            answer=str(each.get("answer", "")),
            category=_LOCOMO_CATEGORIES[int(each["category"])],
            evidence=frozenset(re.findall(r"D\d+:\d+", str(each.get("evidence")))) & refs,
        )
        for each in sample["qa"]
        if int(each["category"]) in _LOCOMO_CATEGORIES
    ]
    return AnnotatedChat(str(sample.get("sample_id", position)), records, questions)


def _locomo_turn(turn: dict[str, Any], session: str, seq: int, when: str) -> dict[str, Any]:
    return {
        "content": " ".join([text_in(turn, "text"), turn.get("blip_caption") or ""]).strip(),
        "type": "episode",
        "speaker": turn["speaker"],
        "session_id": session,
        "seq": seq,
        "created_at": datetime.strptime(when, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC),
        "metadata": {"ref": turn["dia_id"]},
    }


def read_beam(path: Path) -> Iterator[AnnotatedChat]:
    """A folder such as `chats/100K` of mohammadtavakoli78/BEAM (Tavakoli et al.), or one in it.

    Conversations are read one at a time, since one may have ten million tokens.
    """
    # A 10M conversation also has a chat.json for each of its plans, which are parts of its own.
    chats = list(path.glob("chat.json")) or list(path.glob("*/chat.json"))
    if not chats:
        raise InputError(f"{path} holds no chat.json, nor folders that do")
    for folder in sorted((chat.parent for chat in chats), key=lambda f: (len(f.name), f.name)):
        yield AnnotatedChat(folder.name, _beam_turns(folder), _beam_questions(folder))


def _beam_batches(parts: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each batch with a name. In the 10M set a part is `{"plan-1": batches}`, numbered afresh."""
    for part in parts:
        plans = {name: each for name, each in part.items() if name.startswith("plan-")}
        for plan, batches in (plans or {"": [part]}).items():
            for batch in batches or ():  # The hub's tables give every part all plans, mostly null.
                yield f"{plan}_batch_{batch['batch_number']}".lstrip("_"), batch


def _beam_turns(folder: Path) -> list[dict[str, Any]]:
    records, when = [], None
    with expecting("BEAM", path := folder / "chat.json"):
        for session, batch in _beam_batches(read_json(path)):
            messages = [message for turn in batch["turns"] for message in turn]
            for seq, message in enumerate(messages):
                if anchor := message.get("time_anchor"):
                    when = datetime.strptime(anchor, "%B-%d-%Y").replace(tzinfo=UTC)
                record = {
                    "content": _MARKER.sub("", text_in(message, "content")),
                    "type": "episode",
                    "speaker": message["role"],
                    "session_id": session,
                    "seq": seq,
                    "metadata": {"ref": str(message["id"])},
                }
                records.append(record | ({"created_at": when} if when else {}))
    return records


def _beam_questions(folder: Path) -> list[ChatQuestion]:
    with expecting("BEAM", path := folder / "probing_questions" / "probing_questions.json"):
        return [
            ChatQuestion(
                text=text_in(each, "question"),
                answer=next((str(each[key]) for key in _ANSWERS if key in each), ""),
                category=category,
                evidence=frozenset(map(str, _integers(each.get("source_chat_ids")))),
                rubric=tuple(each.get("rubric", ())),
            )
            for category, questions in read_json(path).items()
            for each in questions
        ]


def _integers(value: object) -> Iterator[int]:
    if isinstance(value, int):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _integers(item)


def conversation_cases(
    loaded: Iterable[AnnotatedChat], item: Callable[[str, ChatQuestion], EvalItem]
) -> Iterator[Case]:
    for each in loaded:
        items = [item(f"{each.name}-{at}", asked) for at, asked in enumerate(each.questions)]
        yield Case(each.name, ChatContext(each.records), items)


def locomo_item(id: str, asked: ChatQuestion) -> EvalItem:
    # In an open-domain answer, what follows the semicolon is only the reason for it.
    gold = asked.answer.partition(";")[0] if asked.category == "open-domain" else asked.answer
    rule = scoring.locomo_parts if asked.category == "multi-hop" else scoring.locomo
    form = "Answer in a short phrase, in the conversation's words. Write a date as 7 May 2021."
    return EvalItem(id, asked.text, gold, rule, form, asked.category)


def beam_item(id: str, asked: ChatQuestion) -> EvalItem:
    judging: Judging = "order" if asked.category == "event_ordering" else "rubric"
    rule = scoring.declines if asked.category == "abstention" else scoring.rubric_words
    form = "The user in this conversation asks this, as their next message."
    if judging == "order":
        form += " Write one item a line, and nothing else."
    return EvalItem(
        id, asked.text, asked.rubric or (asked.answer,), rule, form, asked.category, judging
    )


def longmemeval_cases(path: Path) -> Iterator[Case]:
    """`longmemeval_s.json` and its like, of xiaowu0162/LongMemEval (Wu et al., 2024)."""
    for row in read_rows(path, ("question", "answer")):
        with row.shaped_as("LongMemEval"):
            item = _longmemeval_item(row)
            case = Case(item.id, ChatContext(list(_longmemeval_turns(row))), [item])
        yield case


def _longmemeval_item(row: InputRow) -> EvalItem:
    name, kind = row.text("question_id"), row.text("question_type")
    unanswerable = name.endswith("_abs")
    return EvalItem(
        name,
        row.text("question"),
        row.text("answer"),
        scoring.declines if unanswerable else scoring.contains,
        f"The user in these conversations asks this on {row.text('question_date')}.",
        kind,
        "unanswerable" if unanswerable else _JUDGING.get(kind, "reference"),
    )


def _longmemeval_turns(row: InputRow) -> Iterator[Record]:
    """Sessions are renumbered and `has_answer` is dropped, since both give the evidence away."""
    days = map(_time, row.need("haystack_dates"))
    sessions = sorted(zip(days, row.need("haystack_sessions"), strict=True), key=lambda s: s[0])
    for number, (when, turns) in enumerate(sessions, 1):
        for seq, turn in enumerate(turns):
            yield {
                "content": text_in(turn, "content"),
                "type": "episode",
                "speaker": turn["role"],
                "session_id": f"session_{number}",
                "seq": seq,
                "created_at": when,
            }


def _time(text: str) -> datetime:
    return datetime.strptime(re.sub(r" \(\w+\)", "", text), "%Y/%m/%d %H:%M").replace(tzinfo=UTC)
