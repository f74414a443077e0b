"""Five providers' wire formats and error bodies, through real litellm to a loopback server."""

import itertools
import json
import re
import socket
from pathlib import Path

import pytest

from rlm_memory import RLM, Budget, Repl
from rlm_memory.errors import ConfigError, ModelError
from rlm_memory.evals.loopback import HttpFailure, LoopbackModel
from rlm_memory.evals.wire_formats import ScriptedReply
from rlm_memory.models import SUGGESTED_MODELS
from rlm_memory.settings import load_settings
from rlm_memory.subcalls.backends.hosted import load_litellm
from rlm_memory.subcalls.backends.price_list import find_entry
from rlm_memory.subcalls.completer import make_completer
from rlm_memory.subcalls.concurrency import Stop

CHAT, CLAUDE, GEMINI = (SUGGESTED_MODELS[name] for name in ("openai", "anthropic", "gemini"))
RESPONSES, OLLAMA = CHAT.replace("/", "/responses/"), "ollama_chat/qwen3"
HOSTED = [CHAT, RESPONSES, CLAUDE, GEMINI]
BATCH = "```repl\nFINAL(llm_query_batched([str(n) for n in range(40)]).count('yes'))\n```"


def openai_error(status, code, message):
    error = {"message": message, "type": code, "param": None, "code": code}
    return HttpFailure(status, body={"error": error})


def anthropic_error(status, kind, message):
    return HttpFailure(status, body={"type": "error", "error": {"type": kind, "message": message}})


