"""Text to index terms: folded, split, stemmed.

The keyword index holds these terms and deletes by them, so a change here needs a migration that
rebuilds it.
"""

import re
import unicodedata
from collections.abc import Iterator

from py_rust_stemmers import SnowballStemmer

# Thai and Lao, Myanmar, Khmer, kana, Han and Hangul do not put spaces around each word.
_UNSPACED = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\U00020000-\U0003134f"
)
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are marks, which \w leaves out.
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_PIECES = rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[{_INDIC}])+|[{_EMOJI}])"
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_MARKS = "[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u200b-\u200d\ufe0f]"
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("“”„", '"')
)
# A stemmer knows endings only, and what people tell of their lives is in the past tense.
_IRREGULAR = dict(
    pair.split(":")
    for pair in """
    ate:eat eaten:eat became:become began:begin begun:begin bought:buy broke:break broken:break
    brought:bring built:build came:come caught:catch children:child chose:choose chosen:choose
    drank:drink drawn:draw drew:draw driven:drive drove:drive fed:feed feet:foot felt:feel
    flew:fly flown:fly forgot:forget forgotten:forget fought:fight found:find gave:give given:give
    gone:go got:get gotten:get grew:grow grown:grow heard:hear held:hold kept:keep knew:know
    known:know learnt:learn led:lead lent:lend lost:lose made:make meant:mean men:man met:meet
    mice:mouse paid:pay ran:run ridden:ride rode:ride said:say sang:sing sat:sit saw:see seen:see
    sent:send shot:shoot slept:sleep sold:sell spent:spend spoke:speak spoken:speak stole:steal
    stolen:steal stood:stand sung:sing swam:swim taken:take taught:teach teeth:tooth
    thought:think threw:throw thrown:throw told:tell took:take understood:understand went:go
    woke:wake women:woman won:win wore:wear worn:wear written:write wrote:write
    """.split()  # noqa: SIM905
)
_LONGEST_TERM = 64
_CACHED_WORDS = 100_000
_stem = SnowballStemmer("english").stem_word


def fold(text: str) -> str:
    """`text` without case, accents, width variants or typographic quotes."""
    if text.isascii():
        return text.lower()
    bare = re.sub(_MARKS, "", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_PLAIN)


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """The folded words of `text`, each with whether it is a run in a script without spaces."""
    folded = fold(text)
    if folded.isascii():
        return ((word, False) for word in _ASCII_WORD.findall(folded))
    return ((run or word, bool(run)) for run, word in re.findall(_PIECES, folded))


def stem(word: str) -> str:
    word = word[:_LONGEST_TERM]
    return str(_stem(_IRREGULAR.get(word, word))) if word.isascii() else word


def pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


class _Spelled(dict[str, str]):
    """Each whitespace-delimited word's terms, remembered because words repeat."""

    def __missing__(self, word: str) -> str:
        found: list[str] = []
        for piece, unspaced in pieces(word):
            found += [*piece, *pairs(piece)] if unspaced else [stem(piece)]
        spelled = "".join(f" {term}" for term in found)
        if len(word) <= _LONGEST_TERM:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = spelled
        return spelled


_spelled = _Spelled()


def spell(text: str) -> str:
    """Every term of `text` in order, each after one space."""
    return "".join(map(_spelled.__getitem__, text.split()))
