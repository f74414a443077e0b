"""From a cell's text to its code object, under the RestrictedPython policy."""

import ast
import re
import sys
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from types import CodeType
from typing import Any

from RestrictedPython import RestrictingNodeTransformer, compile_restricted_exec

from rlm_memory.errors import PermissionDeniedError
from rlm_memory.repl.worker.guards import attribute_refusal

ATTRIBUTE_GUARD = "<attribute>"
"""No identifier, so a cell can neither name it nor shadow it."""

# Stock RestrictedPython refuses these, or rewrites them to call guards that we have no use for.
# A node that is neither here nor known to it, as from a newer Python, stays refused.
_ORDINARY = (
    "AnnAssign Assign AsyncFor AsyncFunctionDef AsyncWith AugAssign Await ClassDef Constant "
    "ExceptHandler For FunctionDef Import ImportFrom Lambda Match MatchAs MatchOr "
    "MatchSequence MatchSingleton MatchStar Module NamedExpr Nonlocal ParamSpec Subscript TryStar "
    "TypeAlias TypeVar TypeVarTuple With comprehension match_case"
)


class CellPolicy(RestrictingNodeTransformer):  # type: ignore[misc]
    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in ("__builtins__", "__import__"):
            self.error(node, f"`{node.id}` is not available in the sandbox. Use `import` itself.")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self._check(node)
        # The compiler mangles `self.__private`, which it could not do to a string.
        private = node.attr.startswith("__") and not node.attr.endswith("__")
        if private or not isinstance(node.ctx, ast.Load):
            return node
        guard, name = ast.Name(ATTRIBUTE_GUARD, ast.Load()), ast.Constant(node.attr)
        call = ast.Call(guard, [node.value, name], [])
        for new in (guard, name, call):
            ast.copy_location(new, node)
        return call

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """A module cannot be called, so a method call needs no guard and keeps its speed."""
        if not isinstance(method := node.func, ast.Attribute):
            self.node_contents_visit(node)
            return node
        self._check(method)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        """A pattern may hold no call, so its dotted names are checked and not guarded."""
        self._refuse(
            node, [part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)]
        )
        return node

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        self._refuse(node, node.kwd_attrs)
        self.visit_MatchValue(ast.copy_location(ast.MatchValue(node.cls), node))
        for pattern in (*node.patterns, *node.kwd_patterns):
            self.visit(pattern)
        return node

    def visit_MatchMapping(self, node: ast.MatchMapping) -> ast.AST:
        for pattern in (*map(ast.MatchValue, node.keys), *node.patterns):
            self.visit(ast.copy_location(pattern, node))
        return node

    def _check(self, node: ast.Attribute) -> None:
        self._refuse(node, [node.attr])
        node.value = self.visit(node.value)

    def _refuse(self, node: ast.AST, attributes: list[str]) -> None:
        for refusal in filter(None, map(attribute_refusal, attributes)):
            self.error(node, refusal)


def _visit_ordinary(policy: CellPolicy, node: ast.AST) -> Any:
    return policy.node_contents_visit(node)


for _name in _ORDINARY.split():
    setattr(CellPolicy, f"visit_{_name}", _visit_ordinary)


# Names that the rewritten cell calls. None is an identifier, so a cell cannot shadow them.
ECHO, FRESH, CALLABLE = "<echo>", "<fresh>", "<callable>"

_DEEPEST = 10_000
_FENCED = re.compile(r"\s*```\w*[ \t]*(\r?\n.*?)```\s*", re.DOTALL)


@dataclass(frozen=True)
class Compiled:
    code: CodeType
    words: frozenset[str]
    """The attribute names and the short strings in it."""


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
