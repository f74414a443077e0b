"""Every reader, fed damaged input: a clear refusal or an import, and never anything else."""

import io
import json
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory.env.importing import json_values
from rlm_memory.env.importing.run import import_paths
from rlm_memory.errors import InputError

WHEN = "2025-03-04T09:15:00Z"
BLOCKS = [
    {"type": "text", "text": "a"},
    {"type": "tool_result", "tool_use_id": "t", "content": "b"},
]
NODE = {"author": {"role": "user"}, "create_time": 1, "recipient": "all", "metadata": {}}
NODE |= {"content": {"content_type": "text", "parts": ["a"]}}
SAID = {"role": "user", "content": BLOCKS, "timestamp": 1}
CHAT = {"uuid": "m", "parent_message_uuid": "0", "sender": "human", "content": BLOCKS}
PAST = {"id": "m1", "content": "old", "version": 1}
EXTRA = {"version": 1, "versions": [PAST], "links": [["k", "m2"]], "origins": [["ab", "m1"]]}
EXTRA |= {"sessions": [{"id": "s", "title": "t", "started_at": WHEN, "metadata": {"a": 1}}]}
ROW = {"id": "r", "key": "k", "content": "a", "type": "fact", "speaker": "Bo", "created_at": WHEN}
ROW |= {"tags": ["t"], "metadata": {"triggers": "a"}, "importance": 0.5, "seq": 1, "user_id": "u"}
JSON = {
    "chatgpt.json": [
        {
            "title": "t",
            "id": "c",
            "current_node": "a",
            "mapping": {"a": {"parent": "r", "message": NODE}},
        }
    ],
    "claude.json": [{"uuid": "c", "name": "n", "chat_messages": [CHAT | {"attachments": [{}]}]}],
    "projects.json": [{"uuid": "p", "name": "n", "description": "d", "docs": [{"content": "a"}]}],
    "code.jsonl": [{"type": "user", "uuid": "u", "sessionId": "s", "cwd": "/x", "message": SAID}]
    * 2,
    "claw.jsonl": [
        {"type": "session", "id": "s", "parentSession": "p"},
        {"type": "message", "message": SAID},
    ],
    "mem0.json": {
        "results": [
            {"id": "1", "memory": "a", "user_id": "u", "created_at": WHEN, "categories": ["c"]}
        ]
    },
    "messages.json": {"id": "c", "title": "t", "created_at": WHEN, "messages": [SAID, SAID]},
    "rows.jsonl": [ROW, {"content": "b"}],
    "export.jsonl": [ROW | {"id": "m1", "version": 2, "rlm_memory": EXTRA}],
    "ledger/raw/a.jsonl": [{"timestamp": WHEN, "sessionKey": "s", "message": "user: a"}],
    ".clawvault/facts.jsonl": [
        {"relation": "r", "value": "v", "validUntil": WHEN},
        {"workingOn": "w", "timestamp": WHEN},
    ],
}
NOTE = "---\ntitle: T\ndate: 2025-03-04\ntags: [a]\ntype: handoff\n---\n# H\n\n- a\n```\nb\n```\n"
NOTE += "## 2025-03-04\n- [fact|c=0.5|i=0.5] 09:15 c\n**Created:** 2025-03-04\n"


def as_text(name, data):
    return (
        "".join(json.dumps(row) + "\n" for row in data)
        if ".jsonl" in name and isinstance(data, list)
        else json.dumps(data)
    )


def zipped(name, text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


BYTES = {name: as_text(name, data).encode() for name, data in JSON.items()} | {
    "a.csv": b'T\ntext,date,importance\n"a, ""b""",14/03/2025 9:15,0.5\nc,1 May 2025,1\n',
    "a.tsv": "text\tspeaker\na\tZoë\n".encode("utf-16"),
    "a.txt": b"one\n\ntwo\n",
    **dict.fromkeys(("a.md", "MEMORY.md", "handoffs/a.md"), NOTE.encode()),
    "own.md": b"---\nrlm_memory: 1\nsession_id: s\n---\n"
    b'<!-- rlm-memory {"id": "a", "seq": 0} -->\n### A\n\nb\n',
    "a.zip": zipped("conversations.json", json.dumps(JSON["chatgpt.json"])),
}
JUNK = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        1e308,
        float("nan"),
        10**30,
        "",
        " ",
        "\0",
        "\ud800",
        "x" * 5000,
        [],
        [[]],
        [None],
        {},
        {"a": {}},
    ]
)
SCRAPS = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b"{", b"[", b",", b": ", b"---\n", b"9" * 20]
)


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


@pytest.fixture
def survives(store, write):
    def check(name, data):
        if "/" in name:
            write(".clawvault.json", {})
        path, before = write(name, data), store.revision()
        try:
            import_paths(store, path)
        except InputError as error:
            assert path.name in str(error)  # noqa: PT017 - either outcome is allowed
            assert store.revision() == before
            return False
        assert import_paths(store, path).added == 0
        return True

    return check


@pytest.mark.parametrize("name", BYTES)
def test_the_samples_are_sound(survives, store, name):
    assert survives(name, BYTES[name])
    assert store.count()


@pytest.mark.parametrize("name", BYTES)
@settings(max_examples=30)
@given(data=st.data())
def test_damaged_bytes(survives, name, data):
    damaged = BYTES[name]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(damaged)))
        lost = data.draw(st.sampled_from([0, 1, 5, len(damaged)]))
        damaged = damaged[:at] + data.draw(SCRAPS) + damaged[at + lost :]
    survives(name, damaged)


@pytest.mark.parametrize("name", JSON)
@settings(max_examples=40)
@given(data=st.data())
def test_any_value_of_the_wrong_type(survives, name, data):
    holder = whole = json.loads(json.dumps(JSON[name]))
    *path, last = data.draw(st.sampled_from(list(places(whole))))
    for key in path:
        holder = holder[key]
    holder[last] = data.draw(JUNK)
    survives(name, as_text(name, whole))


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    values=st.lists(VALUES, max_size=4), window=st.integers(1, 9), indent=st.sampled_from([None, 1])
)
def test_streaming_gives_what_the_decoder_gives_whatever_the_window(values, window, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_WINDOW", window)
        found = json_values.document_values(io.StringIO(json.dumps(values, indent=indent)))
        assert [each.data for each in found] == values
