import sqlite3
from contextlib import closing

import pytest


def test_a_memory_goes_from_add_through_update_to_forget_and_back(cli):
    id = cli("add", "-", "--key", "drink", "--tag", "food", stdin="tea\n").out.strip()
    cli("update", id, "coffee")
    assert cli("get", "drink", "--json").json()["content"] == "coffee"
    assert [v["content"] for v in cli("get", id, "--versions", "--json").json()] == [
        "tea",
        "coffee",
    ]
    cli("forget", id)
    assert cli("recall", "--tag", "food").out == ""
    cli("undo", cli("log", "--json").json()[0]["id"])
    assert "coffee" in cli("recall", "--tag", "food").out


def test_the_shared_options_work_on_either_side_of_the_command(cli):
    cli("--user", "bob", "add", "bees")
    assert "bees" in cli("recall", "--user", "bob").out
    assert cli("recall").out == ""


def test_purge_needs_a_yes(cli):
    id = cli("add", "tea").out.strip()
    assert "--yes" in cli("purge", id).err
    assert cli("get", id).status == 0
    assert cli("purge", id, "--yes").status == 0
    assert cli("get", id, "--versions").status == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["add", "x", "--importance", "3"], "importance must be a number from 0 to 1"),
        (["add", "x", "--metadata", "{"], "--metadata is not JSON"),
        (["add", "x", "--set", "serch.top_k=3"], "Did you mean 'search.top_k'"),
        (["forget", "nothing"], "no memory 'nothing'"),
        (["recall", "--since", "a while back"], "since must be a time"),
        (["undo", "9" * 30], "change must be"),
        (["restore", "missing.sqlite"], "no backup at"),
        (["bench", "durabilty"], "Did you mean 'durability'"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(cli, words, message):
    ran = cli(*words)
    assert (ran.status, ran.out) == (1, "")
    assert message in ran.err.splitlines()[-1]
    assert cli("recall").out == ""


def test_doctor_reports_the_jail_and_repairs_a_broken_index(cli, home):
    cli("add", "tea")
    assert cli("doctor", "--json").json()["sandbox"]["confined"]
    with closing(sqlite3.connect(home / "default.sqlite")) as connection, connection:
        connection.execute("UPDATE memories SET content = 'coffee'")
    broken = cli("doctor")
    assert (broken.status, "keyword index" in broken.out) == (1, True)
    assert cli("doctor", "--repair").status == 0
    assert "coffee" in cli("search", "coffee").out
