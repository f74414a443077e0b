"""Runs through the command line, the real sandbox and litellm, with a scripted model."""

import json
import os
import re
import signal
import threading
from functools import partial
from pathlib import Path

import pytest

from rlm_memory.evals.longcontext.folder import RunFolder
from rlm_memory.evals.loopback import HttpFailure
from rlm_memory.evals.plumbing.model import ScriptedModel
from rlm_memory.subcalls.trajectory import read_trajectory

_PRICED = ("--set", 'calls.prices={"openai/scripted" = [1000, 1000]}')


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def needle(cli, out):
    def run(*words, samples=6, methods="direct"):
        chosen = ("--lengths", "1K", "--samples", samples, "--methods", methods, "--out", out)
        return cli("eval", "needle", *chosen, "--json", *words)

    return run


def _overall(ran):
    rows = ran.json()["rows"]
    return {row["method"]: row for row in rows if not (row["length"] or row["category"])}


def _results(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def test_every_method_runs_side_by_side_and_leaves_its_trajectories(cli, serve, out):
    server = serve(ScriptedModel())
    small = ("--set", "calls.max_input_tokens=6000", "--lengths", "2K,12K", "--samples", 1)
    ran = cli("eval", "needles", *small, *_PRICED, "--out", out, "--json")
    assert ran.status == 0, ran.err
    assert ran.err.startswith("A rough estimate for the 12 answers")
    scores = {name: (row["score"], row["does_not_fit"]) for name, row in _overall(ran).items()}
    others = dict.fromkeys(["retrieval", "compaction", "repl", "rlm-1", "rlm-2"], (1, 0))
    assert scores == {"direct": (0.5, 1), **others}
    spent = ran.json()["spent"]
    assert (spent["calls"], spent["tokens"]) == (server.calls, server.tokens)
    for result in _results(out):
        root = read_trajectory(out / result["trajectory"]).root
        assert root.usage.tokens == result["usage"]["tokens"]
    assert "does not fit" in (out / "report.md").read_text()
    assert (out / "report.html").read_text().count('role="img"') == 2
    assert not list((out / "stores").glob("*.sqlite*"))


def test_an_estimate_calls_no_model_and_is_near_the_bill(needle, serve, out):
    server = serve(ScriptedModel())
    estimate = needle("--estimate", *_PRICED).json()
    assert (server.calls, out.exists()) == (0, False)
    assert 1 <= estimate["cost"] / needle(*_PRICED).json()["spent"]["cost"] < 2


def test_the_estimate_warns_when_a_questions_own_budget_is_too_small(cli, serve):
    serve(ScriptedModel())
    ran = cli("eval", "needle", "--lengths", "10M", "--methods", "rlm-1", "--estimate")
    assert "--set budget.max_tokens=none" in ran.out


@pytest.mark.parametrize(
    ("flag", "tight", "loose"), [("calls", 3, 7), ("tokens", 5000, 12_000), ("cost", 5, 12)]
)
def test_one_budget_caps_all_sittings_and_a_larger_one_resumes(needle, serve, flag, tight, loose):
    server = serve(ScriptedModel())

    def billed():
        return {"calls": server.calls, "tokens": server.tokens, "cost": server.tokens / 1000}[flag]

    for _ in range(2):
        ran = needle(f"--max-{flag}", tight, *_PRICED)
        assert (ran.status, ran.json()["ok"]) == (1, False)
        assert f"Raise --max-{flag}" in ran.err
        assert 0 < billed() <= tight
        assert _overall(ran)["direct"]["score"] == 1
    ran = needle(f"--max-{flag}", loose, *_PRICED)
    assert (ran.status, _overall(ran)["direct"]["scored"], server.calls) == (0, 6, 6)


def test_an_rlm_cut_short_by_the_runs_budget_is_not_scored(needle, serve):
    serve(ScriptedModel())
    assert _overall(needle("--max-calls", 2, samples=1, methods="repl"))["repl"]["scored"] == 0
    assert _overall(needle(samples=1, methods="repl"))["repl"]["score"] == 1


def test_a_questions_own_limit_counts_against_the_method(needle, serve):
    serve(ScriptedModel())
    ran = needle("--set", "budget.max_tokens=500", "--max-tokens", 99_999, samples=2)
    row = _overall(ran)["direct"]
    assert (ran.status, row["score"], row["hit_limit"]) == (0, 0, 2)


def test_a_dollar_cap_on_a_model_with_no_price_is_refused_up_front(needle, serve):
    server = serve(ScriptedModel())
    assert "no known price" in needle("--max-cost", 1).err
    assert server.calls == 0


def test_a_run_grows_without_repeating_work_even_after_a_torn_write(needle, serve, out):
    server = serve(ScriptedModel())
    needle("--limit", 2, "--set", "calls.cache=false")
    with (out / "results.jsonl").open("a") as file:
        file.write('{"id": "1K-')
    for _ in range(2):
        assert _overall(needle("--set", "calls.cache=false"))["direct"]["scored"] == 6
    assert server.calls == 6
    assert len(json.loads((out / "run.json").read_text())["sittings"]) == 3


def test_a_new_run_pays_nothing_for_cached_calls_and_reports_the_same_cost(needle, serve, tmp_path):
    server = serve(ScriptedModel())
    first, second = (_overall(needle(*_PRICED, "--out", tmp_path / n))["direct"] for n in "ab")
    assert (server.calls, first["cached"], second["cached"]) == (6, 0, 6)
    assert second["uncached_cost"] == pytest.approx(server.tokens / 6000)
    assert second["tokens"] == first["tokens"]


def test_the_same_command_finds_its_own_run_and_another_seed_does_not(cli, serve):
    serve(ScriptedModel())
    words = ("eval", "needle", "--lengths", "1K", "--samples", 1, "--methods", "direct", "--json")
    folders = [cli(*words, "--seed", seed).json()["folder"] for seed in (0, 0, 1)]
    assert folders[0] == folders[1] != folders[2]


def test_a_folder_is_never_shared_with_other_settings_files_or_runs(needle, serve, out, tmp_path):
    serve(ScriptedModel())
    needle(samples=1)
    ran = needle("--seed", 1, "--set", "budget.max_turns=3")
    assert "another seed, settings.budget.max_turns" in ran.err
    assert "holds other files" in needle("--out", tmp_path).err
    record = json.loads((out / "run.json").read_text())
    with RunFolder(out, record).writing({}):
        assert "another run is using" in needle().err


def test_a_models_own_table_tells_runs_apart_and_its_key_is_not_recorded(needle, serve, out, home):
    def configure(temperature):
        parameters = f'{{ temperature = {temperature}, api_key = "a-key-of-its-own" }}'
        (home / "config.toml").write_text(f'[models."openai/own"]\nparameters = {parameters}')

    serve(ScriptedModel())
    home.mkdir(exist_ok=True)
    configure(0)
    assert needle("--model", "openai/own", samples=1).status == 0
    assert "a-key-of-its-own" not in (out / "run.json").read_text()
    configure(1)
    assert "parameters.temperature" in needle("--model", "openai/own", samples=1).err


def test_answers_are_made_at_once(needle, serve):
    together, model = threading.Barrier(3, timeout=60), ScriptedModel()

    def script(messages):
        together.wait()
        return model(messages)

    serve(script)
    assert _overall(needle("--jobs", 3))["direct"]["score"] == 1


def test_failures_stop_the_run_early_and_are_retried_and_never_scored(needle, serve):
    server = serve(lambda messages: HttpFailure(401, "bad key"))
    ran = needle("--jobs", 1, samples=20)
    assert (ran.status, server.calls, _overall(ran)["direct"]["score"]) == (1, 5, None)
    assert "bad key" in ran.err
    server.script = ScriptedModel()
    assert _overall(needle())["direct"]["score"] == 1


def test_a_servers_own_refusal_of_a_long_prompt_is_marked_as_not_fitting(needle, serve):
    serve(lambda messages: HttpFailure(400, "This model's maximum context length is 512 tokens"))
    assert _overall(needle(samples=1))["direct"]["does_not_fit"] == 1


def test_an_interrupt_keeps_what_was_finished_and_reports_it(needle, serve, out):
    model, released = ScriptedModel(), threading.Event()

    def script(messages):
        if server.calls == 3:
            os.kill(os.getpid(), signal.SIGINT)
            released.wait(60)
        return model(messages)

    server = serve(script)
    ran = needle("--jobs", 1)
    released.set()
    assert (ran.status, _overall(ran)["direct"]["scored"]) == (130, 2)
    assert "unfinished" in (out / "report.html").read_text()
    assert _overall(needle())["direct"]["scored"] == 6


def test_no_key_is_recorded(needle, serve, out):
    serve(ScriptedModel())
    ran = needle("--set", 'calls.parameters={api_key = "canary-123456789"}', samples=1)
    files = [file.read_text() for file in out.rglob("*") if file.is_file()]
    assert ran.status == 0
    assert not any("canary-123456789" in text for text in [ran.out, ran.err, *files])


def test_a_files_text_stays_text_in_the_report(cli, serve, write, out):
    serve(lambda messages: "Ada")
    asked = {"question": "Who?", "answer": "Ada", "context": "Ada"}
    rows = [asked | {"category": "<script>|$task", "id": "../../x"}, asked | {"category": "b"}]
    ran = cli("eval", "jsonl", write("q.jsonl", rows), "--methods", "direct", "--out", out)
    assert r"<script>\|$task" in ran.out
    assert "<script>" not in (out / "report.html").read_text()
    assert len(list((out / "trajectories" / "direct").iterdir())) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("needle", "--lengths", "5G"), "not a length from 1K to 100M"),
        (("needle", "--methods", "retreival"), "Did you mean 'retrieval'"),
        (("needle", "--category", "deep"), "no question has the category"),
        (("needle",), "no model is configured"),
        (("needles", "--needles", "5000"), "leave no room"),
        (("longbench", "missing.json"), "missing.json does not exist"),
    ],
)
def test_a_bad_command_names_its_fault(cli, words, message):
    ran = cli("eval", *words)
    assert ran.status
    assert message in ran.err


