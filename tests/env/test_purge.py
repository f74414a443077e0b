import subprocess

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.access_tokens import issue
from rlm_memory.errors import InputError
from rlm_memory.home import user_folder

SECRET = "xylograph7"


def traces(home, word=SECRET):
    files = (path for path in home.rglob("*") if path.is_file())
    # A child process reads them, since closing a file here would drop SQLite's locks on it.
    found = subprocess.run(["grep", "-l", "-a", word, *files], capture_output=True, text=True)
    return found.stdout.split()


@pytest.mark.parametrize("scope", ["memory", "session", "user"])
def test_a_purge_leaves_no_trace_in_the_home(semantic_store, home, scope):
    store = semantic_store
    store.add_many({"content": f"filler number {n}"} for n in range(20))
    turn = store.add(f"my code is {SECRET}", role="user", session_id="s1", origin="chat:1")
    store.sync()
    store.update(turn.id, f"my code is still {SECRET}")
    with store.transaction("extract", reason=f"she said {SECRET}") as writer:
        writer.link(writer.add(f"The code: {SECRET}").id, "derived_from", turn.id)
    store.sync()
    store.to_pandas()
    (user_folder(store.settings, "trajectories") / "run.jsonl").write_text(SECRET)
    with MemoryStore(home, user="bob") as bob:
        bobs = bob.add("bob keeps bees", role="user", session_id="s1")
        assert traces(home)
        what = {"memory": {"id": turn.id}, "session": {"session_id": "s1"}}
        purged = store.purge(**what.get(scope, {"everything": True}))
        assert traces(home) == []
        assert [hit.id for hit in bob.search("bees")] == [bobs.id]
    assert purged.memories == (22 if scope == "user" else 2)
    assert store.count() == 22 - purged.memories
    assert store.versions(turn.id) == []


def test_a_purged_user_leaves_not_even_a_name(home):
    with MemoryStore(home, user=SECRET) as store:
        store.add("tea", session_id="s", origin="o")
        issue(store.settings)
        store.purge(everything=True)
        assert traces(home) == []


def test_what_was_purged_is_not_captured_again(store):
    record = {"content": SECRET, "role": "user", "origin": "chat:1"}
    store.purge(store.add_many([record])[0].id)
    assert (store.add_many([record]), store.count()) == ([], 0)


def test_purging_one_source_of_a_summary_brings_back_the_others(store):
    sources = [store.add(SECRET), store.add("the door is red")]
    with store.transaction("consolidate") as writer:
        summary = writer.add(f"{SECRET}, red door")
        for source in sources:
            writer.link(summary.id, "derived_from", source.id)
            writer.supersede(source.id, by=summary.id)
    store.purge(sources[0].id)
    assert [hit.content for hit in store.search("door")] == ["the door is red"]


def test_a_purge_names_the_backups_that_it_cannot_reach(store, tmp_path):
    memory = store.add(SECRET)
    backup = store.backup(tmp_path / "elsewhere.sqlite")
    assert store.purge(memory.id).backups == [backup]


def test_a_purge_must_say_what_to_erase(store):
    store.add("tea")
    with pytest.raises(InputError, match="say what to purge"):
        store.purge()
    assert store.count() == 1
