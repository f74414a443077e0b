import contextlib
import io
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import rlm_memory
from rlm_memory.evals.loopback import LoopbackModel
from rlm_memory.harness_bridges.cli.main import main

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

# A background job inherits an ignored SIGINT, and the tests of Ctrl-C would then wait in vain.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    about = "keep each test's stores on PostgreSQL; see .ci/postgres"
    parser.addoption("--postgres", action="store_true", help=about)


def pytest_collection_modifyitems(config, items):
    other = "only_sqlite" if config.getoption("postgres") else "only_postgres"
    config.hook.pytest_deselected(items=[each for each in items if each.get_closest_marker(other)])
    items[:] = [each for each in items if not each.get_closest_marker(other)]


@pytest.fixture(scope="session")
def _own_database():
    """The URL of a database that this process made on the server, and a connection to it."""
    import psycopg

    from rlm_memory.evals.servers import ThrowawayServer, scratch_database

    with contextlib.ExitStack() as stack:
        if not (server := os.environ.get("RLM_TEST_POSTGRES")):
            programs = Path(os.environ["RLM_TEST_POSTGRES_BIN"])
            server = stack.enter_context(ThrowawayServer(programs, "-c", "fsync=off")).url
        url = stack.enter_context(scratch_database(server))
        yield url, stack.enter_context(psycopg.connect(url, autocommit=True))


@pytest.fixture(autouse=True)
def database(request, monkeypatch):
    """With `--postgres`, the URL of an empty database, which is the default one. Else None."""
    if not request.config.getoption("postgres"):
        yield None
        return
    url, connection = request.getfixturevalue("_own_database")
    monkeypatch.setenv("RLM_MEMORY_DATABASE", url)
    yield url
    ours = "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'rlm_memory%'"
    for (schema,) in connection.execute(ours).fetchall():
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(autouse=True, scope="session")
def _no_real_home_or_keys(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("RLM_MEMORY_", "OPENAI_", "ANTHROPIC_", "CLAUDE")):
                patch.delenv(name)
        patch.setenv("RLM_MEMORY_HOME", str(tmp_path_factory.mktemp("shared-home")))
        # Loading LanceDB and the embedder takes seconds, so tests that need them ask for them.
        patch.setenv("RLM_MEMORY_SEARCH_SEMANTIC", "false")
        patch.setenv("OPENAI_API_KEY", "dummy-key-for-tests")
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    monkeypatch.setenv("RLM_MEMORY_HOME", str(folder))
    return folder


@pytest.fixture
def store(home):
    """A store that searches by keyword alone."""
    with rlm_memory.MemoryStore(home, user="ada") as opened:
        yield opened


@pytest.fixture
def semantic_store(home):
    with rlm_memory.MemoryStore(home, user="ada", settings={"search.semantic": True}) as opened:
        yield opened


@pytest.fixture
def serve(monkeypatch):
    """`serve(script)` starts a scripted model and makes it the configured one."""
    with contextlib.ExitStack() as stack:

        def start(script, **options):
            server = stack.enter_context(LoopbackModel(script, **options))
            monkeypatch.setenv("RLM_MEMORY_MODEL", "openai/scripted")
            monkeypatch.setenv("RLM_MEMORY_API_BASE", server.api_base)
            return server

        yield start


@dataclass
class Ran:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """`cli("add", "tea", stdin="")` runs the command line in this process."""

    def run(*words, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run
