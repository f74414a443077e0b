"""A laptop and a desktop, each with a home of its own, that share one server."""

import asyncio
import contextlib
import json
import os
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
import uuid

import pytest

FACT = "The staging database listens on port 6543."
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


class Line(socketserver.ThreadingTCPServer):
    """The network to the server. It is `up`, `down`, `silent`, or `deaf` to a capture's reply."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.port, self.state, self.sent, self.connections = port, "up", b"", 0

    def finish_request(self, near, _):
        self.connections += 1
        while self.state == "silent" and near.recv(65536):
            pass
        if self.state in ("up", "deaf"):
            with socket.create_connection(("127.0.0.1", self.port)) as far:
                deaf = self.state == "deaf" and b"/v1/records" in near.recv(99, socket.MSG_PEEK)
                threading.Thread(target=self._send, args=(near, far), daemon=True).start()
                with contextlib.suppress(OSError):
                    while (data := far.recv(65536)) and not deaf:
                        near.sendall(data)

    def _send(self, near, far):
        with contextlib.suppress(OSError):
            while data := near.recv(65536):
                self.sent += data
                far.sendall(data)
            far.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def line(server):
    with Line(int(server.url.rpartition(":")[2])) as made:
        threading.Thread(target=made.serve_forever, args=(0.02,), daemon=True).start()
        yield made
        made.shutdown()


class Machine:
    def __init__(self, cli, monkeypatch, folder, url, token):
        self._cli, self._monkeypatch = cli, monkeypatch
        self.folder, self.home, self.url, self.token = folder, folder / "home", url, token
        self.work = folder / "shop"
        self.work.mkdir(parents=True)

    def __call__(self, *words, stdin=""):
        with self._monkeypatch.context() as patch:
            patch.setenv("RLM_MEMORY_TOKEN", self.token)
            patch.chdir(self.work)
            return self._cli("--home", self.home, "--url", self.url, *words, stdin=stdin)

    def write(self, session, role, content):
        row = {"type": role, "uuid": str(uuid.uuid4()), "sessionId": session}
        with (self.folder / f"{session}.jsonl").open("a") as file:
            print(json.dumps({**row, "message": {"role": role, "content": content}}), file=file)

    def event(self, session, name, **fields):
        place = {"transcript_path": str(self.folder / f"{session}.jsonl"), "cwd": str(self.work)}
        return json.dumps({"hook_event_name": name, "session_id": session, **place, **fields})

    def fire(self, session, name, **fields):
        ran = self("hook", "claude", stdin=self.event(session, name, **fields))
        assert ran.status == 0
        return ran.out

    def say(self, session, text):
        self.write(session, "user", text)
        self.fire(session, "Stop")

    def stored(self):
        return [each["content"] for each in self("recall", "--order=oldest", "--json").json()]


@pytest.fixture
def laptop(cli, monkeypatch, tmp_path, line, ada):
    return Machine(cli, monkeypatch, tmp_path / "laptop", line.url, ada.token)


@pytest.fixture
def desktop(cli, monkeypatch, tmp_path, server, ada):
    return Machine(cli, monkeypatch, tmp_path / "desktop", server.url, ada.token)


@pytest.fixture
def on_server(cli, server, name):
    return lambda *words: cli("--home", server.home, "--user", name("ada"), *words)


def git(folder, *words):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True)


def test_commands_print_through_a_server_what_they_print_beside_it(laptop, on_server):
    id = laptop("add", "-", "--tag=ops", stdin=f"{FACT} Blåbær\n").out.strip()
    laptop("update", id, "--importance=0.9")
    assert "importance: 0.9" in laptop("get", id).out
    assert laptop("wake", "--session=s1").status == 0
    assert laptop("checkpoint", "moving the database", "--session=s1").status == 0
    assert laptop("sleep", "--session=s1").status == 0
    for words in (
        "recall",
        "get {id} --versions",
        "get nothing",
        "get nothing --json",
        "search -k 1 --tokens 300 -- -staging port",
        "context staging --max-chars 200",
        "sessions --json",
        "sessions s1",
        "recap",
        "log",
        "forget --about staging",
        "forget --about staging --dry-run",
        "run memories.content.tolist()",
        "run 1/0",
        "export --format csv",
        "export",
    ):
        words = words.format(id=id).split()
        assert laptop(*words) == on_server(*words), words
    assert laptop("forget", id).out == f"forgot {id}\n"
    assert not list(laptop.folder.rglob("*.sqlite"))


def test_a_yes_holds_only_for_what_was_listed(laptop, desktop, monkeypatch):
    laptop("add", "Nora is ill")
    answers = [lambda: desktop("add", "Nora is at home") and True, lambda: True]
    monkeypatch.setattr(
        "rlm_memory.harness_bridges.cli.remote.confirmed", lambda _: answers.pop(0)()
    )
    assert (laptop("purge", "--about=Nora").status, len(laptop.stored())) == (1, 2)
    assert (laptop("purge", "--about=Nora").status, laptop.stored()) == (0, [])


@pytest.mark.parametrize(
    "words",
    [
        "backup x",
        "shell",
        "watch .",
        "run 1 --context .",
        "ask why --model m",
        "install jupyter --config .",
    ],
)
def test_what_cannot_work_through_a_server_says_so(laptop, line, words):
    ran = laptop(*words.split())
    assert (ran.status, line.connections) == (1, 0)
    assert "cannot work through a server" in ran.err


@pytest.mark.parametrize(
    "words",
    ["export x", "import x", "recall --home=x", "add x --set=model=m", "search -h", "wake --pid=1"],
)
def test_no_command_line_names_a_servers_file_setting_or_process(ada, words):
    reply = ada.post("/v1/commands", json={"words": words.split()})
    assert reply.status_code == 422 or "cannot see your processes" in reply.json()["refusal"]


def test_a_read_only_token_reads_and_another_users_sees_nothing(laptop, server, name, bob):
    laptop("add", FACT)
    laptop.token = server.client(name("ada"), read_only=True).token
    assert laptop.stored() == [FACT]
    assert "read-only" in laptop("add", "more").err
    laptop.token = bob.token
    assert laptop.stored() == []
    assert laptop("--user", name("ada"), "recall").status == 1


def test_a_wrong_address_or_token_is_named(laptop):
    for token, message in [("wrong", "refused the token"), ("", "no token"), ("a\nb", "one word")]:
        laptop.token = token
        assert message in laptop("recall").err
    for url in ("localhost:8765", "http://ada:hunter2@127.0.0.1", "http://127.0.0.1:x"):
        laptop.url = url
        assert "URL must" in (said := laptop("recall").err)
        assert "hunter2" not in said


def test_files_are_imported_once_from_either_machine_and_can_be_taken_back(laptop, desktop):
    for machine in (laptop, desktop):
        (machine.work / "log.csv").write_text("when,Remark\n03/04/2025,Oslo\n05/04/2025,Bergen\n")
    words = ["import", "log.csv", "--map=content=Remark", "--date-order=dmy"]
    assert laptop(*words, "--dry-run").out.startswith("Would import 2 memories from 1 file (csv)")
    assert laptop.stored() == []
    assert laptop(*words).out.startswith("Imported 2 memories from 1 file (csv)")
    assert "2 already imported" in desktop(*words).out
    assert desktop("export", "vault/").out == "Exported 2 memories to vault/.\n"
    assert "log.csv" in desktop("import", "--list").out
    desktop("import", "--undo")
    assert laptop.stored() == []
    laptop(*words)
    assert laptop.stored() == ["Oslo", "Bergen"]


def test_two_clones_are_one_project_and_another_repository_is_not(laptop, desktop):
    git(laptop.work, "init")
    git(laptop.work, "commit", "--allow-empty", "-m", "First")
    git(desktop.folder, "clone", laptop.work, "shop")
    git(desktop.work, "remote", "set-url", "origin", "laptop:shop")
    laptop.say("monday", FACT)
    question = {"prompt": "Which port does the staging database use?"}
    assert FACT in desktop.fire("tuesday", "UserPromptSubmit", **question)
    assert FACT not in desktop.fire("tuesday", "UserPromptSubmit", **question)
    assert FACT in desktop("recall", "--project=.").out
    git(desktop.folder, "init", "other")
    desktop.work = desktop.folder / "other"
    assert FACT not in desktop.fire("wednesday", "UserPromptSubmit", **question)


def test_credentials_and_what_the_user_held_back_never_leave_the_machine(laptop, line, ada):
    laptop.fire("s", "UserPromptSubmit", prompt=f"push with {SECRET}")
    command = f"GH_TOKEN={SECRET} git push"
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": command}}
    laptop.write("s", "assistant", [call])
    laptop.say("s", f"push with {SECRET} \ud83d")
    laptop.say("s", [{"type": "tool_result", "tool_use_id": "t", "content": f"used {SECRET}"}])
    laptop("capture", "pause")
    laptop.say("s", "in a pause")
    laptop("capture", "resume")
    laptop("capture", "exclude")
    laptop.fire("s", "UserPromptSubmit", prompt="in an excluded folder")
    laptop.say("s", "in an excluded folder")
    assert len(laptop.stored()) == 2
    (action,) = ada.get("/v1/actions?session_id=s").json()["actions"]
    assert (action["command"].endswith("git push"), action["ok"]) == (True, True)
    assert not [each for each in (SECRET, "a pause", "excluded") if each.encode() in line.sent]


@pytest.mark.parametrize("trouble", ["down", "deaf", "token"])
def test_another_sessions_hook_catches_up_with_nothing_lost_or_doubled(laptop, line, ada, trouble):
    laptop.fire("monday", "SessionStart")
    laptop.say("monday", "one")
    line.state, laptop.token = ("up", "mistyped") if trouble == "token" else (trouble, ada.token)
    for text in ("two", "three"):
        laptop.say("monday", text)
    laptop.fire("monday", "SessionEnd")
    (laptop.folder / "monday.jsonl").unlink()
    assert "systemMessage" in laptop.fire("tuesday", "SessionStart")
    assert laptop("capture", "--json").json()["unsent"] == 3
    line.state, laptop.token = "up", ada.token
    laptop.fire("tuesday", "Stop")
    turns = laptop("recall", "--role=user", "--order=oldest", "--json").json()
    assert [each["content"] for each in turns] == ["one", "two", "three"]
    assert ada.get("/v1/sessions/monday").json()["status"] == "ended"
    assert laptop("capture", "--json").json()["unsent"] == 0


def test_a_hook_waits_for_a_silent_server_only_once(laptop, line):
    line.state = "silent"
    laptop.write("s", "user", "one")
    assert (laptop.fire("s", "UserPromptSubmit", prompt="two"), line.connections) == ("", 1)


def test_what_waits_goes_with_its_users_new_token_and_not_with_anothers(
    laptop, line, server, name, bob
):
    laptop.say("s", "one")
    line.state = "down"
    laptop.say("s", "two")
    line.state, laptop.token = "up", bob.token
    laptop.fire("other", "Stop")
    assert laptop.stored() == []
    laptop.token = server.client(name("ada")).token
    laptop.fire("other", "Stop")
    assert laptop.stored() == ["one", "two"]


def test_a_damaged_capture_is_set_aside_and_holds_nothing_up(laptop, line):
    line.state = "down"
    for text in ("one", "two", "three"):
        laptop.say("s", text)
    first, second, _ = sorted(laptop.home.rglob("unsent/*"))
    first.write_text("")
    second.write_text(second.read_text().replace('"user"', '"nobody"'))
    line.state = "up"
    laptop.fire("s", "Stop")
    assert (laptop.stored(), laptop("capture", "--json").json()["refused"]) == (["three"], 2)


def test_what_install_writes_works_with_no_environment_and_holds_no_token(laptop, desktop):
    import mcp

    config, token = laptop.folder / ".claude", laptop.token
    laptop.token = "mistyped"
    assert "Nothing was installed" in laptop("install", "claude", "--config", config).err
    laptop.token = token
    assert laptop("install", "claude", "--config", config).status == 0
    (holder,) = [p for p in laptop.folder.rglob("*") if p.is_file() and token in p.read_text()]
    assert (holder.stat().st_mode & 0o777, holder.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    plugin = config / "skills" / "rlm-memory"
    hook = json.loads((plugin / "hooks/hooks.json").read_text())["hooks"]["Stop"][0]["hooks"][0]
    laptop.write("s", "user", FACT)
    ran = subprocess.run(
        shlex.split(hook["command"]),
        input=laptop.event("s", "Stop"),
        env={"PYTHONPROFILEIMPORTTIME": "1"},
        text=True,
        capture_output=True,
    )
    assert not {"pandas", "pydantic", "httpx", "asyncio"} & set(ran.stderr.split())
    entry = json.loads((plugin / ".mcp.json").read_text())["mcpServers"]["memory"]
    start = mcp.StdioServerParameters(command=entry["command"], args=entry["args"], cwd=laptop.work)

    async def use():
        async with mcp.Client(mcp.stdio_client(start, errlog=sys.__stderr__)) as client:
            await client.call_tool("memory_store", {"content": f"The key is {SECRET}"})
            await client.call_tool("memory_repl", {"code": "n = len(memories)"})
            return (await client.call_tool("memory_repl", {"code": "n"})).content[0].text

    assert asyncio.run(use()) == "2"
    assert desktop("recall", "--project", laptop.work).out.count("\n") == 2


def test_openclaws_whole_histories_are_sent_once_and_a_pause_stays_out(laptop, line):
    scope = [f"--home={laptop.home}", f"--url={laptop.url}"]
    command = [sys.executable, "-m", "rlm_memory", *scope, "hook", "openclaw"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    history = []

    def ask(event, **fields):
        print(json.dumps({"id": 1, "event": event, "session": "s", **fields}), file=plugin.stdin)
        plugin.stdin.flush()
        return json.loads(plugin.stdout.readline())["result"]

    def turn(text):
        for role in ("user", "assistant"):
            at = 1_750_000_000_000 + 1000 * len(history)
            history.append({"role": role, "content": f"{role} {text}", "timestamp": at})
        ask("turn_end", messages=history)
        history[-2]["timestamp"] += 1  # As a prompt's time changes once its run is over.

    with subprocess.Popen(
        command, env=os.environ | {"RLM_MEMORY_TOKEN": laptop.token}, **pipes
    ) as plugin:
        turn("one")
        laptop("capture", "pause")
        turn("private")
        laptop("capture", "resume")
        turn("two")
        found = ask("tool", name="rlm_memory_recall", arguments={})
    assert (line.sent.count(b"user one"), line.sent.count(b"private")) == (1, 0)
    assert laptop.stored() == ["user one", "assistant one", "user two", "assistant two"]
    assert "user two" in found["text"]


def test_follow_up_questions_share_a_repl_that_then_ends(laptop, serve, start):
    replies = iter(["n = 41\nFINAL(n)", "FINAL(n + 1)"])
    serve(lambda messages: f"```python\n{next(replies)}\n```")
    own = start()
    laptop.url, laptop.token = own.url, own.client("ada").token
    ran = laptop("ask", "How many?", "--then", "And one more?")
    assert (ran.status, ran.out.split(), ran.err.count("1 call")) == (0, ["41", "42"], 2)
    assert laptop("repls").out == "no REPL is running\n"


def test_importing_again_brings_no_rule_back(laptop):
    (laptop.work / "chat.jsonl").write_text(
        json.dumps({"role": "user", "session_id": "s", "content": "From now on, always use tabs."})
    )
    laptop("import", "chat.jsonl")
    (rule,) = laptop("recall", "--type=preference", "--json").json()
    laptop("forget", rule["id"])
    assert laptop("import", "chat.jsonl").out.startswith("Imported 0 memories")
    assert laptop("recall", "--type=preference").out == ""
