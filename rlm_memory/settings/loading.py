"""Reads the settings from their three sources, and says where a bad one came from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

from rlm_memory.decoding import decode
from rlm_memory.errors import ConfigError, suggest
from rlm_memory.fields import checked, fits
from rlm_memory.settings.sections import Settings

Overrides = Mapping[str, Any]
"""Shaped like the file (`{"repl": {"timeout": 5}}`) or dotted (`{"repl.timeout": 5}`)."""

PREFIX = "RLM_MEMORY_"
SECTIONS: dict[str, Any] = {
    each.name: each.type for each in fields(Settings) if not each.metadata and each.name != "home"
}
KNOWN: dict[str, Field[Any]] = {each.name: each for each in fields(Settings) if each.metadata} | {
    f"{name}.{each.name}": each for name, section in SECTIONS.items() for each in fields(section)
}


def load_settings(
    home: str | os.PathLike[str] | None = None,
    overrides: Overrides | Settings | None = None,
    variables: Mapping[str, str] = os.environ,
    **arguments: Any,
) -> Settings:
    """The settings for `home`. Arguments that are None leave the earlier sources in force."""
    given = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(overrides, Settings):
        return replace(overrides, home=find_home(home or overrides.home), **given)
    folder = find_home(home)
    file = folder / "config.toml"
    values = _read(_flatten(_read_file(file)), f"{file}: ")
    values |= _read_environment(variables)
    values |= _read(_flatten({**(overrides or {}), **given}), "")
    top = {key: value for key, value in values.items() if "." not in key}
    for name, section in SECTIONS.items():
        own = {k.partition(".")[2]: v for k, v in values.items() if k.startswith(f"{name}.")}
        top[name] = section(**own)
    return Settings(folder, **top)


def variable_for(key: str) -> str:
    return PREFIX + key.replace(".", "_").upper()


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """The overrides that `--set` gave."""
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"--set takes KEY=VALUE, such as repl.timeout=60, not {pair!r}")
        values[key] = parse_text(key, text)
    return values


def parse_text(key: str, text: str) -> Any:
    """A setting's value as typed in a shell: bare text, `none`, or a TOML value."""
    kind = _spec(key, "").type
    if text.lower() in ("", "none") and fits(None, kind):
        return None
    if fits(text, kind):
        return text
    if kind is bool:
        words = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}
        return words.get(text.lower(), text)
    try:
        return _toml(f"value = {text}")["value"]
    except ValueError:
        return text


def find_home(home: str | os.PathLike[str] | None) -> Path:
    chosen = home or os.environ.get(f"{PREFIX}HOME")
    if not chosen:
        from platformdirs import user_data_dir

        chosen = user_data_dir("rlm-memory", appauthor=False)
    return Path(chosen).expanduser().absolute()


def _toml(text: str) -> dict[str, Any]:
    import tomllib  # Most homes have no file of settings, and a hook would load this for nothing.

    return tomllib.loads(text)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        raw = file.read_bytes()
        return _toml(decode(raw))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: {error}") from None


def _read_environment(variables: Mapping[str, str]) -> dict[str, Any]:
    keys = {variable_for(key): key for key in KNOWN}
    sections = tuple(f"{variable_for(name)}_" for name in SECTIONS)
    values: dict[str, Any] = {}
    for name, text in variables.items():
        if name in keys and text:
            values |= _read([(keys[name], parse_text(keys[name], text))], f"{name}: ")
        elif name not in keys and name.startswith(sections):
            hint = suggest(name, keys)
            raise ConfigError(f"unknown environment variable {name}. {hint}")
    return values


def _flatten(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and key not in KNOWN:
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            yield key, value


def _read(pairs: Iterator[tuple[str, Any]] | list[tuple[str, Any]], place: str) -> dict[str, Any]:
    return {key: checked(_spec(key, place), value, place + key) for key, value in pairs}


def _spec(key: str, place: str) -> Field[Any]:
    if key not in KNOWN:
        misplaced = [name for name in KNOWN if name.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = suggest(misplaced[0] if misplaced else key, KNOWN)
        raise ConfigError(f"{place}unknown setting {key!r}. {hint}")
    return KNOWN[key]
