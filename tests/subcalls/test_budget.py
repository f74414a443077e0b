import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory import RLM, Budget, Repl, Usage
from rlm_memory.errors import ConfigError, ModelError
from rlm_memory.evals.loopback import HttpFailure, LoopbackModel
from rlm_memory.subcalls.ledger import Ledger

PRICED = {"calls.prices": {"openai/scripted": [100, 400]}}
BATCH = "replies = llm_query_batched([f'question {n}' for n in range(64)])"


def fence(code):
    return f"```repl\n{code}\n```"


@pytest.mark.parametrize("words", [1, 30, 2000])
def test_500_tokens_and_a_batch_of_64_stops_before_overspending(serve, open_repl, words):
    server = serve(lambda messages: "word " * words)
    result = open_repl(budget=Budget(max_tokens=500)).run(BATCH)
    assert 250 < server.tokens <= 500
    assert result.usage.tokens == server.tokens
    assert "max_tokens" in result.output


def test_a_function_that_cannot_be_capped_is_held_by_estimate(open_repl):
    repl = open_repl(model=lambda messages: "word " * 60, budget=Budget(max_tokens=500))
    usage = repl.run(BATCH).usage
    assert 400 < usage.tokens <= 500
    assert usage.estimated


def test_a_call_limit_is_exact_and_covers_the_life_of_its_repl(serve, open_repl, value_of):
    server = serve(lambda messages: "yes")
    repl = open_repl(budget=Budget(max_calls=10))
    repl.run("llm_query('first')")
    assert value_of(repl, "budget_left()['calls']") == 9
    repl.run(BATCH)
    assert value_of(repl, "replies.count('yes')") == 9
    assert "max_calls" in repl.run("llm_query('more')").error
    assert server.calls == 10


def test_the_configured_budget_is_renewed_for_each_cell(open_repl, scripted):
    repl = open_repl(model=scripted(), settings={"budget.max_calls": 1})
    assert all(repl.run(f"llm_query('{n}')").ok for n in range(3))


def test_a_dollar_limit_holds_at_the_listed_price(serve, open_repl):
    serve(lambda messages: "word " * 100)
    usage = open_repl(model="openai/gpt-4o", budget=Budget(max_cost=0.01)).run(BATCH).usage
    assert usage.cost == pytest.approx(usage.input_tokens * 2.5e-6 + usage.output_tokens * 1e-5)
    assert 0.008 < usage.cost <= 0.01
    assert not usage.estimated


def test_a_dollar_limit_on_a_model_with_no_price_says_so_before_any_call(serve):
    server = serve(lambda messages: "FINAL(x)")
    with pytest.raises(ConfigError, match="no known price"):
        RLM(budget=Budget(max_cost=1)).ask("Why?")
    with pytest.raises(ConfigError, match="no known price"):
        Repl(budget=Budget(max_cost=1))
    assert server.calls == 0


def test_one_call_is_held_back_for_the_final_answer(scripted):
    model = scripted([fence(f"keep(7, 'so far')\n{BATCH}"), "FINAL(best guess)"])
    answer = RLM(model, budget=Budget(max_calls=6)).ask("Why?")
    assert (answer.value, answer.stop_reason, answer.usage.calls) == ("best guess", "max_calls", 6)
    assert answer.buffer[0]["value"] == 7
    assert "5 calls" in model.told(0)
    assert "last message" in model.told(1)


def test_tokens_are_held_back_for_the_final_answer(serve, scripted):
    model = scripted([fence(BATCH), "FINAL(best guess)"], sub=lambda prompt: "word " * 200)
    server = serve(model)
    answer = RLM(budget=Budget(max_tokens=8000)).ask("Why?")
    assert (answer.value, answer.stop_reason) == ("best guess", "max_tokens")
    assert server.tokens <= 8000


def test_an_answer_worked_out_while_calls_were_refused_says_so(scripted):
    model = scripted([fence(f"{BATCH}\nFINAL(sum(r is not None for r in replies))")])
    answer = RLM(model, budget=Budget(max_calls=5)).ask("How many?")
    assert (answer.value, answer.stop_reason, answer.ok) == (3, "max_calls", False)


def test_a_draft_is_the_answer_when_the_model_never_finishes(scripted):
    model = scripted([fence("answer['content'] = 'draft'"), fence("1")])
    answer = RLM(model, budget=Budget(max_turns=2)).ask("Why?")
    assert (answer.value, answer.stop_reason, answer.usage.calls) == ("draft", "max_turns", 3)


