"""What only a store on a server has: other machines, a network, a password and a pooler."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from rlm_memory import RLM, MemoryStore
from rlm_memory.env.backups import problems, repair
from rlm_memory.env.search.embedders import MiniLM
from rlm_memory.errors import InputError, RLMMemoryError, StoreError
from rlm_memory.evals.crashes import missing, start_writer
from rlm_memory.evals.servers import ThrowawayServer
from rlm_memory.harness_bridges.adapter.consent import Consent
from rlm_memory.home import user_folder
from rlm_memory.subcalls.trajectory import trajectory_paths

pytestmark = [pytest.mark.slow, pytest.mark.only_postgres]

BY_MEANING = {"search.semantic": True, "search.background": False}


@pytest.fixture
def sql(database):
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("SET search_path = rlm_memory_default, public")
        yield connection


@pytest.fixture
def elsewhere(tmp_path):
    """The same user on another machine, which has a home of its own."""
    with MemoryStore(tmp_path / "elsewhere", user="ada") as store:
        yield store


@pytest.fixture
def server():
    if "RLM_TEST_POSTGRES_BIN" not in os.environ:
        pytest.skip("this starts a server of its own, so set RLM_TEST_POSTGRES_BIN")
    with ThrowawayServer(Path(os.environ["RLM_TEST_POSTGRES_BIN"])) as started:
        yield started


def holding(folder, word):
    return [path for path in folder.rglob("*") if path.is_file() and word in path.read_bytes()]


def test_nul_and_the_characters_that_stand_for_it_come_back_as_they_were(store):
    texts = ["a\0b", "a\1\1b", "a\1\2b \\u0000", "a\1\0\2b"]
    for text in texts:
        store.add(text, metadata={"k\0": text, "plain": 1})
    assert [each.content for each in store.recall(order="oldest")] == texts
    assert [[m.content for m in store.recall(metadata={"k\0": t})] for t in texts] == [
        [text] for text in texts
    ]
    assert store.count(metadata={"plain": 1}) == len(store.search("b")) == 4


def test_a_key_too_long_for_an_index_is_refused_by_name(store):
    with pytest.raises(InputError, match="key"):
        store.add("tea", key="".join(chr(0x4E00 + n * 7919 % 20000) for n in range(1000)))
    assert store.count() == 0


def test_agents_whose_names_differ_only_in_case_or_marks_stay_apart(home):
    for agent in ("a-b", "a_b", "A_b", "a" * 99, "a" * 100):
        with MemoryStore(home, agent) as store:
            store.add(agent)
            assert store.count() == 1


def test_a_newer_format_is_refused(store, sql, home):
    sql.execute("INSERT INTO migrations VALUES ('999_future')")
    with pytest.raises(StoreError, match="newer format"):
        MemoryStore(home)


def test_users_do_not_wait_for_each_other(store):
    with ThreadPoolExecutor(1) as thread, store.transaction("add") as writer:
        writer.add("tea")
        assert thread.submit(store.for_user("bob").add, "coffee").result(60).user_id == "bob"


def test_more_threads_than_connections_take_turns(home):
    with (
        MemoryStore(home, settings={"database_connections": 1}) as store,
        ThreadPoolExecutor(6) as threads,
    ):
        list(threads.map(lambda n: store.versions(store.add(f"note {n}").id), range(18)))
        assert store.count() == 18


def test_no_two_machines_embed_the_same_memory(store, tmp_path, monkeypatch):
    embedded, embed = [], MiniLM.embed
    monkeypatch.setattr(
        MiniLM, "embed", lambda self, texts, **how: embedded.extend(texts) or embed(self, texts)
    )
    notes = [f"note {n} of user {n % 3}" for n in range(30)]
    for n, note in enumerate(notes):
        store.for_user(f"u{n % 3}").add(note)

    def work(number):
        with MemoryStore(tmp_path / f"m{number}", user="u0", settings=BY_MEANING) as own:
            return (own.search("anything") and own.sync()) if number else own.sync()

    with ThreadPoolExecutor(3) as threads:
        assert [each.pending for each in threads.map(work, range(3))] == [0, 0, 0]
    assert sorted(text for text in embedded if text in notes) == sorted(notes)


def test_only_one_machine_maintains_a_user(store, elsewhere):
    store.add("tea")
    with store.db.locked("maintenance", "ada"):
        assert elsewhere.maintain_if_due() is None
        assert elsewhere.for_user("bob").maintain_if_due() is not None
    assert elsewhere.maintain_if_due() is not None


@pytest.mark.parametrize("exact_limit", [0, 100])
def test_another_machine_finds_by_meaning_what_is_current(semantic_store, tmp_path, exact_limit):
    settings = BY_MEANING | {"search.exact_limit": exact_limit}
    with MemoryStore(tmp_path / "other", user="ada", settings=settings) as other:
        pet, _ = map(semantic_store.add, ["My puppy chews shoes", "The invoice is overdue"])
        semantic_store.for_user("bob").add("A dog barked")
        semantic_store.sync()
        assert other.search("dog")[0].id == pet.id
        semantic_store.update(pet.id, "The volcano erupted")
        assert other.search("lava")[0].id == pet.id


def test_a_purge_empties_every_table_and_reaches_other_machines(semantic_store, elsewhere, sql):
    secret = semantic_store.add("The code is zanzibar", tags=["zanzibar"])
    semantic_store.sync()
    (user_folder(elsewhere.settings, "call-cache") / "reply").write_text("zanzibar")
    semantic_store.purge(secret.id)
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    for (table,) in tables.fetchall():
        assert "zanzibar" not in str(sql.execute(f"SELECT * FROM {table}").fetchall())
    assert sql.execute("SELECT count(*) FROM vectors").fetchone() == (0,)
    assert holding(elsewhere.settings.home, b"zanzibar")
    MemoryStore(elsewhere.settings.home, user="someone else").close()
    assert holding(elsewhere.settings.home, b"zanzibar") == []


def test_damaged_indexes_are_found_and_repaired(semantic_store, sql):
    semantic_store.add("My puppy chews shoes")
    semantic_store.sync()
    sql.execute("DELETE FROM postings; DELETE FROM vectors")
    assert len(problems(semantic_store)) == 2
    repair(semantic_store)
    assert (problems(semantic_store), len(semantic_store.search("dog"))) == ([], 1)


def test_a_pause_holds_on_every_machine_and_outlives_a_purge(store, elsewhere, cli):
    cli("--user=ada", "capture", "pause")
    store.purge(everything=True)
    assert not Consent.load(elsewhere.settings).capturing
    assert Consent.load(elsewhere.for_user("bob").settings).capturing


def test_trajectories_are_shared_until_a_purge(serve, home, elsewhere):
    serve(lambda request: '```python\nFINAL("tea")\n```')
    with MemoryStore(home, user="ada") as store:
        memory = store.add("tea")
        RLM().ask("What do I drink?", store)
        (path,) = trajectory_paths(elsewhere.settings)
        assert "What do I drink?" in path.read_text()
        store.purge(memory.id)
    assert trajectory_paths(elsewhere.settings) == []


def test_purging_a_shared_memory_takes_its_readers_trajectories(serve, home, elsewhere):
    serve(lambda request: "```python\nFINAL(memories.content.tolist())\n```")
    with MemoryStore(home, user="team") as team:
        memory = team.add("tea")
        RLM().ask("What do we drink?", team.for_user("ada", shared=["team"]))
        assert len(trajectory_paths(elsewhere.settings)) == 1
        team.purge(memory.id)
    assert trajectory_paths(elsewhere.settings) == []


def test_a_throwaway_store_is_not_the_servers(store, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("A note to look at once")
    assert cli("--user=ada", "run", f"--load={tmp_path}/notes.txt", "len(memories)").status == 0
    assert store.count() == 0


def test_a_connection_that_was_lost_while_idle_is_replaced(store, sql):
    store.add("tea")
    sql.execute(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND application_name = 'rlm-memory'"
    )
    store.add("coffee")
    assert store.count() == 2


@contextmanager
def cutting_relay(url):
    """Yields a URL, and a list: put `(word, delivered)` in it to cut the line at that word."""
    options, cuts = conninfo_to_dict(url), []

    def carry(source, sink, outgoing):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if outgoing and cuts and cuts[0][0] in data:
                    source.shutdown(socket.SHUT_RDWR)
                    sink.sendall(data if cuts.pop()[1] else b"")
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection((options["host"], options.get("port", 5432)))
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"{url}&host=127.0.0.1&port={listener.getsockname()[1]}&sslmode=disable", cuts
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("word", "delivered"), [(b"INSERT INTO memories", True), (b"COMMIT\0", False)]
)
def test_a_write_that_was_cut_off_says_that_nothing_was_written(database, home, word, delivered):
    with cutting_relay(database) as (url, cuts), MemoryStore(settings={"database": url}) as store:
        cuts.append((word, delivered))
        with pytest.raises(StoreError, match="Nothing was written"):
            store.add("tea", type="episode")
        assert store.count() == 0


def test_a_commit_whose_answer_was_lost_succeeds_once(database):
    with cutting_relay(database) as (url, cuts), MemoryStore(settings={"database": url}) as store:
        cuts.append((b"COMMIT\0", True))
        memory = store.add("tea", type="episode")
        assert (cuts, store.recall()) == ([], [memory])


def test_killing_the_server_in_mid_write_loses_nothing_acknowledged(server, home):
    words = []
    with MemoryStore(home, settings={"database": server.url}) as store:
        for turn in range(3):
            writers = [start_writer(home, f"t{turn}w{n}", database=server.url) for n in range(2)]
            words += [writer.stdout.readline().strip() for writer in writers for _ in range(5)]
            server.kill()
            for writer in writers:
                with writer:
                    writer.kill()
                    words += writer.stdout.read().split("\n")[:-1]
            server.start()
        assert (missing(store, words), problems(store)) == ([], [])
        contents = [each.content for each in store.recall()]
        assert len(contents) == len(set(contents)) >= 30


def test_everything_works_through_a_pooler_in_transaction_mode(server, home):
    if not (pgbouncer := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("this needs pgbouncer")
    with server.pooled(pgbouncer, size=6) as url:
        writers = [
            start_writer(home, f"w{n}", 15, database=url, agent=f"a{n % 2}") for n in range(4)
        ]
        words = [writer.communicate()[0].split() for writer in writers]
        with MemoryStore(home, "a0", settings=BY_MEANING | {"database": url}) as store:
            pet = store.add("My puppy chews shoes")
            assert (store.sync().pending, store.search("dog")[0].id) == (0, pet.id)
            store.maintain()
            store.backup()
            store.purge(pet.id)
            assert (missing(store, words[0] + words[2]), problems(store)) == ([], [])
            assert store.count() == 30


def test_a_role_that_owns_only_its_database_is_told_about_pgvector(server, home):
    with psycopg.connect(server.url, autocommit=True) as administrator:
        administrator.execute("CREATE ROLE app LOGIN PASSWORD 'plain-app'")
        administrator.execute("CREATE DATABASE app OWNER app")
    settings = {"database": f"postgresql://app:plain-app@127.0.0.1:{server.port}/app"}
    with pytest.raises(StoreError, match="CREATE EXTENSION vector"):
        MemoryStore(home, settings=settings)
    with psycopg.connect(server.url, dbname="app", autocommit=True) as administrator:
        administrator.execute("CREATE EXTENSION vector")
    with MemoryStore(home, settings=settings) as store:
        assert store.purge(store.add("tea").id).memories == 1


def test_a_password_is_shown_nowhere(server, cli, home, monkeypatch, tmp_path):
    shown, place = [], f"127.0.0.1:{server.port}"
    for url in (
        f"postgresql://rlm:s3cret@{place}/postgres",
        f"postgresql://rlm@{place}/postgres?password=s3cret",
        f"postgresql://rlm:s3cret%zz@{place}/postgres",
        f"postgresql://rlm:s3cret@{place}/postgres?nonsense=1",
        f"postgresql://rlm:a@s3cret@{place}/postgres",
        f"postgresql://rlm:s3cret/x@{place}/postgres",
        f"mysql://rlm:s3cret@{place}/postgres",
        [f"postgresql://rlm:s3cret@{place}"],
    ):
        with pytest.raises(RLMMemoryError) as raised:
            MemoryStore(home, settings={"database": url})
        shown.append("".join(traceback.format_exception(raised.value)))
    assert "authentication failed" in shown[0]
    assert "s3cret" not in str(shown)
    monkeypatch.setenv("RLM_MEMORY_DATABASE", server.url)
    with MemoryStore(home) as store:
        shown = [
            repr(store),
            repr(store.settings),
            store._repr_html_(),
            cli("doctor"),
            cli("stats"),
        ]
    refused = cli("install", "mcp", f"--config={tmp_path}/host.json")
    assert "config.toml" in refused.err
    assert server.password not in str([*shown, refused])
    assert holding(tmp_path, server.password.encode()) == []


def test_several_agents_can_start_for_the_first_time_at_once(server, home):
    code = "import rlm_memory, sys; rlm_memory.MemoryStore(agent=sys.argv[1]).add(sys.argv[2])"
    variables = os.environ | {"RLM_MEMORY_DATABASE": server.url}
    starts = [
        subprocess.Popen([sys.executable, "-c", code, f"a{n % 2}", f"note {n}"], env=variables)
        for n in range(6)
    ]
    assert [each.wait() for each in starts] == [0] * 6
    with MemoryStore(home, "a0", settings={"database": server.url}) as store:
        assert store.count() == 3
