"""How cells behave: values, errors, finishing, the given names and host functions."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest

from rlm_memory.errors import BudgetExceededError, InputError, NotFoundError, SandboxError
from rlm_memory.repl.reference import names
from rlm_memory.repl.result import CellResult


def llm_query(call, prompt, model=None):
    """Shout it back."""
    return prompt.upper()


def test_the_last_expression_shows_without_print(start):
    sandbox = start()
    assert sandbox.run("1 + 1").output == "2"
    assert sandbox.run("print('a', end='')\nnp.int64(3)").output == "a\n3"
    assert sandbox.run("1 + 1;").text() == "[no output]"


def test_a_pasted_cell_may_be_fenced_or_indented(start):
    sandbox = start()
    assert sandbox.run("```python\nx = 2\nx\n```").output == "2"
    assert sandbox.run("\n    y = 3\n    y").output == "3"


def test_a_very_long_expression_compiles(start):
    assert start().run("'a'" + ".lower()" * 400 + " + 'b'" * 400).output == repr("a" + "b" * 400)


def test_variables_outlast_an_exception(start):
    sandbox = start()
    result = sandbox.run("x = 5\n1/0")
    assert result.error == "Cell 1, line 2: 1/0\nZeroDivisionError: division by zero"
    assert sandbox.run("x").output == "5"


def test_a_traceback_shows_only_the_cells_own_lines(start):
    sandbox = start()
    sandbox.run("def parse(row):\n    return int(row)")
    error = sandbox.run("pd.Series(['x']).apply(parse)").error
    assert error.splitlines()[:2] == [
        "Cell 2, line 1: pd.Series(['x']).apply(parse)",
        "Cell 1, line 2, in parse: return int(row)",
    ]
    assert ".py" not in error


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("x = (1 +\nif", "line 1, column 5"),
        ("a\0b", "null bytes"),
        ("total = 1; totl", "Did you mean 'total'?"),
        ("memorys", "Did you mean 'memories'?"),
        ("itertools.chain", "`import itertools`"),
        ("memories['spaeker']", "Did you mean 'speaker'?"),
        ("memories.spaeker", "Did you mean 'speaker'?"),
        ("memories.groupby('spaeker')", "Did you mean 'speaker'?"),
        ("memories.groupby('type')['spaeker']", "Did you mean 'speaker'?"),
        ("memories[['id', 'contnet']]", "Did you mean 'content'?"),
        ("memories[['contnet']]", "Did you mean 'content'?"),
        ("memories.sort_values('date')", "Did you mean 'created_at'?"),
        ("memories.query('importnce > 0')", "Did you mean 'importance'?"),
        ("memories.apply(lambda r: r['contnet'], axis=1)", "Did you mean 'content'?"),
        ("memories.iloc[0].contnet", "Did you mean 'content'?"),
        ("memories['zzz']", "It has: id, key, content"),
        ("memories.created_at - datetime(2024, 1, 1)", "tz=memories.created_at.dt.tz"),
        ("memory_search('a', speakr='x')", "Did you mean 'speaker'?"),
        ("for m in memories: m.content", "itertuples"),
        ("memories[0]", ".iloc[0]"),
        ("!ls", "no shell commands"),
        ("import sys; sys.stdout.close(); print(1)", "closed file"),
        ("around()", "around(id, n=2)"),
        ("grep('(')", "re.escape"),
        ("def f(): f()\nf()", "RecursionError"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("import os", "`memories` and `context`"),
        ("open('notes.txt')", "io.StringIO"),
        ("import requests", "no network"),
        ("from concurrent.futures import ThreadPoolExecutor", "llm_query_batched"),
        ("eval('1')", "ast.literal_eval"),
        ("().__class__.__subclasses__()", "type(x), dir(x)"),
        ("getattr(print, '__se' + 'lf__')", "not available"),
        ("import random; random._os", "`os` is not available"),
        ("from random import _os", "`os` is not available"),
        ("import sys; sys.modules", "has no 'modules'"),
        ("pd.read_pickle('x')", "json.dumps"),
        ("match 1:\n  case int(__self__=s): pass", "not available"),
    ],
)
def test_an_error_says_what_to_write(start, store, code, said):
    store.add("Ada prefers tea", speaker="Ada")
    sandbox = start(store)
    result = sandbox.run(code)
    assert (result.status, said in result.error) == ("error", True), result.error
    assert sandbox.run("print(1)").output == "1\n"


def test_datetime_is_both_the_module_and_the_class(start, value):
    code = "d = datetime(2024, 1, 2); isinstance(d, datetime), d == datetime.datetime(2024, 1, 2)"
    assert value(start(), f"{code}, datetime.fromisoformat('2024-01-03').day") == (True, True, 3)


def test_a_helper_that_was_overwritten_is_back(start):
    sandbox = start(context="text", functions=[llm_query])
    assert len(sandbox.run("llm_query = None; context = 1").notes) == 2
    assert sandbox.run("llm_query(context)").output == "'TEXT'"


def test_a_variable_may_share_a_plain_helpers_name(start, value):
    sandbox = start()
    sandbox.run("for chunk in chunk('a b'): pass")
    assert value(sandbox, "chunk, chunk('c')") == ("a b", ["c"])


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("x = 42; FINAL(x); 1/0", 42),
        ("x = [1]; FINAL_VAR('x')", [1]),
        ("try:\n  FINAL(1)\nexcept Exception:\n  FINAL(2)", 1),
        ("try:\n  FINAL(1)\nexcept:\n  FINAL(2)", 1),
        ("FINAL(None)", None),
        ("FINAL(pd.Series([1, 2]).sum())", 3),
        ("answer['ready'] = True; answer['content'] = 'late'", "late"),
        ("answer.update(content=0, ready=True)", 0),
        ("answer = {'content': 'own', 'ready': True}", "own"),
    ],
)
def test_a_cell_finishes_once(start, code, answer):
    sandbox = start()
    result = sandbox.run(code)
    assert (result.ok, result.final.value) == (True, answer)
    assert sandbox.run("1").final is None


def test_answer_is_also_an_ordinary_variable(start):
    sandbox = start()
    assert sandbox.run("answer = 7").final is None
    assert sandbox.fetch("answer").value == 7
    assert sandbox.run("answer['content'] = 'x'; answer['ready'] = True").final.value == "x"


def test_a_failed_or_empty_answer_does_not_finish(start):
    sandbox = start()
    assert sandbox.run("answer.update(content='guess', ready=True); 1/0").final is None
    assert sandbox.run("1").final is None
    assert "empty" in sandbox.run("answer.update(content='', ready=True)").text()
    assert sandbox.run("answer['content'] = 'now'").final.value == "now"


def test_a_long_answer_arrives_whole(start):
    result = start().run("FINAL('ab' * 500_000)")
    assert (len(result.final.value), len(result.text()) <= 10_000) == (1_000_000, True)


def test_fetching_an_unknown_variable_names_the_nearest(start):
    sandbox = start()
    sandbox.run("result = 1")
    with pytest.raises(NotFoundError, match="Did you mean 'result'"):
        sandbox.fetch("reslt")


def test_a_host_function_raises_in_the_cell(start):
    def spend(call):
        raise BudgetExceededError("no calls are left")

    sandbox = start(functions=[spend])
    assert sandbox.run("spend()").error.endswith("BudgetExceededError: no calls are left")
    assert sandbox.run("try: spend()\nexcept Exception as e: print(e)").ok


def test_values_cross_to_a_host_function_and_back(start, value):
    def same(call, thing):
        call.notice("between")
        return thing

    sandbox = start(functions=[same])
    sandbox.run(
        "df = pd.DataFrame({'t': pd.to_datetime(['2024-01-01', None], utc=True), 's': ['a', None],"
        "'n': pd.array([1, None]), 'l': [[1], {}]}, index=pd.Index([7, 3], name='i'))"
    )
    assert value(sandbox, "same(df).equals(df), same(df.s).equals(df.s)") == (True, True)
    assert value(sandbox, "same({1: (datetime.date(2024, 1, 2), str)})") == {
        1: (date(2024, 1, 2), str)
    }
    assert sandbox.run("print(1); same(0); print(2)").output == "1\nbetween\n2\n"
    assert "cannot cross" in sandbox.run("same(lambda: 1)").error


def test_eight_sandboxes_in_eight_threads_share_nothing(start):
    def work(n):
        sandbox = start()
        sandbox.run(f"mine = {n}")
        printed = {sandbox.run("print(mine)").output for _ in range(3)}
        return printed, sandbox.run("np.random.rand()").output

    with ThreadPoolExecutor(8) as pool:
        printed, dice = zip(*pool.map(work, range(8)), strict=True)
    assert list(printed) == [{f"{n}\n"} for n in range(8)]
    assert len(set(dice)) == 8


def test_a_result_goes_to_json_and_back(start):
    result = start().run("keep({'n': float('nan'), 't': pd.Timestamp(0, tz='UTC')}); FINAL([1])")
    values = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert values["buffer"][0]["value"] == {
        "n": None,
        "t": datetime(1970, 1, 1, tzinfo=UTC).isoformat(),
    }
    assert CellResult.from_dict(values) == result


def test_help_knows_every_name(start, store):
    sandbox = start(store, functions=[llm_query])
    listing = sandbox.run("help()").output
    for name in names([llm_query]):
        assert name.doc
        assert name.signature in listing
    assert (
        sandbox.run("help(llm_query)").output == "llm_query(prompt, model=None)\nShout it back.\n"
    )
    assert "fresh at each cell" in sandbox.run("help(memories)").output
    assert "Did you mean 'grep'" in sandbox.run("help('grpe')").output


def test_completion_and_inspection_run_in_the_worker(start, store):
    sandbox = start(store)
    sandbox.run("def twice(n):\n    'Double it.'")
    assert sandbox.complete("x = twi + 1", 7).matches == ("twice",)
    assert sandbox.complete("memories['spe").matches == ("speaker",)
    assert "groupby" in sandbox.complete("memories.gro").matches
    assert (sandbox.inspect("twice"), sandbox.inspect("nothing.here")) == (
        "twice(n)\nDouble it.",
        "",
    )


def test_a_description_gives_shapes_and_no_text(start, store):
    store.add("the launch code", speaker="Ada", created_at="2024-03-01")
    described = start(store, context="secret\nwords").describe()
    assert all(fact in described for fact in ("'Ada' 1", "2024-03-01", "12 characters"))
    assert "launch" not in described
    assert "secret" not in described


def test_bad_arguments_and_a_closed_sandbox_are_refused(start):
    sandbox = start(code_chars=10)
    assert "repl.code_chars" in sandbox.run("x = 1234567890").error
    with pytest.raises(InputError, match="timeout"):
        sandbox.run("1", timeout=0)
    sandbox.close()
    with pytest.raises(SandboxError, match="closed"):
        sandbox.run("1")


@pytest.mark.slow
def test_figures_come_out_as_png_and_only_then_is_matplotlib_loaded(start, value):
    sandbox = start(restricted_python=False)
    assert value(sandbox, "import sys; 'matplotlib' in sys.modules") is False
    result = start().run(
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()\npd.Series([1]).plot.bar()"
    )
    assert (result.error, result.output) == ("", "")
    assert [image[1:4] for image in result.images] == [b"PNG", b"PNG"]


@pytest.mark.slow
def test_a_host_under_lang_c_passes_text_unchanged_and_never_imports_pandas(home):
    script = (
        "import sys; from rlm_memory import MemoryStore, Repl; text = 'a\\r\\n\\xe9\\u7528\\0'\n"
        "store = MemoryStore(); store.add(text); repl = Repl(store, text)\n"
        "result = repl.run('keep(memory_recall()); FINAL([context, memories.content[0]])')\n"
        "assert result.final.value == [text, text], result\n"
        "assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    )
    plain_c = {"LANG": "C", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain_c, check=True)
