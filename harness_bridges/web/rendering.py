"""The templates, and the words and links that they make of values. All text is escaped."""

import hashlib
import json
import re
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from starlette.responses import HTMLResponse

from rlm_memory.display.answer import as_text
from rlm_memory.display.markup import Html, showable, styles, tag
from rlm_memory.env.browsing import Logged
from rlm_memory.env.kinds import RECORDS, RULE
from rlm_memory.memory import Memory
from rlm_memory.text import clip, counted, shorten

MEDIA_TYPES = {"app.css": "text/css", "app.js": "text/javascript", "icon.svg": "image/svg+xml"}
ID = re.compile(r"\b(m[a-z2-7]{9})\b")

_DONE = {
    "add": "Added",
    "capture": "Captured",
    "cell": "Written by a cell",
    "feedback": "Feedback",
    "flag": "Flagged as a conflict",
    "forget": "Forgotten",
    "import": "Imported",
    "purge": "Purged",
    "resolve": "Conflict settled",
    "restore": "Restored",
    "session": "Session saved",
    "standing": "Noted from what you said",
    "supersede": "Superseded",
    "undo": "Undone",
    "update": "Edited",
}


def html_response(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(showable(_templates().get_template(template).render(values)), status)


@cache
def static_file(name: str) -> bytes:
    """The style sheet begins with that of the views which notebooks share."""
    text = files(__package__).joinpath("static", name).read_text("utf-8")
    return (f"{styles()}\n{text}" if name == "app.css" else text).encode()


@cache
def _static_url(name: str) -> str:
    return f"/static/{name}?{hashlib.sha256(static_file(name)).hexdigest()[:8]}"


def link(path: str, id: str | None = None, /, **query: object) -> str:
    fields = urlencode({name: value for name, value in query.items() if value})
    return path + (f"/{quote(id, safe='')}" if id else "") + f"?{fields}" * bool(fields)


@pass_context
def _when(context: Context, time: datetime, form: str = "ago") -> str:
    """In the user's zone. `ago` counts back within a day, and leaves out the current year."""
    now: datetime = context["now"]
    time = time.astimezone(now.tzinfo) if 1 < time.year < 9999 else time
    minutes = int((now - time).total_seconds() // 60)
    day = f"{time.day} {time:%b} {time.year}"
    if form != "ago":
        return {"day": day, "clock": f"{time:%H:%M}", "full": f"{day}, {time:%H:%M}"}[form]
    if 0 <= minutes < 24 * 60:
        count, unit = (minutes // 60, "h") if minutes >= 60 else (minutes, "min")
        return f"{count} {unit} ago" if count else "just now"
    return day.removesuffix(f" {now.year}")


def _kind(memory: Memory) -> str:
    if memory.type == "episode":
        return memory.speaker or memory.role or "episode"
    is_rule = memory.type == "preference" and RULE in memory.tags
    return "rule" if is_rule else memory.type.replace("_", " ")


def _gist(memory: Memory, width: int, text: str | None = None) -> str:
    """On one line, where the Markdown of a handoff's headings would be only noise."""
    text = (memory.content if text is None else text)[: 8 * width]
    return shorten(re.sub(r"(?m)^#+ |\*\*", "", text) if memory.type in RECORDS else text, width)


def _as_badge(mark: str) -> Html:
    """A hit's mark, such as `corrected by ID`, with a link in place of the id."""
    named = ID.search(mark)
    words = ID.sub("another", mark)
    return tag(
        "a.badge" if named else "span.badge", words, href=named and link("/memories", named[1])
    )


def _done(change: Logged) -> str:
    if change.action in ("feedback", "pin"):
        return change.reason.capitalize() or "Marked"
    return _DONE.get(change.action, change.action.replace("_", " ").capitalize())


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"link": link, "static": _static_url}
    templates.filters |= {
        "as_badge": _as_badge,
        "gist": _gist,
        "as_text": as_text,
        "clip": clip,
        "counted": counted,
        "done": _done,
        "kind": _kind,
        "last_name": lambda path: re.split(r"[/\\]", path.rstrip("/"))[-1] or path,
        "number": "{:,}".format,
        "pretty": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
        "sentence": lambda text: text[:1].upper() + text[1:] + "." * text[-1:].isalnum(),
        "shorten": shorten,
        "when": _when,
    }
    return templates
