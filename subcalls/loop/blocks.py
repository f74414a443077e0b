"""Finds the blocks in a reply: fences, tags, and tool calls as the model families write them."""

import html
import json
import re
import symtable
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal

_LANGUAGES = ("repl", "python", "python3", "py", "ipython", "tool_code", "python_repl", "pycon")
_TAGS = "code|repl|python|ipython|execute|execute_ipython|execute_python|code_interpreter|tool_code"
_START = re.compile(
    # A run of marks is taken whole or not at all, or a long one would take quadratic time.
    r"(?P<fence>(?<!`)`{3,}+|(?<!~)~{3,}+)[ \t]*+\{?\.?(?P<language>[\w+-]*+)(?P<rest>[^\n`]*+)"
    r"(?P<eol>\n|(?=```))"
    rf"|(?:^[ \t]*(?:<pre>)?|(?<=[.:] )(?=<\w+>\n))<(?P<tag>{_TAGS})(?: [^>\n]*)?>"
    r"|(?P<call><(?:tool_call|function_calls?|tool_use|invoke\b|function=|[\w:]+:tool_call)"
    r"|^Action Input:|\[TOOL_CALLS\]|<\|python_tag\|>"
    r"|<\|tool_calls?_(?:section_)?begin\|>|<\W?tool▁calls▁begin"
    r"|(?:<\|start\|>assistant)?<\|channel\|>\w+ to=)"
    r'|^[ \t]*(?P<json>(?:\[\s*)?\{\s*"(?:name|code|tool|type|function|action)")',
    re.M,
)
_END_OF_CALL = re.compile(
    r"</(?:tool_call|function_calls?|tool_use|[\w:]+:tool_call)>|<\|(?:eom_id|eot_id|call)\|>"
    r"|</(?:invoke|function)>(?:\s*</(?:tool_call|function_calls|[\w:]+:tool_call)>)?"
    r"|<\|tool_call_end\|>|<\W?tool▁call▁end\W?>"
)
_CODE_KEYS = ("code", "python", "source", "script", "cell", "input", "command")
_CODE_PARAMETER = re.compile(
    r"""(?:<parameter(?:=| name=["'])code["']?>|<arg_key>code</arg_key>\s*<arg_value>|<code>)"""
    r"(.*?)</(?:parameter|arg_value|code)>",
    re.S,
)
_FINISHING_TOOLS = ("final", "final_answer", "finish", "submit")
_MOST_INNER_FENCES = 40


@dataclass(frozen=True)
class Block:
    start: int
    end: int
    kind: Literal["code", "unlabelled", "other"]
    body: str
    closed: bool = True


def find_blocks(text: str) -> list[Block]:
    blocks, position = [], 0
    while start := _START.search(text, position):
        read = _fence if start["fence"] else _tag if start["tag"] else _tool_call
        if block := read(text, start):
            blocks.append(block)
        position = block.end if block else start.end()
    return blocks


