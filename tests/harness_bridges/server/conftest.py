import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from rlm_memory import MemoryStore
from rlm_memory.env import access_tokens


@dataclass
class Running:
    process: subprocess.Popen
    url: str
    home: Path
    log: Path
    stack: contextlib.ExitStack

    def client(self, user=None, token=None, **rights):
        """With a new token of that user's, or with no user, a service token."""
        if token is None:
            with MemoryStore(self.home, user=user) as store:
                token = access_tokens.issue(store, service=user is None, **rights)
        headers = {"Authorization": f"Bearer {token}"}
        client = httpx.Client(base_url=self.url, headers=headers, trust_env=False, timeout=120)
        client.token = token
        self.stack.callback(client.close)
        return client


@contextlib.contextmanager
def running(home, *settings, program=("-m", "rlm_memory")):
    home.mkdir(exist_ok=True)
    log = home.parent / f"{os.urandom(4).hex()}.log"
    command = [sys.executable, *program, f"--home={home}", "serve", "--port=0"]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(
                command + [f"--set={each}" for each in settings],
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                text=True,
            )
        )
        stack.callback(process.terminate)
        url = process.stdout.readline().strip()
        assert url.startswith("http://127.0.0.1:"), log.read_text()
        yield Running(process, url, home, log, stack)


@pytest.fixture
def start(home):
    """`start("server.repls=2")` starts a server of the test's own."""
    with contextlib.ExitStack() as stack:
        yield lambda *settings, **more: stack.enter_context(running(home, *settings, **more))


@pytest.fixture(scope="session")
def _lasting_server(tmp_path_factory):
    limits = ("server.body_mb=0.5", "server.import_mb=1", "server.repls_per_user=2")
    with running(tmp_path_factory.mktemp("server") / "home", *limits) as server:
        yield server


@pytest.fixture
def server(request, start):
    """One that many tests share, so each needs users of its own."""
    if request.config.getoption("--postgres", False):  # Each test then has its own database.
        return start("server.body_mb=0.5", "server.import_mb=1", "server.repls_per_user=2")
    return request.getfixturevalue("_lasting_server")


@pytest.fixture
def name():
    """`name("ada")` is a user that no other test has."""
    suffix = os.urandom(4).hex()
    return lambda user: f"{user}-{suffix}"


@pytest.fixture
def ada(server, name):
    return server.client(name("ada"))


@pytest.fixture
def bob(server, name):
    return server.client(name("bob"))
