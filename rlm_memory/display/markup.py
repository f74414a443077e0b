"""Builds HTML in which text is always escaped."""

import html
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class Html(str):
    """Markup that `tag` made. Any other string is text."""

    __slots__ = ()


Part = str | Iterable["Part"] | None


def tag(name: str, *children: Part, **attributes: object) -> Html:
    """`name` may carry classes, as in `div.rlm-row`. Attributes that are None are left out."""
    element, *classes = name.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    spelled = "".join(
        f' {key.replace("_", "-")}="{_escaped(str(value))}"'
        for key, value in given.items()
        if value is not None
    )
    return Html(f"<{element}{spelled}>{joined(children)}</{element}>")


def joined(part: Part) -> Html:
    if isinstance(part, str):
        return part if isinstance(part, Html) else Html(_escaped(part))
    return Html("".join(map(joined, part or ())))


def view(*children: Part) -> str:
    """A whole output. The classes keep MathJax from reading `$5 to $9` as a formula."""
    return Html(tag("style", styles()) + tag("div.rlm.tex2jax_ignore.mathjax_ignore", *children))


@cache
def styles() -> Html:
    return Html("".join(files(__package__).joinpath("views.css").read_text("utf-8").splitlines()))


def clipped(text: str, most: int) -> str:
    """The head and tail of a long text, since both ends of a prompt or an output matter."""
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]}\n[… {len(text) - most:,} characters …]\n{text[-most // 3 :]}"


def gist(text: object, most: int = 90) -> str:
    line = " ".join(str(text)[: most * 4].split())
    return line if len(line) <= most else line[: most - 1] + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _escaped(text: str) -> str:
    return html.escape(_UNSHOWABLE.sub("\ufffd", text))
