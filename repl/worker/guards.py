"""The RestrictedPython layer: what a cell may import and reach, and what to write instead.

This layer is for early, readable refusals. The jail is the boundary, and does not rely on it.
"""

import ast
import builtins
import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from RestrictedPython import RestrictingNodeTransformer
from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from rlm_memory.errors import PermissionDeniedError

ATTRIBUTE_GUARD = "<attribute>"
"""The name under which compiled code finds `attribute`. No cell can spell it, or shadow it."""

PLOTTING = ("matplotlib", "mpl_toolkits")
MODULES = frozenset(
    "__future__ abc array ast base64 binascii bisect calendar cmath codecs collections colorsys "  # noqa: SIM905
    "contextlib copy csv dataclasses datetime dateutil decimal difflib email enum fnmatch "
    "fractions functools graphlib hashlib heapq hmac html ipaddress itertools json keyword logging "
    "math numbers numpy operator pandas posixpath pprint pytz queue random re reprlib secrets "
    "shlex statistics string struct textwrap time timeit tomllib traceback types typing "
    "unicodedata urllib.parse uuid warnings weakref xml zlib zoneinfo".split()
).union(PLOTTING)

_NO_FILES = (
    "There are no files in the sandbox. The data is in `memories` and `context`; "
    "parse text with io.StringIO, and hand results back with keep(...) or FINAL(...)."
)
_NO_NETWORK = "There is no network in the sandbox. Use memory_search(...) or llm_query(...)."
_NO_THREADS = "A cell runs on one thread. For parallel model calls use llm_query_batched(prompts)."
_NO_PROGRAMS = "The sandbox runs no programs. Write it in Python."
_NO_EVAL = "Write the code in the cell itself; to parse data, use json.loads or ast.literal_eval."
_NO_PICKLE = "Variables last between cells as they are; for text, use json.dumps."
_NO_INTERNALS = "Use type(x), dir(x), help(x) or SHOW_VARS() to look at things."
_INSTEAD = {
    name: advice
    for names, advice in {
        "os pathlib shutil glob tempfile fileinput zipfile tarfile gzip open": _NO_FILES,
        "socket ssl http urllib requests httpx aiohttp ftplib smtplib": _NO_NETWORK,
        "threading _thread multiprocessing concurrent asyncio": _NO_THREADS,
        "subprocess pty signal ctypes ctypeslib cffi": _NO_PROGRAMS,
        "eval exec compile importlib runpy code __import__": _NO_EVAL,
        "pickle marshal shelve read_pickle to_pickle": _NO_PICKLE,
        "inspect gc builtins breakpoint": _NO_INTERNALS,
        "input": "Nobody is there to type. Put the value in the code.",
        "sqlite3 duckdb polars pyarrow": "Query `memories` with pandas.",
        "openai anthropic litellm": "Call a model with llm_query(prompt).",
        "tiktoken": "Use count_tokens(text) and chunk(data, tokens).",
        "tqdm": "Loop without it, and print what you need.",
    }.items()
    for name in names.split()
}
_ANY_MODULE = "Use pandas, numpy, or the standard library's re, json, statistics and the like."
_REFUSED_BUILTINS = ("open", "eval", "exec", "compile", "input", "breakpoint")
_REFUSED_PARTS = frozenset({"ctypeslib", "f2py", "distutils"})
_REFUSED_ATTRIBUTES = INSPECT_ATTRIBUTES | {
    *("read_pickle", "to_pickle", "ctypes", "__globals__", "__builtins__", "__code__"),
    *("__closure__", "__subclasses__", "__base__", "__bases__", "__mro__", "__self__", "__func__"),
    *("__getattribute__", "__reduce__", "__reduce_ex__", "__loader__", "__spec__", "__import__"),
}

# Stock RestrictedPython refuses these, or rewrites them to call guards that we have no use for.
# A node that is neither here nor known to it, as from a newer Python, stays refused.
_ORDINARY = (
    "AnnAssign Assign AsyncFor AsyncFunctionDef AsyncWith AugAssign Await ClassDef Constant "
    "ExceptHandler For FunctionDef Import ImportFrom Lambda Match MatchAs MatchOr "
    "MatchSequence MatchSingleton MatchStar Module NamedExpr Nonlocal ParamSpec Subscript TryStar "
    "TypeAlias TypeVar TypeVarTuple With comprehension match_case"
)


