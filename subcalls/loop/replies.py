"""Reads a model's reply once: the code to run, and any ending written in its prose.

Some models go on past their code, make up its output, and answer from that. Nothing from there on
runs or counts. Cutting a reply in error costs one turn, and not cutting it gives a wrong answer,
so a doubtful reply is cut.
"""

import re
import symtable
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise

from rlm_memory.subcalls.loop.blocks import Block, find_blocks, syntax_error
from rlm_memory.subcalls.thinking import without_thinking

_ENDING = re.compile(r"\bFINAL(_VAR)?[ \t]*\(")
_LABELLED_ENDING = re.compile(r"^[*# ]*FINAL(?:[ _]ANSWER)?\**:\**(.+)", re.M | re.S)
_DECORATION = " \t\n*_`.>#-"
_PLACEHOLDERS = ("your answer", "your answer here", "your final answer", "...")
_STATEMENT = re.compile(r"^(\w+ = |print\(|import \w|for .*:$)", re.M)
_INVENTED_OUTPUT = re.compile(
    # A heading, such as "Output:" or "**Execution result**".
    r"^[^\w\n]*(\w+ ){0,2}(outputs?|results?|observation|stdout|response|returns|out ?\[\d*\]"
    r"|user|human|输出|结果|运行结果|执行结果)"
    r"( \([^)\n]*\)| (of|from) [^:\n]{1,30})?[*_\] ]*([:\uff1a]|$)"
    # A tag or a prompt that only the other side of the conversation writes.
    r"|<\|?(\w+_)?(outputs?|results?|observation|response|stdout|user|im_start)\b"
    r"|^(\[Left: |>>> |=> |→ )"
    # A sentence that reports it.
    r"|\b(output|result|answer) (is|was|shows|showed|says|confirms)\b"
    r"|\b(from|on|given) (the|this) output"
    r"|\b(printed|returned|gave|showed|I got|we got)\b"
    r"|\b(prints|outputs|returns|gives|yields|shows|we get|there (are|were))\b[^.\n]{0,30}[\d\"]"
    # A line that is a bare value or a row of a table.
    r"|^[ \t]*(-?\d[\d.,]*$|[\[{(].*[\]})]$|True$|False$|\d+ {2,}\S|[\w ]{1,30}: -?[\d.,]+$)",
    re.I | re.M,
)
_OUTPUT_COMMENT = re.compile(r"^(print\(.*\))\s+# ?(output|result|=>|->)[: ].*", re.I | re.M | re.S)
_LITERAL = r"""(-?[\d.]+|"[^"\n]*"|'[^'\n]*'|True|False)"""
_CONSTANT = rf"(?:{_LITERAL}|[\[\]{{}},: ])++"
_LITERAL_ANSWER = re.compile(
    rf"""^(FINAL\({_CONSTANT}\)|answer\[.content.\] = {_CONSTANT}$"""
    rf"|(?P<name>\w+) = {_CONSTANT}\s+FINAL(_VAR)?\(.?(?P=name).?\))",
    re.M,
)
_LEAD_IN = re.compile(r"\W*+((step )?\d+[.):])?([^\d.\n]*:\W*)?|(then|next|and|finally)\W*", re.I)
_NOTES = re.compile(r"\A<(scratchpad|analysis|reflection|plan)>.*?</\1>\s*(?=\S)", re.S)


@dataclass(frozen=True)
class ParsedReply:
    cells: tuple[str, ...] = ()
    final: str | None = None
    variable: str | None = None
    fault: str | None = None
    """Why there is nothing to act on."""
    quoted: bool = field(default=False, compare=False)
    """Whether `final` stood in quotes, so that it cannot be a variable's name."""
    invented_output: bool = field(default=False, compare=False)
    before_remarks: int = field(default=0, compare=False)
    """How many cells come before any prose between cells that does more than lead to the next."""
    text: str = field(default="", compare=False)
    """The reply for the history: its code in `repl` fences, with no thinking or invented output."""


