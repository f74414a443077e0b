import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.backups import problems
from rlm_memory.evals.crashes import missing, start_writer


def contents(store):
    return sorted(memory.content for memory in store.recall())


def test_a_backup_taken_while_a_writer_runs_is_whole(home, tmp_path):
    with start_writer(home, "w") as writer, MemoryStore(home) as store:
        try:
            words = [writer.stdout.readline().strip() for _ in range(10)]
            store.backup(tmp_path / "copy" / "default.sqlite")
        finally:
            writer.kill()
    with MemoryStore(tmp_path / "copy") as copy:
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


def test_a_backup_never_overwrites(store, cli):
    store.add("tea")
    assert "never overwrites" in cli("backup", store.db.path).err
    assert contents(store) == ["tea"]
