"""What a command's flags ask of a REPL, and the REPL made from them. Light to import."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.memory_repl import Repl
    from rlm_memory.memory_store import MemoryStore


@dataclass(frozen=True)
class Recipe:
    read_only: bool = False
    context: str | None = None
    """A file or a folder that becomes `context`."""
    load: tuple[str, ...] = ()
    """Files to import into a throwaway store, which then stands in for the user's own."""


@contextmanager
def opened(
    settings: Settings, recipe: Recipe, progress: Callable[[int, int], None] | None = None
) -> Iterator[tuple["MemoryStore", "Repl"]]:
    from rlm_memory.repl.jail.launcher import warm_up

    # The jail's template imports pandas on another core while this process opens the store.
    warm_up(settings)
    from rlm_memory.memory_repl import Repl
    from rlm_memory.memory_store import MemoryStore

    with ExitStack() as stack:
        if recipe.load:
            from tempfile import TemporaryDirectory

            folder = stack.enter_context(TemporaryDirectory(prefix="rlm-memory-"))
            settings = replace(settings, home=Path(folder))
        store = stack.enter_context(MemoryStore(settings=settings))
        if recipe.load:
            from rlm_memory.env.importing.run import import_paths

            import_paths(store, list(recipe.load))
            store.sync(progress)
        context = None if recipe.context is None else Path(recipe.context)
        yield store, stack.enter_context(Repl(store, context, read_only=recipe.read_only))