def parse_reply(reply: str, *, cut_off: bool = False) -> ParsedReply:
    text = _NOTES.sub("", without_thinking(reply).replace("\r\n", "\n").strip())
    text = re.sub(r"(?s)\A<(answer|final)>\s*(FINAL.*)</\1>\Z", r"\2", text)
    blocks = find_blocks(text)
    if not blocks and not cut_off and _STATEMENT.search(text) and not syntax_error(text):
        blocks = [Block(0, len(text), "code", text)]
    prose = _replaced(text, blocks, lambda block: "\0" * (block.end - block.start - 1) + "\n")
    ending = None if cut_off else _ending(prose)
    if ending:
        blocks = [block for block in blocks if block.start not in ending[1]]
        prose = prose[: ending[1].start] + "\0" * len(ending[1]) + prose[ending[1].stop :]
    code = _runnable(blocks, cut_off=cut_off, has_ending=bool(ending))
    code, end = _before_invented_output(prose, blocks, code)
    parsed = ParsedReply(
        tuple(block.body for block in code),
        invented_output=end is not None,
        before_remarks=_before_remarks(prose, code),
        text=_replaced(text[:end], code, _fenced).strip(),
    )
    if ending and end is None:
        parsed = _with_ending(parsed, text[ending[1].start : ending[1].stop], ending[0])
    elif not code and not cut_off and (labelled := _LABELLED_ENDING.search(prose)):
        parsed = _with_ending(parsed, text[labelled.start(1) :].strip("* "), False)
    if parsed.cells or parsed.final or parsed.variable:
        return parsed
    if cut_off:
        fault = "your message was cut off. Write less, or build the text in a variable"
    elif not all(block.closed for block in blocks):
        fault = "a fence was never closed"
    else:
        fault = "your message had no code and no FINAL" if text else "your message was empty"
    return replace(parsed, fault=fault)


def states_an_answer(code: str) -> bool:
    """Whether a cell finishes with a value that was written out and not computed."""
    return bool(_LITERAL_ANSWER.search(code))


def assigned_names(code: str) -> set[str]:
    """The variables that a cell sets, without the functions and classes that it defines."""
    if syntax_error(code):
        return set()
    symbols = symtable.symtable(code, "<cell>", "exec").get_symbols()
    defined = set(re.findall(r"\b(?:def|class) (\w+)", code))
    return {each.get_name() for each in symbols if each.is_assigned()} - defined


def as_expression(final: str, variables: Set[str]) -> str | None:
    """The code that a FINAL in prose stands for, if it refers to the model's own variables."""
    fields = set(re.findall(r"\{(\w+)[^{}]*\}", final))
    if fields & variables and (syntax_error(final) or re.fullmatch(r"\{\w+\}", final)):
        return f"f{final!r}"
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        table = symtable.symtable(final, "<answer>", "eval")
        names = set(table.get_identifiers())
        # "rows in total" and "salt and pepper" are Python too, but seldom meant as such.
        is_code = final.isidentifier() or re.search(r"""[\[(.,*+]| [-/] |^f["']""", final)
        uses_data = names & {"context", "memories", "sessions"} and re.search(r"[\[(]", final)
        if is_code and (names & variables or uses_data):
            return final
    return None


def _runnable(blocks: list[Block], *, cut_off: bool, has_ending: bool) -> list[Block]:
    """A block that was never closed counts if the model stopped of itself and it compiles."""
    whole = [b for b in blocks if b.body and (b.closed or not (cut_off or syntax_error(b.body)))]
    if labelled := [block for block in whole if block.kind == "code"]:
        return [b for b in labelled if b is labelled[0] or not _is_only_output(b.body)]
    return [
        block
        for block in whole
        if block.kind == "unlabelled"
        and not syntax_error(block.body)
        and (_STATEMENT.search(block.body) if has_ending else not _is_only_output(block.body))
    ]


