"""The options that a REPL starts with: opening it, and checking a later command against them."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import ConfigError
from rlm_memory.settings import Settings, load_settings
from rlm_memory.settings.loading import KNOWN

if TYPE_CHECKING:
    from rlm_memory import MemoryStore, Repl


@dataclass(frozen=True)
class ReplOptions:
    read_only: bool = False
    context: str | None = None
    """A file or a folder that becomes `context`."""
    load: tuple[str, ...] = ()
    """Files to import into a throwaway store, which then stands in for the user's own."""


@contextmanager
def open_repl(
    settings: Settings, options: ReplOptions, progress: Callable[[int, int], None] | None = None
) -> Iterator[tuple["MemoryStore", "Repl"]]:
    from rlm_memory.repl.jail.launcher import warm_up

    # The jail's template imports pandas on another core while this process opens the store.
    warm_up(settings)
    from rlm_memory import MemoryStore, Repl

    with ExitStack() as stack:
        if options.load:
            from tempfile import TemporaryDirectory

            folder = stack.enter_context(TemporaryDirectory(prefix="rlm-memory-"))
            settings = replace(settings, home=Path(folder), database=None)
        store = stack.enter_context(MemoryStore(settings=settings))
        if options.load:
            from rlm_memory.env.importing.run import import_paths

            import_paths(store, list(options.load))
            store.sync(progress)
        context = None if options.context is None else Path(options.context)
        yield store, stack.enter_context(Repl(store, context, read_only=options.read_only))


FORMAT = 1
TIMEOUT = "repl.timeout"
# Cells do not depend on these settings, so a command may differ in them.
_IGNORED = ("bridges.", "imports.", "lifecycle.", "repl.idle_timeout")


def flat_settings(settings: Settings) -> dict[str, Any]:
    """Every setting by its dotted key, ready for JSON and for `load_settings`."""
    values = {key: attrgetter(key)(settings) for key in KNOWN}
    return {key: dict(v) if isinstance(v, Mapping) else v for key, v in values.items()}


def describe_start(settings: Settings, options: ReplOptions) -> dict[str, Any]:
    ambient = load_settings(settings.home, agent=settings.agent, user=settings.user)
    return {
        "format": FORMAT,
        **asdict(options),
        "load": list(options.load),
        "model": settings.model,
        "stamps": _stamps(options),
        "settings": _digests(settings),
        "ambient": _digests(ambient),
    }


def changed_settings(
    started: Mapping[str, Any], settings: Settings, explicit: Collection[str]
) -> list[str]:
    """The settings that a command wants otherwise.

    Leaving out a flag of the first command asks for nothing: the value is then what the file and
    the environment gave at the start. `explicit` keys were given by a flag, and so always count.
    """
    return [
        key
        for key, digest in _digests(settings).items()
        if digest != started["settings"].get(key, digest)
        and (key in explicit or digest != started["ambient"][key])
    ]


def check_options(
    name: str, started: Mapping[str, Any], options: ReplOptions, settings: list[str]
) -> None:
    """Refuse a cell that would run with other options than its command gave."""
    faults = [f"another {key}" for key in settings if key != TIMEOUT]
    if options.read_only and not started["read_only"]:
        faults.append("write access")
    if options.context is not None and options.context != started["context"]:
        faults.append(f"the context {started['context']}" if started["context"] else "no context")
    if options.load and list(options.load) != started["load"]:
        faults.append(
            f"a store of {', '.join(started['load'])}" if started["load"] else "your store"
        )
    if not faults:
        edited = (p for p, stamp in _stamps(options).items() if stamp != started["stamps"].get(p))
        faults = [f"an earlier version of {path}" for path in edited]
    if faults:
        raise ConfigError(
            f"the REPL {name!r} was started with {' and '.join(faults)}, so nothing was run. "
            f"Use another name, or end it first: rlm-memory repls stop {name}"
        )


def _digests(settings: Settings) -> dict[str, str]:
    """Digests, because a setting may hold a credential."""
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[
            :12
        ]
        for key, value in flat_settings(settings).items()
        if not key.startswith(_IGNORED)
    }


def _stamps(options: ReplOptions) -> dict[str, list[int]]:
    paths = [Path(each) for each in (options.context, *options.load) if each]
    return {str(p): [p.stat().st_mtime_ns, p.stat().st_size] for p in paths if p.is_file()}
