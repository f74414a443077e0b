"""What the modules of `env` and `repl` need of a `MemoryStore`, which is above them."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, Unpack

from rlm_memory.arguments import FilterArguments
from rlm_memory.clock import Clock, TimeLike
from rlm_memory.env.search.engine import Searcher
from rlm_memory.env.search.indexing import Synced
from rlm_memory.env.sql.database import Database
from rlm_memory.env.writer import Writer
from rlm_memory.memory import Change, Hit, Link, Memory, Revision, Session, ToolCall
from rlm_memory.models import Completer
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    import pandas as pd


class Store(Protocol):
    """`rlm_memory.memory_store.MemoryStore` is its one implementation, and documents each part."""

    settings: Settings
    clock: Clock
    db: Database
    searcher: Searcher

    def transaction(
        self, action: str, reason: str = "", batch: str | None = None
    ) -> AbstractContextManager[Writer]: ...
    def undo(self, change: int | str) -> list[Change]: ...
    def finish_purges(self) -> None: ...
    def touch(self, ids: Iterable[str]) -> None: ...
    def get(self, id: str | None = None, *, key: str | None = None) -> Memory | None: ...
    def recall(
        self, limit: int | None = None, *, order: str = "newest", **filters: Unpack[FilterArguments]
    ) -> list[Memory]: ...
    def count(self, **filters: Unpack[FilterArguments]) -> int: ...
    def search(
        self,
        query: str,
        top_k: int | None = None,
        *,
        explain: bool = True,
        semantic: bool | None = None,
        touch: bool = True,
        **filters: Unpack[FilterArguments],
    ) -> list[Hit]: ...
    def versions(self, id: str) -> list[Memory]: ...
    def as_of(self, time: TimeLike, recorded: bool = False) -> list[Memory]: ...
    def around(self, id: str, n: int = 2) -> list[Memory]: ...
    def sessions(self, id: str | None = None) -> list[Session]: ...
    def actions(self, session_id: str | None = None) -> list[ToolCall]: ...
    def links(
        self, *, from_id: str | None = None, kind: str | None = None, to_id: str | None = None
    ) -> list[Link]: ...
    def changes(
        self, limit: int | None = None, *, memory_id: str | None = None, batch: str | None = None
    ) -> list[Change]: ...
    def revision(self) -> Revision: ...
    def to_pandas(self) -> "pd.DataFrame": ...
    def sync(self, progress: Callable[[int, int], None] | None = None) -> Synced: ...
    def completer(self) -> Completer | None: ...
