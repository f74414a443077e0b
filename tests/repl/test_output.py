"""Output fits the reader's window, and what is left out can be paged through."""

import re
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.repl.host.output import Pager


def test_a_flood_keeps_its_head_its_tail_and_its_error_in_bounded_memory(start):
    sandbox = start()
    code = "print('first')\nfor _ in range(200): print('x' * 2**20)\nprint('last'); 1/0"
    tracemalloc.start()
    result = sandbox.run(code, timeout=120)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.output.startswith("first\n")
    assert result.output.endswith("last\n")
    assert "ZeroDivisionError" in result.error
    assert len(result.text()) <= 10_000
    assert peak < 30 << 20


def test_more_shows_every_line_that_was_left_out(start):
    sandbox = start(output_chars=1_000)
    texts = [sandbox.run("for n in range(300): print(f'<{n}>', 'é')").output]
    while "nothing more" not in texts[-1]:
        texts.append(sandbox.run("more()").output)
    assert sorted(map(int, re.findall(r"<(\d+)>", "".join(texts)))) == list(range(300))
    assert sandbox.run("more(1)").output == texts[1]
    assert "page must be" in sandbox.run("more(99)").error


def test_output_streams_before_the_cell_ends(start):
    heard = []

    def so_far(call):
        return "".join(heard)

    result = start(functions=[so_far]).run("print('a'); so_far()", on_output=heard.append)
    assert (result.echo, heard) == (r"'a\n'", ["a\n"])


def test_memories_print_with_ids_dates_and_their_text(start, store):
    text = "A long account of the day. " * 12 + "The end."
    memory = store.add(text, speaker="Ada", created_at="2024-03-04T09:15Z")
    sandbox = start(store)
    assert sandbox.run("memories").output == (
        f"id | created_at | speaker | content\n{memory.id} | 2024-03-04 Mon 09:15 | Ada | {text}\n"
        "[1 row]"
    )
    assert text in sandbox.run("print(memories.content)").output
    assert "importance" in sandbox.run("memories[['id', 'importance', 'content']]").output


def test_rows_without_a_snippet_show_their_content(start, store):
    store.add_many([{"content": "green tea"}, {"content": "black coffee"}])
    output = start(store).run("pd.concat([grep('tea'), memory_search('coffee')])").output
    assert ("green tea" in output, "black coffee" in output) == (True, True)


def test_a_long_table_fits_and_says_how_to_see_more(start, store):
    store.add_many({"content": f"note {n} " + "word " * 500} for n in range(100))
    sandbox = start(store)
    assert "100 rows, 20 shown" in sandbox.run("memories").output
    whole = sandbox.run("memories.head(60)").output
    assert all(f"note {n} " in whole for n in range(60))


@given(st.text("ab\n", max_size=3_000), st.integers(150, 1_000))
def test_shortened_text_fits_its_room(text, room):
    assert len(Pager(room).shorten(text, room)) <= room
