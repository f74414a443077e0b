"""`eval injection`: how relevant the memories are that a bridge adds to a prompt."""

import re
import tempfile
import tomllib
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rlm_memory import MemoryStore
from rlm_memory.evals import corpus
from rlm_memory.evals.commands import EvalParser
from rlm_memory.evals.tasks import conversations
from rlm_memory.harness_bridges.adapter import Bridge, Conversation
from rlm_memory.harness_bridges.cli.output import emit

_HEADER = (
    "| Set | Search | Injected memories that are relevant | Unrelated prompts with an injection "
    "| Related prompts given a relevant memory |\n|---|---|---|---|---|"
)
SETS = ("tuning", "second", "third", "held-out")
_ID = re.compile(r"^- \[(\S+)", re.MULTILINE)


@dataclass
class InjectionScore:
    injected: int = 0
    relevant: int = 0
    related: int = 0
    related_served: int = 0
    """Related prompts that were given at least one relevant memory."""
    unrelated: int = 0
    unrelated_served: int = 0
    mistakes: list[tuple[str, str]] = field(default_factory=list)
    """A prompt, and a memory that should not have been injected for it."""


def injection(parser: EvalParser) -> None:
    """Score what the prompt hook injects, on model-labelled prompts. No language model is involved.

    Each set is scored twice: searching by meaning, as a long-lived host does, and by keyword alone.
    """
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--locomo", metavar="PATH", type=Path, help="also score its questions")
    parser.add_argument("--keyword-only", action="store_true", help="load no embedder")
    parser.add_argument(
        "--padding", type=int, default=0, help="add generated memories, all counted as irrelevant"
    )
    parser.add_argument("--mistakes", action="store_true", help="list each irrelevant injection")
    args = parser.parse()
    rows: list[dict[str, Any]] = []
    lines, mistakes = [_HEADER], []
    for name in [*args.sets, *["locomo"] * bool(args.locomo)]:
        for search in ["keyword"] if args.keyword_only else ["meaning", "keyword"]:
            got = _scored(name, search == "meaning", args)
            rows.append({"set": name, "search": search, **asdict(got)})
            shares = (
                _share(got.relevant, got.injected),
                _share(got.unrelated_served, got.unrelated),
                _share(got.related_served, got.related),
            )
            lines.append(f"| {name} | {search} | {' | '.join(shares)} |")
            mistakes += [f"{name}, {search}: {prompt} <- {text}" for prompt, text in got.mistakes]
    emit(args, rows, "\n".join(lines + mistakes * args.mistakes))


def _scored(name: str, semantic: bool, args: Namespace) -> InjectionScore:
    settings = {"search.semantic": semantic, "lifecycle.maintain_minutes": 0}
    with tempfile.TemporaryDirectory() as home, MemoryStore(home, settings=settings) as store:
        store.add_many(corpus.records(args.padding))
        prompts = add_locomo(store, args.locomo) if name == "locomo" else add_labelled(store, name)
        store.sync()
        with Bridge(store, resident=semantic) as bridge:
            bridge.wait_until_warm()
            return score(bridge, prompts)


def _share(part: int, whole: int) -> str:
    return f"{part / max(whole, 1):.1%} ({part} of {whole})"


def add_labelled(store: MemoryStore, name: str) -> dict[str, set[str]]:
    """Stores the set's memories. Returns each prompt with the ids that are relevant to it."""
    data = _read(name)
    store.add_many(_records(data["chatter"], "chatter"))
    prompts: dict[str, set[str]] = {prompt: set() for prompt in data["unrelated"]}
    for number, topic in enumerate(data["subjects"]):
        ids = {each.id for each in store.add_many(_records(topic["memories"], f"s{number}"))}
        prompts |= dict.fromkeys(topic["prompts"], ids)
    return prompts


def add_locomo(store: MemoryStore, path: Path) -> dict[str, set[str]]:
    """The file's last conversation. Only the turns that it cites as evidence count as relevant."""
    conversation = conversations.load_locomo(path)[-1]
    ids = {each.metadata["ref"]: each.id for each in store.add_many(conversation.records)}
    asked = (question for question in conversation.questions if question.evidence)
    prompts: dict[str, set[str]] = {prompt: set() for prompt in _read("tuning")["unrelated"]}
    return prompts | {question.text: {ids[ref] for ref in question.evidence} for question in asked}


def score(bridge: Bridge, prompts: dict[str, set[str]]) -> InjectionScore:
    """Each prompt comes in a conversation of its own, in which nothing has been injected yet."""
    total = InjectionScore()
    opener = Bridge(bridge.store, max_chars=0, resident=False)
    for number, (prompt, relevant) in enumerate(prompts.items()):
        conversation = Conversation(f"{id(bridge)}-{number}")
        opener.session_start(conversation)
        found = set(_ID.findall(bridge.prompt(conversation, prompt)))
        opener.turn_end(conversation, [], rest=True)
        total.injected += len(found)
        total.relevant += len(found & relevant)
        total.related += bool(relevant)
        total.related_served += bool(found & relevant)
        total.unrelated += not relevant
        total.unrelated_served += bool(found and not relevant)
        total.mistakes += [(prompt, m.content) for m in bridge.store.recall(id=found - relevant)]
    return total


def _read(name: str) -> dict[str, Any]:
    file = Path(__file__).parent / "data" / "injection" / f"{name.replace('-', '_')}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


def _records(lines: list[str], session: str) -> Iterator[dict[str, Any]]:
    for line in lines:
        label, _, content = line.partition(": ")
        turn = label in ("user", "assistant")
        yield {
            "content": content,
            **({"role": label, "session_id": session} if turn else {"type": label}),
        }
