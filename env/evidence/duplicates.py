"""Which texts only say again what another says.

They may differ in case, punctuation, spacing, articles and words of politeness, and in nothing
else. A measure of overlap would fold more, but one word in fifty can be a number, a name, a
negation or "hate" for "love", and a folded text is never read.
"""

import re
from datetime import datetime

_FILLERS = frozenset(
    """
    a actually again also an anyway basically btw cheers fyi hello hey hi just oh ok okay please
    really reminder so thanks the um well
    """.split()  # noqa: SIM905
)
_OPENING, _CLOSING = "\"'“‘([*¿¡", "\"'”’)]*.,;:!…。，！"
_LONGEST = 2_000  # A longer text repeats only to the letter.
_PARTICULAR = re.compile(
    r"\d+(?:[.,:]\d+)*|(?<=[\w,] )[A-Z]\w+|n['’]t\b"
    r"|(?i:\b(?:no|not|never|none|nothing|nobody|neither|nor|without|cannot|anymore|stopped)\b)"
)


def wording(text: str) -> str:
    """Equal for near-duplicates."""
    if len(text) > _LONGEST:
        return text
    kept = []
    opens_sentence = True
    for word in text.replace("’", "'").split():
        bare = word.lstrip(_OPENING).rstrip(_CLOSING)
        # With a capital in mid-sentence, a filler is a name: plan A, Dr So.
        is_filler = bare.lower() in _FILLERS and (opens_sentence or bare.islower())
        if bare and not is_filler:
            kept.append(bare.casefold())
        opens_sentence = word[-1] in ".!?:"
    return " ".join(kept) or text.casefold()


def particulars(text: str) -> set[str]:
    """Its numbers, names and negations. Texts that differ in these say different things."""
    return set(_PARTICULAR.findall(text))


def repeats_mark(times: int, last: datetime) -> tuple[str, ...]:
    """The mark for the earliest of several alike, or no mark for one alone."""
    return (f"{times:,} times, last {last:%Y-%m-%d}",) if times > 1 else ()
