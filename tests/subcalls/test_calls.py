"""Plain calls, through real litellm and a scripted server unless a test says otherwise."""

import itertools
import queue
import signal
import subprocess
import sys
import threading
import time

import pytest

from rlm_memory import Budget, Repl
from rlm_memory.errors import ConfigError, ModelError
from rlm_memory.evals.loopback import HttpFailure
from rlm_memory.settings import load_settings
from rlm_memory.subcalls.backends.base import seconds_to_wait
from rlm_memory.subcalls.completer import make_completer
from rlm_memory.subcalls.storage import Folder, total_spend


def shout(messages):
    return messages[-1]["content"].upper()


def ask(model=None, text="hello", accept=None, **settings):
    completer = make_completer(load_settings(None, settings), model)
    return completer.complete([{"role": "user", "content": text}], accept)


def test_five_batches_come_back_whole_and_in_order(serve, open_repl, value_of):
    server = serve(shout)
    repl = open_repl(settings={"calls.concurrency": 4})
    for batch in range(5):
        prompts = [f"p{batch}-{n}é" for n in range(12)]
        assert value_of(repl, f"llm_query_batched({prompts})") == [p.upper() for p in prompts]
    assert (repl.usage.calls, repl.usage.tokens) == (60, server.tokens)


def test_calls_in_a_row_share_one_connection(serve):
    # Overlapping calls open as many as happen to overlap, so only these have a fixed count.
    server = serve(shout)
    assert [ask(text=text) for text in "abc"] == ["A", "B", "C"]
    assert server.connections == 1


def test_every_call_of_a_batch_carries_the_parameters(serve, open_repl):
    server = serve(shout)
    settings = {"calls.parameters": {"temperature": 0.5}, "calls.repeat_requests": True}
    open_repl(settings=settings).run("llm_query_batched(list('abcdefgh'))")
    assert [request["temperature"] for request in server.requests] == [0.5] * 8


def test_a_failed_item_is_none_with_a_notice_and_loses_no_other(serve, open_repl):
    serve(lambda m: HttpFailure(400, "no good") if m[0]["content"] == "b" else shout(m))
    result = open_repl().run("llm_query_batched(['a', 'b', 'c'])")
    assert "['A', None, 'C']" in result.output
    assert "1 of 3 items failed" in result.output
    assert "no good" in result.output
    assert result.usage.calls == 3


def test_a_retry_waits_as_long_as_the_server_asks_and_counts_as_a_call(serve, open_repl):
    times = []

    def busy_once(messages):
        times.append(time.monotonic())
        return "ok" if times[1:] else HttpFailure(429, headers={"Retry-After": "1.1"})

    serve(busy_once)
    result = open_repl().run("llm_query('a')")
    assert (result.ok, result.usage.calls) == (True, 2)
    assert times[1] - times[0] >= 1.1


