import json
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env import backups
from rlm_memory.env.access_tokens import issue
from rlm_memory.env.sql.sqlite import SqliteDatabase
from rlm_memory.errors import ConflictError, InputError, NotFoundError, StoreError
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
        issue(store)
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


def contents(store):
    return sorted(memory.content for memory in store.recall())


def summarise(store, text, sources):
    with store.transaction("consolidate") as writer:
        summary = writer.derive(text, [source.id for source in sources])
        for source in sources:
            writer.supersede(source.id, by=summary.id)
    return summary


def extract(store, text, turn):
    with store.transaction("extract") as writer:
        return writer.derive(text, [turn.id])


def import_chat(store, folder, title, *texts):
    """As Claude.ai exports one, whose title is copied into every turn."""
    messages = [{"uuid": text, "sender": "human", "text": text} for text in texts]
    chat = {"uuid": "c1", "name": title, "chat_messages": messages}
    (path := folder / "conversations.json").write_text(json.dumps([chat]))
    store.import_paths(path)
    return store.recall(session_id="c1", order="oldest")


# What goes with a memory


def test_a_watched_notes_earlier_text_goes_with_it(store, home, cli, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    for text in (f"The safe opens with {SECRET}.", "The safe has a new code."):
        (notes / "safe.md").write_text(text)
        cli("--user=ada", "watch", notes)
    (note,) = store.recall()
    assert store.purge(note.id).memories == 2
    assert traces(home) == []


@pytest.mark.parametrize("status", ["current", "superseded"])
def test_merged_duplicates_go_together_whichever_is_named(store, home, status):
    for session in ("s1", "s2"):
        store.add(f"The code is {SECRET}", session_id=session)
    store.maintain()
    (named,) = store.recall(status=status)
    assert (store.purge(named.id).memories, traces(home)) == (2, [])


def test_a_summary_that_is_named_takes_what_it_stands_for(store, home):
    sources = [store.add(f"{SECRET} one"), store.add(f"{SECRET} two")]
    purged = store.purge(summarise(store, f"{SECRET} twice", sources).id)
    assert (set(purged.selection.versions), traces(home)) == ({each.id for each in sources}, [])


def test_a_handoff_goes_with_the_checkpoint_that_it_copied(store, home):
    checkpoint = store.checkpoint(f"Rotating {SECRET}", session_id="s1")
    store.sleep(session_id="s1")
    store.purge(checkpoint.id)
    assert (SECRET in store.wake().text(), traces(home)) == (False, [])


@pytest.mark.parametrize(("line", "erased"), [(SECRET, 2), ("its own words", 1)])
def test_a_first_release_handoff_goes_with_a_checkpoint_that_it_quotes(store, line, erased):
    checkpoint = store.checkpoint(SECRET, session_id="s1")
    fields = {"key": "handoff:s1", "session_id": "s1", "metadata": {"working_on": [line]}}
    store.add(f"Working on: {line}", type="handoff", **fields)
    assert store.purge(checkpoint.id).memories == erased


def test_purging_a_fact_names_the_turn_that_still_says_it(store, cli):
    turn = store.add(f"my code is {SECRET}", role="user")
    ran = cli("--user=ada", "purge", extract(store, f"The code: {SECRET}", turn).id, "--yes")
    assert f"not erased from the source {turn.id}" in ran.out
    assert store.recall() == [turn]


def test_a_session_goes_with_its_only_turn(store, home, tmp_path):
    (turn,) = import_chat(store, tmp_path, f"About {SECRET}", "hello")
    store.purge(turn.id)
    assert (store.sessions(), traces(home)) == ([], [])


def test_a_title_goes_with_the_turn_whose_words_it_has_and_stays_out(store, home, tmp_path):
    chat = (f"About {SECRET}", f"my code is {SECRET}", "thanks", "the weather is fine")
    first, _, last = import_chat(store, tmp_path, *chat)
    store.purge(last.id)
    assert store.sessions()[0].title == chat[0]
    store.purge(first.id)
    import_chat(store, tmp_path, *chat)
    # A session with no title of its own is shown by its first turn.
    assert (store.sessions()[0].title, contents(store), traces(home)) == ("thanks", ["thanks"], [])


# By subject, project and age


@pytest.mark.parametrize(
    ("about", "text", "matches"),
    [
        ("my divorce", "We DIVORCED in May", True),
        ("Zoë's surgery", "The surgery on Zoe's knee", True),
        ("Nora’s diabetes", "Nora has diabetes", True),
        ("Zoe surgery", "Zoe plays chess", False),
        ("Ann", "Planning the annual trip", False),
        ("Will Smith", "Jo Smith called", False),
        ("用户", "验证用户身份", True),
        ("hunter2hunter2", "https://ada:xhunter2hunter2@host", True),
        ("100%", "all of it", False),
        ("x' OR '1'='1", "tea", False),
    ],
)
def test_a_memory_is_about_a_subject_if_it_has_all_of_its_words(store, about, text, matches):
    store.add(text)
    assert store.purge(about=about).memories == matches
    assert store.count() == (not matches)


def test_a_subject_is_found_wherever_it_was_written(store, home):
    store.update(store.add(f"was {SECRET}").id, "since reworded")
    store.forget(store.add(f"forgotten {SECRET}").id)
    store.add("tagged", tags=[SECRET])
    store.add("nested", metadata={"a": [{"b": SECRET}]})
    store.add("keyed", key=SECRET)
    store.add("filed", source=f"/notes/{SECRET}.md")
    store.add("stays", role="user", session_id="s1")
    store.save_session("s1", title=f"On {SECRET}")
    assert store.purge(about=SECRET).memories == 6
    assert (contents(store), traces(home)) == (["stays"], [])


@pytest.mark.parametrize("verb", ["purge", "forget"])
def test_a_subject_takes_its_turns_and_copies_and_leaves_their_other_sources(store, cli, verb):
    turn = store.add("my sister got her results today", role="user")
    fact, door = extract(store, "Nora has diabetes", turn), store.add("the door is red")
    summary = summarise(store, "Nora has diabetes, and the door is red", [fact, door])
    digest = extract(store, "A hard week", summary)
    words = ("--user=ada", verb, "--about", "diabetes")
    plan = cli(*words, "--dry-run", "--json").json()["selection"]
    assert set(plan["matches"]) == {fact.id, summary.id}
    assert (plan["sources"], plan["derived"]) == ([turn.id], [digest.id])
    refused = cli(*words)
    assert (refused.status, store.count()) == (1, 3)
    assert all(text in refused.err for text in ("--yes", turn.content, digest.content))
    assert cli(*words, "--yes").status == 0
    assert contents(store) == ["the door is red"]


def test_a_near_miss_is_shown_and_left_alone(store, cli):
    store.add("Nora has diabetes")
    shown = cli("--user=ada", "purge", "--about=Nora diabetes diagnosis", "--yes").out.splitlines()
    assert shown[:2] == ["Nothing matches.", "Similar, and not included:"]
    assert ("Nora has diabetes" in shown[2], store.count()) == (True, 1)


def test_forgetting_a_subject_is_one_change_to_undo(store, cli):
    store.add_many({"content": text} for text in ("Nora sings", "Nora has a cat", "tea"))
    change = cli("--user=ada", "forget", "--about=nora", "--yes", "--json").json()["change"]
    assert contents(store) == ["tea"]
    store.undo(change)
    assert store.count() == 3


@pytest.mark.parametrize(("answer", "left"), [("y", 0), ("", 1), ("no", 1)])
def test_a_terminal_is_shown_the_matches_and_asked(store, answer, left):
    store.add("Nora sings")
    ours, theirs = os.openpty()
    os.write(ours, f"{answer}\n".encode())
    command = [sys.executable, "-m", "rlm_memory", "--user=ada", "purge", "--about=Nora"]
    shown = subprocess.run(command, stdin=theirs, capture_output=True, text=True).stderr
    os.close(ours), os.close(theirs)
    assert "Nora sings" in shown.partition("Erase 1 memory for good?")[0]
    assert store.count() == left


@pytest.mark.parametrize("method", ["purge", "forget_about"])
def test_no_more_goes_than_was_agreed_to(store, method):
    agreed = [store.add("Nora sings").id]
    store.add("Nora has a cat")
    with pytest.raises(ConflictError, match="list them again"):
        getattr(store, method)(about="Nora", expected=agreed)
    assert store.count() == 2


def test_a_project_goes_with_its_sessions_and_its_name(store, home, cli, tmp_path):
    (folder := tmp_path / SECRET / ".git").mkdir(parents=True)
    project = str(folder.parent)
    store.wake("s1", project=project)
    store.add("theirs", role="user", session_id="s1", project=project)
    store.sleep(session_id="s1")
    store.add("another's", project="other")
    store.add("general")
    assert cli("--user=ada", "purge", "--project", f"{project}/.", "--yes").status == 0
    assert (contents(store), store.sessions(), traces(home)) == (["another's", "general"], [], [])


def test_before_goes_by_the_users_days(home):
    with MemoryStore(home, settings={"timezone": "Asia/Tokyo"}) as store:
        store.add("new year in Tokyo", created_at="2024-12-31T16:00Z")
        assert [store.purge(before=day).memories for day in ("2025-01-01", "last week")] == [0, 1]


def test_before_narrows_by_when_it_happened(store):
    for day in ("2024-12-31", "2025-01-01"):
        for project in ("a", "b"):
            store.add(f"{project} {day}", created_at=day, project=project)
    assert store.purge(before="2025-01-01", project="a").memories == 1
    assert store.purge(before=datetime(2025, 1, 1, tzinfo=UTC)).memories == 1
    assert contents(store) == ["a 2025-01-01", "b 2025-01-01"]


@pytest.mark.parametrize(
    "what",
    ["ID", "--about=tea", "--session=s1", "--project=p", "--before=2999-01-01", "--everything"],
)
def test_a_dry_run_lists_and_changes_nothing(store, cli, what):
    id = store.add("tea", session_id="s1", project="p").id
    (kept := user_folder(store.settings, "trajectories") / "run.jsonl").touch()
    revision = store.revision()
    ran = cli("--user=ada", "purge", what.replace("ID", id), "--dry-run")
    assert (id in ran.out, "would erase 1 memory" in ran.out) == (True, True)
    assert (store.revision(), kept.exists()) == (revision, True)


@pytest.mark.parametrize(
    "what", ["--about=", "--about=?", "--project=", "--session= ", "--before="]
)
def test_an_empty_argument_erases_nothing(store, cli, what):
    store.add("tea")
    assert (cli("--user=ada", "purge", what, "--yes").status, store.count()) == (1, 1)


# The job

KILLED_PURGE = """
import os, sys
from rlm_memory import MemoryStore
from rlm_memory.env import purging
from rlm_memory.env.sql.sqlite import SqliteDatabase
setattr(purging if hasattr(purging, sys.argv[2]) else SqliteDatabase, sys.argv[2],
        lambda *_, **__: os.kill(os.getpid(), 9))
MemoryStore(user="ada").purge(sys.argv[1])
"""


def kill_purge(store, step):
    id = store.add(SECRET).id
    (user_folder(store.settings, "trajectories") / "run.jsonl").write_text(SECRET)
    killed = subprocess.run([sys.executable, "-c", KILLED_PURGE, id, step])
    assert killed.returncode == -signal.SIGKILL
    return id


@pytest.mark.parametrize(
    "step",
    [
        "remove_folder",
        *(pytest.param(each, marks=pytest.mark.only_sqlite) for each in ("rewrite", "empty_log")),
    ],
)
def test_anyones_next_opening_finishes_a_purge_that_was_killed(store, home, step):
    kill_purge(store, step)
    assert traces(home)
    assert "unfinished" in backups.problems(store)[0]
    MemoryStore(home, user="bob").close()
    assert (traces(home), backups.problems(store)) == ([], [])


def test_repeating_a_purge_that_was_killed_succeeds(store, home, cli):
    id = kill_purge(store, "remove_folder")
    assert cli("--user=ada", "purge", id, "--yes").out == "memories erased: 1\n"
    assert traces(home) == []
    assert "no memory" in cli("--user=ada", "purge", id, "--yes").err


@pytest.mark.only_sqlite
def test_a_reader_holds_up_a_purge_but_no_writer(store, home, monkeypatch):
    id, waiting, empty_log = store.add(SECRET).id, threading.Event(), SqliteDatabase.empty_log
    monkeypatch.setattr(SqliteDatabase, "empty_log", lambda *x: (waiting.set(), empty_log(*x)))
    monkeypatch.setattr(backups, "READER_SECONDS", 120)
    purge = threading.Thread(target=store.purge, args=[id])
    with MemoryStore(home, user="bob") as bob:
        with bob.db.reading() as connection:
            connection.execute("SELECT 1 FROM memories").fetchall()
            purge.start()
            waiting.wait()
            for n in range(3):
                bob.add(f"note {n}")
            assert (purge.is_alive(), bob.count()) == (True, 3)
        purge.join()
        assert traces(home) == []


@pytest.mark.only_sqlite
def test_a_purge_that_a_reader_outlasts_says_so_and_can_be_repeated(store, home, monkeypatch):
    monkeypatch.setattr(backups, "READER_SECONDS", 0)
    id = store.add(SECRET).id
    with store.db.reading() as connection:
        connection.execute("SELECT 1 FROM memories").fetchall()
        with pytest.raises(StoreError, match=r"unfinished.*is reading"):
            store.purge(id)
        backup = store.backup()
        assert str(backup) not in traces(home) != []
    with pytest.raises(NotFoundError):
        store.purge("another")
    assert (store.purge(id).memories, traces(home)) == (1, [])
