"""The parts of a text that are worth reading when there is no room for all of it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from rlm_memory.env.search.query import FRAMING, STOP_WORDS
from rlm_memory.env.terms import spell
from rlm_memory.text import clip, shorten

READ_CHARS = 20_000
"""How much of one text is read, so that a huge one costs no more than a long one."""

_STOPS = frozenset(spell(" ".join(STOP_WORDS)).split())
_SELF = frozenset(spell("I me my we our").split())
_CODE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_LOOKS_LIKE_CODE = re.compile(r"```|\n(?: {2}|\t)[ \t]{0,40}[^\s\d*•-]")
# Sentences and lines, and then clauses.
_BOUNDARIES = (
    re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d\d[.!?])\s+|(?<=[。！？])|\n"),
    re.compile(r"(?<=[,;])\s+(?![\d\s])|(?<=[，；、])|\s+(?=[-–—] )"),
)
_ASKED, _OTHERS = 4.0, 1.5
_WORTH_ADDING = 0.1  # Of the best part's gain.
_GOES_ON = 3.0  # The rest of a sentence often holds the value that its start speaks of.
_ENDS = ".!?。！？"
_HEADING_SHARE, _CODE_SHARE, _QUESTION_SHARE, _OWN_SHARE = 0.15, 0.3, 0.6, 1.3
_SLACK = 1.2  # A text this near to its width is shown whole, as cutting it would save nothing.
_SAMPLED_CHARS = 1500
_SHORTEST_PART, _LONGEST_WORD = 30, 20


def content_terms(text: str) -> set[str]:
    return set(spell(text).split()) - _STOPS


def tidy(text: str) -> str:
    """`text` on one line, unless it holds code, which needs its lines and their indentation."""
    if not _LOOKS_LIKE_CODE.search(text):
        return shorten(text, len(text) + 1)
    return "\n".join(line.rstrip() for line in text.strip().splitlines() if line.strip())


def prose(text: str) -> str:
    """`text` without its fenced code, unless that is all there is."""
    return _CODE.sub("\n", text[:READ_CHARS]).strip() or text[:READ_CHARS]


def snippet(match: re.Match[str], width: int, *, within_line: bool = False) -> str:
    """The whole text or line if it is not much longer than a window, and else whole words."""
    text, reach = match.string, 3 * width
    first, last = 0, len(text)
    if within_line:
        first = text.rfind("\n", max(0, match.start() - reach - 1), match.start()) + 1
        newline = text.find("\n", match.end(), match.end() + reach + 1)
        last = last if newline < 0 else newline
    if last - first <= reach + len(match[0]):
        return text[first:last]
    start = max(first, min(match.start() - width, last - 2 * width - len(match[0])))
    end = min(last, start + 2 * width + len(match[0]))
    if start > first:
        start = text.find(" ", start, min(match.start(), start + _LONGEST_WORD)) + 1 or start
    if end < last and (space := text.rfind(" ", max(match.end(), end - _LONGEST_WORD), end)) >= 0:
        end = space
    return f"{'…' * (start > first)}{text[start:end]}{'…' * (end < last)}"


class Excerpter:
    """Cuts texts to what matches a query, and then to what sets them apart from `texts`.

    Greetings and stock phrases are common among the texts, so they are the first to go.
    """

    def __init__(self, query: str, texts: Iterable[str], speakers: Iterable[str | None] = ()):
        samples = [content_terms(clip(text, _SAMPLED_CHARS)) for text in texts]
        self._holders = Counter(term for terms in samples for term in terms)
        self._total = len(samples) + 2
        # A speaker's name in a text is mostly a greeting, even if the query names them too.
        self._names = content_terms(" ".join({name for name in speakers if name}))
        self._asked = content_terms(query[:READ_CHARS]) - FRAMING - self._names

    def rarity(self, term: str) -> float:
        """From near 0 for a term that all of the texts hold, to 1 for one that is unique."""
        return math.log(self._total / max(self._holders[term], 1)) / math.log(self._total)

    def cut(self, text: str, width: int, lead: float = 1.0) -> str:
        """`text` in about `width` characters, with `…` for whatever is left out.

        `lead` is how much more the opening counts: it names the subject.
        """
        if len(text) <= width * _SLACK:
            return tidy(text)
        parts = list(_parts(text[:READ_CHARS], width))
        terms = [content_terms(part) - self._names for part, _ in parts]
        weights = {term: self._weight(term) for term in set().union(*terms)}
        worths = [
            share * (1 + lead / (1 + at / 2) ** lead) / math.sqrt(len(part) + _SHORTEST_PART)
            for at, (part, share) in enumerate(parts)
        ]

        def gain(at: int) -> float:
            asked = sum(weights[term] for term in terms[at] & self._asked)
            # A list of rare words that have nothing to do with the query must not outweigh it.
            others = math.sqrt(sum(weights[term] for term in terms[at] - self._asked))
            return float(worths[at] * (asked + others * _OTHERS))

        chosen: list[int] = []
        room, least, left = width * _SLACK, -1.0, range(len(parts))
        while fitting := [at for at in left if len(parts[at][0]) <= room and at not in chosen]:
            if gain(best := max(fitting, key=gain)) <= least:
                break
            least = max(least, gain(best) * _WORTH_ADDING)
            chosen.append(best)
            room -= len(parts[best][0]) + 1
            weights |= {term: weights[term] / 3 for term in terms[best]}
            if best + 1 < len(parts) and parts[best][0][-1] not in _ENDS:
                worths[best + 1] *= _GOES_ON
        texts = {at: parts[at][0] for at in chosen}
        # Room that is left goes to the start of the clause that the best part breaks off before.
        after = chosen[0] + 1 if chosen else len(parts)
        is_open = after < len(parts) and after not in chosen and texts[after - 1][-1] not in _ENDS
        if is_open and (end := parts[after][0].rfind(" ", _SHORTEST_PART, max(int(room), 0))) > 0:
            texts[after - 1] += f" {parts[after][0][:end]}"
        shown = " ".join(
            "…" * (at > 0 and at - 1 not in chosen) + texts[at] for at in sorted(chosen)
        )
        is_cut_short = len(parts) - 1 not in chosen or len(text) > READ_CHARS
        return shorten(shown, len(shown) + 1) + "…" * is_cut_short

    def _weight(self, term: str) -> float:
        rarity = self.rarity(term)
        return _ASKED * (1 + rarity) / 2 if term in self._asked else rarity**2


def _parts(text: str, width: int) -> Iterator[tuple[str, float]]:
    """Each sentence, or piece of one that is too long, and how much its words count."""
    for at, block in enumerate(_CODE.split(text)):
        for sentence in filter(None, map(str.strip, _BOUNDARIES[0].split(block))):
            for part in _within(sentence, width):
                yield part, _CODE_SHARE if at % 2 else _share(part)


def _share(part: str) -> float:
    """What speakers tell of themselves counts most, and what only announces a block least."""
    if part[0] == "#" or (part[-1] == ":" and len(part) < 2 * _SHORTEST_PART):
        return _HEADING_SHARE
    if not _SELF.isdisjoint(spell(part).split()):
        return _OWN_SHARE
    return _QUESTION_SHARE if part[-1] in "?？" else 1.0


def _within(sentence: str, width: int) -> Iterator[str]:
    if len(sentence) <= width * _SLACK:
        yield sentence
        return
    held = ""
    for clause in filter(None, _BOUNDARIES[1].split(sentence)):
        held = f"{held} {clause}".lstrip()
        while len(held) > width * _SLACK:
            end = held.rfind(" ", width // 2, width) + 1 or width
            yield held[:end].rstrip()
            held = held[end:].lstrip()
        if len(held) >= _SHORTEST_PART:
            yield held
            held = ""
    if held:
        yield held
