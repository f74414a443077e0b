"""`functions=` and `instructions=`."""

import itertools
import threading
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pydantic
import pytest

from rlm_memory import RLM, Budget, Repl
from rlm_memory.errors import InputError


def fence(code):
    return f"```repl\n{code}\n```"


def lookup_price(item: str, count: int = 1) -> float:
    """The price of some items.

    Tax is included.
    """
    return {"tea": 2.5}[item] * count


@dataclass
class Order:
    item: str


class Receipt(pydantic.BaseModel):
    item: str


def test_a_cell_with_no_model_calls_functions_of_every_kind(open_repl, value_of):
    async def buy(order: "Order", *, call: bool = False):
        return Receipt(item=order.item * (1 + call))

    def doubled(table: pd.DataFrame, *extra: int):
        return table * 2 + sum(extra)

    functions = {"buy": buy, "tea": partial(lookup_price, "tea"), "doubled": doubled, "top": max}
    repl = open_repl(functions=functions)
    assert value_of(repl, "buy({'item': 'a'}, call=True)") == {"item": "aa"}
    assert value_of(repl, "[tea(2), top(1, 3)]") == [5, 3]
    assert value_of(repl, "doubled(pd.DataFrame({'n': [1]}), 1, 2).n.tolist()") == [5]


def test_bad_arguments_and_exceptions_are_errors_in_that_cell(open_repl, value_of):
    def leak():
        raise OSError("bad key dummy-key-for-tests")

    repl = open_repl(functions=[lookup_price, leak])
    assert "count: Input should be a valid integer" in repl.run("lookup_price('tea', 'x')").error
    assert "lookup_price(item: str, count: int = 1)" in repl.run("lookup_price()").error
    assert "KeyError: 'cake'" in repl.run("lookup_price('cake')").error
    assert "OSError: bad key [redacted]" in repl.run("leak()").error
    assert "Tax is included" in repl.run("help(lookup_price)").output
    assert value_of(repl, "lookup_price('tea')") == 2.5


def test_the_budgets_clock_covers_a_function(open_repl):
    release = threading.Event()
    repl = open_repl(budget=Budget(max_seconds=0.2), functions={"hang": lambda: release.wait(60)})
    result = repl.run("hang()")
    release.set()
    assert "max_seconds" in result.error


def test_children_inherit_the_functions_and_the_instructions(scripted):
    child = [fence("FINAL([lookup_price('tea', 2), rlm_query('leaf')])")]
    model = scripted({"root": [fence("FINAL(rlm_query('child'))")], "child": child})
    answer = RLM(model, functions=[lookup_price], instructions="Prices are in NOK.").ask("root")
    assert answer.value[0] == 5
    assert "PRICES ARE IN NOK." in answer.value[1]
    for system, *_ in model.loops:
        assert "lookup_price(item: str, count: int = 1) -> float: The price" in system["content"]
        assert system["content"].endswith("Prices are in NOK.")


def test_a_replay_gets_the_recorded_results_and_errors_and_runs_no_function(scripted):
    count = itertools.count()
    code = "try:\n    lookup_price('x')\nexcept KeyError:\n    FINAL([tick(), tick()])"
    functions = {"tick": lambda: (next(count),), "lookup_price": lookup_price}
    answer = RLM(scripted([fence(code)]), functions=functions).ask("Well?")
    assert answer.value == RLM.replay(answer.trajectory).value == [(0,), (1,)]
    assert next(count) == 2


def test_a_question_in_a_repl_has_its_functions_and_both_instructions(scripted, open_repl):
    model = scripted([fence("FINAL(lookup_price('tea'))")])
    repl = open_repl(functions=[lookup_price], instructions="One.")
    assert RLM(model, instructions="Two.").ask("Well?", repl=repl).value == 2.5
    assert model.loops[0][0]["content"].endswith("One.\nTwo.")
    with pytest.raises(InputError, match="give them to it"):
        RLM(model, functions={"other": max}).ask("Well?", repl=repl)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"functions": lookup_price}, "must be a list"),
        ({"functions": [lambda: 1]}, "no name"),
        ({"functions": {"price": 3}}, "cannot be called"),
        ({"functions": {"grep": max}}, "already taken"),
        ({"functions": [lookup_price, lookup_price]}, "already taken"),
        ({"instructions": ["a"]}, "must be text"),
    ],
)
@pytest.mark.parametrize("kind", [RLM, Repl])
def test_what_a_cell_could_not_use_is_refused_at_once(kind, options, said):
    with pytest.raises(InputError, match=said):
        kind(**options)
