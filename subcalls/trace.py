"""A run as a stream of events, the tree that they build, and that tree as text."""

import itertools
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rlm_memory.budget import Usage
from rlm_memory.text import clip, shorten

Kind = Literal["ask", "child", "turn", "cell", "batch", "call", "function"]
Phase = Literal["start", "end"]

_SHOWN_CALLS = 3
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Event:
    """A step starts or ends, `at` seconds into the run. `spent` is the whole run's usage so far."""

    phase: Phase
    kind: str
    id: int
    parent: int | None
    depth: int
    at: float
    data: dict[str, Any]
    spent: Usage = field(default_factory=Usage)

    def __str__(self) -> str:
        """One line for a progress message."""
        verb = "started" if self.phase == "start" else "finished"
        return f"{self.data.get('name', self.kind)} {verb} at depth {self.depth} ({self.spent})"


@dataclass
class Step:
    """A node of the tree. `data` merges its two events'; docs/ask.md lists each kind's keys."""

    kind: str
    id: int
    depth: int
    started: float
    data: dict[str, Any]
    seconds: float | None = None
    """None if the step never ended."""
    children: list["Step"] = field(default_factory=list, repr=False)

    @property
    def usage(self) -> Usage:
        """Of this step and all beneath it."""
        bills = (Usage(**step.data["bill"]) for step in self.walk() if "bill" in step.data)
        return sum(bills, Usage())

    def walk(self) -> Iterator["Step"]:
        yield self
        for child in list(self.children):
            yield from child.walk()


class Tree:
    """A listener that builds the steps."""

    def __init__(self) -> None:
        self.roots: list[Step] = []
        self._steps: dict[int | None, Step] = {}

    def __call__(self, event: Event) -> None:
        if event.phase == "start":
            step = Step(event.kind, event.id, event.depth, event.at, dict(event.data))
            parent = self._steps.get(event.parent)
            (parent.children if parent else self.roots).append(step)
            self._steps[event.id] = step
        elif ended := self._steps.get(event.id):
            ended.data = ended.data | event.data
            ended.seconds = round(event.at - ended.started, 3)


Listener = Callable[[Event], object]


class Trace:
    """Numbers the steps and hands their events to the listeners, one event at a time."""

    def __init__(self, spent: Callable[[], Usage], listeners: Sequence[Listener] = ()) -> None:
        self._spent = spent
        self._listeners = listeners
        self._numbers = itertools.count(1)
        self._started = time.monotonic()
        self._lock = threading.RLock()

    def start(self, kind: Kind, parent: "Span | None", depth: int, **data: Any) -> "Span":
        span = Span(self, kind, next(self._numbers), parent.id if parent else None, depth)
        self.send("start", span, data)
        return span

    def send(self, phase: Phase, span: "Span", data: dict[str, Any]) -> None:
        if not self._listeners:
            return
        with self._lock:
            at = round(time.monotonic() - self._started, 3)
            event = Event(
                phase, span.kind, span.id, span.parent, span.depth, at, data, self._spent()
            )
            for listener in self._listeners:
                try:
                    listener(event)
                except Exception:  # noqa: BLE001 - a broken display must not lose a paid run.
                    _log.exception("an event listener failed")


@dataclass
class Span:
    """A step in progress. What is put in `result` goes out with its end."""

    trace: Trace
    kind: Kind
    id: int
    parent: int | None
    depth: int
    result: dict[str, Any] = field(default_factory=dict)

    def __enter__(self) -> "Span":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.result.setdefault("error", str(error) or type(error).__name__)
        self.trace.send("end", self, self.result)


def label(step: Step, unfinished: str = "unfinished") -> str:
    """One line: what the step is, and what it spent."""
    data = step.data
    about = {
        "ask": f"ask: {_gist(data.get('question'))}",
        "child": f"child: {_gist(data.get('question'))}",
        "turn": f"turn: {data.get('model')}",
        "cell": f"cell: {_gist(data.get('code'))}",
        "batch": f"{data.get('name')} of {data.get('items')}",
        "function": f"function: {data.get('name')}",
        "call": f"call: {_gist(data.get('prompt'), 40)} → {_gist(data.get('reply'), 30)}",
    }.get(step.kind, step.kind)
    usage = step.usage
    facts = [str(usage)] if usage.calls or (usage.cache_hits and not data.get("cached")) else []
    facts += ["cached"] * bool(data.get("cached"))
    facts += [f"{data['failed']} failed"] if data.get("failed") else []
    facts += [str(data[k]) for k in ("status", "stop_reason") if data.get(k) not in (None, "ok")]
    facts += [f"failed: {_gist(data['error'])}"] if data.get("error") else []
    facts.append(unfinished if step.seconds is None else f"{step.seconds:.1f} s")
    return f"{about}  ({', '.join(facts)})"


def outline(step: Step, *, full: bool = False, unfinished: str = "unfinished") -> Iterator[str]:
    """`full` adds all code, output, prompts and replies, and lists every call of a batch."""
    yield label(step, unfinished)
    children = list(step.children)
    for line in _details(step) if full else ():
        yield ("│   " if children else "    ") + line
    calls = [child for child in children if child.kind == "call"]
    hidden = set() if full else {call.id for call in calls[_SHOWN_CALLS:]}
    shown = (child for child in children if child.id not in hidden)
    blocks = [list(outline(child, full=full, unfinished=unfinished)) for child in shown]
    blocks += [[f"and {len(hidden)} more calls"]] if hidden else []
    for number, (first, *rest) in enumerate(blocks, 1):
        last = number == len(blocks)
        yield ("└─ " if last else "├─ ") + first
        yield from (("   " if last else "│  ") + line for line in rest)


def _details(step: Step) -> Iterator[str]:
    shown = {"turn": ["reply"], "cell": ["output"], "call": ["prompt", "reply"], "child": ["value"]}
    for name in [*shown.get(step.kind, []), "error"]:
        if value := step.data.get(name):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{name}:"
            yield from (f"  {line}" for line in clip(text, 20_000).splitlines())


def _gist(text: object, width: int = 72) -> str:
    return shorten(str(text or ""), width)
