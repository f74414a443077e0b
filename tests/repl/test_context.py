"""`context`, and the helpers that cut it up and search it."""

import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.errors import InputError, SandboxError
from rlm_memory.repl.worker.chunks import chunk
from rlm_memory.repl.worker.grep import grep
from rlm_memory.tokens import count_tokens


@pytest.mark.parametrize("context", ["", "a\r\nb é 🙂", ["a", "b"], {"k": [1, None], 2: (3,)}, 0])
def test_a_context_arrives_unchanged(start, value, context):
    assert value(start(context=context), "context") == context


@pytest.mark.parametrize("late", ["", "é", "é—", "🙂é", "\ud800"])
def test_a_long_text_arrives_equal_whatever_comes_late_in_it(start, value, late):
    code = f"context == ('ab\\r\\n' * 400_000).join(['', *{late!a}, '', '']) + {late!a}"
    context = ("ab\r\n" * 400_000).join(["", *late, "", ""]) + late
    assert value(start(context=context), code) is True


@pytest.mark.parametrize("start_with", ["\0", "🙂", "\ud800", "用"])
def test_a_long_text_arrives_equal_whatever_it_starts_with(start, value, start_with):
    sandbox = start(context=start_with * 1_100_000 + "—")
    assert value(sandbox, f"context == {start_with!a} * 1_100_000 + '—'") is True


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the limit is checked afterwards")
def test_a_context_past_the_memory_limit_is_refused(start):
    with pytest.raises(SandboxError, match=r"repl\.memory_mb"):
        start(context="x" * (50 << 20), memory_mb=32)


def test_a_table_keeps_its_index_and_its_types(start, value):
    frame = pd.DataFrame({"n": [1.5, None], "s": ["a", "b"]}, index=["x", "y"])
    pd.testing.assert_frame_equal(value(start(context=frame), "context"), frame)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_it_was_saved(start, value, tmp_path, encoding):
    (tmp_path / "notes").write_bytes("café “x”\r\n".encode(encoding))
    assert value(start(context=tmp_path / "notes"), "context") == "café “x”\r\n"


def test_a_folder_skips_what_is_ignored_binary_secret_or_linked(start, value, tmp_path):
    files = {
        ".git/config": "x",
        ".gitignore": "*.log\nbuild/\n!\n",
        "src/.gitignore": "!keep.log\n",
        "src/a.py": "one\nneedle here\n",
        "src/keep.log": "kept",
        "src/b.log": "x",
        "src/build/c.txt": "x",
        "src/.env": "KEY=1",
        "src/deploy": "-----BEGIN " + "PRIVATE KEY-----\n" + "QUJD" * 16,
        "src/image.png": "\x89PNG\0\0\0\1\2\3\4\5\6",
        "outside.txt": "x",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "src/link.txt").symlink_to(tmp_path / "outside.txt")
    sandbox = start(context=tmp_path / "src")
    assert value(sandbox, "list(context.path)") == [".gitignore", "a.py", "keep.log"]
    assert value(sandbox, "grep('needle').values.tolist()") == [["a.py", 2, 4, "needle here"]]


def test_a_context_that_cannot_be_used_names_the_cause(start, tmp_path):
    with pytest.raises(InputError, match=r"missing\.txt: No such file"):
        start(context=tmp_path / "missing.txt")
    with pytest.raises(InputError, match="context: a function"):
        start(context=[lambda: 1])


def test_chunk_and_count_tokens_work_in_the_jail(start, value):
    sandbox = start(context="One two three.\n\nFour five six.")
    assert value(sandbox, "chunk(context, 5)") == ["One two three.\n\n", "Four five six."]
    assert value(sandbox, "count_tokens(context)") == 8
    code = "[len(part) for part in chunk(pd.DataFrame({'content': ['a b'] * 5}), tokens=4)]"
    assert value(sandbox, code) == [2, 2, 1]


WORDS = st.sampled_from(
    ["tea ", "Oslo. ", "\n\n", "用户", "🙂", "x" * 30, "<|endoftext|>", "12345"]
)


@given(st.lists(WORDS, max_size=40), st.integers(1, 40), st.sampled_from([4, 9, 50, 500, 700]))
def test_chunks_fit_and_join_back(words, repeats, tokens):
    text = "".join(words) * (repeats if tokens >= 500 else 1)
    pieces = chunk(text, tokens, 0)
    assert "".join(pieces) == text
    assert all(0 < count_tokens(piece) <= tokens for piece in pieces)


def test_a_snippet_is_the_whole_of_a_short_text_and_whole_words_of_a_long_one():
    short, long = "alpha beta needle gamma delta", "needle " + "alpha beta " * 9
    assert list(grep("needle", [short, long], False, 10).snippet) == [
        short,
        "needle alpha beta alpha…",
    ]


def test_chunks_may_overlap():
    assert chunk("a b c d e f", 4, 2)[1].startswith(" c")


@pytest.mark.parametrize("pattern", [r"\bcafé\b", "TEA|milk", r"(?<=a )b", r"\d{2}", "b+ ?c", ""])
def test_the_fast_first_pass_of_grep_loses_no_match(pattern):
    texts = ["Café", "cafés", "tea", "a b", "12", "bbc", None]
    few = grep(pattern, pd.DataFrame({"content": texts}), False, 9)
    many = grep(pattern, pd.DataFrame({"content": texts * 400}), False, 9)
    assert len(many) == 400 * len(few) > 0
