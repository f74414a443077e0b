"""Fills in prompts, marks data in them, and reads JSON out of replies."""

import json
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

_FENCED = re.compile(r"^```\w*[ \t]*\n(.*?)\n?```", re.S | re.M)
_PARTICULARS = re.compile(r"\n*^\[(Left|Rows): .*\]$", re.M)


def prompt(name: str, /, **values: object) -> str:
    """prompts/NAME.md with its `$names` filled in. Values are never read as templates."""
    return _template(name).substitute(values).strip()


@cache
def _template(name: str) -> Template:
    return Template((files("rlm_memory.subcalls") / "prompts" / f"{name}.md").read_text("utf-8"))


def as_data(value: object) -> str:
    """One line of JSON, which can neither start another line nor close the tag around it."""
    line = json.dumps(value, ensure_ascii=False, default=str).replace("</", "<\\/")
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)


def tagged(tag: str, text: str) -> str:
    """`text` between tags that nothing in it can close."""
    inert = re.sub(rf"<(?=\s*/\s*{tag})", r"<\\", text, flags=re.I)
    return f"<{tag}>\n{inert}\n</{tag}>"


def without_particulars(text: str) -> str:
    """Without the lines on budget and cache, which differ when a run is resumed or replayed."""
    return _PARTICULARS.sub("", text).strip()


def json_in(reply: str) -> Any:
    """The JSON that a reply is, fences or introduces. Raises `ValueError`."""
    fenced = _FENCED.search(reply)
    text = (fenced[1] if fenced else reply).strip()
    try:
        try:
            return json.loads(text)
        except ValueError:
            start = re.search(r"[{\[]", text)
            if not start:
                raise
            return json.JSONDecoder().raw_decode(text, start.start())[0]
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
