"""Our parsers on damaged input: only our own errors come out, within a cap on time and memory.

Each runs in a process of its own, which holds the caps. For a longer run with another seed:
`python tests/test_fuzz.py json 200000 7`.
"""

import io
import json
import random
import resource
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

import pytest

from rlm_memory import clock
from rlm_memory.env.importing import json_values
from rlm_memory.env.importing.dates import Dates
from rlm_memory.errors import InputError
from rlm_memory.repl.wire import messages, values

CPU_SECONDS, MEGABYTES = 3, 500  # For one input of up to about 100 KB, and for the process.
ZONES = [UTC, ZoneInfo("Pacific/Kiritimati"), ZoneInfo("America/Los_Angeles")]
NOW = datetime(2026, 3, 29, 1, 30, tzinfo=UTC)
ODD = [*"\0\n\r\t \\\"'-+.,:/09\ufeff\ud800²٣İ😀", "1e999", "9" * 30]


def damaged(chance, seeds, pieces):
    text = chance.choice(seeds)
    for _ in range(chance.randint(1, 4)):
        start = chance.randint(0, len(text))
        end = min(len(text), start + chance.choice([0, 0, 1, 3, 20]))
        piece = chance.choice([*pieces, *ODD, "", text[start:end], chance.choice(seeds)])
        times = chance.choices([1, 2, 40, 20_000 // (len(piece) + 1)], [90, 5, 3, 2])[0]
        text = text[:start] + piece * times + text[end:] * (chance.random() > 0.1)
    return text


class Trickle(io.StringIO):
    """Gives a few characters at first, so that tokens meet the edge of the reader's window."""

    def read(self, size=-1):
        return super().read(min(size, 1 + self.tell() // 4))


def json_text(chance):
    seeds = [
        '[{"a": [1, -2.5e+3, true, null], "b": "x\\u00e9\\n"}, {}]',
        '{"m": [{"t": 1}]}\n{"n": 2}',
    ]
    return damaged(chance, seeds, [*"[]{}", '{"a":', "\\u", "\\ud83d", "NaN", "-Infinity", "e-"])


def read_json(text):
    json_values.is_json_lines(text)
    list(json_values.line_values(io.StringIO(text)))
    whole, bits = (list(json_values.document_values(kind(text))) for kind in (io.StringIO, Trickle))
    with suppress(ValueError, RecursionError):
        if isinstance(expected := json.loads(text), list) and text.count("[") < 100:
            for found in (whole, bits):
                assert json.dumps([each.data for each in found]) == json.dumps(expected)


def message_text(chance):
    done = {"notes": ["m"], "images": [], "ids": ["m"], "finished": True, "final": 1}
    done |= {"kind": "done", "status": "ok", "error": "", "echo": "", "value": None}
    call = {"kind": "call", "name": "f", "args": [1], "kwargs": {"a": {}}}
    seeds = [json.dumps(each) for each in (done, call, {"kind": "ready", "standby": 5})]
    return damaged(chance, seeds, [*"[]{}", "null", '"kind":[],', "NaN"])


def read_message(text):
    body = text.encode(errors="surrogatepass")
    for data in (messages.HEADER.pack(len(body)) + body, body):
        inbox = messages.Inbox()
        with suppress(messages.ProtocolError):
            for part in (data[:3], data[3:]):
                inbox.feed(part)
                while inbox.take():
                    pass


def value_text(chance):
    import pandas as pd

    frame = pd.DataFrame({"a": [1, 2], "t": pd.to_datetime([NOW, NOW]), "s": ["x", None]})
    plain = [{1: (2, {3})}, NOW, date.min, timedelta(1), b"x", list[int], Literal["a"]]
    tree = values.encode(chance.choice([frame, frame.set_index(["a", "s"]), frame.t, *plain]))
    parts = [None, -1, 2**62, 10**30, 1e300, "", "utc", "int8", "inferred", [], [[]], {}, tree]

    def mutated(node):
        if chance.random() < 0.06:
            return chance.choice(parts)
        if isinstance(node, dict):
            return {key: mutated(item) for key, item in node.items()}
        return [mutated(item) for item in node] if isinstance(node, list) else node

    return json.dumps(mutated(tree))


def read_value(text):
    try:
        value = values.decode(json.loads(text))
    except ValueError:
        return
    json.dumps(values.plain(value), allow_nan=False)


def date_text(chance):
    seeds = ["2025-03-04T09:15:00+01:00", "0001-01-01", "9999-12-31 23:59", "03/04/25 9:15 PM EST"]
    seeds += ["Tue, 4 Mar 2025 09:15 GMT+0100 (CET)", "2025年3月4日", "1741079700", "45720.5"]
    seeds += ["last week", "3 days ago", "7d", "in two weeks", "2025-W10", "9999", "last monday"]
    return damaged(chance, seeds, ["T", "Z", "W", "y", "am", "+99:99", "0000", "inf", "nan", "h"])


def read_date(text):
    zone = ZONES[len(text) % len(ZONES)]
    with suppress(InputError):
        start, end = clock.span_of(text, NOW.astimezone(zone), "since")
        assert start <= end
    for read in (
        lambda: clock.to_utc(text, zone=zone),
        lambda: clock.time_ahead(text, NOW, "expires_at", zone),
        *(lambda order=order: Dates(order, zone).read(text) for order in (None, "mdy", "ymd")),
    ):
        with suppress(InputError):
            assert read().utcoffset() == timedelta(0)


def reply_text(chance):
    seeds = ["<think>hm</think>\n```repl\nx = 6 * 7\nprint(x)\n```\nFINAL_VAR(x)", 'FINAL("a {x}")']
    seeds += ["~~~python\nfor a in b:\n  c(a)\n~~~\nOutput:\n3\n**Final answer:** 3", "x = f(1)"]
    pieces = [*"()[]{}`*<>#", "```", "```repl\n", "FINAL(", "FINAL", "<think>", "<repl>", "<code>"]
    return damaged(chance, seeds, [*pieces, "not ", "x.", "nonlocal x\n", "lambda:", '"""', "\n "])


def read_reply(text):
    from rlm_memory.subcalls.loop import replies

    for cut_off in (False, True):
        parsed = replies.parse_reply(text, cut_off=cut_off)
        assert parsed.cells or parsed.final or parsed.variable or parsed.fault
        for cell in parsed.cells:
            replies.states_an_answer(cell)
            replies.assigned_names(cell)
        replies.as_expression(parsed.final or "", {"x"})


PARSERS = {
    "json": (json_text, read_json),
    "messages": (message_text, read_message),
    "values": (value_text, read_value),
    "dates": (date_text, read_date),
    "replies": (reply_text, read_reply),
}


def fuzz(name, rounds, seed):
    def too_slow(*_):
        raise SystemExit(f"over {CPU_SECONDS} s of CPU")

    signal.signal(signal.SIGPROF, too_slow)
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # Spares the machine.
    warnings.simplefilter("ignore")
    make, read = PARSERS[name]
    chance = random.Random(seed)
    read(make(chance))  # Imports are not the parser's time.
    before = peak_megabytes()
    for number in range(rounds):
        text = make(chance)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            read(text)
            assert peak_megabytes() - before < MEGABYTES
        except BaseException:
            print(f"input {number}, of {len(text)} characters: {text!a:.300} ... {text[-99:]!a}")
            raise
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (
        20 if sys.platform == "darwin" else 10
    )


@pytest.mark.parametrize("name", PARSERS)
def test_only_our_own_errors_come_out_of_a_parser(name):
    command = [sys.executable, __file__, name, "300", "1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_long_run_of_backticks_in_a_reply_is_read():
    from rlm_memory.subcalls.loop.replies import parse_reply

    code = f"x = '{'`' * 200_000}'"
    assert parse_reply(f"```repl\n{code}\n```").cells == (code,)


def test_a_table_whose_labels_cannot_be_keys_is_refused():
    forged = values.tagged("frame", [[[None, ["int64", [0]]]], [[]], [["int64", [1]]]])
    with pytest.raises(ValueError, match="malformed"):
        values.decode(forged)


if __name__ == "__main__":
    fuzz(sys.argv[1], *map(int, sys.argv[2:]))