@pytest.mark.parametrize("code", ["llm_query('hang')", "while True: pass"])
def test_the_time_limit_ends_a_hung_call_or_cell(scripted, code):
    release = threading.Event()
    model = scripted([fence(code), "FINAL(late)"], sub=lambda prompt: release.wait(60))
    answer = RLM(model, budget=Budget(max_seconds=1.5)).ask("Why?")
    release.set()
    assert answer.stop_reason == "max_seconds"


def test_a_budget_of_nothing_makes_no_call(scripted):
    model = scripted(["FINAL(x)"])
    answer = RLM(model, budget=Budget(max_calls=0)).ask("Why?")
    assert (answer.value, answer.stop_reason, model.loops) == (None, "max_calls", [])


def test_questions_asked_at_once_share_an_outer_budget(serve, scripted):
    server = serve(scripted([fence(BATCH), "FINAL(x)"]))
    outer = Ledger(Budget(max_calls=30))
    rlm = RLM(within=outer, settings={"calls.cache": False})
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(rlm.ask, ["a", "b", "c"]))
    assert sum(answer.usage.calls for answer in answers) == outer.usage.calls == server.calls == 30


def test_usage_survives_json():
    usage = Usage(1, 2, 3, 0.5, 4, True, 5, 0.25, {1: Usage(1)}, {"m": Usage(1)})
    assert Usage.from_dict(usage.to_dict()) == usage


TREES = st.recursive(
    st.tuples(st.integers(0, 6), st.just([])),
    lambda trees: st.tuples(st.integers(0, 3), st.lists(trees, max_size=3)),
    max_leaves=4,
)
BUDGETS = st.builds(
    Budget,
    max_calls=st.integers(0, 25) | st.none(),
    max_tokens=st.integers(0, 15_000) | st.none(),
    max_cost=st.floats(0, 2) | st.none(),
    max_depth=st.integers(0, 3),
    max_turns=st.integers(1, 3),
)
# Each loop makes its node's calls, and hands each subtree to a child.
GROW = """
calls, subtrees = context['tree']
llm_query_batched([f"{context['path']} {n} " * (1 + 20 * n) for n in range(calls)])
below = [{'tree': tree, 'path': f"{context['path']}.{n}"} for n, tree in enumerate(subtrees)]
rlm_query_batched([each['path'] for each in below], below)
"""


def check_random_tree(tree, budget, lengths):
    def script(messages):
        length = lengths[server.calls % len(lengths)]
        if length % 5 == 4:
            return HttpFailure(503, headers={"Retry-After": "0"})
        if messages[0]["role"] != "system":
            return "word " * length
        return fence(GROW) if len(messages) == 2 else "FINAL(done)"

    options = PRICED | {"calls.cache": False, "calls.concurrency": 3, "calls.retries": 1}
    outer = Ledger(Budget(None, None, None, None))
    with LoopbackModel(script) as server:
        rlm = RLM(
            "openai/scripted",
            None,
            budget,
            api_base=server.api_base,
            settings=options,
            within=outer,
        )
        with contextlib.suppress(ModelError):
            rlm.ask("root", context={"tree": tree, "path": "r"})
    usage = outer.usage
    assert (usage.calls, usage.tokens) == (server.calls, server.tokens)
    assert usage.cost == pytest.approx(usage.input_tokens * 1e-4 + usage.output_tokens * 4e-4)
    for name in ("calls", "tokens", "cost"):
        limit = getattr(budget, f"max_{name}")
        assert limit is None or getattr(usage, name) <= limit
    assert max(usage.by_depth, default=0) <= budget.max_depth


RANDOM_RUNS = given(TREES, BUDGETS, st.lists(st.integers(0, 900), min_size=1, max_size=6))


@settings(max_examples=12)
@RANDOM_RUNS
def test_no_random_call_tree_exceeds_its_budget(tree, budget, lengths):
    check_random_tree(tree, budget, lengths)


@pytest.mark.slow
@pytest.mark.timeout(900)
@settings(max_examples=150)
@RANDOM_RUNS
def test_none_of_many_random_call_trees_exceeds_its_budget(tree, budget, lengths):
    check_random_tree(tree, budget, lengths)