class CellPolicy(RestrictingNodeTransformer):  # type: ignore[misc]
    """Refuses names at compile time, and routes each attribute that is read through `attribute`."""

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


def restricted_builtins() -> dict[str, Any]:
    hidden = ("__loader__", "__spec__", "copyright", "credits", "license")
    names = {name: value for name, value in vars(builtins).items() if name not in hidden}
    names |= {name: _refusing(name) for name in _REFUSED_BUILTINS}
    return names | {"__import__": _import, "getattr": _getattr, "vars": _vars}


def attribute(owner: Any, name: str) -> Any:
    """Every `owner.name` that is not called comes here, so that no module hands out another."""
    value = getattr(owner, name)
    if type(value) is ModuleType and not _allowed(value.__name__):
        raise PermissionDeniedError(_module_refusal(value.__name__))
    if name == "__dict__" and isinstance(owner, ModuleType | type):
        return {key: item for key, item in value.items() if _harmless(key, item)}
    return value


def attribute_refusal(name: str) -> str | None:
    if name in _REFUSED_ATTRIBUTES:
        return f"`.{name}` is not available in the sandbox. {_INSTEAD.get(name, _NO_INTERNALS)}"
    return None


class _PartialModule(ModuleType):
    """The harmless names of a module that also has others."""

    def __init__(self, module: ModuleType, names: str, advice: str) -> None:
        super().__init__(module.__name__)
        allowed = names.split()

        def read(name: str) -> Any:
            if name in allowed:
                return getattr(module, name)
            raise AttributeError(f"the sandbox's `{module.__name__}` has no {name!r}. {advice}")

        vars(self).update(__getattr__=read, __dir__=lambda: allowed, __all__=allowed)


_PARTIAL_MODULES = {
    "io": _PartialModule(
        io, "StringIO BytesIO TextIOWrapper SEEK_SET SEEK_CUR SEEK_END", _NO_FILES
    ),
    "sys": _PartialModule(
        sys,
        "exit stdout stderr maxsize float_info version version_info platform byteorder intern "
        "getsizeof exc_info exception getrecursionlimit setrecursionlimit set_int_max_str_digits",
        _NO_INTERNALS,
    ),
}


def _allowed(module: str) -> bool:
    parts = module.split(".")
    return (parts[0] in MODULES or module in MODULES) and _REFUSED_PARTS.isdisjoint(parts)


def _module_refusal(name: str) -> str:
    advice = next((_INSTEAD[part] for part in name.split(".") if part in _INSTEAD), _ANY_MODULE)
    return f"`{name}` is not available in the sandbox. {advice}"


def _import(name: str, _: Any = None, __: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    if type(fromlist) is list:
        # C code, such as strptime, imports through the caller's builtins. It passes a list, which
        # a statement never does, and takes the module from sys.modules.
        builtins.__import__(name)
        return None
    if name in _PARTIAL_MODULES:
        return _PARTIAL_MODULES[name]
    wanted = [f"{name}.{each}" for each in fromlist or ()]
    if level or not (_allowed(name) or (wanted and all(map(_allowed, wanted)))):
        raise ImportError(_module_refusal(name))
    module = builtins.__import__(name, fromlist=fromlist or ())
    for each in fromlist or ():
        if hasattr(module, each):
            _getattr(module, each)
    return module


def _harmless(name: str, value: Any) -> bool:
    return not attribute_refusal(name) and type(value) is not ModuleType


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    if isinstance(name, str) and (refusal := attribute_refusal(str(name))):
        raise PermissionDeniedError(refusal)
    try:
        return attribute(owner, name)
    except AttributeError:
        if default:
            return default[0]
        raise


def _vars(*owner: Any) -> Any:
    return attribute(owner[0], "__dict__") if owner else sys._getframe(1).f_locals


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise PermissionDeniedError(f"`{name}` is not available in the sandbox. {_INSTEAD[name]}")

    return refuse