def syntax_error(code: str) -> str:
    """Why `code` is not Python, or nothing if it is."""
    try:
        # Not ast.parse: on Python 3.11 it can raise SystemError when two threads are in it.
        symtable.symtable(code, "<cell>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error) or type(error).__name__
    return ""


def _fence(text: str, opening: re.Match[str]) -> Block | None:
    marks, language, rest = opening["fence"], opening["language"].lower(), opening["rest"].strip()
    is_code = language in _LANGUAGES
    if not opening["eol"]:  # All on one line.
        end = opening.end() + len(marks)
        return Block(opening.start(), end, "code", rest) if is_code and rest else None
    if rest and not is_code and text[max(0, opening.start() - 1) : opening.start()].strip("\n"):
        return None
    # Some models start their code on the opening line, where others put a title or a language.
    first = f"{rest}\n" if re.match(r"[\w.]+(\(| = )|import |from ", rest) else ""
    run = f"(?<!{marks[0]}){marks}{marks[0]}*+"
    closing = re.compile(rf"{run}(?=[ \t]*+\)?[ \t]*+$|<)|^[ \t]*+{run}", re.M)
    body, end = None, len(text)
    for count, close in enumerate(closing.finditer(text, opening.end())):
        inside = _dedented(first + text[opening.end() : close.start()])
        # A fence inside a triple-quoted string, as in a Markdown answer, closes nothing.
        in_string = is_code and "unterminated triple" in syntax_error(inside)
        if body is None or not in_string:
            reopens = text[close.end() : close.end() + 20].partition("\n")[0] in _LANGUAGES
            body, end = inside, close.start() if reopens and is_code else close.end()
        if not in_string or count > _MOST_INNER_FENCES:
            break
    closed = body is not None
    body = _dedented(first + text[opening.end() :]) if body is None else body
    if language in ("", "json", "tool_call", "xml"):
        called = _START.match(body)
        if called and not called["fence"] and (inner := find_blocks(body)):
            return Block(opening.start(), end, inner[0].kind, inner[0].body, closed)
    if body.startswith(">>> "):  # A session, in which the first line with no prompt is made up.
        typed = takewhile(lambda line: line.startswith((">>> ", "...")), body.split("\n"))
        body = "\n".join(line[4:] for line in typed)
    kind: Any = "code" if is_code else "other" if language else "unlabelled"
    return Block(opening.start(), end, kind, body, closed)


def _tag(text: str, opening: re.Match[str]) -> Block | None:
    closer = f"</{opening['tag']}>"
    end = text.find(closer, opening.end())
    if end < 0:
        return Block(opening.start(), len(text), "code", _code(text[opening.end() :]), False)
    body, after = text[opening.end() : end], end + len(closer)
    if "\n" not in body and re.match(r"[ ,]+\w", text[after : after + 10]):
        return None  # A sentence that starts with a name in HTML's code style.
    code = _code(body)
    return Block(
        opening.start(), after, "code", html.unescape(code) if syntax_error(code) else code
    )


def _tool_call(text: str, opening: re.Match[str]) -> Block | None:
    if opening["json"]:
        value, end = _json_at(text, opening.start("json"))
        code = _code_of_call(value, strict=True)
        return Block(opening.start(), end, "code", code) if code else None
    close = _END_OF_CALL.search(text, opening.end())
    body = text[opening.end() : close.start() if close else len(text)]
    end = close.end() if close else len(text)
    raw = re.sub(r"\A>|\A[^\n]*<\|message\|>", "", body)
    if parameter := _CODE_PARAMETER.search(body):
        code = _code(parameter[1])
    elif (
        "(" in raw and not re.match(r"\s*([\w.]*>)?\s*[\[{]", raw) and not syntax_error(_code(raw))
    ):
        code = _code(raw)
    else:
        value, length = _json_at(body, max(0, body.find("{")))
        code = _code_of_call(value, strict=False)
        end = end if close or not code else opening.end() + length
    return Block(opening.start(), end, "code" if code else "other", code)


def _code_of_call(call: Any, *, strict: bool) -> str:
    """Unless the JSON was marked as a tool call, be `strict`, since it may as well be data."""
    if isinstance(call, list):
        return "\n".join(filter(None, (_code_of_call(each, strict=strict) for each in call)))
    if not isinstance(call, dict):
        return ""
    call = call["function"] if isinstance(call.get("function"), dict) else call
    name = str(call.get("name") or call.get("tool") or call.get("action") or "").rpartition(".")[2]
    holders = ("arguments", "parameters", "args", "input", "action_input")
    arguments = next((call[key] for key in holders if key in call), None) if name else None
    if arguments is None:
        has_code = isinstance(call.get("code"), str) and ("(" in call["code"] or not strict)
        return _code(call["code"]) if has_code else ""
    if isinstance(arguments, str):
        arguments = _json_at(arguments, 0)[0] or {"code": arguments}
    if not isinstance(arguments, dict):
        return ""
    if name.lower() in _FINISHING_TOOLS and len(arguments) == 1:
        return f"FINAL({next(iter(arguments.values()))!r})"
    for key in _CODE_KEYS:
        if isinstance(arguments.get(key), str):
            return _code(arguments[key])
    # The model took one of the REPL's functions for a tool.
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _json_at(text: str, start: int) -> tuple[Any, int]:
    """The value there, or None, and where it ends. Strings may hold bare line breaks."""
    with suppress(ValueError, RecursionError):
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    return None, start


def _code(body: str) -> str:
    """Without a fence around it."""
    body = _dedented(body)
    fenced = re.fullmatch(r"```\w*\n(.*?)\n?```", body, re.S)
    return _dedented(fenced[1]) if fenced else body


def _dedented(body: str) -> str:
    return textwrap.dedent(body).strip("\n").rstrip()
