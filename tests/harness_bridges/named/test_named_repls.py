import json
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from jupyter_client import BlockingKernelClient

from rlm_memory import MemoryStore
from rlm_memory.errors import ConfigError, InputError, NotFoundError, SandboxError
from rlm_memory.harness_bridges.named import NamedRepl, list_repls, stop, stop_all
from rlm_memory.settings import load_settings

COMMAND = [sys.executable, "-m", "rlm_memory"]
FOREVER = "print('began', flush=True)\nwhile True: pass"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def settings(home):
    loaded = load_settings(home)
    yield loaded
    stop_all(loaded)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One live REPL named `work`, in a home too deep to hold a socket."""
    folder = tmp_path_factory.mktemp("named")
    (folder / "notes.txt").write_text("ferry times")
    loaded = load_settings(folder / ("deep" * 30))
    with MemoryStore(settings=loaded) as store:
        store.add("Ada prefers tea")
    assert NamedRepl(loaded, "work", context=folder / "notes.txt").run("x = 41").ok
    yield loaded
    stop_all(loaded)


@pytest.fixture
def work(cli, shared):
    return lambda *words, **more: cli(
        "--home", shared.home, "run", "--repl", "work", *words, **more
    )


def test_variables_and_the_context_last_between_commands(work):
    ran = work("x + 1, context")
    assert (ran.status, ran.out, ran.err) == (0, "(42, 'ferry times')\n", "")


def test_json_gives_the_buffer_with_memory_ids(work, shared):
    result = work("--json", "-", stdin="keep(memories.head(1), 'drink')").json()
    with MemoryStore(settings=shared) as store:
        assert result["buffer"][0]["ids"] == [store.recall(order="oldest")[0].id]


def test_a_failed_cell_exits_with_one_and_the_repl_lives_on(work):
    ran = work("1 / 0")
    assert ran.status == 1
    assert "ZeroDivisionError" in ran.out
    assert work("x").out == "41\n"


@pytest.mark.parametrize("flag", [("--timeout", "0.2"), ("--set", "repl.timeout=0.2")])
def test_a_time_limit_is_for_one_cell_and_keeps_the_variables(work, flag):
    assert work("--json", *flag, "while True: pass").json()["status"] == "timeout"
    assert work("x").out == "41\n"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--read-only"], "write access"),
        (["--model", "openai/other"], "another model"),
        (["--set", "repl.jail=off"], "another repl.jail"),
        (["--context", __file__], "notes.txt"),
        (["--load", __file__], "your store"),
    ],
)
def test_a_live_repl_refuses_other_terms_and_runs_nothing(work, flags, named):
    ran = work(*flags, "x = 0")
    assert ran.status == 1
    assert named in ran.err
    assert "repls stop work" in ran.err
    assert work("x").out == "41\n"


def test_a_changed_environment_is_refused_unless_the_repl_has_no_use_for_it(work, monkeypatch):
    monkeypatch.setenv("RLM_MEMORY_REPL_IDLE_TIMEOUT", "77")
    assert work("x").status == 0
    monkeypatch.setenv("RLM_MEMORY_BUDGET_MAX_CALLS", "3")
    assert "budget.max_calls" in work("x").err


def test_a_context_file_that_was_edited_is_not_passed_off_as_current(work, shared):
    notes = shared.home.parent / "notes.txt"
    assert work("--context", notes, "x").status == 0
    notes.write_text("new ferry times")
    assert "an earlier version" in work("--context", notes, "x").err


def test_undo_takes_back_the_latest_cell_that_wrote(work, cli, shared):
    work("memory_store('Ada moved to Oslo')")
    assert work("len(memories)").out == "2\n"
    assert cli("--home", shared.home, "repls", "undo", "work").status == 0
    assert work("len(memories)").out == "1\n"
    assert "no cell" in cli("--home", shared.home, "repls", "undo", "work").err


def test_the_list_is_for_one_agent_and_user(cli, shared):
    (live,) = cli("--home", shared.home, "repls", "--json").json()
    assert (live["name"], live["state"]) == ("work", "idle")
    assert cli("--home", shared.home, "repls").out.startswith("work  idle")
    for other in (["--user", "bob"], ["--agent", "other"]):
        assert cli("--home", shared.home, *other, "repls", "--json").json() == []


def test_any_jupyter_client_can_attach_over_private_sockets(cli, shared):
    file = cli("--home", shared.home, "repls", "attach", "work", "--json").json()["connection_file"]
    connection = json.loads(Path(file).read_text())
    assert connection["transport"] == "ipc"
    for path in (Path(file), Path(connection["ip"]).parent):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    client, seen = BlockingKernelClient(connection_file=file), []
    client.load_connection_file()
    client.start_channels()
    try:
        client.wait_for_ready(30)
        client.execute_interactive("x", output_hook=seen.append, timeout=120)
    finally:
        client.stop_channels()
    assert {"text/plain": "41"} in [each["content"].get("data") for each in seen]


def test_a_person_attaches_whatever_their_environment(cli, shared, monkeypatch):
    monkeypatch.setenv("RLM_MEMORY_MODEL", "openai/their-own")
    ran = cli("--home", shared.home, "shell", "--repl", "work", stdin="print(x)\ngrep?\n")
    assert ran.out.startswith("41\ngrep(")


def test_an_interrupt_stops_only_the_callers_own_cell(shared):
    agent, other, began = NamedRepl(shared, "work"), NamedRepl(shared, "work"), threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, FOREVER, 60, on_output=lambda text: began.set())
        assert began.wait(30)
        waiting = pool.submit(other.run, "x = 0")
        wait_until(lambda: other._sent)
        other.interrupt()
        assert list_repls(shared)[0].state == "busy"
        agent.interrupt()
        assert [running.result().status, waiting.result().status] == ["interrupted"] * 2
    assert agent.run("x").output == "41"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_command_interrupts_its_cell(shared, work, number):
    words = ["--home", shared.home, "run", "--repl", "work", "--timeout", "600"]
    with subprocess.Popen(
        [*COMMAND, *words, f"memory_store('half done')\n{FOREVER}"],
        stderr=subprocess.PIPE,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: list_repls(shared)[0].state == "busy")
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert work("x, len(grep('half done'))").out == "(41, 0)\n"


def test_a_warm_command_imports_nothing_heavy(shared):
    words = ["--home", shared.home, "run", "--repl", "work", "x"]
    timed = [sys.executable, "-X", "importtime", *COMMAND[1:], *words]
    ran = subprocess.run(timed, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "zmq" in imported
    assert not imported & {"jupyter_client", "pandas", "numpy", "sqlite3", "litellm", "rich"}
    assert "filelock" not in imported


@pytest.mark.parametrize("name", ["", "../x", "a/b", ".hidden", "-x", "é", "a\n", "x" * 101])
def test_a_name_cannot_leave_the_folder(settings, name):
    with pytest.raises(InputError, match="a REPL's name"):
        NamedRepl(settings, name)


def test_asking_after_a_repl_that_is_not_there_starts_none(cli, settings):
    for action in ("stop", "undo", "attach"):
        assert "no REPL named 'nobody'" in cli("repls", action, "nobody").err
    assert cli("repls", "stop", "--all").status == 0
    assert not settings.home.exists()


def test_a_repl_that_cannot_start_says_why_and_leaves_nothing_running(cli, settings):
    ran = cli("run", "--repl", "a", "--context", "missing.txt", "1")
    assert ran.status == 1
    assert "missing.txt" in ran.err
    assert "Traceback" not in ran.err
    assert list_repls(settings) == []


def test_commands_that_start_one_name_at_once_share_one_repl(settings):
    code = "try:\n    n += 1\nexcept NameError:\n    n = 1\nn"
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: NamedRepl(settings, "a").run(code), range(4)))
    assert sorted(each.text() for each in results) == ["1", "2", "3", "4"]
    (live,) = list_repls(settings)
    assert stop(settings, "a")
    wait_until(lambda: has_ended(live.pid))
    assert not stop(settings, "a")
    assert [each.name for each in Path(live.connection_file).parent.iterdir()] == ["a.lock"]


@pytest.mark.slow
def test_a_crash_is_reported_and_the_next_command_starts_afresh(settings):
    repl = NamedRepl(settings, "a")
    repl.run("x = 1")
    (live,) = list_repls(settings)
    sockets = Path(repl.existing()["ip"])
    jail = psutil.Process(live.pid).children(recursive=True)
    with pytest.raises(SandboxError, match="exited during the cell"):
        repl.run(FOREVER, on_output=lambda text: os.kill(live.pid, signal.SIGKILL))
    wait_until(lambda: all(has_ended(each.pid) for each in jail))
    assert list_repls(settings) == []
    text = repl.run("x").text()
    assert "NameError" in text
    assert "none of its variables" in text
    assert not list(sockets.parent.glob(f"{sockets.name}-*"))


@pytest.mark.slow
def test_it_exits_when_idle_but_never_during_a_cell(home):
    brief = load_settings(home, {"repl.idle_timeout": 1.0})
    repl = NamedRepl(brief, "a")
    assert repl.run("while True: pass", 2).status == "timeout"
    wait_until(lambda: not repl.files.connection_file.exists())
    with pytest.raises(NotFoundError):
        repl.undo()


@pytest.mark.slow
def test_a_purge_ends_it_and_leaves_other_users_repls(settings, home):
    bob = load_settings(home, user="bob")
    try:
        NamedRepl(bob, "a").run("x = 'bob'")
        NamedRepl(settings, "a").run("x = 'secret'")
        (live,) = list_repls(settings)
        with MemoryStore(settings=settings) as store:
            store.purge(everything=True)
        wait_until(lambda: has_ended(live.pid))
        assert not Path(live.connection_file).parent.exists()
        assert NamedRepl(bob, "a").run("x").output == "'bob'"
    finally:
        stop_all(bob)


@pytest.mark.slow
def test_the_first_commands_flags_hold_for_later_ones(cli, settings, serve, tmp_path, monkeypatch):
    serve(lambda messages: "a reply")
    monkeypatch.delenv("RLM_MEMORY_MODEL")
    file = tmp_path / "one.jsonl"
    file.write_text('{"content": "only here"}\n')
    flags = ["--model", "openai/scripted", "--read-only", "--load", file]
    assert cli("run", "--repl", "a", *flags, "memories.content[0]").out == "'only here'\n"
    result = cli("run", "--repl", "a", "--json", "llm_query('hello')").json()
    assert (result["output"], result["usage"]["calls"]) == ("'a reply'", 1)
    assert cli("run", "--repl", "a", "memory_store('no')").status == 1
    with pytest.raises(ConfigError, match="another model"):
        NamedRepl(settings, "a", explicit=["model"]).run("1")
    assert not list(settings.home.glob("*.sqlite"))


def test_a_quiet_repl_maintains_the_store(settings, home, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.md").write_text("The ferry leaves at nine.")
    quick = {"bridges.idle_seconds": 0.05, "imports.watch": [str(tmp_path / "notes")]}
    assert NamedRepl(load_settings(home, quick), "a").run("1").ok
    with MemoryStore(settings=settings) as store:
        wait_until(store.count)
