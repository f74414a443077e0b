"""The options that every command shares, and the settings and store that they choose."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import ConfigError

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore
    from rlm_memory.settings import Settings


def shared_options() -> ArgumentParser:
    """Options that work before the command's name or after it."""
    parser = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    group = parser.add_argument_group("options for every command")
    group.add_argument("--home", metavar="DIR", help="the data folder (or RLM_MEMORY_HOME)")
    group.add_argument("--agent", metavar="NAME", help="which store in the home")
    group.add_argument("--user", metavar="NAME", help="whose memories")
    group.add_argument("--set", metavar="KEY=VALUE", action="append", help="override a setting")
    group.add_argument("--json", action="store_true", help="print JSON")
    return parser


def settings_from(args: Namespace, **overrides: Any) -> "Settings":
    """`overrides` are a command's own flags, by dotted key; those that are None are left out."""
    from rlm_memory.settings.loading import load_settings, parse_text

    values = {}
    for pair in args.set:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, such as repl.timeout=60, not {pair!r}")
        values[key] = parse_text(key, text)
    values |= {key: value for key, value in overrides.items() if value is not None}
    return load_settings(args.home, values, agent=args.agent, user=args.user)


def open_store(args: Namespace, **overrides: Any) -> "MemoryStore":
    from rlm_memory.memory_store import MemoryStore

    return MemoryStore(settings=settings_from(args, **overrides))
