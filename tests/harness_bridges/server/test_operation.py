import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rlm_memory import MemoryStore

ENDLESS = {"code": "memory_store('x')\nwhile True: pass", "repl": "busy"}
WITH_SDK = """
import sys
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider, export as m
from opentelemetry.sdk.trace import TracerProvider, export as t
from rlm_memory.harness_bridges.cli.main import main

out = open(sys.argv.pop(1), "w", buffering=1)
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(t.SimpleSpanProcessor(t.ConsoleSpanExporter(out=out)))
reader = m.PeriodicExportingMetricReader(m.ConsoleMetricExporter(out=out))
metrics.set_meter_provider(MeterProvider([reader]))
main()
"""


def until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def busy(client):
    return [each["busy"] for each in client.get("/v1/repls").json()["repls"]]


def test_an_endless_cell_holds_up_nobody_and_ends_when_its_client_leaves(ada, bob):
    ada.post("/v1/run", json={**ENDLESS, "code": "1"})
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(ada.post, "/v1/run", json=ENDLESS)
        until(lambda: busy(ada) == [True])
        assert bob.post("/v1/run", json={"code": "6 * 7"}).json()["text"] == "42"
        assert not cell.done()
        ada.delete("/v1/repls/busy")
        assert not cell.result().json().get("ok")
    key = {"Idempotency-Key": "k"}
    with pytest.raises(httpx.ReadTimeout):
        ada.post("/v1/run", json=ENDLESS, headers=key, timeout=1)
    # Only a cell that was stopped frees its key; one that timed out would have been recorded.
    until(lambda: ada.post("/v1/run", json={"code": "1"}, headers=key).status_code == 200)
    assert ada.post("/v1/count", json={}).json() == {"count": 0}


@pytest.mark.slow
def test_any_server_answers_any_request_and_sigterm_drains(start):
    one, two = start(), start()
    here = one.client("ada")
    there = two.client(token=here.token)
    write = {"json": {"content": "The harbour's code is 4411"}, "headers": {"Idempotency-Key": "k"}}
    assert here.post("/v1/memories", **write).json() == there.post("/v1/memories", **write).json()
    prompt = {"session_id": "s", "text": "What is the harbour's code?"}
    assert "4411" in here.post("/v1/inject", json=prompt).text
    assert "4411" not in there.post("/v1/inject", json=prompt).text
    id = here.post("/v1/run", json={"code": "1", "repl": "busy"}).json()["repl_id"]
    assert there.post("/v1/run", json={**ENDLESS, "repl_id": id}).status_code == 410
    until(lambda: here.get("/readyz").status_code == 200)
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(here.post, "/v1/run", json={**ENDLESS, "timeout": 3})
        until(lambda: busy(here) == [True])
        one.process.terminate()
        assert cell.result().json()["status"] == "timeout"
    assert one.process.wait(60) == 0


@pytest.mark.slow
def test_a_purge_through_one_server_ends_the_variables_in_another(start):
    here, there = start().client("ada"), start().client("ada")
    id = here.post("/v1/memories", json={"content": "zyxqv"}).json()["id"]
    here.post("/v1/run", json={"code": "kept = list(memories.content)", "repl": "work"})
    there.post("/v1/purge", json={"id": id})
    assert "zyxqv" not in here.post("/v1/run", json={"code": "kept", "repl": "work"}).text


@pytest.mark.slow
def test_a_user_who_has_gone_quiet_is_maintained(start, home):
    start("bridges.idle_seconds=0.2").client("ada").post("/v1/memories", json={"content": "tea"})
    with MemoryStore(home, user="ada") as store:
        until(lambda: store.stats().maintained_at)


@pytest.mark.slow
def test_a_cell_that_outlasts_the_drain_does_not_keep_the_server_alive(start):
    server = start("server.drain_seconds=1", "repl.timeout=1000")
    ada = server.client("ada")
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(ada.post, "/v1/run", json=ENDLESS)
        until(lambda: busy(ada) == [True])
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert cell.result().json()["error"]["code"] == "cancelled"


@pytest.mark.slow
def test_a_question_streams_its_progress_and_stops_when_its_client_leaves(start, serve):
    asked, go_on = threading.Event(), threading.Event()

    def script(messages):
        if "forever" not in str(messages):
            return "```repl\nFINAL(len(memories))\n```"
        asked.set()
        go_on.wait(90)
        return "```repl\nprint(1)\n```"

    model, ada = serve(script), start().client("ada")
    question = {"question": "How many?", "schema": {"type": "integer"}}
    assert ada.post("/v1/ask", json=question).json()["value"] == 0
    lines = ada.post("/v1/ask", json={**question, "stream": True}).text.split("\n")
    names = [line[7:] for line in lines if line.startswith("event: ")]
    assert (set(names[:-1]), names[-1]) == ({"progress"}, "answer")
    assert "trajectory" not in json.loads(lines[-3].removeprefix("data: "))
    before, endless = model.calls, {"question": "forever", "stream": True, "repl": "r"}
    with ada.stream("POST", "/v1/ask", json=endless):
        assert asked.wait(90)
    until(lambda: busy(ada) == [False])
    go_on.set()
    assert model.calls <= before + 1
    named = ada.post("/v1/run", json={"code": "llm_query('x', model='cmd:true')"}).json()
    assert "not configured" in named["error"]


@pytest.mark.slow
def test_logs_spans_and_metrics_tell_of_the_work_and_hold_no_text(start, serve, tmp_path):
    serve(lambda messages: "zyxqv")
    server = start(program=("-c", WITH_SDK, str(tmp_path / "telemetry")))
    ada, trace = server.client("ada"), "0af7651916cd43dd8448eb211c80319c"
    ada.headers["traceparent"] = f"00-{trace}-b7ad6b7169203331-01"
    ada.post("/v1/memories", json={"content": "zyxqv"})
    ada.post("/v1/memories", json={"content": "x", "created_at": "zyxqv"})
    ada.get("/v1/memories/zyxqv?key=zyxqv")
    ada.post("/v1/search", json={"query": "zyxqv"})
    assert ada.post("/v1/run", json={"code": "llm_query('zyxqv')"}).json()["ok"]
    server.process.terminate()
    server.process.wait(60)
    log, telemetry = server.log.read_text(), (tmp_path / "telemetry").read_text()
    assert "zyxqv" not in log + telemetry
    assert ada.token not in log + telemetry
    requests = [line for line in map(json.loads, log.splitlines()) if line["message"] == "request"]
    assert [line["http.response.status_code"] for line in requests] == [200, 422, 404, 200, 200]
    assert {(line["user"], line["trace_id"]) for line in requests} == {("ada", trace)}
    for span in ("GET /v1/memories/{id}", "search", "cell", "call"):
        assert f'"name": "{span}"' in telemetry
    for metric in ("request.duration", "search.duration", "cell.duration", "call.tokens"):
        assert metric in telemetry


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(start, tmp_path):
    server = start("server.requests_per_minute=1000000", "repl.timeout=2")
    backend = server.client()  # A user's own token would end at the first purge of everything.
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["-H", f"Authorization: Bearer {backend.token}", "-H", "X-Memory-User: ada"]
    command += ["--checks=not_a_server_error,response_schema_conformance,content_type_conformance"]
    command += ["--phases=fuzzing", "--max-examples=15", "--seed=1", "--no-shrink"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout[-6000:] + ran.stderr[-2000:]
    statuses = [json.loads(line).get("http.response.status_code") for line in server.log.open()]
    assert statuses.count(200) > 100
