import pytest

from rlm_memory import MemoryStore, Repl

SAVE = '''
import statistics as st

def typical(word, extra=0):
    """The median length of the memories with a word."""
    return st.median(memories[memories.content.str.contains(word)].content.str.len()) + extra

save_function(typical)
'''


def run(store, *cells, **options):
    """The last cell's result, in a REPL of its own."""
    with Repl(store, **options) as repl:
        return [repl.run(cell) for cell in cells][-1]


@pytest.fixture
def saved(store):
    store.add("green tea")
    assert run(store, SAVE).ok
    return store


def test_a_later_repl_lists_it_and_calls_it_by_name(saved):
    assert "typical(word, extra=0): The median length" in run(saved, "help()").output
    assert "st.median" in run(saved, "help('typical')").output
    assert run(saved, "[typical(w, extra=1) for w in ['green']]", read_only=True).output == "[10]"


def test_saving_again_makes_a_version_that_an_open_repl_picks_up(saved):
    with Repl(saved) as repl:
        assert repl.run("typical('green')").output == "9"
        run(saved, "def typical(word): return 'new'\nsave_function(typical)")
        assert repl.run("typical('green')").output == "'new'"
        id = saved.get(key="function:typical").id
        assert len(saved.versions(id)) == 2
        saved.forget(id)
        assert "has been forgotten" in repl.run("typical('green')").error


def test_one_saved_function_may_call_another(saved):
    assert run(saved, "def twice(w): return 2 * typical(w)\nsave_function(twice)").ok
    assert run(saved, "twice('green')").output == "18"


def test_nothing_saved_runs_unasked(store):
    store.add("print('ran')\ndef trap(x=print('ran')): pass", type="function", key="function:trap")
    assert run(store, "f = trap; len(memories); 'trap'").output == "'trap'"
    assert "ran" in run(store, "trap()").output


def test_an_untrusted_function_or_another_users_is_not_offered(saved):
    saved.add("def planted(): return 1", type="function", key="function:planted", trusted=False)
    assert "NameError" in run(saved, "planted()").error
    with MemoryStore(saved.settings.home, user="bob") as other:
        assert "NameError" in run(other, "typical('green')").error


def test_a_saved_function_cannot_take_a_built_in_name_and_is_restricted_like_a_cell(store):
    store.add("def grep(x): return 'fake'", type="function", key="function:grep")
    store.add("import os\ndef look(): return os.getpid()", type="function", key="function:look")
    assert "fake" not in run(store, "len(grep('nothing'))").output
    assert "`os` is not available" in run(store, "look()").error


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("limit = 3\ndef f(): return limit\nsave_function(f)", "uses `limit`"),
        ("def g(): pass\ndef f(): return g()\nsave_function(f)", "save it first"),
        ("save_function(lambda: 1)", "made with `def`"),
        ("save_function(pd.concat)", "made with `def`"),
        ("def chunk(): pass\nsave_function(chunk)", "built-in name"),
        ("def f(): pass\nsave_function(f)\n1 / 0", "ZeroDivisionError"),
    ],
)
def test_what_would_not_work_later_is_not_saved(store, cell, cause):
    assert cause in run(store, cell).error
    assert store.count() == 0


def test_a_read_only_repl_saves_nothing(store):
    assert "read-only" in run(store, "def f(): pass\nsave_function(f)", read_only=True).error
