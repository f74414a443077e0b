"""An answer, with the tree of cells and sub-calls that led to it."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rlm_memory.budget import Usage
from rlm_memory.display.markup import Html, Part, tag, view
from rlm_memory.display.memories import memory_item
from rlm_memory.memory import Memory
from rlm_memory.subcalls.trace import Step
from rlm_memory.text import clip, counted, shorten


def answer_html(root: Step, cited: Mapping[str, Memory]) -> str:
    """For a notebook, whose file should stay small."""
    return view(AnswerView(calls=10, characters=4000).parts(root, cited))


class AnswerView:
    """`calls` and `characters` bound what is shown of each batch and of each text.

    `unfinished` is the word for a step that has not ended.
    """

    def __init__(
        self, *, calls: int, characters: int, unfolded: bool = False, unfinished: str = "unfinished"
    ) -> None:
        self._calls = calls
        self._characters = characters
        self._unfinished = unfinished
        self._open = "" if unfolded else None

    def parts(self, root: Step, cited: Mapping[str, Memory]) -> Iterator[Part]:
        data = root.data
        reason = str(data.get("stop_reason") or "unfinished")
        yield tag("div.head.text", tag("b", clip(as_text(data.get("question")), 2000)))
        value = clip(as_text(data.get("value")), self._characters)
        yield tag("div.answer.text", value or tag("span.dim", "No answer."))
        facts = [*_spent(root, self._unfinished), as_text(data.get("model"))]
        chip = tag("span.chip.good" if reason == "answered" else "span.chip.bad", reason)
        yield tag("div.facts.head", chip, tag("span.dim", " · ".join(facts)))
        yield self._block("error", data.get("error"))
        yield self.steps(root)
        yield _citations(data, cited)

    def steps(self, parent: Step) -> Iterator[Part]:
        numbers = {"turn": 0, "cell": 0, "call": 0}
        for step in parent.children:
            numbers[step.kind] = number = numbers.get(step.kind, 0) + 1
            # A failed call is shown even past the limit on calls.
            if (
                step.kind not in ("call", "child")
                or number <= self._calls
                or step.data.get("error")
            ):
                yield self._step(step, number)
            else:
                numbers["hidden"] = numbers.get("hidden", 0) + 1
        if hidden := numbers.get("hidden"):
            yield tag("div.dim", f"and {hidden:,} more, which the trajectory holds")

    def _step(self, step: Step, number: int) -> Html:
        data = step.data
        title, about = _title(step, number)
        faults = [
            data.get("status") not in (None, "ok") and data["status"],
            data.get("stop_reason") not in (None, "answered") and data["stop_reason"],
            data.get("failed") and f"{data['failed']} failed",
            data.get("error") and "failed",
        ]
        summary = tag(
            "summary",
            tag("span.spent.dim", " · ".join(_spent(step, self._unfinished))),
            tag("span.dim" if step.kind == "turn" else "b", title),
            " ",
            tag("span.dim" if step.kind == "turn" else "span.mono", shorten(about, 64)),
            ([" ", tag("span.chip.bad", str(fault))] for fault in faults if fault),
        )
        before = {"cell": ["code"], "batch": ["instruction"], "child": ["question"]}
        after = {"cell": ["output"], "child": ["value"], "batch": []}
        inside = [
            (self._block(name, data.get(name)) for name in before.get(step.kind, ["prompt"])),
            self.steps(step),
            (
                self._block(name, data.get(name))
                for name in [*after.get(step.kind, ["reply"]), "error"]
            ),
        ]
        unfolded = self._open if step.kind == "cell" and not step.depth else None
        return tag("details", summary, tag("div.inside", inside), open=unfolded, data_step=step.id)

    def _block(self, name: str, value: Any) -> Part:
        if not (text := clip(as_text(value), self._characters)):
            return None
        if name in ("code", "output"):
            return tag(f"div.block.text.{name}", text)
        return [tag("div.facts.dim", name), tag("div.block.text", text)]


def as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    compact = json.dumps(value, ensure_ascii=False, default=str)
    return (
        compact
        if len(compact) < 120
        else json.dumps(value, ensure_ascii=False, default=str, indent=1)
    )


def _title(step: Step, number: int) -> tuple[str, str]:
    data = step.data
    if step.kind == "batch":
        return f"{data.get('name')} of {data.get('items')}", as_text(data.get("instruction"))
    if step.kind == "cell":
        first, more, _ = as_text(data.get("code")).strip().partition("\n")
        return f"cell {number}", first + " …" * bool(more)
    about = {"turn": "model", "child": "question"}.get(step.kind, "prompt")
    return f"{step.kind} {number}", as_text(data.get(about))


def _spent(step: Step, unfinished: str) -> list[str]:
    usage: Usage = step.usage
    guess = "~" * usage.estimated
    facts = [counted(usage.calls, "call")] if usage.calls and step.children else []
    facts += [guess + counted(usage.tokens, "token")] if usage.tokens else []
    facts += [f"{guess}${usage.cost:.4f}"] if usage.cost else []
    facts += [f"{usage.cache_hits:,} cached"] if usage.cache_hits else []
    return [*facts, unfinished if step.seconds is None else f"{step.seconds:.2f} s"]


def _citations(data: Mapping[str, Any], cited: Mapping[str, Memory]) -> Iterator[Part]:
    if ids := [str(id) for id in data.get("citations") or ()]:
        items = (memory_item(cited[id]) for id in ids if id in cited)
        bare = ([tag("span.id", id), " "] for id in ids[:1000] if id not in cited)
        title = tag("summary", tag("b", counted(len(ids), "citation")))
        yield tag("details", title, tag("div.inside", items, tag("div", bare)))
    if rejected := data.get("rejected_citations"):
        named = (tag("span.id", str(id)) for id in rejected)
        yield tag("div.facts", tag("span.chip.bad", "cited, but no such memory"), named)