def test_retry_after_may_be_a_date():
    assert seconds_to_wait({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 0
    assert seconds_to_wait({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}) > 1e6
    assert seconds_to_wait({"retry-after": "soon"}) is None


def test_a_bad_key_fails_a_batch_without_trying_every_item(serve, open_repl):
    server = serve(lambda messages: HttpFailure(401, "Incorrect key: dummy-key-for-tests"))
    result = open_repl(settings={"calls.concurrency": 2}).run(
        "llm_query_batched([str(n) for n in range(40)])"
    )
    assert "40 of 40 items failed" in result.output
    assert "dummy-key" not in result.text()
    assert server.calls <= 4


def test_the_same_prompt_eight_times_is_one_call_even_with_no_cache(serve, open_repl):
    server = serve(shout)
    result = open_repl(settings={"calls.cache": False}).run("llm_query_batched(['a'] * 8)")
    assert result.output.count("'A'") == 8
    assert (server.calls, result.usage.calls, result.usage.cache_hits) == (1, 1, 7)


def test_a_rerun_pays_only_for_what_is_missing_and_a_purge_clears_the_cache(serve, store):
    server = serve(shout)
    memory = store.add("something to purge")

    def run(prompts, budget=None):
        with Repl(store, model="openai/scripted", budget=budget, settings=base) as repl:
            return repl.run(f"llm_query_batched({prompts})").usage

    base = {"api_base": server.api_base}
    run(["a", "b"])
    usage = run(["a", "b", "c"], Budget(max_calls=1))
    assert (usage.calls, usage.cache_hits, server.calls) == (1, 2, 3)
    assert usage.saved_tokens > 0
    store.purge(memory.id)
    assert run(["a", "b"]).calls == 2


def test_the_cache_is_keyed_by_user_model_and_parameters(serve):
    server = serve(shout)
    ask()
    ask()
    assert server.calls == 1
    ask(user="bo")
    ask("openai/other")
    ask(**{"calls.parameters": {"temperature": 1}})
    assert server.calls == 4


def test_two_functions_of_one_name_never_share_replies():
    assert [ask(lambda messages, n=n: str(n)) for n in range(3)] == ["0", "1", "2"]


def test_each_sample_number_is_a_call_of_its_own(open_repl, value_of):
    count = itertools.count()
    repl = open_repl(model=lambda messages: str(next(count)))
    votes = value_of(repl, "llm_query_batched(['p'] * 3, sample=[0, 1, 2])")
    assert sorted(votes) == ["0", "1", "2"]
    assert value_of(repl, "llm_query('p', sample=1)") == votes[1]


def test_empty_refused_and_cut_off_replies_are_not_cached(serve):
    replies = iter(["", "bad", "good", "one two three", "four five six"])
    server = serve(lambda messages: next(replies))
    assert [ask(accept=lambda text: text == "good") for _ in range(2)] == ["good", "good"]
    assert server.calls == 3
    short = {"calls.max_output_tokens": 1}
    assert [ask(text="long", **short) for _ in range(2)] == ["one", "four"]


def test_a_damaged_cache_file_costs_only_a_call(home):
    def model(messages):
        return "fine"

    ask(model)
    for file in home.glob("*.users/*/call-cache/*"):
        file.write_bytes(b'{"reply": 3}\n{"reply": ["cut')
    assert ask(model) == "fine"
    assert total_spend(load_settings()).by_model["model"].calls == 2


def test_a_huge_prompt_is_refused_with_a_pointer_to_chunk(open_repl, scripted):
    model = scripted()
    result = open_repl(context="word " * 500_000, model=model).run("llm_query(context)")
    assert "chunk(" in result.error
    assert not model.subs


def test_a_cell_may_pick_only_a_configured_model(serve, open_repl):
    server = serve(shout)
    repl = open_repl(sub_model="openai/small", settings={"calls.models": ["openai/extra"]})
    result = repl.run("llm_query('a'); llm_query('a', 'openai/scripted'); llm_query('a', 'extra')")
    assert [request["model"] for request in server.requests] == ["small", "scripted", "extra"]
    assert len(result.usage.by_model) == 3
    for name in ("openai/dear", "cmd:true"):
        assert "is not configured" in repl.run(f"llm_query('a', model={name!r})").error
    assert server.calls == 3


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("llm_query(None)", "prompt must be text"),
        ("llm_query_batched('abc')", "must be a list"),
        ("llm_query_batched(['a', 3])", "prompts[1]"),
        ("llm_query('a', sample='x')", "whole number"),
        ("rlm_query_batched(['a'], [1, 2])", "one item for each"),
        ("llm_map('text', 'label')", "chunk("),
        ("llm_map(['a'], 'label', 7)", "is not a schema"),
        ("llm_map(['a'], 'label', {'type': 'string', 'pattern': '(a+)+$'})", "'pattern'"),
        ("llm_reduce([], 'sum up')", "no rows"),
    ],
)
def test_a_bad_argument_is_named_and_costs_nothing(open_repl, scripted, code, said):
    result = open_repl(model=scripted()).run(code)
    assert said in result.error
    assert result.usage.calls == 0


