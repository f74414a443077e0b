import shutil
import subprocess

import pytest

from rlm_memory import MemoryStore, Repl
from rlm_memory.env.projects import enter, project_of
from rlm_memory.harness_bridges.adapter import Bridge, Conversation

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database use?"


def git(folder, *words):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, words)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path):
    def make(name, remote=None, commit=True):
        (folder := tmp_path / name).mkdir()
        git(folder, "init")
        if commit:
            git(folder, "commit", "--allow-empty", "-m", f"Start {name} {remote}")
        if remote:
            git(folder, "remote", "add", "origin", remote)
        return folder

    return make


@pytest.fixture
def say(store):
    def said(folder):
        with Bridge(store, resident=False) as bridge:
            bridge.session_end(Conversation("first", folder), [{"role": "user", "content": FACT}])

    return said


@pytest.fixture
def knows(store):
    def asked(folder):
        with Bridge(store, resident=False) as bridge:
            return "6543" in bridge.prompt(Conversation(f"in {folder}", folder), QUESTION)

    return asked


def test_a_folders_project_is_its_git_root_or_else_itself(repository, tmp_path):
    shop = repository("shop")
    (shop / "src").mkdir()
    git(shop, "worktree", "add", tmp_path / "fix")
    assert project_of(shop / "src") == project_of(tmp_path / "fix") == str(shop)
    assert project_of(tmp_path) == str(tmp_path)
    assert project_of("/") is project_of("") is project_of("a\0b") is None


@pytest.mark.parametrize("commit", [True, False])
def test_a_moved_repository_keeps_its_memories(repository, store, say, knows, commit):
    say(old := repository("shop", commit=commit))
    new = old.rename(old.with_name("store"))
    assert knows(new)
    store.add("We deploy on Fridays", project=str(new))
    assert store.recall(project=str(old)) == store.recall(project=str(new)) == store.recall()
    assert {memory.project for memory in store.recall()} == {str(old), str(new)}
    assert store.recap(project=str(new)).handoffs


@pytest.mark.parametrize(
    "remote",
    [
        "https://ada:s3cr/et@Example.com/acme/shop.git",
        "https://example.com/acme/shop/?token=s3cr",
        "ssh://git@example.com:2222/acme/shop",
    ],
)
def test_a_clone_is_known_by_its_remote_whose_credentials_are_not_kept(
    repository, say, knows, home, remote
):
    say(first := repository("shop", remote))
    shutil.rmtree(first)
    assert knows(repository("elsewhere", "git@example.com:acme/shop.git"))
    assert not knows(repository("other", "git@example.com:acme/till.git"))
    assert all(b"s3cr" not in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_a_clone_of_a_repository_without_a_remote_is_known_by_its_commits(repository, say, knows):
    say(first := repository("shop"))
    git(first.parent, "clone", "--no-local", first, "copy")
    git(first.parent / "copy", "remote", "set-url", "origin", "laptop:code/shop")
    shutil.rmtree(first)
    assert knows(first.parent / "copy")


def test_two_projects_from_one_template_stay_apart(repository, say, knows, tmp_path):
    template = repository("template")
    for name in ("shop", "till"):
        git(tmp_path, "clone", template, name)
        git(tmp_path / name, "remote", "set-url", "origin", f"https://example.com/{name}")
    say(tmp_path / "shop")
    assert not knows(tmp_path / "till")


def test_a_submodule_is_part_of_the_repository_around_it(repository, say, knows):
    shop, library = repository("shop"), repository("library")
    git(shop, "submodule", "add", library, "vendor/library")
    say(shop / "vendor/library")
    assert knows(shop)
    assert not knows(library)


def test_another_repository_at_the_same_path_is_another_project(repository, say, knows):
    say(first := repository("shop", "https://example.com/shop"))
    moved = first.rename(first.with_name("old-shop"))
    assert not knows(repository("shop", "https://example.com/till"))
    assert knows(moved)


def test_a_changed_remote_is_the_same_project(repository, say, knows):
    say(shop := repository("shop", "https://example.com/shop"))
    git(shop, "remote", "set-url", "origin", "https://example.com/store")
    assert knows(shop)


def test_memories_from_before_any_repository_was_noted_reach_a_clone(repository, store, knows):
    store.add(FACT, project=str(repository("shop", "https://example.com/shop")))
    assert knows(repository("clone", "https://example.com/shop"))


def test_folders_without_git_are_apart_until_merged(tmp_path, say, knows, cli):
    for name in ("taxes", "novel", "poems"):
        (tmp_path / name).mkdir()
    say(tmp_path / "taxes")
    assert not knows(tmp_path / "novel")
    merged = cli("--user=ada", "projects", "merge", "taxes", tmp_path / "poems", "--json").json()
    assert [project["names"] for project in merged] == [[f"{tmp_path}/taxes", f"{tmp_path}/poems"]]
    assert knows(tmp_path / "poems")
    cli("--user=ada", "projects", "separate", "taxes")
    assert cli("--user=ada", "recall", "--project", tmp_path / "poems", "--json").json() == []
    assert "no project 'nosuch'" in cli("--user=ada", "projects", "merge", "nosuch", "taxes").err


def test_a_folder_given_as_the_project_means_its_project(repository, cli, monkeypatch):
    (source := repository("shop") / "src").mkdir()
    monkeypatch.chdir(source)
    assert cli("add", FACT, "--project", ".", "--json").json()["project"] == str(source.parent)
    assert cli("add", FACT, "--project", "src", "--json").json()["project"] == "src"
    assert len(cli("search", "port", "--project", "..", "--json").json()) == 1


def test_an_export_carries_a_project_to_its_clone_on_another_machine(
    repository, store, knows, tmp_path
):
    first = repository("shop", "https://example.com/shop")
    with MemoryStore(tmp_path / "laptop", user="ada", settings={"database": None}) as laptop:
        laptop.add(FACT, project=enter(laptop, first))
        laptop.export(tmp_path / "all.jsonl")
    shutil.rmtree(first)
    enter(store, clone := repository("clone", "git@example.com:shop.git"))
    store.import_paths(tmp_path / "all.jsonl")
    assert knows(clone)


def test_importing_a_repository_brings_its_commits_with_their_paths(repository, store):
    shop = repository("shop", commit=False)
    assert store.import_paths(shop).added == 0
    (shop / "fares.py").write_text("1")
    (shop / "blå bok.py").write_text("1")
    git(shop, "add", ".")
    git(shop, "commit", "-m", "Add fares", "--date", "2025-03-04T09:00:00+01:00")
    git(shop, "commit", "--allow-empty", "--allow-empty-message", "-m", "", "--date", "2025-03-05")
    git(shop, "mv", "fares.py", "prices.py")
    git(shop, "commit", "-m", "Rename\n\nTickets are no fares. password=swordfish")
    assert [store.import_paths(shop).added for _ in range(2)] == [3, 0]
    first = store.recall(1, order="oldest", project=str(shop))[0]
    assert (first.speaker, first.trusted, first.created_at.hour) == ("Ada", False, 8)
    assert first.metadata["paths"] == ["blå bok.py", "fares.py"]
    with Repl(store) as repl:
        shown = repl.run(
            'last = actions[actions.path.str.endswith("/fares.py", na=False)].iloc[-1]\n'
            "print(memory_get(last.result_id).content)"
        )
    assert shown.output.startswith("Rename\n\nTickets are no fares. password=[redacted]\n")