def _is_only_output(body: str) -> bool:
    """A value or a comment with no name in it, which models put in a fence to show a result."""
    rest = re.sub(rf"{_LITERAL}|#.*", "", body)
    return not re.search(r"[^\W\d]", rest)


def _before_invented_output(
    prose: str, blocks: list[Block], code: list[Block]
) -> tuple[list[Block], int | None]:
    """The code up to any invented output, and where that code ends. None if there is none."""
    first, starts = code[0].start if code else 0, {block.start for block in code}
    others = (b.start for b in blocks if b.closed and b.start > first and b.start not in starts)
    shown_at = next(others, len(prose))
    for count, block in enumerate(code, 1):
        if (comment := _OUTPUT_COMMENT.search(block.body)) and "FINAL" in comment[0]:
            shortened = replace(block, body=block.body[: comment.end(1)])
            if states_an_answer(comment[0]) and not syntax_error(shortened.body):
                return [*code[: count - 1], shortened], block.end
        until = code[count].start if count < len(code) else len(prose)
        if shown_at < until or _INVENTED_OUTPUT.search(prose[block.end : until]):
            return code[:count], block.end
    return code, None


def _before_remarks(prose: str, code: list[Block]) -> int:
    for count, (block, following) in enumerate(pairwise(code), 1):
        if not _LEAD_IN.fullmatch(prose[block.end : following.start].strip()):
            return count
    return len(code)


def _with_ending(parsed: ParsedReply, inside: str, names_variable: bool) -> ParsedReply:
    inside = re.sub(r"\A(answer|value|name)=", "", inside.strip())
    inside = re.sub(r"\A(`|\*\*)([^`*]+)\1\Z", r"\2", inside)
    value = _unquoted(inside)
    if not value or value.strip("<>").lower() in _PLACEHOLDERS:
        return parsed
    if names_variable:
        return replace(parsed, variable=value)
    return replace(parsed, final=value, quoted=value != inside)


def _replaced(text: str, blocks: list[Block], written: Callable[[Block], str]) -> str:
    parts, position = [], 0
    for block in blocks:
        parts += [text[position : block.start], written(block)]
        position = block.end
    return "".join([*parts, text[position:]])


def _fenced(block: Block) -> str:
    marks = "````" if "```" in block.body else "```"
    return f"{marks}repl\n{block.body}\n{marks}"


def _ending(prose: str) -> tuple[bool, range] | None:
    """The last FINAL that starts a line or ends the message. One in mid-sentence is only talk."""
    found, position = None, 0
    while start := _ENDING.search(prose, position):
        leads = not prose[prose.rfind("\n", 0, start.start()) + 1 : start.start()].strip(
            _DECORATION
        )
        close = _balanced(prose, start.end())
        if leads and (close is None or prose[close + 1 :].partition("\n")[0].strip(_DECORATION)):
            # Its own brackets may not balance, as in "1) tea 2) coffee".
            last = len(prose.rstrip(_DECORATION)) - 1
            close = last if last >= start.end() and prose[last] == ")" else close
        if close is None:
            break
        position = close + 1
        if leads or not prose[position:].strip(_DECORATION):
            found = (bool(start[1]), range(start.end(), close))
    return found


def _balanced(text: str, start: int) -> int | None:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(text, start):
        depth += 1 if bracket[0] == "(" else -1
        if not depth:
            return bracket.start()
    return None


def _unquoted(text: str) -> str:
    for quote in ('"""', '"', "'"):
        inner = text[len(quote) : -len(quote)]
        quoted = len(text) >= 2 * len(quote) and text.startswith(quote) and text.endswith(quote)
        if quoted and quote not in inner.replace(f"\\{quote}", ""):
            return inner.replace(f"\\{quote}", quote).replace("\\n", "\n").strip()
    return text
