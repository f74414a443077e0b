import signal
import subprocess
import sys

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.backups import problems
from rlm_memory.env.sql import administration
from rlm_memory.env.sql.database import BusyError
from rlm_memory.evals.crashes import missing, start_writer
from rlm_memory.home import user_folder


def contents(store):
    return sorted(memory.content for memory in store.recall())


def test_a_backup_taken_while_a_writer_runs_is_whole(home, tmp_path):
    with start_writer(home, "w") as writer, MemoryStore(home) as store:
        try:
            words = [writer.stdout.readline().strip() for _ in range(10)]
            store.backup(tmp_path / "copy" / "default.sqlite")
        finally:
            writer.kill()
    with MemoryStore(tmp_path / "copy", settings={"database": None}) as copy:
        assert (missing(copy, words), problems(copy)) == ([], [])


def test_restoring_from_inside_the_home_keeps_the_backup_and_what_it_replaced(store, cli):
    store.add("before")
    backup = store.backup()
    store.add("after")
    assert len(store.to_pandas()) == 2
    replaced = cli("restore", backup, "--json").json()["replaced"]
    assert contents(store) == list(store.to_pandas()["content"]) == ["before"]
    assert (backup.exists(), store.search("after"), problems(store)) == (True, [], [])
    cli("restore", replaced)
    assert contents(store) == ["after", "before"]


@pytest.mark.only_sqlite
def test_a_store_too_damaged_to_open_can_be_restored(home, cli):
    cli("add", "tea")
    backup = cli("backup").out.strip()
    (home / "default.sqlite").write_bytes(b"ruined" * 1000)
    assert "restore a backup" in cli("recall").err
    assert cli("restore", backup).status == 0
    assert "tea" in cli("recall").out


@pytest.mark.parametrize("keep", [0, 50, 0.5])
def test_a_cut_off_backup_is_refused_and_the_store_left_alone(store, cli, keep):
    store.add("tea")
    backup = store.backup()
    whole = backup.read_bytes()
    backup.write_bytes(whole[: int(keep * len(whole)) if keep < 1 else keep])
    ran = cli("restore", backup)
    assert (ran.status, contents(store)) == (1, ["tea"])
    assert "left as it was" in ran.err


@pytest.mark.only_sqlite
def test_a_backup_never_overwrites(store, cli):
    store.add("tea")
    assert "never overwrites" in cli("backup", store.db.path).err
    assert contents(store) == ["tea"]


def test_each_write_during_a_restore_is_in_the_store_or_in_what_it_replaced(home, cli, tmp_path):
    backup = cli("backup").out.strip()
    with start_writer(home, "w") as writer:
        words = [writer.stdout.readline()]
        spares = [cli("restore", backup, "--json").json()["replaced"] for _ in range(3)]
        writer.kill()
        words = "".join([*words, writer.stdout.read()]).split("\n")[:-1]
    for number, spare in enumerate([*spares, cli("backup").out.strip()]):
        cli(f"--agent=copy{number}", "restore", spare)
        with MemoryStore(home, agent=f"copy{number}") as copy:
            words = missing(copy, words)
    assert words == []


def test_a_restore_holds_writers_off_from_saving_the_store_until_it_is_replaced(
    store, cli, monkeypatch
):
    backup, copy_out, refused = store.backup(), administration.copy_out, []

    def copy_then_write(db, target):
        copy_out(db, target)
        with pytest.raises(BusyError) as error, store.db.writing(casual=True):
            pass
        refused.append(error)

    monkeypatch.setattr(administration, "copy_out", copy_then_write)
    assert (cli("restore", backup).status, len(refused)) == (0, 1)


def test_a_restore_keeps_trajectories_and_the_record_of_spend(store, cli):
    kept = [user_folder(store.settings, name) / "a.jsonl" for name in ("trajectories", "spend")]
    for path in kept:
        path.touch()
    assert cli("restore", store.backup()).status == 0
    assert all(path.exists() for path in kept)


SIGNALLED_BACKUP = """
import os, sys
from rlm_memory import MemoryStore
from rlm_memory.env.sql import administration
administration._flush = lambda path: os.kill(os.getpid(), int(sys.argv[2]))
MemoryStore().backup(sys.argv[1])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_backup_leaves_no_draft(store, home, tmp_path, number):
    id = store.add("tea").id
    (folder := tmp_path / "elsewhere").mkdir()
    command = [sys.executable, "-c", SIGNALLED_BACKUP, folder, str(int(number))]
    assert subprocess.run(command, capture_output=True).returncode == -number
    if number == signal.SIGKILL:  # Nothing can clean up at the time, so the next opening does.
        assert list(folder.iterdir())
        MemoryStore(home).close()
    assert (list(folder.iterdir()), store.purge(id).backups) == ([], [])
