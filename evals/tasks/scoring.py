"""Each set's rule for scoring a reply with no model. Where `gold` lists answers, any will do."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date, datetime, time
from statistics import fmean
from typing import Any

from dateutil import parser
from py_rust_stemmers import SnowballStemmer

_ARTICLES = {"a", "an", "the"}
_STEMMER = SnowballStemmer("english")
_DECLINES = re.compile(
    r"\bno (information|mention|record)|\bnot (enough|mention|say|state|know|specif|provid)"
    r"|n['’]t (mention|say|know|have|find|tell)|\bcannot (be )?(answer|determin|find|tell)",
    re.I,
)
Pair = tuple[int, int]
COMPARISONS = ("more common", "less common", "same frequency")
_SHORT_REPLY = 20
_NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?", re.I)
_PAIR = re.compile(r"[(\[]\s*['\"]?(\d{1,18})['\"]?\s*,\s*['\"]?(\d{1,18})['\"]?\s*[)\]]")
_CHOICES = (r"The correct answer is \(([A-Z])\)", r"The correct answer is ([A-Z])")


def exact(reply: str, gold: Any) -> float:
    return float(any(_words(reply) == _words(each) for each in _answers(gold)))


def contains(reply: str, gold: Any) -> float:
    """Whole words only, so that 7 is not found in 1978."""
    said = f" {' '.join(_words(reply))} "
    return float(any(f" {' '.join(_words(each))} " in said for each in _answers(gold)))


def word_f1(reply: str, gold: Any) -> float:
    return max(f1(_words(reply), _words(each)) for each in _answers(gold))


def declines(reply: str, gold: Any) -> float:
    """Whether the reply says that it cannot tell."""
    return float(bool(_DECLINES.search(reply)))


def rubric_words(reply: str, rubric: Sequence[str]) -> float:
    """The share of each criterion's words that the reply holds."""
    said = set(_stems(reply))
    wanted = [_stems(re.sub(r"^LLM response should \w+:", "", each)) for each in rubric]
    return fmean([fmean(word in said for word in words) for words in wanted if words] or [0])


def locomo(reply: str, gold: str) -> float:
    return f1(_stems(reply), _stems(gold))


def locomo_parts(reply: str, gold: str) -> float:
    """For multi-hop questions: each part of the answer takes its best match in the reply."""
    return fmean(max(locomo(said, part) for said in reply.split(",")) for part in gold.split(","))


def f1(given: Collection[Any], wanted: Collection[Any]) -> float:
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


def _answers(gold: Any) -> list[str]:
    return [str(each) for each in gold] if isinstance(gold, list) else [str(gold)]


def _words(text: str) -> list[str]:
    """A number keeps its sign and its point. In scripts without spaces, a character is a word."""
    text = re.sub(r"(?<=\d),(?=\d{3})|['’]", "", unicodedata.normalize("NFKC", text).casefold())
    words = re.findall(r"(?<!\w)-?\d+(?:\.\d+)?(?!\w)|[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text)
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def _stems(text: str) -> list[str]:
    words = text.lower().translate(str.maketrans("", "", string.punctuation)).split()
    return [_STEMMER.stem_word(word) for word in words if word not in (*_ARTICLES, "and")]


def oolong(reply: str, gold: int | date | str) -> float:
    """OOLONG-synth. It is as strict as the original, in which `Answer: 12.` is not a number."""
    said = _oolong_value(reply.strip())
    if said == str(gold) or (said in COMPARISONS and said in str(gold)):
        return 1.0
    try:
        if isinstance(gold, int):
            return _nearness(int(said), gold)
        if isinstance(gold, date):
            return float(parser.parse(said) == datetime.combine(gold, time()))
    except (ValueError, OverflowError):
        pass
    return 0.0


def oolong_real(reply: str, gold: str) -> float:
    """OOLONG-real: a number, a list or a text in `\\boxed{}`."""
    boxed = re.search(r"\\boxed\{+(?:\\text\{)?([^}]*)\}", reply)
    said, wanted = _typed(boxed[1]) if boxed else reply, _typed(gold)
    if isinstance(said, int) and isinstance(wanted, int):
        return _nearness(said, wanted)
    if isinstance(said, list) and isinstance(wanted, list):
        return len(set(said) & set(wanted)) / max(1, len(wanted))
    both_text = isinstance(said, str) and isinstance(wanted, str)
    return float(both_text and str(said).strip().lower() == gold.strip().lower())


def pairs(reply: str, gold: Collection[Pair]) -> float:
    """F1 over unordered pairs. If there are none to find, the reply must list none."""
    said = pairs_in(reply)
    return f1(said, gold) if gold else float(bool(reply.strip()) and not said)


def pairs_in(text: str) -> set[Pair]:
    found = ((int(first), int(second)) for first, second in _PAIR.findall(text))
    return {(min(pair), max(pair)) for pair in found}


def codes(reply: str, gold: Collection[str]) -> float:
    """F1, so that listing every code in the haystack does not pay."""
    return f1(set(re.findall(r"(?<!\d)\d{7}(?!\d)", reply)), gold)


def choice(reply: str, gold: str) -> float:
    """LongBench v2's sentence, or a reply that is only the letter."""
    text = reply.replace("*", "").strip()
    for pattern in (*_CHOICES, r"\A\(?([A-Z])\)?\.?\Z"):
        if found := re.search(pattern, text):
            return float(found[1] == gold)
    return 0.0


def number(reply: str, gold: float) -> float:
    """Whether the reply's last number is the answer."""
    found = _NUMBER.findall(reply)
    return float(bool(found) and math.isclose(float(found[-1].replace(",", "")), gold))


def _nearness(said: int, gold: int) -> float:
    return 0.75 ** min(abs(said - gold), 10_000)


def _oolong_value(reply: str) -> str:
    if ":" not in reply:
        return reply if len(reply) < _SHORT_REPLY else reply.split()[-1]
    value = re.sub(r"[*\[\]]", "", reply.rpartition(":")[2]).strip()
    if len(value) < _SHORT_REPLY:
        return value
    return next((phrase for phrase in COMPARISONS if phrase in value), value)


def _typed(text: str) -> int | list[str] | str:
    try:
        return int(text)
    except ValueError:
        return [part.strip() for part in text.split(",") if part.strip()] if "," in text else text
