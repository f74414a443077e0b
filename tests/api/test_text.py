"""Text that is cut fits its room, and says truly what it lost."""

import re

from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.text import clip, shorten


@given(st.text("ab\n", min_size=300, max_size=900), st.integers(45, 299))
def test_clipped_text_fits_and_counts_what_it_left_out(text, room):
    clipped = clip(text, room)
    head, count, tail = re.split(r"\n\[… (\d+) characters left out …\]\n", clipped)
    assert len(clipped) <= room
    assert text.startswith(head)
    assert text.endswith(tail)
    # The marker's first line break may stand for one that ended the head.
    assert len(text) - len(head) - len(tail) - int(count) in (0, 1)


@given(st.text(), st.integers(1, 30))
def test_shortened_text_is_one_line_within_its_width(text, width):
    line = shorten(text, width)
    assert len(line) <= width
    assert len(line.splitlines()) <= 1