def test_with_no_model_code_runs_and_a_sub_call_says_how_to_configure_one(open_repl):
    repl = open_repl()
    assert repl.run("1 + 1").output.strip() == "2"
    assert "RLM_MEMORY_MODEL" in repl.run("llm_query_batched(['a'])").error
    assert make_completer(load_settings()) is None


def test_an_interrupt_ends_a_cell_that_waits_on_a_model(open_repl):
    release = threading.Event()

    def hang(messages):
        repl.interrupt()
        release.wait(30)

    repl = open_repl(model=hang, settings={"calls.concurrency": 1})
    result = repl.run("llm_query_batched(['a', 'b', 'c'])")
    release.set()
    assert (result.status, result.usage.calls) == ("interrupted", 1)


def program(tmp_path, name, code):
    path = tmp_path / name
    path.write_text(f"#!{sys.executable} -IS\nimport os, sys, time\n{code}\n")
    path.chmod(0o700)
    return path


def test_a_command_gets_the_prompt_in_an_empty_folder_with_hooks_off(tmp_path):
    code = "print(sys.stdin.buffer.read(), os.listdir(), os.environ['RLM_MEMORY_NO_HOOKS'])"
    assert ask(f"cmd:{program(tmp_path, 'fake', code)}", "$(é)") == r"b'$(\xc3\xa9)' [] 1"


def test_the_claude_preset_switches_its_tools_off(tmp_path):
    fake = program(tmp_path, "claude", "print(*sys.argv[1:])")
    assert ask(f"cmd:{fake} --model small").split() == [
        *("--print", "--tools=", "--strict-mcp-config", "--setting-sources="),
        *("--no-session-persistence", "--model", "small"),
    ]


def test_a_failing_or_missing_command_is_an_error_without_its_arguments(tmp_path):
    fake = program(tmp_path, "fake", "sys.exit('not logged in')")
    with pytest.raises(ModelError, match="status 1: not logged in") as caught:
        ask(f"cmd:{fake} --key hunter2", **{"calls.retries": 0})
    assert "hunter2" not in str(caught.value)
    with pytest.raises(ConfigError, match="no program"):
        ask(f"cmd:{tmp_path}/absent")


def test_a_command_that_hangs_is_killed(tmp_path, monkeypatch):
    fake, started, popen = (
        program(tmp_path, "fake", "time.sleep(600)"),
        queue.Queue(),
        subprocess.Popen,
    )

    def watched(*args, **options):
        started.put(process := popen(*args, **options))
        return process

    monkeypatch.setattr(subprocess, "Popen", watched)
    with pytest.raises(ModelError, match=r"calls\.timeout"):
        ask(f"cmd:{fake}", **{"calls.retries": 0, "calls.timeout": 0.1})
    assert started.get(timeout=30).wait(30) == -signal.SIGKILL


@pytest.mark.parametrize("model", ["hosted_vllm/scripted", "openai/gpt-5-mini"])
def test_other_providers_are_capped_and_make_no_hidden_retry(serve, model):
    replies = iter([HttpFailure(500, headers={"Retry-After": "0"}), "one two three"])
    server = serve(lambda messages: next(replies))
    completer = make_completer(load_settings(None, {"calls.max_output_tokens": 2}), model)
    assert completer.complete([{"role": "user", "content": "hello"}]) == "one two"
    assert completer.usage.calls == server.calls == 2


def test_work_that_outlives_a_purge_writes_nothing_back(store):
    earlier = Folder(store.settings, "cache")
    earlier.append("file", {"when": "before"})
    assert list(earlier.read("file")) == [{"when": "before"}]
    store.purge(store.add("tea").id)
    later = Folder(store.settings, "cache")
    later.append("file", {"when": "after"})
    earlier.append("file", {"when": "in flight"})
    assert list(later.read("file")) == [{"when": "after"}]
