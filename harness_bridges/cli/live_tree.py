"""Shows a run on standard error while it goes: a live tree on a terminal, and nothing elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rlm_memory.harness_bridges.cli.output import printable
from rlm_memory.subcalls.trace import Listener, Tree, outline


@contextmanager
def live_tree(*, quiet: bool) -> Iterator[Listener | None]:
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    tree, console = Tree(), Console(stderr=True)

    def draw() -> Text:
        if not tree.roots:
            return Text("starting", style="dim")
        first, *rest = outline(tree.roots[0], unfinished="running")
        # The first line holds the whole run's spend, so it stays when the rest scrolls.
        lines = [first, *rest[-max(1, console.height - 3) :]]
        return Text(printable("\n".join(lines)), style="dim", no_wrap=True, overflow="ellipsis")

    with Live(console=console, get_renderable=draw, refresh_per_second=4, redirect_stdout=False):
        yield tree