def gemini_error(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    return HttpFailure(status, body={"error": error})


OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
OVERLOADED = anthropic_error(529, "overloaded_error", "Overloaded")


@pytest.fixture
def provider(monkeypatch):
    """`provider(model, script)` serves and configures that model. No other address is reached."""
    servers, strays, resolve = [], [], socket.getaddrinfo

    def only_ours(host, port, *args, **options):
        if f"http://{host}:{port}" not in [server.origin for server in servers]:
            strays.append((host, port))
            raise OSError("not one of this test's servers")
        return resolve(host, port, *args, **options)

    def start(model, script, **options):
        servers.append(server := LoopbackModel(script, **options))
        monkeypatch.setenv("RLM_MEMORY_MODEL", model)
        base = server.api_base if model.startswith("openai/") else server.origin
        monkeypatch.setenv("RLM_MEMORY_API_BASE", base)
        return server

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    for variable in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(variable, "dummy-key-for-tests")
    yield start
    for server in servers:
        server.__exit__()
    assert not strays


@pytest.fixture
def pauses(monkeypatch):
    waited = []
    monkeypatch.setattr(Stop, "sleep", lambda self, seconds: waited.append(seconds))
    return waited


def ask(text="hello", budget=None, **settings):
    completer = make_completer(load_settings(None, settings), budget=budget)
    return completer.complete([{"role": "user", "content": text}])


def in_turn(*replies):
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda messages: next(remaining)


@pytest.mark.parametrize("model", [*HOSTED, OLLAMA])
def test_a_loop_runs_a_native_tool_call_and_each_request_extends_the_last(provider, model):
    call = ScriptedReply("Let me see.", "hm " * 9, ("python", {"code": "x = 6"}))
    server = provider(model, in_turn(call, "```repl\nx *= 7\n```", "FINAL(x)"), caching=True)
    answer = RLM().ask("Well?")
    assert (answer.value, answer.usage.tokens, answer.usage.estimated) == (42, server.tokens, False)
    first, second, third = server.served
    assert (second.cache_read, third.cache_read) == (first.input, second.input)
    assert ("cache_control" in json.dumps(server.requests)) == (model == CLAUDE)


def test_a_plain_call_does_not_pay_for_a_cache_write(provider):
    server = provider(CLAUDE, in_turn("hi"), caching=True)
    ask()
    assert server.served[0].cache_write == 0


@pytest.mark.parametrize("model", HOSTED)
@pytest.mark.parametrize("reply", [ScriptedReply(refusal="No"), ScriptedReply("Os", filtered=True)])
def test_a_refusal_is_a_failure_that_is_neither_retried_nor_cached(provider, model, reply):
    server = provider(model, in_turn(reply, "Oslo"))
    with pytest.raises(ModelError, match="refused"):
        ask()
    assert (server.calls, ask()) == (1, "Oslo")


@pytest.mark.parametrize("model", [*HOSTED, OLLAMA])
def test_an_empty_reply_is_no_refusal_and_is_asked_for_again(provider, model):
    provider(model, in_turn("", "Oslo"))
    assert ask() == "Oslo"


@pytest.mark.parametrize("model", [*HOSTED, OLLAMA])
def test_a_reply_that_is_all_reasoning_gets_one_try_with_more_room(provider, model):
    server = provider(model, lambda m: ScriptedReply("Oslo", " hm" * int(m[0]["content"])))
    small = {"calls.max_output_tokens": 50}
    assert (ask("120", **small), server.calls) == ("Oslo", 2)
    with pytest.raises(ModelError, match=r"200 output tokens.*calls\.max_output_tokens"):
        ask("999", **small)
    assert server.calls == 4


def test_endless_inline_reasoning_costs_an_operator_and_a_loop_two_calls_each(provider):
    server = provider(CHAT, in_turn("<think>" + " hm" * 999))
    small = {"calls.max_output_tokens": 50}
    with Repl(settings=small) as repl:
        assert "max_output_tokens" in repl.run("llm_map(list('abcdef'), 'label')").output
    with pytest.raises(ModelError, match="max_output_tokens"):
        RLM(settings=small).ask("Well?")
    assert server.calls == 4


@pytest.mark.parametrize(
    ("model", "tier"), [(CHAT, "priority"), (RESPONSES, "priority"), (CHAT, None), (CLAUDE, None)]
)
def test_the_cost_is_the_servers_own_bill_and_stays_within_the_limit(provider, model, tier):
    server = provider(model, in_turn("```repl\nprint('word ' * 1500)\n```"), caching=True)
    settings = {"calls.parameters": {"service_tier": tier} if tier else {}}
    usage = RLM(budget=Budget(max_cost=0.08), settings=settings).ask("Well?").usage
    entry = find_entry(load_litellm().model_cost, *model.split("/", 1))

    def price(key):
        return entry[f"{key}_{tier}" if tier else key]

    bill = sum(
        (each.input - each.cache_read - each.cache_write) * price("input_cost_per_token")
        + each.cache_read * price("cache_read_input_token_cost")
        + each.cache_write * price("cache_creation_input_token_cost")
        + each.output * price("output_cost_per_token")
        for each in server.served
    )
    assert usage.cost == pytest.approx(bill)
    assert server.calls > 1
    assert bill <= 0.08


@pytest.mark.parametrize(
    "parameters",
    [{"thinking": {"type": "enabled", "budget_tokens": 6000}}, {"reasoning_effort": "high"}],
)
def test_a_thinking_budget_falls_with_the_output_cap_or_the_call_is_refused(provider, parameters):
    server = provider("anthropic/claude-haiku-4-5", in_turn("ok"))
    settings = {"calls.parameters": parameters, "calls.cache": False}
    ask(budget=Budget(max_tokens=2000), **settings)
    ask(**settings)
    tight, roomy = server.requests
    assert 1024 <= tight["thinking"]["budget_tokens"] < tight["max_tokens"] < 2000
    assert roomy["thinking"]["budget_tokens"] > 4000
    with pytest.raises(ModelError, match="no room"):
        ask(budget=Budget(max_tokens=1000), **settings)


def test_ollama_is_sent_a_window_that_holds_the_prompt_and_seldom_changes(provider):
    server = provider(OLLAMA, in_turn("ok"))
    completer = make_completer(load_settings(), budget=Budget(max_cost=0.01))
    for words in (1, 900, 40_000, 2):
        completer.complete([{"role": "user", "content": "word " * words}])
    windows = [request["options"]["num_ctx"] for request in server.requests]
    assert windows[0] == windows[1] < 40_000 + 8192 < windows[2] == windows[3]


def test_a_prompt_past_ollamas_own_window_is_refused_and_not_cut(provider, monkeypatch):
    server = provider("ollama_chat/tiny", in_turn("ok"))
    respond, shown = server.respond, {"model_info": {"llama.context_length": 4096}}
    monkeypatch.setattr(server, "respond", lambda p, r: shown if "show" in p else respond(p, r))
    assert (ask(), server.requests[0]["options"]["num_ctx"]) == ("ok", 4096)
    with pytest.raises(ValueError, match="too long"):
        ask("word " * 5000)


def test_geminis_retry_delay_is_honoured(provider, pauses):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "36s"}
    provider(GEMINI, in_turn(gemini_error(429, "RESOURCE_EXHAUSTED", OVER_QUOTA, delay), "ok"))
    assert (ask(), pauses) == ("ok", [36])


def test_an_overloaded_provider_is_waited_for_about_a_minute_within_the_budget(provider, pauses):
    provider(CLAUDE, in_turn(OVERLOADED))
    with pytest.raises(ModelError, match="Overloaded"):
        ask()
    assert 45 < sum(pauses) < 75
    pauses.clear()
    with pytest.raises(ModelError):
        ask(budget=Budget(max_seconds=10))
    assert max(pauses) < 10


