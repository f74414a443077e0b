"""What must hold of the jail on every platform, macOS among them."""

import os
import socket
import subprocess
import sys
import threading

import pytest

from rlm_memory.repl.jail import probe

ATTEMPT = """
import os, socket
try: {}
except PermissionError: print("refused")
"""


def test_a_cell_reaches_no_file_socket_program_or_process(start, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("#!/bin/sh\n")
    canary.chmod(0o700)
    sandbox = start(restricted_python=False)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=-1) as idle,
    ):
        attempts = [
            f"open({str(canary)!r})",
            f"open({str(tmp_path / 'new')!r}, 'w')",
            f"os.execv({str(canary)!r}, ['canary'])",
            f"socket.socket().connect({listener.getsockname()})",
            f"os.kill({idle.pid}, 9)",
        ]
        printed = {each: sandbox.run(ATTEMPT.format(each)).output for each in attempts}
    assert printed == dict.fromkeys(attempts, "refused\n")


def test_the_file_that_the_probe_tries_to_run_is_not_empty():
    with probe.canaries() as canaries:
        assert os.path.getsize(canaries["file"]) > 0


@pytest.fixture
def slow_delivery(monkeypatch):
    """Delivers descriptors late, and as macOS may, loses those that the sender has closed."""
    send_fds, deliveries = socket.send_fds, []

    def send_later(line, buffers, descriptors):
        sent = [os.fstat(each).st_ino for each in descriptors]
        data = bytes(buffers[0])

        def check():
            try:
                deliveries.append([os.fstat(each).st_ino for each in descriptors] == sent)
            except OSError:
                deliveries.append(False)

        if len(descriptors) == 1 and data != b"w":  # More of the message follows at once.
            return send_fds(line, buffers, descriptors)
        threading.Timer(0.1, lambda: (check(), send_fds(line, [data], descriptors))).start()
        return len(data)

    monkeypatch.setattr(socket, "send_fds", send_later)
    return deliveries


def test_a_socket_stays_open_until_its_receiver_has_it(start, value, slow_delivery):
    sandbox = start(context="text", restricted_python=False)
    sandbox.run("kept = 1")
    assert sandbox.run("import os; os._exit(1)").status == "crash"
    assert (value(sandbox, "kept, context"), slow_delivery) == ((1, "text"), [True, True])
