"""A store of each released format opens whole.

For a new format, run this file as a script to add its store. Never replace an older one.
"""

import gzip
import json
import tempfile
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rlm_memory import MemoryStore
from rlm_memory.env.backups import problems
from rlm_memory.env.sql.migrate import FORMAT

FOLDER = Path(__file__).with_name("formats")
USERS = ("ada", "bob")


def everything(store):
    memories = store.recall(status=["current", "superseded", "forgotten"])
    parts = {
        "versions": [each.to_dict() for memory in memories for each in store.versions(memory.id)],
        "sessions": list(map(asdict, store.sessions())),
        "links": list(map(asdict, store.links())),
        "changes": list(map(asdict, store.changes())),
    }
    return json.loads(json.dumps(parts, default=str))


@pytest.mark.parametrize("number", sorted(int(file.stem) for file in FOLDER.glob("*.json")))
@pytest.mark.only_sqlite
def test_a_released_store_opens_whole(home, number):
    home.mkdir()
    stored = gzip.decompress((FOLDER / f"{number}.sqlite.gz").read_bytes())
    (home / "default.sqlite").write_bytes(stored)
    for user, expected in json.loads((FOLDER / f"{number}.json").read_bytes()).items():
        with MemoryStore(home, user=user) as store:
            found = everything(store)
            for part, rows in expected.items():
                # A later release may add fields.
                pairs = zip(rows, found[part], strict=True)
                assert [{name: new[name] for name in old} for old, new in pairs] == rows
            assert problems(store) == []
            assert [hit.content for hit in store.search("用户")] == ["验证用户身份"]
            store.add_many([{"content": "hello", "origin": "chat:1"}, {"content": "new"}])
            assert store.count() == 5


def fill(store):
    store.add("hello", role="user", speaker="Ada", session_id="s2", origin="chat:1")
    store.save_session("s2", parent_id="s1", title="Greetings")
    store.add("验证用户身份", tags=["zh"], metadata={"ref": 7}, pool="work", pinned=True)
    store.add("tea", key="drink", created_at="2024-01-01")
    store.add("coffee", key="drink")
    store.forget(store.add("a mistake").id)
    source = store.add("a page", type="tool_result")
    with store.transaction("consolidate", "alike", "batch") as writer:
        summary = writer.add("a summary")
        writer.link(summary.id, "derived_from", source.id)
        writer.supersede(source.id, by=summary.id)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        contents = {}
        for name in USERS:
            with MemoryStore(
                folder, user=name, clock=lambda: datetime(2025, 1, 1, tzinfo=UTC)
            ) as made:
                fill(made)
                contents[name] = everything(made)
        with (FOLDER / f"{FORMAT}.sqlite.gz").open("xb") as file:
            file.write(gzip.compress(Path(folder, "default.sqlite").read_bytes(), mtime=0))
        (FOLDER / f"{FORMAT}.json").write_text(json.dumps(contents) + "\n")