@pytest.mark.parametrize(
    ("model", "failure", "said"),
    [
        (CHAT, openai_error(429, "insufficient_quota", OVER_QUOTA), "OPENAI_API_KEY is out of"),
        (RESPONSES, openai_error(429, "insufficient_quota", OVER_QUOTA), "OPENAI_API_KEY is out"),
        (
            CLAUDE,
            anthropic_error(400, "invalid_request_error", "Your credit balance is too low"),
            "ANTHROPIC_API_KEY is out of",
        ),
        (
            GEMINI,
            gemini_error(
                400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."
            ),
            "GEMINI_API_KEY",
        ),
        (OLLAMA, HttpFailure(404, body={"error": "model 'qwen3' not found"}), "not found"),
    ],
)
def test_a_failure_that_no_retry_mends_stops_the_run(provider, scripted, model, failure, said):
    server = provider(model, in_turn(failure))
    answer = RLM(scripted([BATCH]), model, settings={"calls.concurrency": 1}).ask("How many?")
    assert (answer.value, answer.stop_reason) == (None, "model_error")
    assert said in answer.error
    assert server.calls <= 2  # The second may take the slot before the first has been read.


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_a_missing_key_is_named_at_once_with_no_traceback(provider, monkeypatch, pauses, model):
    server, variable = provider(model, in_turn("ok")), f"{model.split('/')[0].upper()}_API_KEY"
    monkeypatch.delenv(variable)
    with pytest.raises(ModelError, match=variable) as caught:
        ask()
    assert "Traceback" not in str(caught.value)
    assert (pauses, server.calls) == ([], 0)


def test_a_missing_openai_key_is_named_at_once(provider, monkeypatch, pauses):
    server = provider(CHAT, in_turn("ok"))
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("RLM_MEMORY_API_BASE")
    monkeypatch.setenv("OPENAI_BASE_URL", server.api_base)
    with pytest.raises(ModelError, match="check the key in OPENAI_API_KEY"):
        ask()
    assert not pauses


def test_a_retired_model_gets_its_successor_and_one_with_no_provider_an_example(provider):
    provider("openai/gpt-5", in_turn(openai_error(404, "model_not_found", "It does not exist")))
    successor = load_litellm().model_cost["gpt-5"]["successor_model"]
    with pytest.raises(ModelError, match=f"retired on .* successor is openai/{successor}"):
        ask()
    with pytest.raises(ConfigError, match="PROVIDER/NAME"):
        ask(model="nonsense")


def test_the_docs_name_only_the_suggested_models_and_those_are_current():
    for name in SUGGESTED_MODELS.values():
        entry = find_entry(load_litellm().model_cost, *name.split("/", 1))
        assert entry["input_cost_per_token"]
        assert "deprecation_date" not in entry
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("examples/*.*")]
    pattern = r"(?:openai/gpt|anthropic/claude|gemini/gemini)-[\w.-]*\w"
    named = {name for page in pages for name in re.findall(pattern, page.read_text("utf-8"))}
    assert named == set(SUGGESTED_MODELS.values())


def test_a_hosted_root_uses_a_local_sub_model_with_settings_of_its_own(provider, home, monkeypatch):
    local = provider("openai/local", in_turn("it is local-credential-value"))
    hosted = provider(CLAUDE, in_turn("```repl\nFINAL(llm_query('a'))\n```"))
    monkeypatch.setenv("LOCAL_PASS", "local-credential-value")
    home.mkdir()
    (home / "config.toml").write_text(f"""
        sub_model = "openai/local"
        [models."openai/local"]
        api_base = "{local.api_base}"
        api_key_env = "LOCAL_PASS"
        max_output_tokens = 99
        prices = [0, 0]
        parameters = {{ temperature = 0.25 }}
    """)
    answer = RLM(budget=Budget(max_cost=1)).ask("Well?")
    assert answer.value == "it is [redacted]"
    assert (local.requests[0]["temperature"], local.requests[0]["max_tokens"]) == (0.25, 99)
    assert "temperature" not in hosted.requests[0]
    assert (local.keys, hosted.keys) == ({"local-credential-value"}, {"dummy-key-for-tests"})


def test_openais_key_is_not_sent_to_another_models_own_server(provider):
    server = provider("openai/local", in_turn("ok"))
    ask(models={"openai/local": {"api_base": server.api_base}})
    assert server.keys == {"none"}


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"api_bse": "x"}, "Did you mean 'api_base'"),
        ({"prices": [1]}, r"\[input, output\]"),
        ({"max_output_tokens": "many"}, "whole number"),
        ({"parameters": {"max_tokens": 5}}, "each call sets"),
        ({"api_key_env": "sk-abc"}, "not the key itself"),
    ],
)
def test_a_bad_setting_of_a_model_is_named(table, said):
    with pytest.raises(ConfigError, match=f'models."m".*{said}'):
        load_settings(None, {"models": {"m": table}})


def test_doctor_makes_one_call_and_reports_the_key_price_window_and_reply(provider, cli):
    server = provider(CLAUDE, in_turn("ready", anthropic_error(401, "authentication_error", "no")))
    ran = cli("doctor", "--model", CLAUDE)
    assert (ran.status, server.calls) == (0, 1)
    for said in ("key: ANTHROPIC_API_KEY", "price: $", "window: 1,000,000", "reply: ready"):
        assert said in ran.out
    ran = cli("doctor", "--model", CLAUDE, "--json")
    assert (ran.status, server.calls) == (1, 2)
    assert "ANTHROPIC_API_KEY" in ran.json()["model_check"]["error"]
