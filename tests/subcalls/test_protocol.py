import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.subcalls.loop.replies import ParsedReply, parse_reply


@pytest.mark.parametrize(
    ("reply", "parsed"),
    [
        ("```repl\nx = 1\n```", ParsedReply(("x = 1",))),
        ("Look:\r\n```Python\r\nx = 1\r\n```\r\nthen\n```py\ny\n```", ParsedReply(("x = 1", "y"))),
        ("1. Run\n   ```repl\n   if x:\n       y\n   ```", ParsedReply(("if x:\n    y",))),
        ("```repl\nprint(1)```", ParsedReply(("print(1)",))),
        ("```\nprint(1)\n```", ParsedReply(("print(1)",))),
        (
            "```repl\nx = '''\n```sh\nls\n```\n'''\n```",
            ParsedReply(("x = '''\n```sh\nls\n```\n'''",)),
        ),
        ("```repl\nFINAL(x)\n```", ParsedReply(("FINAL(x)",))),
        ("FINAL(f(a, b))", ParsedReply(final="f(a, b)")),
        ("Done.\n**FINAL(tea)**", ParsedReply(final="tea")),
        ("So the answer is FINAL(42).", ParsedReply(final="42")),
        ("FINAL(tea)\nAsk me more (if you like)", ParsedReply(final="tea")),
        ("FINAL(1) tea\n2) coffee)", ParsedReply(final="1) tea\n2) coffee")),
        ("FINAL(sad :( indeed)", ParsedReply(final="sad :( indeed")),
        ('FINAL("tea")', ParsedReply(final="tea")),
        ('FINAL("a" or "b")', ParsedReply(final='"a" or "b"')),
        ("FINAL(Use:\n```python\nf()\n```\n)", ParsedReply(final="Use:\n```python\nf()\n```")),
        ("FINAL_VAR('report')", ParsedReply(variable="report")),
        ("```repl\nx = 1\n```\nFINAL_VAR(x)", ParsedReply(("x = 1",), variable="x")),
        ("<think>FINAL(no)\n</think>FINAL(yes)", ParsedReply(final="yes")),
    ],
)
def test_a_reply_is_read_as_it_was_meant(reply, parsed):
    assert parse_reply(reply) == parsed


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I will call FINAL(answer) once I know.",
        "FINAL()",
        "FINAL(half an ans",
        "```repl\nx = (",
        "```text\nFINAL(1)\n```",
    ],
)
def test_a_reply_with_nothing_to_act_on_has_a_fault(reply):
    assert parse_reply(reply).fault


def test_a_cut_off_reply_never_finishes():
    assert "cut off" in parse_reply("FINAL(tea (green)", cut_off=True).fault


@given(st.lists(st.sampled_from(["```", "repl", "\n", "FINAL(", ")", "x", "'''", " ", "\0", "("])))
def test_any_reply_gives_either_something_to_do_or_a_fault(pieces):
    parsed = parse_reply("".join(pieces))
    assert bool(parsed.fault) != bool(parsed.cells or parsed.final or parsed.variable)
