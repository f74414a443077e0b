from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.env.search.chunks import split


def words(text):
    return len(text.split())


@given(st.text("ab .\n#。", min_size=1, max_size=400), st.integers(4, 60), st.integers(0, 30))
def test_chunks_cover_the_text_and_fit(text, size, overlap):
    spans = list(split(text, size, overlap, len))
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(0 < end - start <= size for start, end in spans)
    assert all(0 <= a[1] - b[0] <= overlap and a[1] < b[1] for a, b in pairwise(spans))


def test_a_heading_stays_with_its_section():
    text = "# One\n\nfirst part here\n\n# Two\n\nsecond part here\n"
    chunks = [text[a:b].strip() for a, b in split(text, 8, 0, words)]
    assert chunks == ["# One\n\nfirst part here", "# Two\n\nsecond part here"]


def test_prose_is_cut_between_sentences_and_overlaps():
    text = "One is here. Two is here. Three is here."
    chunks = [text[a:b].strip() for a, b in split(text, 7, 3, words)]
    assert chunks == ["One is here. Two is here.", "Two is here. Three is here."]
