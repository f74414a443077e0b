"""Shapes text for prompts and logs, and keeps keys out of it."""

import json
import os
import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any
from urllib.parse import unquote

from rlm_memory.settings import Settings

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.S)
_FENCED = re.compile(r"^```\w*[ \t]*\n(.*?)\n?```", re.S | re.M)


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


def clip(text: str, limit: int) -> str:
    """About `limit` characters: the head and the tail."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit * 3 // 4], text[len(text) - limit // 4 :]
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"


def without_thinking(reply: str) -> str:
    """Local reasoning models put their drafts in the reply itself."""
    return _THINKING.sub("", reply).strip()


def json_in(reply: str) -> Any:
    """The JSON that a reply is, fences or introduces. Raises `ValueError`."""
    reply = without_thinking(reply)
    fenced = _FENCED.search(reply)
    text = fenced[1].strip() if fenced else reply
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


_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSWORD|CREDENTIAL|AUTHORIZATION", re.I)
_KEY_SHAPE = re.compile(r"\bsk-[\w*-]{6,}|(?<=Bearer )\S{6,}|(?<=://)[^/\s@]+(?=@)|(?<=key=)[\w-]+")
# Placeholders such as "EMPTY" or "not-needed" are also ordinary words, which a reply must keep.
_SHORTEST_IN_ERROR, _SHORTEST_IN_REPLY = 6, 12
_MARK = "[redacted]"


class Secrets:
    def __init__(self, settings: Settings) -> None:
        parameters = settings.calls.parameters
        named = {**os.environ, **parameters, **parameters.get("extra_headers", {})}
        values = {str(value) for name, value in named.items() if _SECRET_NAME.search(name)}
        values |= {unquote(each) for each in _KEY_SHAPE.findall(settings.api_base or "")}
        self._values = sorted((v for v in values if not v.startswith("/")), key=len, reverse=True)

    def out_of_reply(self, text: str, shortest: int = _SHORTEST_IN_REPLY) -> str:
        for value in self._values:
            if len(value) >= shortest:
                text = text.replace(value, _MARK)
        return text

    def out_of_error(self, text: str) -> str:
        return _KEY_SHAPE.sub(_MARK, self.out_of_reply(text, _SHORTEST_IN_ERROR))
