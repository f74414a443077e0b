"""A user's own method and the real `rlms` package, beside ours, with a scripted model."""

import json
import subprocess
import sys
import uuid

import psutil
import pytest

from rlm_memory.evals.loopback import HttpFailure
from rlm_memory.evals.plumbing.model import ScriptedModel


@pytest.fixture
def needle(cli, tmp_path):
    def run(methods, *words, samples=2):
        chosen = ("--lengths", "1K", "--samples", samples, "--methods", methods)
        return cli("eval", "needle", *chosen, "--out", tmp_path / "run", "--json", *words)

    return run


@pytest.fixture
def own(tmp_path, monkeypatch):
    """`own(source)` saves a module in the current folder, and gives its `answer` as a method."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def save(source):
        name = f"Mine_{uuid.uuid4().hex}"
        (tmp_path / f"{name}.py").write_text(source)
        return f"{name}:answer"

    return save


def _overall(ran):
    rows = ran.json()["rows"]
    return {row["method"]: row for row in rows if not (row["length"] or row["category"])}


_GREP = '''
def answer(question, context, sub_llm):
    """Keeps the lines with a code."""
    print("thinking")
    lines = "\\n".join(line for line in context.splitlines() if "access code" in line)
    return sub_llm(f"{lines}\\nQuestion: {question}")
'''


def test_an_own_method_is_scored_and_billed_beside_ours(needle, serve, own):
    server, name = serve(ScriptedModel()), own(_GREP)
    ran = needle(f"direct,{name}", "--sub-model", "openai/small")
    rows = _overall(ran)
    assert (rows["direct"]["score"], rows[name]["score"]) == (1, 1)
    assert 0 < rows[name]["tokens"] < rows["direct"]["tokens"] / 2
    assert ran.json()["spent"]["tokens"] == server.tokens
    assert sorted(each["model"] for each in server.requests) == ["scripted"] * 2 + ["small"] * 2
    assert "Keeps the lines with a code." in ran.json()["methods"][name]


@pytest.mark.parametrize(
    "source",
    [
        "async def answer(question, context, llm): return llm(f'{context}\\nQuestion: {question}')",
        "def answer(question, context, *, store, llm):\n"
        "    hits = store.search(question, 20)\n"
        "    return llm('\\n'.join(h.content for h in hits) + f'\\nQuestion: {question}')",
        "def answer(question, context, records, llm):\n"
        "    text = '\\n'.join(each['content'] for each in records)\n"
        "    return llm([{'role': 'user', 'content': f'{text}\\nQuestion: {question}'}])",
        "from rlm_memory import RLM\n"
        "def answer(question, context, llm): return RLM(llm).ask(question, context=context)",
        "from rlm_memory import RLM\n"
        "def answer(question, context): return RLM().ask(question, context=context)",
    ],
)
def test_each_way_of_writing_a_method_has_its_calls_counted_once(needle, serve, own, source):
    server = serve(ScriptedModel())
    ran = needle(own(source).replace(":", ".py:"), samples=1)
    assert [row["score"] for row in _overall(ran).values()] == [1], ran.err
    assert ran.json()["spent"]["tokens"] == server.tokens > 0


def test_what_a_method_does_to_its_store_reaches_no_other(needle, serve, own, tmp_path):
    serve(ScriptedModel())
    name = own("def answer(q, c, store): return [store.forget(m.id) for m in store.recall()]")
    ran = needle(f"{name},retrieval", "--jobs", 1, samples=1)
    assert [row["score"] for row in _overall(ran).values()] == [0, 1]
    assert not list((tmp_path / "run" / "stores").glob("*.sqlite*"))


def test_a_method_that_swallows_the_runs_limit_is_stopped_and_not_scored(needle, serve, own):
    server = serve(lambda messages: "no")
    name = own(
        "import contextlib\n"
        "def answer(question, context, llm):\n"
        "    for n in range(9):\n"
        "        with contextlib.suppress(Exception): llm(f'{n} {question}')\n"
        "    return 'no idea'"
    )
    ran = needle(name, "--max-calls", 3)
    assert (ran.status, server.calls, _overall(ran)[name]["scored"]) == (1, 3, 0)


@pytest.mark.slow
def test_editing_a_method_makes_its_answers_again_and_no_others(serve, own, tmp_path):
    server, name = serve(ScriptedModel()), own("def answer(question, context): return 'no'")
    words = ["eval", "needle", "--lengths=1K", "--samples=1", "--json", "--set=calls.cache=false"]
    command = [sys.executable, "-P", "-m", "rlm_memory", *words, f"--methods=direct,{name}"]

    def score():
        ran = subprocess.run(command, capture_output=True, check=True)
        return json.loads(ran.stdout)["rows"][1]["score"]

    assert score() == 0
    (tmp_path / name.replace(":answer", ".py")).write_text(_GREP)
    assert (score(), server.calls) == (1, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import missing_package", "No module named 'missing_package'"),
        ("def answer(:", "cannot be imported: SyntaxError"),
        ("def answr(q, c): pass", "Did you mean 'answr'"),
        ("def answer(question): pass", "must take (question, context)"),
        ("def answer(q, c, model): pass", "'model'"),
        ("def answer(q, c): pass", "returned None"),
        ("import json\ndef answer(q, c):\n    json.loads('')", ".py, line 3)"),
    ],
)
def test_a_broken_method_names_its_fault_and_gets_no_score(needle, serve, own, source, message):
    serve(ScriptedModel())
    ran = needle(own(source))
    assert ran.status == 1
    assert message in ran.err


def test_a_python_without_rlms_is_refused_before_any_call(needle, serve, tmp_path):
    server = serve(ScriptedModel())
    ran = needle("direct,rlms", "--rlms-python", tmp_path / "python")
    assert "pip install rlms" in ran.err
    assert server.calls == 0


@pytest.fixture(scope="module")
def rlms_python(tmp_path_factory):
    """An environment of its own, since its requirements clash with our pinned ones."""
    folder, uv = tmp_path_factory.mktemp("rlms"), [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    python = folder / "bin" / "python"
    subprocess.run([*uv, "pip", "install", "--python", python, "rlms==0.1.3"], check=True)
    return ("--rlms-python", python)


def _plays_rlms(code):
    """Answers rlms' own prompt with `code`, and any other as the usual script does."""
    usual = ScriptedModel()

    def script(messages):
        if len(messages) < 2 or "Answer the following: " not in messages[1]["content"]:
            return usual(messages)
        return (
            f"```repl\nquestion = {messages[1]['content']!r}\n{code}\nanswer['ready'] = True\n```"
        )

    return script


