"""The host checks all that a worker sends, and survives anything."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlm_memory.repl.wire.messages import HEADER, Inbox, ProtocolError, frame
from rlm_memory.repl.wire.values import decode, encode, plain

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
)
TAGS = st.sampled_from(
    [
        "dict",
        "tuple",
        "set",
        "datetime",
        "timedelta",
        "bytes",
        "type",
        "literal",
        "frame",
        "series",
        "x",
    ]
)
TREES = st.recursive(
    SCALARS | st.sampled_from(["utc", "int64", "str", "inferred"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["$", "a"]), inner)
        | st.builds(lambda tag, payload: {"$": [tag, payload]}, TAGS, inner)
    ),
)
VALUES = st.recursive(
    SCALARS | st.dates() | st.datetimes() | st.timedeltas() | st.binary(max_size=4),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.just("$") | st.integers(), inner)
    ),
    max_leaves=10,
)
CALL = {"kind": "call", "name": "f", "args": [], "kwargs": {}}


def take_all(*pieces):
    inbox, messages = Inbox(), []
    for piece in pieces:
        inbox.feed(piece)
        while (message := inbox.take()) is not None:
            messages.append(message)
    return messages


@given(VALUES)
def test_values_survive_the_crossing(value):
    assert decode(json.loads(json.dumps(encode(value)))) == value
    json.dumps(plain(value), allow_nan=False)


@settings(max_examples=200)
@given(TREES)
def test_any_tree_is_a_plain_value_or_a_value_error(tree):
    try:
        value = decode(tree)
    except ValueError:
        return
    json.dumps(plain(value), allow_nan=False)


@given(st.binary(max_size=40), st.booleans())
def test_any_bytes_are_incomplete_or_a_protocol_error(data, framed):
    with contextlib.suppress(ProtocolError):
        assert take_all(HEADER.pack(len(data)) * framed + data) == []


@given(st.sampled_from([*CALL, "extra"]), TREES)
def test_a_message_passes_only_in_its_exact_shape(field, tree):
    with contextlib.suppress(ProtocolError):
        (message,) = take_all(frame(CALL | {field: tree}))
        assert {k: type(v) for k, v in message.items()} == {k: type(v) for k, v in CALL.items()}


@given(st.integers(0, 120))
def test_messages_may_arrive_in_any_pieces(cut):
    data = frame(CALL) * 2
    assert take_all(data[:cut], data[cut:]) == [CALL, CALL]


@pytest.mark.parametrize(
    "body", [b"[" * 100_000, b"[" + b"[]," * 3_100_000 + b"1]", b"9" * 99_999], ids=len
)
def test_a_message_that_would_be_costly_to_parse_is_refused(body):
    with pytest.raises(ProtocolError):
        take_all(HEADER.pack(len(body)) + body)


RAW = """
import os, struct, json
host = FINAL.__self__._interpreter._host
def raw(data): os.write(host.socket.fileno(), data)
"""


@pytest.mark.parametrize(
    "code",
    [
        r"raw(b'\xff' * 64)",
        r"raw(struct.pack('>I', 3) + b'{]}')",
        r"raw(struct.pack('>I', 9999) + b'half'); os._exit(0)",
        "host.send('ready', standby=1)",
        "host.send('done', status='ok')",
    ],
)
def test_garbage_from_a_worker_ends_only_the_cell(start, store, value, code):
    sandbox = start(store, restricted_python=False)
    sandbox.run(RAW + "kept = 1")
    result = sandbox.run(f"kept = 2; memory_store('x'); {code}\nwhile True: pass")
    assert (result.status, store.count(), value(sandbox, "kept")) == ("crash", 0, 1)


@pytest.mark.parametrize(
    "call",
    [
        "'memory_store', ['x'], {}",
        "'purge', [], {}",
        "'_touch', [[]], {}",
        "'memory_get', [{'$': ['pickle', 'x']}], {}",
        "'<memories>', [[-1, 'x', None], 0], {}",
        "'<memories>', [None, 'x'], {}",
        "'<keep>', [1, 2, 3, 4], {}",
    ],
)
def test_a_forged_call_gets_no_more_than_an_honest_one(start, store, call):
    result = start(store, restricted_python=False, read_only=True).run(f"{RAW}host.call({call})")
    assert (result.status, store.count(), result.buffer) == ("error", 0, [])
