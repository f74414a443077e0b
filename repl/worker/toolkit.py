"""The helpers that run inside the jail.

The host imports this module to read their signatures and docstrings, and must not pay for pandas.
So each helper imports its implementation when it is called.
"""

from typing import TYPE_CHECKING, Any, NoReturn, Protocol

if TYPE_CHECKING:
    import pandas as pd


class CellState(Protocol):
    """What the helpers need of the interpreter that runs the cell."""

    file_name: str

    def context(self) -> Any: ...
    def main_data(self) -> Any: ...
    def lookup(self, name: str) -> Any: ...
    def marks(self, ids: list[str]) -> dict[str, str]: ...
    def keep(self, value: Any, note: str | None) -> None: ...
    def save_function(self, function: Any) -> str: ...

    def finish(self, value: Any) -> NoReturn: ...
    def overview(self) -> str: ...
    def help(self, subject: Any) -> None: ...


class Toolkit:
    def __init__(self, interpreter: CellState) -> None:
        self._interpreter = interpreter

    def grep(
        self,
        pattern: Any,
        data: Any = None,
        *,
        case: bool = False,
        width: int = 100,
        around: int = 0,
        tokens: int | None = None,
        **filters: Any,
    ) -> "pd.DataFrame":
        """Every row that matches a regular expression, with a `snippet` of `width` characters on
        each side of the match. Takes `around`, `tokens` and the filters of `memory_search`.

        Searches `memories`, or `context` when there is no store, or the DataFrame, Series, list or
        text given as `data`. Ignores case unless `case=True`. The frame holds every match; if they
        do not fit `tokens`, it prints their count and a spread of them over time. Text and folders
        give one row a match, or for code one a line, with its `line`, and its `page` in a PDF.
        """
        from rlm_memory.repl.worker.grep import grep, with_marks, with_view

        context = self._interpreter.context()
        searched = self._interpreter.main_data() if data is None else data
        own_file = self._interpreter.file_name * (searched is context)
        found = grep(pattern, searched, case, width, own_file, **filters)
        # The turns beside a match are wanted even where `data` is a selection that lacks them.
        table = self._interpreter.main_data() if around else None
        return with_marks(
            with_view(found, pattern, case, table, around, tokens), self._interpreter.marks
        )

    def read_lines(self, path: Any = None, start: int | None = None, end: int | None = None) -> str:
        """Numbered lines of a file in `context`, from `start` to `end` inclusive.

        They count from 1, as `grep` does. If `context` is one text, write read_lines(10, 40).
        """
        from rlm_memory.repl.worker.lines import read_lines

        context = self._interpreter.context()
        return read_lines(context, self._interpreter.file_name, path, start, end)

    def chunk(self, data: Any, tokens: int = 2000, overlap: int = 0) -> list[Any]:
        """Split text, a list or a DataFrame into a list of pieces of at most `tokens` tokens.

        Text is cut between paragraphs, lines or sentences where it can be, and the pieces join back
        into it unless they `overlap` by some tokens. Rows are never cut, so one long row can
        exceed the size.
        """
        from rlm_memory.repl.worker.chunks import chunk

        return chunk(data, tokens, overlap)

    def count_tokens(self, text: Any) -> int:
        """How many tokens a text takes, or all the text in a list or a DataFrame."""
        from rlm_memory.repl.worker.chunks import count

        return count(text)

    def keep(self, rows_or_value: Any, note: str | None = None) -> None:
        """Hand rows or a value back to the caller, citing the memory ids in them.

        Up to 200 rows a call. Keep the evidence for an answer, not all that you looked at.
        """
        self._interpreter.keep(rows_or_value, note)

    def save_function(self, f: Any) -> str:
        """Keep a function for later REPLs, which list it in `help()` and can call it by name.

        Its source becomes a memory under the key `function:NAME`, whose id is returned: saving it
        again makes a new version, and `memory_forget` removes it. It may use modules, the names
        that every REPL has and other saved functions, but not this REPL's variables.
        """
        return self._interpreter.save_function(f)

    def FINAL(self, value: Any) -> NoReturn:
        """End the cell, with `value` as the answer."""
        self._interpreter.finish(value)

    def FINAL_VAR(self, name: Any) -> NoReturn:
        """End the cell, with the variable of this name as the answer, however long it is."""
        self._interpreter.finish(self._interpreter.lookup(name) if isinstance(name, str) else name)

    def SHOW_VARS(self) -> str:
        """The variables, with their types and sizes."""
        return self._interpreter.overview()

    def help(self, name: Any = None) -> None:
        """Print how to use a name, or with no argument, all of the names."""
        self._interpreter.help(name)
