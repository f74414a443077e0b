"""Builds HTML in which text is always escaped."""

import html
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")

COLOURS = "#4e8fd9 #f0932b #46ad6b #e15f64 #a57fd6 #3db7be #d9b630 #e081b9 #8d949c".split()  # noqa: SIM905


class Html(str):
    """Markup that `tag` made. Any other string is text."""

    __slots__ = ()

    def __html__(self) -> str:
        """Tells Jinja that it is escaped already."""
        return self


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
    return Html(f"<{element}{spelled}>{_joined(children)}</{element}>")


def box(colour: int, width: str, height: str, title: str | None = None) -> Html:
    """A part of a chart. Its style is inline, since an untrusted notebook drops style sheets."""
    style = f"display:inline-block;width:{width};height:{height}"
    return tag(
        "span", style=f"{style};background-color:{COLOURS[colour % len(COLOURS)]}", title=title
    )


def swatch(colour: int) -> Part:
    return [box(colour, "8px", "8px"), " "]


def spaced(*parts: Part) -> Part:
    """With spaces between, for where no style sheet keeps them apart."""
    return [[part, " "] for part in parts if part]


def view(*children: Part) -> str:
    """A whole output. The classes keep MathJax from reading `$5 to $9` as a formula."""
    return Html(tag("style", styles()) + tag("div.rlm.tex2jax_ignore.mathjax_ignore", *children))


@cache
def styles() -> Html:
    return Html("".join(files(__package__).joinpath("views.css").read_text("utf-8").splitlines()))


def _joined(part: Part) -> Html:
    if isinstance(part, str):
        return part if isinstance(part, Html) else Html(_escaped(part))
    return Html("".join(map(_joined, part or ())))


def showable(text: str) -> str:
    """`text` without the control codes and half characters that no page can hold."""
    return _UNSHOWABLE.sub("\ufffd", text)


def _escaped(text: str) -> str:
    return html.escape(showable(text))
