"""What the kernel and the terminal share: the REPL they drive, and reading half-typed code."""

import ast
import codeop
import re
import warnings
from collections.abc import Callable
from typing import Literal, Protocol

from rlm_memory.repl.result import CellResult, Completion

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_QUESTION = re.compile(rf"\?\??({_DOTTED})|({_DOTTED})\?\??")
_INLINE = re.compile(r"^%matplotlib(?: +inline)? *$", re.MULTILINE)
_STRING = re.compile(r"""'[^'\n]*'|"[^"\n]*\"""")
_NEAR = 2000
_LONGEST = 200_000


class ReplLike(Protocol):
    """The methods of `Sandbox` that a front end uses."""

    def run(
        self,
        code: str,
        timeout: float | None = None,
        *,
        on_output: Callable[[str], None] | None = None,
        rich: bool | Literal["table"] = False,
        number: int | None = None,
    ) -> CellResult: ...

    def interrupt(self, *, keep_variables: bool = False) -> None: ...

    def complete(self, code: str, cursor: int | None = None) -> Completion: ...

    def inspect(self, name: str) -> str: ...


class UndoableRepl(ReplLike, Protocol):
    def undo(self) -> int: ...


def asked_about(code: str) -> str | None:
    """The name in a cell such as `grep?` or `?grep`, with `??` after it if the cell has that."""
    found = _QUESTION.fullmatch(code.strip()) if len(code) < _NEAR else None
    return (found[1] or found[2]) + "??" * ("??" in code) if found else None


def without_inline_magic(code: str) -> str:
    """Figures are always inline, but many people begin a notebook by asking for that."""
    return _INLINE.sub("", code)


def names_at(code: str, cursor: int) -> list[str]:
    """What help could be wanted on: the name at the cursor, then the call that it is inside."""
    before, after = code[max(cursor - _NEAR, 0) : cursor], code[cursor : cursor + _NEAR]
    rest = re.match(r"\w*", after)
    names = [_last_name(before + (rest[0] if rest else ""))]
    bare, depth = _STRING.sub("''", before), 0
    for place in reversed(range(len(bare))):
        depth += (bare[place] == ")") - (bare[place] == "(")
        if depth < 0:
            names.append(_last_name(bare[:place]))
            break
    return [name for name in names if name]


def _last_name(text: str) -> str:
    word = re.split(r"[^\w.]", text)[-1].rstrip(".")
    return word if re.fullmatch(_DOTTED, word) else ""


def completeness(code: str) -> tuple[str, str]:
    """Jupyter's `complete`, `incomplete` or `invalid`, and the indent for a further line."""
    if asked_about(code):
        return "complete", ""
    if len(code) > _LONGEST:
        return "invalid", ""
    last = code.rpartition("\n")[2]
    indent = last[: len(last) - len(last.lstrip())]
    try:
        with warnings.catch_warnings(action="ignore"):
            if codeop.compile_command(code, symbol="exec") is None:
                return "incomplete", indent + "    " * last.rstrip().endswith(":")
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return "invalid", ""
    # As at Python's own prompt, only an empty line ends a block.
    in_block = statements and {"body", "cases"} & set(statements[-1]._fields)
    return ("incomplete", indent) if in_block and indent and last.strip() else ("complete", "")
