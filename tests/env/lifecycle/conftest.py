import contextlib
from datetime import UTC, datetime, timedelta

import pytest

from rlm_memory.budget import Usage
from rlm_memory.errors import ModelError
from rlm_memory.memory_store import MemoryStore
from rlm_memory.settings import load_settings

_MARKS = {
    "extract": "<turns>",
    "judge": "<pairs>",
    "check": "<summary>",
    "summarise": "take their place",
    "score": "Score how much",
    "patterns": "five patterns",
}


class Clock:
    def __init__(self):
        self.now = datetime(2026, 3, 4, 9, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **delta):
        self.now += timedelta(**delta)


class Model:
    """Answers each kind of prompt from `replies`: a text, or a function of the prompt."""

    usage = Usage()

    def __init__(self):
        self.asked = {kind: [] for kind in _MARKS}
        self.replies = {"judge": "\n".join(f"{n}: compatible" for n in range(1, 30))}

    def complete(self, messages, accept=None):
        prompt = messages[-1]["content"]
        kind = next(kind for kind, mark in _MARKS.items() if mark in prompt)
        self.asked[kind].append(prompt)
        reply = self.replies.get(kind, "NONE")
        reply = reply(prompt) if callable(reply) else reply
        if accept and not accept(reply):
            raise ModelError("the reply was not in the form asked for")
        return reply


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def living(home, clock):
    """`living(model, **lifecycle_settings)` opens a store on the test's clock."""
    with contextlib.ExitStack() as stack:

        def open_store(model=None, *, user="ada", semantic=False, **lifecycle):
            overrides = {"lifecycle": lifecycle, "search.semantic": semantic}
            settings = load_settings(home, overrides, user=user)
            store = stack.enter_context(MemoryStore(settings=settings, clock=clock))
            store.completer = lambda: model
            return store

        yield open_store


@pytest.fixture
def store(living):
    return living()
