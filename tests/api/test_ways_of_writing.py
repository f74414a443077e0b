"""A write means the same whichever way it comes in."""

import json
from typing import get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory import MemoryStore, Repl, arguments
from rlm_memory.harness_bridges.tools import Toolbox
from rlm_memory.memory import FIELDS

LOVE, HATE = "I love sushi", "I hate sushi"


def by_add(store, texts):
    for text in texts:
        store.add(text)


def by_add_many(store, texts):
    store.add_many({"content": text} for text in texts)


def by_cell(store, texts):
    with Repl(store) as repl:
        assert repl.run(f"for text in {texts!r}: memory_store(text)").ok


def by_tool(store, texts):
    with Toolbox(store) as toolbox:
        assert all(toolbox.call("memory_store", {"content": text}).ok for text in texts)


def by_update(store, texts):
    for number, text in enumerate(texts):
        store.update(store.add(f"Placeholder {number}").id, text)


def by_import(store, texts):
    file = store.settings.home.parent / "notes.jsonl"
    file.write_text("\n".join(json.dumps({"content": text}) for text in texts))
    store.import_paths(file)
    store.maintain()


def held(store):
    return sorted(memory.content for memory in store.recall())


@pytest.mark.parametrize("write", [by_add, by_add_many, by_cell, by_tool, by_update, by_import])
def test_a_reversal_supersedes_what_it_reverses(store, write):
    write(store, [LOVE, "The boat is blue", HATE])
    assert held(store) == [HATE, "The boat is blue"]
    assert [memory.content for memory in store.recall(status="superseded")] == [LOVE]


@pytest.mark.parametrize("write", [by_add, by_add_many, by_cell, by_tool])
def test_the_last_word_stands_when_a_reversal_is_reversed(store, write):
    write(store, [LOVE, HATE, LOVE])
    assert held(store) == [LOVE]


def test_adding_together_or_one_by_one_holds_the_same(home):
    opinions = [f"I {verb} {food}" for verb in ("love", "hate") for food in ("sushi", "tea")]
    users = iter(range(10**6))

    @given(st.lists(st.sampled_from(opinions), max_size=7))
    def check(texts):
        with (
            MemoryStore(home, user=f"a{next(users)}") as one,
            MemoryStore(home, user=f"b{next(users)}") as other,
        ):
            by_add(one, texts)
            by_add_many(other, texts)
            assert held(one) == held(other)

    check()


def test_a_bulk_write_leaves_reversals_to_maintenance(store):
    by_add_many(store, [LOVE, *(f"Crate {number} holds rope" for number in range(100)), HATE])
    assert LOVE in held(store)
    store.maintain()
    assert {LOVE, HATE} & set(held(store)) == {HATE}


def test_a_note_from_an_untrusted_source_retires_nothing(store):
    store.add(LOVE)
    page = store.add("A page says so", type="tool_result")
    with Repl(store) as repl:
        assert repl.run(f"memory_store({HATE!r}, sources=[{page.id!r}])").ok
    assert {LOVE, HATE} <= set(held(store))


def test_undoing_a_cell_brings_back_what_its_note_retired(store):
    store.add(LOVE)
    with Repl(store) as repl:
        repl.run(f"memory_store({HATE!r})")
        assert held(store) == [HATE]
        repl.undo()
    assert held(store) == [LOVE]


def test_the_typed_arguments_are_those_that_the_store_takes(store):
    assert set(get_type_hints(arguments.MemoryFields)) == set(FIELDS) - {"content", "version"}
    memory = store.add("tea")
    for name in get_type_hints(arguments.UpdateFields):
        assert store.update(memory.id, **{name: None}) == memory
    assert store.count(**dict.fromkeys(get_type_hints(arguments.FilterArguments))) == 1
    store.save_session("s", **dict.fromkeys(get_type_hints(arguments.SessionFields)))
    state = dict.fromkeys(get_type_hints(arguments.HandoffState), "something")
    assert store.checkpoint("work", **state).content.count("something") == len(state)
