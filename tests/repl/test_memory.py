"""The store as cells see it: the tables, the helpers, transactions and the buffer."""

import time

import pytest

from rlm_memory import MemoryStore
from rlm_memory.errors import NotFoundError


@pytest.fixture
def turns(store):
    said = ["I moved to Oslo", "Do you like it?", "Yes, and I drink tea now", "Green tea?"]
    return store.add_many(
        {"content": text, "speaker": ("Ada", "Bo")[n % 2], "session_id": "s1", "created_at": day}
        for n, text in enumerate(said)
        for day in [f"2024-03-0{n + 1}T09:15Z"]
    )


def test_the_readers_give_frames(start, store, turns, value):
    sandbox = start(store)
    for code, expected in {
        "memories": [0, 1, 2, 3],
        "memory_search('Oslo', top_k=1)": [0],
        "memory_search('tea', speaker='Bo')": [3],
        "memory_search('absent')": [],
        "memory_recall(speaker='Ada')": [2, 0],
        "memory_recall_recent(1)": [3],
        "memory_recall_by_type('episode', 2)": [3, 2],
        r"grep(r'\bTEA\b')": [2, 3],
        "grep('TEA', case=True)": [],
        "grep('.', speaker='Ada', since='2024-03-02', until='2024-03-03')": [2],
        "grep('.', tags='none', metadata={'a': 1})": [],
        "around(memories.id[0], 1)": [0, 1],
        "around(grep('Oslo|like'), 1)": [0, 1, 2],
        "around(memories.iloc[3], 0)": [3],
        "versions(memories.id[1])": [1],
        "as_of('2024-03-02T12:00Z')": [0, 1],
    }.items():
        assert value(sandbox, f"list({code}.id)") == [turns[n].id for n in expected], code
    assert value(sandbox, "sessions.set_index('id').memories.to_dict()") == {"s1": 4}
    code = "m = memory_get(memories.id[0]); m.content, m['speaker'], memory_get('nope')"
    assert value(sandbox, code) == ("I moved to Oslo", "Ada", None)


def test_an_empty_store_has_all_the_columns(start, store, value):
    code = "len(memories.created_at.dt.year), len(sessions.id), len(grep('a')), len(links().kind)"
    assert value(start(store), code) == (0, 0, 0, 0)


def test_tables_are_fresh_and_added_columns_follow_their_ids(start, store, turns, value):
    sandbox = start(store)
    sandbox.run("memories['asks'] = memories.content.str.endswith('?'); memories['content'] = ''")
    sandbox.run("memories.sort_values('asks', inplace=True)\ndef total(): return len(memories)")
    store.forget(turns[0].id)
    store.add_many([{"content": "New"}, {"content": "Newer"}])
    assert value(sandbox, "total()") == 5
    assert value(sandbox, "list(memories[memories.asks].content)") == [
        "Do you like it?",
        "Green tea?",
    ]


def test_rebinding_memories_lasts_for_the_cell(start, store, turns, value):
    sandbox = start(store)
    result = sandbox.run("memories = memories.head(1).assign(mark='x'); len(memories)")
    assert (result.output, "whole table again" in result.text()) == ("1", True)
    assert value(sandbox, "list(memories.mark.fillna('-'))") == ["x", "-", "-", "-"]


def test_helpers_count_as_access_and_scans_do_not(start, store, turns, value):
    sandbox = start(store)
    sandbox.run("memories.content.str.len(); grep('tea')")
    sandbox.run("memory_search('Oslo', 1); memory_get(memories.id[1]); keep(memories.iloc[2])")
    assert value(sandbox, "list(memories.access_count)") == [1, 1, 1, 0]


def test_a_cell_sees_its_own_writes_and_nobody_else_does(start, store, turns, value):
    def outside(call):
        return store.count()

    sandbox = start(store, functions=[outside])
    code = f"""
before = len(memories)
new = memory_store('Ada keeps bees', 'preference', 0.8, sources=['{turns[0].id}'])
memory_update(new, 'Ada keeps wasps')
memory_update('{turns[2].id}', 'I drink cocoa')
memory_forget('{turns[3].id}'), memory_forget('{turns[1].id}')
[before, len(memories), outside(), memory_get(new).content, list(grep('wasps').id) == [new],
 list(memory_search('wasps').id) == [new], len(memory_search('tea')), len(versions(new)),
 len(memory_recall(type='preference')), list(links(new).kind)]
"""
    expected = [4, 3, 4, "Ada keeps wasps", True, True, 0, 2, 1, ["derived_from"]]
    assert value(sandbox, code) == expected
    assert store.get(value(sandbox, "new")).content == "Ada keeps wasps"
    assert value(sandbox, "len(memories), changes().action[0]") == (3, "cell")


@pytest.mark.parametrize("ending", ["1/0", "while True: pass"])
def test_a_failed_cell_drops_its_writes_and_lists_them(
    start, store, turns, value, time_out, ending
):
    sandbox, before = start(store), store.revision()
    code = f"keep(memory_store('Bees')); memory_forget('{turns[0].id}'); print(len(memories))"
    result = time_out(sandbox, f"{code}\n{ending}")
    assert f"2 memory writes dropped: store 'Bees', forget {turns[0].id}" in result.notes
    assert (store.revision(), result.buffer[0]["ids"]) == (before, [])
    assert value(sandbox, "list(memories.id)") == [turn.id for turn in turns]


