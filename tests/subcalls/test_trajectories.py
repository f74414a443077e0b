"""Trajectories, and the `ask` and `trajectory` commands."""

import json

import pytest

from rlm_memory import RLM, Budget, Repl
from rlm_memory.errors import InputError
from rlm_memory.evals.loopback import HttpFailure, rows_in
from rlm_memory.subcalls.trajectory import read_trajectory

EVERYTHING = """
sizes = llm_map(memories.content, 'length', int)
keep(memories.head(1))
parts = [int(sizes.sum()), llm_query_batched(['a', 'bad']), rlm_query('child', memories)]
parts.append(llm_reduce(memories, 'sum up'))
"""


def fence(code):
    return f"```repl\n{code}\n```"


def answer_sub_call(prompt):
    if prompt == "bad":
        raise type("Refused", (Exception,), {"status_code": 400})
    rows = rows_in([{"content": prompt}])
    return "\n".join(f"{n}: {len(row)}" for n, row in rows.items()) or prompt.upper()


@pytest.fixture
def recorded(scripted, store):
    store.add_many([{"content": "tea"}, {"content": "coffee"}])
    turns = {
        "root": [fence(EVERYTHING), "FINAL_VAR(parts)"],
        "child": [fence("FINAL(llm_query(f'n{len(context)}'))")],
    }
    return RLM(scripted(turns, sub=answer_sub_call)).ask("root", store)


def test_the_log_holds_the_answers_tree(recorded):
    assert recorded.value[:3] == [9, ["A", None], "N2"]
    root = read_trajectory(recorded.trajectory).root
    assert root == recorded.tree
    assert [step.kind for step in root.children] == ["turn", "cell", "turn"]
    assert root.usage.calls == recorded.usage.calls
    assert recorded.trajectory.stat().st_mode & 0o077 == 0


def test_a_replay_needs_no_model_and_no_cache(recorded, store, tmp_path):
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes(recorded.trajectory.read_bytes())
    store.purge(store.add("clears the cache").id)
    assert not recorded.trajectory.exists()
    again = RLM.replay(copy, store)
    assert (again.value, again.citations) == (recorded.value, recorded.citations)
    assert (again.stop_reason, again.usage.calls) == ("answered", 0)
    with Repl(store, recording=copy) as repl:
        assert repl.run(f"{EVERYTHING}FINAL(parts)").final.value == recorded.value


def test_a_replay_really_runs_the_code_and_reports_what_changed(recorded, store, cli):
    assert "the same as recorded" in cli("trajectory", "replay", "--user", "ada").out
    store.add("cocoa")
    ran = cli("trajectory", "replay", "--user", "ada", "--json")
    assert ran.status == 1
    assert "cell 1 gave a different output" in ran.json()["differences"]


def test_a_run_that_met_its_limit_replays_to_the_same_end(scripted):
    model = scripted([fence("n = len(context)"), "FINAL_VAR(n)"])
    answer = RLM(model, budget=Budget(max_calls=2)).ask("Well?", context="four")
    again = RLM.replay(answer.trajectory, context="four")
    assert (again.value, again.stop_reason) == (4, "max_calls")
    with pytest.raises(InputError, match="pass it again"):
        RLM.replay(answer.trajectory)


def test_a_crashed_log_reads_and_a_damaged_or_newer_one_is_refused(recorded, tmp_path):
    text, file = recorded.trajectory.read_text(), tmp_path / "t.jsonl"
    file.write_bytes(text[:-40].replace("\n", "\r\n").encode("utf-16"))
    assert read_trajectory(file).root.seconds is None
    for changed, said in [
        (text.replace("\n", "\n[]\n", 1), "line 2"),
        (text.replace('"format": 1', '"format": 2'), "Upgrade"),
        (text.replace('"input_tokens"', '"other"'), "line 3"),
        ("", "no trajectory"),
    ]:
        file.write_text(changed)
        with pytest.raises(InputError, match=said):
            read_trajectory(file)


def test_trajectories_are_listed_and_shown_only_to_their_user(recorded, cli):
    [row] = cli("trajectory", "list", "--user", "ada", "--json").json()
    shown = cli("trajectory", "show", row["name"][-6:], "--user", "ada").out
    assert "llm_query_batched of 2" in shown
    assert "└─ call: n2" in shown
    assert "N2" in cli("trajectory", "show", "--full", "--user", "ada").out
    assert "no trajectory matches" in cli("trajectory", "show", "--user", "bo").err


def test_a_key_reaches_no_cell_and_no_file(serve, scripted, home):
    key = "dummy-key-for-tests"
    turns = [fence("print(llm_query_batched(['echo', 'fail']))"), "FINAL(x)"]
    model = scripted(turns, sub=lambda p: f"it is {key}" if p == "echo" else HttpFailure(400, key))
    serve(model)
    RLM().ask("Well?")
    assert "it is [redacted]" in model.told(1)
    assert key not in model.told(1)
    assert not [f for f in home.rglob("*") if f.is_file() and key.encode() in f.read_bytes()]


def test_ask_works_on_a_folder_with_no_store_and_replays(serve, scripted, cli, tmp_path, home):
    (tmp_path / "notes").mkdir()
    for name in "ab":
        (tmp_path / "notes" / f"{name}.md").write_text(name)
    serve(scripted({"How": [fence("n = len(context); FINAL(n)")], "And": [fence("FINAL(n * 2)")]}))
    ran = cli("ask", "How many?", "--context", tmp_path / "notes")
    assert (ran.status, ran.out) == (0, "2\n")
    assert "1 call" in ran.err
    assert cli("trajectory", "replay").status == 0
    ran = cli(
        "ask", "-", "--then", "And twice?", "--context", tmp_path / "notes", "--json", stdin="How?"
    )
    assert [json.loads(line)["value"] for line in ran.out.splitlines()] == [2, 4]
    heads = [read_trajectory(path).root.data for path in home.rglob("trajectories/*.jsonl")]
    assert [head["has_store"] for head in heads] == [False] * 3


def test_ask_draws_a_tree_on_a_terminal(serve, scripted, cli, monkeypatch):
    serve(scripted([fence("FINAL(llm_query('[red]a'))")]))
    monkeypatch.setattr("_pytest.capture.CaptureIO.isatty", lambda self: True, raising=False)
    assert "call: [red]a" in cli("ask", "Well?").err


def test_ask_fails_clearly(serve, scripted, cli, tmp_path):
    assert "no model is configured" in cli("ask", "Why?").err
    serve(scripted([fence("1")]))
    assert "absent" in cli("ask", "Why?", "--context", tmp_path / "absent").err
    assert "not JSON" in cli("ask", "Why?", "--schema", "{").err
    ran = cli("ask", "Why?", "--max-turns", "1")
    assert (ran.status, ran.out) == (1, "[no answer]\n[stopped early: max_turns]\n")
