import asyncio

import pandas as pd
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from rlm_memory import RLM, MemoryStore, Repl
from rlm_memory.harness_bridges.named import NamedRepl, stop_all


@pytest.fixture
def shell(store, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    store.add("Ada prefers tea")
    made = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    made.user_ns["store"] = store
    made.run_line_magic("load_ext", "rlm_memory")
    yield made
    made.find_line_magic("memory").__self__.current.close()
    made.cleanup()
    InteractiveShell.clear_instance()


def cell(shell, source):
    done = shell.run_cell(source)
    done.raise_error()
    return done.result


def test_a_cells_value_comes_back_as_data_from_the_notebooks_store(shell):
    frame = cell(shell, "%%memory\nrows = memories[['content']]\nrows")
    assert isinstance(frame, pd.DataFrame)
    assert list(frame.content) == ["Ada prefers tea"]
    assert cell(shell, "%%memory --to counts\n{'rows': len(rows)}") is None
    assert shell.user_ns["counts"] == {"rows": 1}
    assert "rows" not in shell.user_ns


def test_a_failure_shows_the_cells_traceback_and_none_of_the_hosts(shell, capsys):
    assert not shell.run_cell("%%memory\nprint('before')\nstore").success
    shown = capsys.readouterr().out
    assert shown.startswith("before\n")
    assert "NameError" in shown
    assert "magics.py" not in shown


def test_result_keeps_the_buffer_even_of_a_failed_cell(shell, store):
    cell(shell, "%%memory --result done\nkeep(memories)\n1 / 0")
    assert not shell.user_ns["done"].ok
    assert shell.user_ns["done"].buffer[0]["ids"] == [store.recall()[0].id]


def test_the_line_magic_chooses_the_scope_and_starts_afresh(shell):
    cell(shell, "%%memory\nx = 1")
    cell(shell, "%memory --user bob")
    assert cell(shell, "%%memory\nlen(memories)") == 0
    assert not shell.run_cell("%%memory\nx").success


def test_a_notebooks_own_repl_is_used_and_left_open(shell):
    with Repl(context="ferry") as repl:
        shell.user_ns["mine"] = repl
        cell(shell, "%memory mine")
        cell(shell, "%%memory\nx = len(context)")
        cell(shell, "%memory")
        assert repl.run("x").output == "5"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("--nothing", "--nothing"),
        ("absent", "no variable 'absent'"),
        ("store --user bob", "where you make it"),
        ("--to 1x", "cannot name a variable"),
        ("--context missing.txt", "missing.txt"),
        ("'open", "quotation"),
    ],
)
def test_a_bad_line_is_named_and_the_repl_is_kept(shell, line, named):
    cell(shell, "%%memory\nx = 1")
    with pytest.raises(UsageError, match=named):
        shell.run_cell_magic("memory", line, "x")
    assert cell(shell, "%%memory\nx") == 1


def test_ask_takes_the_question_as_typed_and_shares_the_cells_variables(shell):
    prompts = []

    def model(messages):
        prompts.append(messages[-1]["content"])
        return "```repl\ndoubled = x * 2\nFINAL(doubled)\n```"

    shell.user_ns["rlm"] = RLM(model)
    cell(shell, "%memory rlm")
    cell(shell, "%%memory\nx = 21")
    assert cell(shell, "%ask What's {store} times $2?").value == 42
    assert "What's {store} times $2?" in prompts[0]
    assert cell(shell, "again = %ask And once more?\nagain").value == 42
    assert cell(shell, "%%ask Two\nlines?").tree.data["question"] == "Two\nlines?"
    assert cell(shell, "%%memory\ndoubled") == 42


def test_ask_without_a_model_says_how_to_set_one(shell):
    with pytest.raises(UsageError, match="model"):
        shell.run_line_magic("ask", "Anything")


def test_the_api_works_inside_a_running_event_loop(store):
    store.add("Ada prefers tea")
    rlm = RLM(lambda messages: "```repl\nFINAL(llm_query_batched(['a']))\n```", lambda _: "b")

    async def notebook():
        with Repl(store) as repl:
            ran = repl.run("len(memories)").output
        answers = [rlm.ask("One?", store), await rlm.aask("Two?", store)]
        return ran, len(store.search("tea")), len(store.to_pandas()), [a.value for a in answers]

    assert asyncio.run(notebook()) == ("1", 1, 1, [["b"], ["b"]])


@pytest.mark.slow
def test_a_cell_can_run_in_an_agents_named_repl(shell, store):
    try:
        NamedRepl(store.settings, "agent").run("found = memories[['content']]")
        frame = cell(shell, "%%memory --repl agent --user ada\nfound")
        assert list(frame.content) == ["Ada prefers tea"]
    finally:
        stop_all(store.settings)


def test_a_cells_options_hold_for_that_cell(shell, store):
    cell(shell, "%%memory\nx = 'mine'")
    cell(shell, "%%memory --user bob\nx = 'his'")
    assert cell(shell, "%%memory\nmemory_store('Ada rows'); x") == "mine"
    assert cell(shell, "%%memory --user bob\nx, len(memories)") == ("his", 0)
    cell(shell, "%memory --user bob")
    assert cell(shell, "%%memory --read-only\nlen(memories)") == 0
    assert len(store.recall()) == 2


def test_a_later_store_keeps_the_variables_or_says_that_it_does_not(shell, store, capsys):
    del shell.user_ns["store"]
    cell(shell, "%%memory\nx = 1")
    with MemoryStore() as shell.user_ns["store"]:
        assert cell(shell, "%%memory\nx") == 1
    shell.user_ns["store"] = store
    assert cell(shell, "%%memory\nlen(memories)") == 1
    assert "variables are not kept" in capsys.readouterr().err


def test_a_value_that_cannot_come_back_is_reported(shell, capsys):
    cell(shell, "%%memory --to z\nlambda: 1")
    assert "`z` is None, as its value cannot leave" in capsys.readouterr().err


@pytest.mark.parametrize("zone", ["'America/New_York'", "timezone(timedelta(hours=-4))", "'UTC'"])
def test_times_come_back_in_their_zone(shell, zone):
    code = f"%%memory\nat = memories.created_at.dt.tz_convert({zone})\nat, str(at.dtype)"
    times, kind = cell(shell, code)
    assert str(times.dtype) == kind


def test_a_search_is_a_dataframe_that_is_drawn_as_the_kernel_draws_it(shell):
    found = cell(shell, "%%memory\nmemory_search('tea')")
    html = shell.display_formatter.format(found)[0].get("text/html") or found._repr_html_()
    assert (type(found), "empty here" in html) == (pd.DataFrame, True)


@pytest.mark.slow
def test_a_name_that_no_repl_has_is_reported(shell, store, capsys):
    try:
        cell(shell, "%%memory --repl nosuch --user ada\n1")
    finally:
        stop_all(store.settings)
    assert "no REPL named 'nosuch' was running" in capsys.readouterr().err
