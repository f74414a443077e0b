"""Runs cells, and answers the host's questions about the variables."""

import linecache
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import pandas as pd

from rlm_memory.errors import InputError, suggest
from rlm_memory.repl.wire.messages import Message
from rlm_memory.repl.wire.values import encode
from rlm_memory.repl.worker import (
    compiling,
    completion,
    interrupts,
    introspection,
    lines,
    pages,
    plots,
    render,
    times,
    tracebacks,
)
from rlm_memory.repl.worker.connection import HostConnection, open_output, to_value
from rlm_memory.repl.worker.keeping import cited_ids, entry
from rlm_memory.repl.worker.live import TABLES, LiveTables
from rlm_memory.repl.worker.namespace import Namespace, blank_answer
from rlm_memory.repl.worker.sample import sample
from rlm_memory.repl.worker.saved import SavedFunctions
from rlm_memory.repl.worker.toolkit import Toolkit
from rlm_memory.text import clip

_RECURSION_LIMIT = 1_000
_LONGEST_HELP = 3_000


class _Finished(BaseException):
    """Not an `Exception`, so that it passes through a cell's own handlers."""


class Interpreter:
    def __init__(self, host: HostConnection, setup: Message) -> None:
        self._host = host
        self._restricted: bool = setup["restricted"]
        self.namespace = Namespace(restricted=self._restricted)
        self._reference: dict[str, list[str]] = setup["names"]
        """The signature and the docstring of each name that this REPL offers."""
        self._contents: str = setup["contents"]
        self._table_names = TABLES if "memories" in self._reference else ()
        self._tables = LiveTables(host, self.namespace.variables)
        self.saved = SavedFunctions(host, self.namespace.builtins, self._define)
        self._absent: dict[str, str] = setup["absent"]
        self.file_name = ""
        """The name of the file that `context` was read from, if it is one file."""
        self._beside_context: dict[str, Any] = {}
        self._outcome: Message = {}
        self._rich: bool | str = False
        self._stdout = sys.stdout = sys.stderr = open_output()
        times.set_zone(setup["timezone"])
        pages.shared_owners[:] = setup["shared"]
        render.set_budget(setup["output_chars"])
        toolkit = Toolkit(self)
        for name in (name for name in vars(Toolkit) if not name.startswith("_")):
            self.namespace.give(name, getattr(toolkit, name))
        for name in setup["functions"]:
            self.namespace.give(name, self._stub(name))
        self.namespace.builtins["display"] = self._display
        plots.on_show = lambda image: self._show("", image=image)
        self.namespace.builtins[compiling.ECHO] = self._echo
        self.namespace.builtins[compiling.FRESH] = self._tables.refresh

    def give_context(
        self, context: Any, has_tables: bool, file_name: str, skipped: list[list[str]]
    ) -> None:
        """`tables` and `skipped` live among the builtins, so a variable may take either name."""
        self.file_name = file_name
        if has_tables:
            context, self._beside_context["tables"] = context
        if file_name or skipped or lines.is_folder(context):
            self._beside_context["skipped"] = pd.DataFrame(skipped, columns=["path", "reason"])
        self.namespace.builtins |= self._beside_context
        self.namespace.give_context(context)

    def handle(self, request: Message) -> Message:
        """The fields of the `done` message."""
        self._outcome = {"notes": []}
        self._tables.begin(request["revision"])
        try:
            getattr(self, f"_on_{request['kind']}")(*request["args"])
        except _Finished:
            pass
        except MemoryError:
            return {"status": "memory"}
        except BaseException as error:  # noqa: BLE001 - SystemExit too is only the cell's error.
            sys.setrecursionlimit(max(_RECURSION_LIMIT, sys.getrecursionlimit()))
            known = [*self.namespace.names(), *self._table_names]
            self._outcome.update(
                status="error", finished=False, error=tracebacks.explain(error, known, self._absent)
            )
        self._end_request()
        return self._outcome

    def rest(self) -> None:
        """Give back memory while no request comes. No cell can tell that this was done."""
        with suppress(Exception):  # A cell may have left anything under the table's name.
            self._tables.release()

    def finish(self, value: Any) -> NoReturn:
        """The first call decides, even if a bare `except` swallows it."""
        if not self._outcome.get("finished"):
            self._set_final(value)
        raise _Finished

    def keep(self, value: Any, note: str | None) -> None:
        self._host.call("<keep>", entry(value, note), {})

    def save_function(self, function: Any) -> str:
        if not self._table_names:
            raise InputError(self._absent["memories"])
        return self.saved.save(function, self.namespace.variables)

    def marks(self, ids: list[str]) -> dict[str, str]:
        return to_value(self._host.call("<marks>", [ids], {})) if self._table_names else {}

    def lookup(self, name: str) -> Any:
        if name in self._table_names:
            self._tables.refresh(name)
        return self.namespace.variable(name)

    def context(self) -> Any:
        return self.namespace.variables.get("context")

    def main_data(self) -> Any:
        """What `grep` searches when it is not told."""
        if self._table_names:
            return self._tables.current("memories")
        return self.context()

    def overview(self) -> str:
        for name in self._table_names:
            self._tables.refresh(name)
        return render.Verbatim(introspection.overview(self.namespace.own()))

    def help(self, subject: Any) -> None:
        """A person gets all of it, and a model as much as is worth its tokens."""
        if self._rich:
            self._show(f"{self._help(subject)}\n")
        else:
            text = self._help(subject)
            print(text if subject is None else clip(text, _LONGEST_HELP))

    def _help(self, subject: Any) -> str:
        if subject is None:
            return (self.saved.help() if self._table_names else "") + self._contents
        for name in self._table_names:
            if subject is self.namespace.variables.get(name):
                subject = name
        name = subject if isinstance(subject, str) else getattr(subject, "__name__", "")
        if name in self._reference and (
            name is subject or subject == self.namespace.helpers.get(name)
        ):
            return "\n".join(self._reference[name])
        if self._table_names and name and (source := self.saved.help(name)):
            return source
        if isinstance(subject, str):
            with suppress(LookupError):
                return introspection.document(subject, self._resolve(subject))
            return f"There is no {subject!r:.80}. {suggest(subject, self._reference)}"
        return introspection.document(name or type(subject).__name__, subject)

    def _on_run(self, source: str, number: int, rich: bool | str) -> None:
        self._rich, source = rich, compiling.tidy(source)
        name = tracebacks.remember(number, source)
        cell = compiling.compile_cell(
            source, name, self._table_names, self.namespace.helpers, restricted=self._restricted
        )
        variables = self.namespace.variables
        if "ready" in cell.words and not isinstance(variables.get("answer"), dict):
            variables["answer"] = blank_answer()
        try:
            if self._table_names:
                self._tables.prepare(cell.words)
                self.saved.begin()
                self.saved.offer(source, variables)
            with suppress(_Finished), interrupts.allowed(True):
                exec(cell.code, variables)
            self._take_answer()
        except BaseException:
            if type(answer := variables.get("answer")) is dict and answer.get("ready") is True:
                answer["ready"] = False
            raise
        self._outcome["images"] = plots.collect()

    def _define(self, source: str, name: str, bound: dict[str, Any]) -> None:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        cell = compiling.compile_cell(
            source, name, self._table_names, self.namespace.helpers, restricted=self._restricted
        )
        self._tables.prepare(cell.words)
        exec(cell.code, self.namespace.variables, bound)

    def _on_fetch(self, name: str) -> None:
        self._set_final(self.lookup(name))

    def _on_describe(self) -> None:
        own = {k: v for k, v in self.namespace.own().items() if k not in self._table_names}
        parts = [introspection.profile(self.main_data())] if self._table_names else []
        parts += [introspection.overview(own)] if own else []
        parts += introspection.beside_context(**self._beside_context)
        self._outcome["value"] = "\n".join(parts)

    def _on_sample(self) -> None:
        self._outcome["value"] = sample(self.namespace.variables["context"])

    def _on_complete(self, code: str) -> None:
        known = [*self.namespace.names(), *self._table_names]
        self._outcome["value"] = completion.complete(code, known, self._resolve, self._reference)

    def _on_inspect(self, asked: str) -> None:
        name = asked.removesuffix("??")
        if name in self._reference:
            self._outcome["value"] = "\n".join(self._reference[name])
            return
        with suppress(LookupError):
            value = self._resolve(name)
            source = introspection.source(value) if name != asked else ""
            self._outcome["value"] = source or introspection.document(name, value)

    def _resolve(self, dotted: str) -> Any:
        first = dotted.partition(".")[0]
        if first in self._table_names:
            self._tables.refresh(first)
        return introspection.resolve(dotted, self.namespace.builtins | self.namespace.variables)

    def _take_answer(self) -> None:
        answer = self.namespace.variables.get("answer")
        if not isinstance(answer, dict) or "ready" not in answer or not answer["ready"]:
            return
        content = answer.get("content")
        if not self._outcome.get("finished"):
            if content is None or (isinstance(content, str) and not content):
                self._outcome["notes"].append('`answer` is ready but empty; set answer["content"]')
                return
            self._set_final(content)
        answer.update(blank_answer())

    def _set_final(self, value: Any) -> None:
        tree = encode(value, repr)
        shown = render.echo(render.Verbatim(value) if isinstance(value, str) else value)
        self._outcome.update(finished=True, final=tree, ids=cited_ids(value), echo=shown)

    def _echo(self, value: Any) -> None:
        if value is None or plots.is_drawing(value):
            return
        self._outcome["echo"] = render.echo(value)
        if self._rich:  # Among the builtins, so that a cell's own `_` hides it, as in IPython.
            names = self.namespace.builtins
            names["_"], names["__"], names["___"] = value, names.get("_"), names.get("__")
        if self._rich == "table":
            self._outcome["value"] = encode(introspection.as_pandas_shows(value), str)
        elif self._rich and not hasattr(value, "__next__"):  # Encoding would use an iterator up.
            # A value that cannot cross the boundary is left out, and the cell still succeeds.
            with suppress(TypeError, ValueError, RecursionError):
                self._outcome["value"] = encode(value)

    def _display(self, *values: Any, **options: Any) -> None:
        for value in values:
            if self._rich and (table := introspection.as_pandas_shows(value)):
                self._show(f"{value}\n", table=encode(table, str))
            elif not plots.display(value):
                print(value, **options)

    def _show(self, text: str, table: Any = None, image: str | None = None) -> None:
        self._stdout.flush()
        self._host.call("<display>", [text, table, image], {})

    def _stub(self, name: str) -> Callable[..., Any]:
        def stub(*args: Any, **kwargs: Any) -> Any:
            self._stdout.flush()
            encoded = {key: encode(value) for key, value in kwargs.items()}
            reply = self._host.call(name, [encode(each) for each in args], encoded)
            if reply["wrote"]:
                self._tables.written()
            return to_value(reply)

        stub.__name__ = stub.__qualname__ = name
        stub.__doc__ = self._reference[name][1] if name in self._reference else None
        return stub

    def _end_request(self) -> None:
        if self._stdout.closed:
            self._stdout = open_output()
        sys.stdout = sys.stderr = self._stdout
        self._stdout.flush()
        plots.discard()
        self._outcome["notes"] += self.namespace.restore()
        if self._table_names:
            self._outcome["notes"] += self._tables.end()
