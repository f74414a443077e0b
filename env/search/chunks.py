"""Long texts cut at their strongest boundaries, into chunks to embed and passages to show."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

from rlm_memory.env.search.query import Query
from rlm_memory.env.terms import fold, spell

Span = tuple[int, int]

# Strongest first: headings, paragraphs, lines, sentences, words.
_BOUNDARIES = [
    re.compile(pattern)
    for pattern in (r"\n(?=#{1,6} )", r"\n\s*\n", r"\n", r"[.!?][\"')\]]*\s+|[。！？]", r"\s+")
]
_WIDEST_TOKEN = 12  # Characters. A longer stretch is split without being counted.
_PASSAGE_LENGTH, _PASSAGE_OVERLAP = 1000, 200
_READ_WHOLE = 40_000  # Characters. Of a longer text, only the places that hold a word are read.
_KEPT_TEXTS = 4  # A very long text holds most words, and so turns up in search after search.
_PLACES = 24  # In all, shared between the query's words.


def best_passage(text: str, query: Query) -> str:
    """The first of the passages that hold the most of the query's literals, and then terms."""
    if len(text) <= _PASSAGE_LENGTH:
        return text
    wanted = set(query.terms)

    def held(passage: str) -> tuple[int, int]:
        literals = sum(literal in fold(passage) for literal in query.literals)
        return literals, len(wanted.intersection(spell(passage).split()))

    parts = [text] if len(text) <= _READ_WHOLE else _likely_parts(text, query)
    passages = (
        part[start:end]
        for part in parts
        for start, end in split(part, _PASSAGE_LENGTH, _PASSAGE_OVERLAP, len)
    )
    return max(passages, key=held).strip()


def _likely_parts(text: str, query: Query) -> list[str]:
    """The text's opening, and what surrounds the first few places of each of the query's words."""
    lowered = _lowered(text)
    # A stem begins most forms of its word, but it has no accents, and may end in i for y.
    stems = (term.removesuffix("i") or term for term in query.terms)
    typed = (w for w in re.findall(r"\w+", query.text.lower()) if spell(w).strip() in query.terms)
    needles = {*query.literals, *stems}
    needles |= {word for word in typed if not word.startswith(tuple(needles))}
    places = {0}
    for needle in needles:
        at = -_PASSAGE_LENGTH
        for _ in range(max(2, _PLACES // len(needles))):
            if (at := _find_word(lowered, needle, at + _PASSAGE_LENGTH)) < 0:
                break
            places.add(at)
    return [_around(text, at) for at in sorted(places)]


@lru_cache(maxsize=_KEPT_TEXTS)
def _lowered(text: str) -> str:
    return text.replace("İ", "I").lower()  # That letter alone gets longer in lower case.


_folded = lru_cache(maxsize=_KEPT_TEXTS)(fold)


def holds(text: str, literal: str) -> bool:
    """Whether `literal` stands in `text` exactly, but for case, accents and spacing."""
    folded = fold(text) if len(text) <= _READ_WHOLE else _folded(text)
    return bool(re.search(r"\s+".join(map(re.escape, literal.split())), folded))


def _find_word(text: str, word: str, start: int) -> int:
    """Where a word next begins with `word`. A pattern that opens with a literal is scanned for."""
    begins = rf"(?<![a-z].{{{len(word)}}})" if word[0].isascii() else ""
    found = re.compile(re.escape(word) + begins).search(text, start)
    return found.start() if found else -1


def _around(text: str, at: int) -> str:
    start = max(0, at - _PASSAGE_LENGTH // 2)
    if start:
        start = max(start, text.find(" ", start, at))
    return text[start : start + _PASSAGE_LENGTH]


def split(text: str, size: int, overlap: int, count: Callable[[str], int]) -> Iterator[Span]:
    """Spans that cover `text`, each of at most `size` tokens, sharing up to `overlap`."""
    held: list[tuple[Span, int]] = []
    used = 0
    for unit, tokens in _units(text, (0, len(text)), size, count, 0):
        if held and used + tokens > size:
            yield held[0][0][0], held[-1][0][1]
            while held and used > min(overlap, size - tokens):
                used -= held.pop(0)[1]
        held.append((unit, tokens))
        used += tokens
    yield held[0][0][0], held[-1][0][1]


def _units(
    text: str, span: Span, size: int, count: Callable[[str], int], level: int
) -> Iterator[tuple[Span, int]]:
    """The largest natural pieces of `span` that fit, each with its tokens."""
    start, end = span
    if end - start <= size * _WIDEST_TOKEN:
        tokens = count(text[start:end])
        if tokens <= size or end - start == 1:
            yield span, tokens
            return
    cuts: Iterable[int] = [(start + end) // 2]
    if level < len(_BOUNDARIES):
        cuts = (found.end() for found in _BOUNDARIES[level].finditer(text, start, end))
    for piece in pairwise(chain([start], cuts, [end])):
        if piece[0] < piece[1]:
            yield from _units(text, piece, size, count, level + 1)
