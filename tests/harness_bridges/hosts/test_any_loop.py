"""The loop in docs/hosts/any-loop.md, as it stands there, through the real litellm."""

import re
from functools import partial
from pathlib import Path

import pytest

from rlm_memory.subcalls.backends.hosted import load_litellm

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[3] / "docs" / "hosts" / "any-loop.md"


def test_the_documented_loop_finds_in_one_session_what_was_said_in_another(
    model, store, monkeypatch
):
    litellm = load_litellm()
    monkeypatch.setattr(litellm, "completion", partial(litellm.completion, api_base=model.url))
    program = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], program)
    chat = partial(program["chat"], model="openai/scripted")
    chat("The staging database listens on port 6543.", "one")
    assert "6543" in chat("RUN<<grep('listens on port [0-9]').content.tolist()>>", "two")
    assert "<recalled-memory>" in model.last_sent()
    assert store.count(type=["episode", "tool_result"]) == 4
