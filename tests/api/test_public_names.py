import subprocess
import sys

import rlm_memory

HEAVY = {"pandas", "numpy", "litellm", "lancedb", "pyarrow", "jupyter_client", "pydantic"}


def loaded_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    ran = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return set(ran.stderr.split())


def test_the_public_names_are_these_and_each_loads():
    names = ["RLM", "Budget", "Hit", "Memory", "MemoryStore", "RLMMemoryError", "Repl", "Usage"]
    assert set(names) <= set(rlm_memory.__all__)
    assert [getattr(rlm_memory, name).__name__ for name in rlm_memory.__all__] == rlm_memory.__all__


def test_help_loads_nothing_heavy():
    code = "from rlm_memory.harness_bridges.cli.main import main; main(['--help'])"
    assert loaded_by(code) & HEAVY == set()


def test_writing_loads_nothing_heavy():
    code = """from rlm_memory import MemoryStore
with MemoryStore(settings={"search.semantic": True}) as store: store.add("tea")"""
    assert loaded_by(code) & HEAVY == set()