def test_storing_a_duplicate_or_a_key_gives_the_id_that_lasts(start, store, value):
    fact, keyed = store.add("Ada prefers tea"), store.add("Oslo", key="city")
    code = (
        "[memory_store(t) for t in ('ada prefers tea', 'X', 'X')], memory_store('Lima', key='city')"
    )
    (twin, first, second), city = value(start(store), code)
    assert (twin, city, first) == (fact.id, keyed.id, second)
    assert (store.count(), store.get(first).content, store.get(city).content) == (3, "X", "Lima")


def test_a_cell_does_not_overwrite_what_changed_while_it_ran(start, store, turns):
    def meanwhile(call):
        store.update(turns[0].id, "I moved to Bergen")

    code = (
        "m = memories.iloc[0]; meanwhile(); memory_store('Y'); memory_update(m.id, m.content + '!')"
    )
    result = start(store, functions=[meanwhile]).run(code)
    assert result.error.startswith("ConflictError")
    assert (store.get(turns[0].id).content, store.count()) == ("I moved to Bergen", 4)


def test_a_committed_cell_can_be_undone(start, store, turns):
    sandbox = start(store)
    result = sandbox.run("memory_store('Bees'); memory_forget(memories.id[0]); FINAL(1)")
    assert sandbox.undo() == result.change_id
    assert {memory.id for memory in store.recall()} == {turn.id for turn in turns}
    with pytest.raises(NotFoundError):
        sandbox.undo()


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ({"read_only": True}, "memory_store('x')", "read-only"),
        ({"read_only": True}, "memory_forget(memories.id[0])", "read-only"),
        ({"max_writes": 1}, "memory_store('x'); memory_store('y')", "repl.max_writes"),
        ({}, "memory_store('x', importance=7)", "from 0 to 1"),
        ({}, "memory_store('x', user_id='bo')", "cannot set 'user_id'"),
        ({}, "memory_update(memories.id[0], trusted=True)", "cannot set 'trusted'"),
        ({}, "memory_update('nope', 'x')", "no memory 'nope'"),
    ],
)
def test_a_write_that_is_not_allowed_changes_nothing(start, store, turns, options, code, said):
    before = store.revision()
    assert said in start(store, **options).run(code).error
    assert store.revision() == before


def test_no_helper_reaches_another_user(start, store, home, value):
    with MemoryStore(home, user="bo") as other:
        id = other.add("Bo's secret", session_id="theirs").id
        sandbox = start(store, restricted_python=False)
        frames = f"memories, sessions, memory_search('secret'), versions('{id}'), changes('{id}')"
        assert value(sandbox, f"sum(map(len, [{frames}, as_of('2100-01-01')]))") == 0
        assert value(sandbox, f"memory_get('{id}'), memory_forget('{id}')") == (None, False)
        assert "PermissionDenied" in sandbox.run("memory_recall(user_id='bo')").error
        assert not sandbox.run(f"around('{id}')").ok
        assert sandbox.run(f"keep('{id}')").buffer[0]["ids"] == []
        assert other.get(id).access_count == 0


def test_a_purge_drops_the_variables_and_the_pages(start, store, turns, value):
    sandbox = start(store)
    sandbox.run("copy = memories; print(memories.content[0] * 5000)")
    store.purge(turns[0].id)
    result = sandbox.run("more(); copy")
    assert ("NameError" in result.error, "Oslo" in result.text()) == (True, False)
    assert "purged" in result.notes[0]
    assert value(sandbox, "len(memories)") == 3


def test_keep_cites_rows_values_and_ids_in_text(start, store, turns):
    code = "keep(grep('Oslo'), 'the move'); keep(3); keep(f'see {memories.id[1]}, management')"
    result = start(store).run(code)
    rows, number, text = result.buffer
    assert (rows["note"], rows["ids"]) == ("the move", [turns[0].id])
    assert rows["value"][0]["content"] == "I moved to Oslo"
    assert (number, text["ids"]) == ({"value": 3, "note": None, "ids": []}, [turns[1].id])
    assert f"{turns[0].id} | 2024-03-01 Fri 09:15 | Ada | I moved to Oslo" in result.text()


def test_the_buffer_is_bounded_and_says_so(start, store):
    store.add_many({"content": f"note {n} " + "word " * 30} for n in range(300))
    sandbox = start(store)
    result = sandbox.run("keep(memories)")
    assert (len(result.buffer[0]["ids"]), "first 200 of 300" in result.text()) == (200, True)
    result = sandbox.run("for n in range(502): keep('x' * 99)")
    assert (len(result.buffer), "2 keeps were left out" in result.text()) == (500, True)
    assert len(result.text()) <= 10_000


def test_without_a_store_the_names_say_why_they_are_missing(start):
    assert "no memory store" in start().run("memories").error


@pytest.mark.slow
def test_an_idle_repl_lets_go_of_a_long_table_and_no_cell_can_tell(
    start, store, value, time_out, wait_until
):
    store.add_many({"content": f"turn {n}", "role": "user"} for n in range(20_001))
    sandbox = start(store, restricted_python=False)
    sandbox.run("memories['odd'] = memories.index % 2 == 1; first = memories.head(2)")
    held = "print('memo' + 'ries' in globals(), flush=True)"

    def released():
        time.sleep(2.5)  # Asking is itself activity.
        return sandbox.run(held).output.strip() == "False"

    wait_until(released)
    store.add("one more")
    expected = (20_002, 10_000, [False, True])
    code = "len(memories), int(memories.odd.sum()), list(first.odd)"
    assert value(sandbox, code) == expected
    time.sleep(2.5)
    time_out(sandbox, "print(1)\nwhile True: pass")
    assert value(sandbox, code) == expected
