import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.subcalls.loop.replies import ParsedReply, parse_reply
from rlm_memory.subcalls.thinking import without_thinking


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


CALL = '{"name": "python", "arguments": {"code": "f(1)"}}'


@pytest.mark.parametrize(
    "reply",
    [
        "~~~py\nf(1)\n~~~",
        "```python title='a.py'\nf(1)\n```<|im_end|>",
        "```{python}\nf(1)\n```Now I wait.",
        "```tool_code\nf(1)\n```",
        "```repl f(1)```",
        "Here: ```repl\nf(1)",
        "<repl>f(1)</repl>",
        "```python\n>>> f(1)\n0\n>>> FINAL(0)\n```",
        'Action: repl\nAction Input: {"code": "f(1)"}',
        "<scratchpad>\n```repl\nFINAL(0)\n```\n</scratchpad>\n```repl\nf(1)\n```",
        "Well. <think>\n```repl\nFINAL(0)\n```</think>\n```repl\nf(1)\n```",
        "Thought: look.\n<code>\n```python\nf(1)\n```\n</code>",
        "<execute_ipython>\nf(1)\n</execute_ipython>",
        CALL,
        f"```json\n{CALL}\n```",
        f"<tool_call>\n{CALL}",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]repl[ARGS]{"code": "f(1)"}',
        '<tool_call>{"name": "run", "arguments": "{\\"code\\": \\"f(1)\\"}"}</tool_call>',
        "<tool_call>\n<function=repl>\n<parameter=code>\nf(1)\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="repl"><parameter name="code">f(1)</parameter>\n</invoke>',
        "<tool_call>repl\n<arg_key>code</arg_key>\n<arg_value>f(1)</arg_value>\n</tool_call>",
        '<function=repl>{"code": "f(1)"}</function>',
        "<|python_tag|>f(1)<|eom_id|>",
        "<|channel|>commentary to=python code<|message|>f(1)<|call|>",
        "<thinking>\n```repl\nFINAL(0)\n```\n</thinking>\n```repl\nf(1)\n```",
        "Try ```repl\nFINAL(0)\n``` or not.</think>```repl\nf(1)\n```",
        "[THINK]FINAL(0)[/THINK]\n```repl\nf(1)\n```\n<think>\n```repl\nFINAL(0)\n```",
    ],
)
def test_code_is_found_however_it_is_wrapped_and_the_history_shows_a_plain_fence(reply):
    parsed = parse_reply(reply)
    assert parsed == ParsedReply(("f(1)",))
    assert "```repl\nf(1)\n```" in parsed.text
    assert "FINAL" not in parsed.text


@pytest.mark.parametrize(
    "invented",
    [
        "Output:\n13",
        "**Execution result**\nOslo",
        "Observation: Oslo",
        "<output>\nOslo\n</output>",
        "<tool_response>Oslo</tool_response>",
        "```\n13\n```",
        "```text\nOslo\n```",
        "```python\n# Output: 13\n```",
        "13",
        "['a', 'b']",
        "This prints 13, so:",
        "The output shows that she moved.",
        "User: Oslo",
        "输出\uff1a13",
    ],
)
@pytest.mark.parametrize("then", ["```repl\nn = 13\n```\nFINAL_VAR(n)", "FINAL(13)"])
def test_nothing_after_invented_output_runs_counts_or_is_remembered(invented, then):
    parsed = parse_reply(f"Look.\n```repl\nprint(n)\n```\n{invented}\n{then}")
    assert parsed == ParsedReply(("print(n)",))
    assert parsed.text == "Look.\n```repl\nprint(n)\n```"


@pytest.mark.parametrize(
    "between", ["", "Then count them:", "2. Now the result of each row.", "---"]
)
def test_talk_between_fences_is_not_taken_for_output(between):
    assert parse_reply(f"```repl\na()\n```\n{between}\n```repl\nb()\n```").cells == ("a()", "b()")


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("<think>hm</think>\nOslo", "Oslo"),
        ("hm, so\n</think>\n\nOslo", "Oslo"),
        ("<|channel|>analysis<|message|>hm<|end|><|channel|>final<|message|>Oslo", "Oslo"),
        ("<think>and never done", ""),
        ("It strips `</think>` from replies.", None),
        ("It turns <think>a</think> into nothing.", None),
        ('1: "a </think> b"\n2: "c"', None),
        ("```python\ntext.split('</think>')\n```\n", None),
    ],
)
def test_thinking_is_removed_and_talk_about_it_is_not(reply, kept):
    assert without_thinking(reply) == (reply if kept is None else kept)


def test_tags_that_the_prompt_asked_for_stay():
    reply = "<reasoning>a</reasoning>\nb"
    assert without_thinking(reply, prompt="Explain within <reasoning> tags") == reply


@given(
    st.lists(
        st.sampled_from(
            [*'{}[]\n"', "<tool_call>", "<code>", "</code>", "~~~", "```", "json", CALL, "</think>"]
        )
    )
)
def test_no_mixture_of_wrappers_breaks_the_reader(pieces):
    parsed = parse_reply("".join(pieces))
    assert bool(parsed.fault) != bool(parsed.cells)