_ASKS = """lines = [line for line in context.splitlines() if 'access code' in line]
answer['content'] = llm_query_batched(['\\n'.join(lines) + '\\nQuestion: ' + question])[0]"""


@pytest.mark.slow
def test_rlms_answers_the_same_questions_on_the_same_models(needle, serve, rlms_python):
    server = serve(_plays_rlms(_ASKS))
    ran = needle("rlm-1,rlms", "--sub-model", "openai/small", *rlms_python)
    assert {name: row["score"] for name, row in _overall(ran).items()} == {"rlm-1": 1, "rlms": 1}
    assert ran.json()["spent"]["tokens"] == server.tokens
    assert sum(each["model"] == "small" for each in server.requests) == 2
    assert "no sandbox" in ran.err


@pytest.mark.slow
def test_rlms_is_held_to_the_runs_budget_and_resumes(needle, serve, rlms_python):
    loop = "for n in range(5): llm_query(f'access code {n}\\nQuestion: ' + question)\n"
    server = serve(_plays_rlms(loop + _ASKS))
    ran = needle("rlms", "--max-calls", 3, *rlms_python, samples=1)
    assert (ran.status, server.calls, _overall(ran)["rlms"]["scored"]) == (1, 3, 0)
    assert _overall(needle("rlms", *rlms_python, samples=1))["rlms"]["score"] == 1


@pytest.mark.slow
def test_rlms_is_ended_in_an_endless_cell_and_holds_no_key(needle, serve, rlms_python, tmp_path):
    seen = tmp_path / "seen.json"
    code = f"""import json, os, pathlib
pathlib.Path({str(seen)!r}).write_text(json.dumps([os.getpid(), list(os.environ)]))
llm_query('one too many')
while True: pass"""
    serve(_plays_rlms(code))
    ran = needle("rlms", "--set", "budget.max_calls=1", *rlms_python, samples=1)
    assert (_overall(ran)["rlms"]["score"], _overall(ran)["rlms"]["hit_limit"]) == (0, 1)
    pid, variables = json.loads(seen.read_text())
    assert not psutil.pid_exists(pid)
    assert "OPENAI_API_KEY" not in variables


@pytest.mark.slow
def test_a_failed_call_of_rlms_is_not_scored_as_a_wrong_answer(needle, serve, rlms_python):
    plays = _plays_rlms(_ASKS)
    serve(lambda messages: plays(messages) if messages[1:] else HttpFailure(401, "bad key"))
    ran = needle("rlms", *rlms_python, samples=1)
    assert (ran.status, _overall(ran)["rlms"]["scored"]) == (1, 0)
    assert "bad key" in ran.err
