"""From a cell's text to its code object, under the RestrictedPython policy."""

import ast
import re
import sys
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType

from RestrictedPython import compile_restricted_exec

from rlm_memory.errors import PermissionDeniedError
from rlm_memory.repl.worker.guards import CellPolicy

# Names that the rewritten cell calls. None is an identifier, so a cell cannot shadow them.
ECHO, FRESH, CALLABLE = "<echo>", "<fresh>", "<callable>"

_DEEPEST = 10_000
_FENCED = re.compile(r"\s*```\w*[ \t]*(\r?\n.*?)```\s*", re.DOTALL)


@dataclass(frozen=True)
class Compiled:
    code: CodeType
    words: frozenset[str]
    """Its attribute names and short strings, which hint at the tables and columns that it reads."""


def tidy(source: str) -> str:
    """Without the fence or the common indent that a pasted cell may have. Lines stay in place."""
    source = source.removeprefix("\ufeff")
    if fenced := _FENCED.fullmatch(source):
        source = fenced[1]
    return textwrap.dedent(source) if source.lstrip("\r\n")[:1] in (" ", "\t") else source


def compile_cell(
    source: str, name: str, tables: Collection[str], helpers: Collection[str], *, restricted: bool
) -> Compiled:
    # A long chain of calls or sums is a deep tree, and each of its levels takes several frames.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEEPEST))
    try:
        return _compiled(
            ast.parse(source, name), source, name, _Rewriter(tables, helpers), restricted
        )
    finally:
        sys.setrecursionlimit(limit)


def _compiled(
    tree: ast.Module, source: str, name: str, rewriter: "_Rewriter", restricted: bool
) -> Compiled:
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not source.rstrip().endswith(";"):
        last.value = _call(ECHO, last.value, last.value)
    rewriter.visit(tree)
    if not restricted:
        return Compiled(compile(tree, name, "exec", dont_inherit=True), frozenset(rewriter.words))
    result = compile_restricted_exec(tree, name, policy=CellPolicy)
    if result.errors:
        raise PermissionDeniedError("\n".join(dict.fromkeys(result.errors)))
    return Compiled(result.code, frozenset(rewriter.words))


class _Rewriter(ast.NodeTransformer):
    """Makes the tables refresh when they are read, and lets a variable share a helper's name."""

    def __init__(self, tables: Collection[str], helpers: Collection[str]) -> None:
        self._tables, self._helpers = tables, helpers
        self.words: set[str] = set()

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._tables or not isinstance(node.ctx, ast.Load):
            return node
        refresh = _call(FRESH, node, _text(node.id, node))
        return ast.copy_location(ast.BoolOp(ast.Or(), [refresh, node]), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in self._helpers:
            node.func = _call(CALLABLE, node.func, _text(node.func.id, node.func), node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.words.add(node.attr)
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str):
            self.words.update(re.findall(r"@(\w+)", node.value), [node.value[:20]])
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node


def _text(text: str, place: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Constant(text), place)


def _call(name: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), place)
    return ast.copy_location(ast.Call(function, list(arguments), []), place)
