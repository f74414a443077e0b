"""Check the sandbox's layers, the store and its indexes. Exits non-zero on a fault."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from

if TYPE_CHECKING:
    from rlm_memory.settings import Settings


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--repair", action="store_true", help="rebuild the indexes first")


def run(args: Namespace) -> int:
    from rlm_memory.repl.diagnosis import diagnose

    settings = settings_from(args)
    sandbox, store = diagnose(settings), _examine(settings, args.repair)
    ok = sandbox.ok and not store["problems"]
    lines = [f"Sandbox: {'cells run' if sandbox.ok else 'cells are refused'}"]
    lines += [f"  {'on ' if it.active else 'OFF'}  {it.name}: {it.reason}" for it in sandbox.layers]
    lines.append(f"Store: {store['path']}")
    lines += [f"  FAULT  {problem}" for problem in store["problems"]]
    if not store["problems"]:
        lines.append(f"  sound; memories of the user {settings.user!r}: {store['memories']:,}")
    elif not args.repair:
        lines.append("  `rlm-memory doctor --repair` rebuilds the indexes from the memories")
    lines.append(f"Model: {settings.model or 'none, so sub-calls and `ask` are off'}")
    data = {"ok": ok, "sandbox": asdict(sandbox), "store": store, "model": settings.model}
    emit(args, data, "\n".join(lines))
    return 0 if ok else 1


def _examine(settings: "Settings", repair: bool) -> dict[str, Any]:
    from rlm_memory.env import backups
    from rlm_memory.home import database_path
    from rlm_memory.memory_store import MemoryStore

    found: dict[str, Any] = {"path": database_path(settings), "memories": None}
    try:
        with MemoryStore(settings=settings) as store:
            if repair:
                backups.repair(store)
            return found | {"problems": backups.problems(store), "memories": store.count()}
    except RLMMemoryError as error:
        return found | {"problems": [str(error)]}
