"""The lists that the public store returns. They are ordinary lists that a notebook can draw.

Every program that opens a store loads this module, so the views are imported only when drawn.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from rlm_memory.memory import Hit, Memory

Item = TypeVar("Item", bound=Memory)

_MOST_LINES = 50


class _Listed(list[Item]):
    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython would otherwise save every field of every memory in the notebook."""
        lines = [f"{each.id}  {each.content!r:.200}" for each in self[:_MOST_LINES]]
        lines += [f"and {len(self) - len(lines):,} more"] * (len(self) > len(lines))
        printer.text("\n".join(lines) or "[]")


class Memories(_Listed[Memory]):
    def _repr_html_(self) -> str:
        from rlm_memory.display.memories import memories_html

        return memories_html(self)


class Versions(_Listed[Memory]):
    def _repr_html_(self) -> str:
        from rlm_memory.display.memories import versions_html

        return versions_html(self)


class Hits(_Listed[Hit]):
    def __init__(self, hits: Iterable[Hit] = (), query: str = "", text: str | None = None) -> None:
        super().__init__(hits)
        self._query, self._text = query, text

    def __str__(self) -> str:
        """After a search with `around` or `tokens`, the text that is meant for a prompt."""
        return repr(self) if self._text is None else self._text

    def _repr_html_(self) -> str:
        from rlm_memory.display.memories import hits_html

        return hits_html(self, self._query)
