"""The operating system's boundary holds with RestrictedPython off, and fails closed."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from rlm_memory.errors import SandboxError
from rlm_memory.repl.diagnosis import diagnose
from rlm_memory.repl.jail import launcher, layers, probe
from rlm_memory.settings.loading import load_settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these try Linux's own calls")

CHECKS = Path(__file__).with_name("boundary_checks.py")
NOBODY = 65534
slow = pytest.mark.slow


def attempts(jail, as_user=()):
    # Not tmp_path: another user must be able to enter it, and a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        if as_user:
            os.chown(folder, NOBODY, NOBODY)
        command = [*as_user, sys.executable, CHECKS, jail, folder]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.mark.parametrize("jail", ["auto", pytest.param("seccomp", marks=slow)])
def test_nothing_gets_through(jail):
    outcome = attempts(jail)
    assert (outcome["through"], outcome["untouched"]) == ([], True)
    assert outcome["environment"] == "({}, 0)"


@slow
@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs util-linux's setpriv")
@pytest.mark.parametrize("jail", ["auto", "seccomp"])
def test_nothing_gets_through_for_an_ordinary_user(jail):
    ids = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    # Python may be installed in root's home. The right to read it only makes the test stricter.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    outcome = attempts(jail, ["setpriv", *ids, *reading])
    assert (outcome["uid"], outcome["through"], outcome["untouched"]) == (NOBODY, [], True)


@slow
def test_without_the_jail_every_attempt_gets_through():
    outcome = attempts("off")
    assert (outcome["through"], outcome["untouched"]) == (outcome["all"], False)


def test_a_worker_holds_only_its_own_descriptors_and_cannot_write_its_snapshot(start, store, value):
    store.add_many({"content": f"note {n}"} for n in range(1_100))
    start(store, context="a neighbour's")
    sandbox = start(store, restricted_python=False)
    worker = psutil.Process(value(sandbox, "import os; len(memories); os.getpid()"))
    assert [(Path(file.path).suffix, file.mode) for file in worker.open_files()] == [
        (".arrow", "r")
    ]
    assert worker.num_fds() <= 9


def test_forks_stop_at_the_limit_and_die_with_the_repl(start, value):
    sandbox = start(restricted_python=False, max_processes=6)
    code = """
import os, time
children = []
for _ in range(20):
    try: pid = os.fork()
    except BlockingIOError: continue
    if pid == 0:
        for _ in range(3):
            try: os.fork()
            except BlockingIOError: pass
        time.sleep(600)
    children.append(pid)
os.getpid(), len(children)
"""
    leader, children = value(sandbox, code)
    family = [psutil.Process(leader), *psutil.Process(leader).children(recursive=True)]
    assert children > 0
    assert len(family) <= 6
    sandbox.close()
    assert not any(process.is_running() for process in family)


@slow
def test_a_busy_worker_does_not_outlive_a_host_that_is_killed(wait_until, alive):
    script = (
        "from rlm_memory import Repl; repl = Repl(); repl.run('1')\n"
        "repl.run('print(1)\\nwhile True: pass', 600, on_output=lambda _: print(flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        family = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    assert len(family) >= 3
    wait_until(lambda: not any(map(alive, family)))


def test_the_probe_finds_every_hole_where_there_is_no_jail():
    with probe.canaries() as canaries:
        script = f"from rlm_memory.repl.jail.probe import *; print(len(breaches({canaries})))"
        assert subprocess.check_output([sys.executable, "-c", script]) == b"10\n"


@slow
def test_a_jail_that_leaks_runs_no_code(start, home, monkeypatch):
    broken = "import rlm_memory.repl.jail.seccomp as s; s.install = lambda *_: 0; from rlm"
    monkeypatch.setattr(launcher, "_BOOT", launcher._BOOT.replace("from rlm", broken))
    monkeypatch.setattr(launcher, "_templates", {})
    try:
        with pytest.raises(SandboxError, match=r"failed its own probe.*change a file's mode"):
            start()
        assert not diagnose(load_settings(home)).ok
    finally:
        launcher._release_all()


def test_a_template_that_cannot_start_says_why(start, monkeypatch):
    monkeypatch.setattr(launcher, "_BOOT", "import a_missing_package")
    monkeypatch.setattr(launcher, "_templates", {})
    with pytest.raises(SandboxError, match="No module named 'a_missing_package'"):
        start()
    launcher._release_all()


def test_a_home_that_the_jail_could_read_is_refused():
    diagnosis = diagnose(load_settings(Path(pytest.__file__).parent / "home"))
    assert (diagnosis.ok, "Move the home" in diagnosis.error) == (False, True)


@slow
def test_running_without_the_jail_is_reported_in_each_result(start):
    sandbox = start(jail="off")
    for result in (sandbox.run("1"), sandbox.run("1/0")):
        assert (result.to_dict()["confined"], "not jailed" in result.text()) == (False, True)


@slow
def test_where_forks_cannot_be_gated_the_supervisor_counts_them(start):
    code = "import os, time\nfor _ in range(3): os.fork()\ntime.sleep(600)"
    result = start(jail="off", restricted_python=False, max_processes=4).run(code)
    assert "repl.max_processes" in result.error


@slow
def test_a_kernel_without_landlock_gets_the_jail_that_opens_no_file():
    script = """
import errno
from rlm_memory import Repl
from rlm_memory.repl.diagnosis import diagnose
from rlm_memory.repl.jail import seccomp as s, syscalls
syscalls.prctl(38, 1)
s.install(s._program({"landlock_create_ruleset": [s._verdict(s._ERRNO | errno.ENOSYS)]}, s._ALLOW))
repl = Repl()
print(diagnose(repl.settings).layers[0].reason)
print(repl.run("count_tokens('a b')").text(), repl.run("pd.read_csv(pd.__file__)").error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("this kernel lacks it\n2 ")
    assert "PermissionError" in printed


def test_the_diagnosis_names_each_layer(home):
    diagnosis = diagnose(load_settings(home))
    active = {layer.name for layer in diagnosis.layers if layer.active}
    assert (diagnosis.ok, diagnosis.confined) == (True, True)
    assert active >= {"seccomp", "Start-up probe", "Process limit", "RestrictedPython"}


def test_a_path_stays_a_string_in_the_seatbelt_profile():
    assert r'(subpath "/a \") (allow default")' in layers.seatbelt_profile(['/a ") (allow default'])


def test_windows_users_are_sent_to_wsl(home, monkeypatch):
    settings = load_settings(home)
    monkeypatch.setattr(sys, "platform", "win32")
    assert "wsl --install" in diagnose(settings).error
