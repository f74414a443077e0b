import json

import pytest

from rlm_memory.env.importing.run import import_paths


@pytest.fixture
def write(tmp_path):
    """`write(name, data)` saves bytes or text as they are, a list in .jsonl by line, else JSON."""

    def save(name, data):
        if isinstance(data, list) and ".jsonl" in name:
            data = "".join(json.dumps(row) + "\n" for row in data)
        elif not isinstance(data, str | bytes):
            data = json.dumps(data)
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return save


@pytest.fixture
def load(store, write):
    """`load(name, data, **options)` imports one file and returns all memories, oldest first."""

    def run(name, data, **options):
        import_paths(store, write(name, data), **options)
        return store.recall(order="oldest")

    return run