def _reads_the_city(messages):
    """Finds a city in its prompt or through the REPL, and judges by whether it was expected."""
    last = messages[-1]["content"]
    if "<expected>" in last:
        expected, reply = re.findall(r"<(?:expected|reply)>\n(.*)", last)
        marks = ("1", "0") if "criterion" in last else ("CORRECT", "INCORRECT")
        return marks[reply.split()[-1] not in expected]
    if len(messages) == 2:
        return "```repl\nprint(memory_search('moved').content.tolist())\n```"
    city = re.search(r"moved to (\w+)", last)[1]
    return f"FINAL(up in {city})" if len(messages) > 2 else f"up in {city}"


@pytest.fixture
def locomo(write):
    turns = [{"speaker": "Ada", "dia_id": "D1:1", "text": "I moved to Oslo."}]
    talk = {"session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    qa = [{"question": "Where has Ada moved?", "answer": "Oslo", "category": 4}]
    qa.append({"question": "Where had Ada moved first?", "answer": "Rome; Oslo", "category": 3})
    return write("locomo.json", [{"sample_id": "c", "conversation": talk, "qa": qa}])


def test_a_conversation_is_read_from_memory_and_judged_later(cli, serve, locomo, out):
    server = serve(_reads_the_city)
    words = ("eval", "locomo-qa", locomo, "--methods", "direct,retrieval,rlm-1", "--out", out)
    assert [row["score"] for row in _overall(cli(*words, "--json")).values()] == [0.25] * 3
    before = len(server.requests)
    judged = _overall(cli(*words, "--json", "--judge", "openai/judge"))
    assert [(row["score"], row["rule_score"]) for row in judged.values()] == [(0.5, 0.25)] * 3
    assert {request["model"] for request in server.requests[before:]} == {"judge"}
    prompts = json.loads((out / "run.json").read_text())["prompts"]
    assert prompts["standard_reference"] in server.requests[-1]["messages"][0]["content"]
    assert len(list((out / "trajectories" / "rlm-1.judge").iterdir())) == 2


def test_a_judge_that_fails_loses_no_reply(cli, serve, locomo, out):
    server = serve(lambda messages: "Oslo")
    words = ("eval", "locomo-qa", locomo, "--methods", "direct", "--out", out, "--json")
    ran = cli(*words, "--judge", "openai/judge", "--set", "calls.retries=0")
    assert (ran.status, _overall(ran)["direct"]["scored"]) == (1, 0)
    assert "the judge" in ran.err
    calls = server.calls
    assert (_overall(cli(*words))["direct"]["scored"], server.calls) == (2, calls)


def test_beam_says_when_its_scores_are_only_a_stand_in(cli, serve, write, tmp_path):
    serve(_reads_the_city)
    turns = [[{"role": "user", "id": 0, "content": "I moved to Oslo ->-> 1,1"}]]
    write("1/chat.json", [{"batch_number": 1, "turns": turns}])
    asked = [{"question": "Where?", "rubric": ["state: Oslo", "state: since May"]}]
    write("1/probing_questions/probing_questions.json", {"information_extraction": asked})
    words = ("eval", "beam-qa", tmp_path / "1", "--methods", "direct")
    assert "stand-in" in cli(*words).out
    ran = cli(*words, "--judge", "openai/judge", "--json")
    [note] = ran.json()["notes"]
    assert _overall(ran)["direct"]["score"] == 0.5
    assert "half met earns 0.5" in note


@pytest.mark.parametrize("suite", ["oolong", "oolong-pairs"])
def test_a_labelled_file_becomes_a_task_that_sub_calls_solve(cli, serve, write, suite):
    model = ScriptedModel()
    serve(model)
    path = write("a.txt", "0 A stew.\n1 A choir.\n2 A regatta.\n3 A ferry.\n")
    chosen = ("--label-names", "cooking,music,sport,travel", "--lengths", "2K", "--samples", 1)
    ran = cli("eval", suite, path, *chosen, "--methods", "rlm-1", "--json")
    assert _overall(ran)["rlm-1"]["score"] == 1
    assert model.rows_seen
    assert Path(ran.json()["folder"], "report.json").exists()


def test_documents_reach_the_repl_as_a_table(cli, serve, write):
    serve(lambda messages: "```repl\nFINAL(context.set_index('document').text['b'])\n```")
    corpus = write("corpus.jsonl", [{"docid": "a", "text": "Bo"}, {"docid": "b", "text": "Ada"}])
    path = write("q.jsonl", [{"query": "Who is in b?", "answer": "Ada"}])
    ran = cli("eval", "browsecomp", path, "--corpus", corpus, "--methods", "repl", "--json")
    assert _overall(ran)["repl"]["score"] == 1
    assert "never tested on the official file" in ran.json()["notes"][0]


def test_an_embedder_that_is_down_is_an_error_and_not_a_quieter_baseline(needle, serve):
    serve(ScriptedModel())
    broken = ("--set", "search.semantic=true", "--set", "search.embedder=no-such-model")
    ran = needle(*broken, samples=1, methods="retrieval")
    assert (ran.status, _overall(ran)["retrieval"]["scored"]) == (1, 0)
    assert "search.semantic=false" in ran.err


_WINDOW = {"dataset": "trec_coarse", "context_len": 1024, "context_window_id": 1}
_SYNTH = _WINDOW | {"context_window_text": "<<Answer: 7 (1, 2)>>", "answer_type": "NUMERIC"}
_HISTORY = {
    "question_id": "q",
    "question_type": "multi-session",
    "question_date": "2023/05/30 (Tue) 23:40",
    "haystack_dates": ["2023/05/20 (Sat) 02:21"],
    "haystack_sessions": [[{"role": "user", "content": "<<Oslo>>"}]],
}
_CHOICES = {f"choice_{letter}": letter for letter in "ABCD"} | {"context": "<<(B)>>"}


@pytest.mark.parametrize(
    ("suite", "row"),
    [
        ("oolong", _SYNTH | {"answer": "['7 (1, 2)']"}),
        ("oolong-pairs", {"answer": ["(1, 2)"]}),
        ("longmemeval", _HISTORY | {"answer": "Oslo"}),
        ("longbench", _CHOICES | {"answer": "B"}),
    ],
)
def test_each_published_format_reaches_the_model_and_is_scored(cli, serve, write, suite, row):
    serve(lambda messages: re.search("<<(.*)>>", messages[0]["content"])[1])
    path = write("file-1024.json", [row | {"id": 1, "question": "What is marked?"}])
    contexts = ("--contexts", write("synth.jsonl", [_SYNTH])) * (suite == "oolong-pairs")
    ran = cli("eval", suite, path, *contexts, "--methods", "direct", "--json")
    assert _overall(ran)["direct"]["score"] == 1
    assert "never tested on the official file" in ran.json()["notes"][0]


def test_the_likely_figure_is_near_the_bill_and_learns_from_finished_answers(needle, serve):
    server = serve(ScriptedModel())
    run = partial(needle, "--set", "calls.cache=false", methods="rlm-1", samples=3)
    first = run("--estimate").json()
    run("--limit", 1)
    one, second = server.tokens, run("--estimate").json()
    run()
    assert 0.5 < first["likely"]["tokens"] / server.tokens < 2
    assert first["tokens"] > 3 * first["likely"]["tokens"]
    assert second["likely"]["tokens"] == pytest.approx(server.tokens - one, rel=0.05)
