"""What each release offered is still there. A `surface-N.json` holds what was new in release N.

In a signature there, `:` marks a keyword-only parameter and `=` one with a default.
"""

import ast
import inspect
import json
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

from rlm_memory import MemoryStore, Repl
from rlm_memory.harness_bridges.tools import Toolbox

SHARED_FLAGS = ["--agent", "--home", "--json", "--set", "--user"]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("surface-*.json")), ids=lambda p: p.stem)
def released(request):
    return json.loads(request.param.read_text())


def spelled(function):
    marks = {inspect.Parameter.KEYWORD_ONLY: ":", inspect.Parameter.VAR_POSITIONAL: "*"}
    return [
        marks.get(each.kind, "") + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind is not each.VAR_KEYWORD
    ]


def parsed(signature):
    arguments = ast.parse(f"def {signature}: ...").body[0].args
    required = len(arguments.args) - len(arguments.defaults)
    return [
        *(each.arg + "=" * (at >= required) for at, each in enumerate(arguments.args)),
        *(f":{each.arg}=" for each in arguments.kwonlyargs),
    ]


def broken_calls(old, new):
    """The ways in which a call that fitted the parameters `old` could fail on `new`."""
    old_names, new_names = ([each.strip(":=") for each in side] for side in (old, new))
    positional = [each.strip("=") for each in old if each[0] != ":"]
    faults = [f"lost {name}" for name in old_names if name not in new_names]
    faults += [f"requires {each}" for each in new if each[-1] != "=" and each not in old]
    if [each.strip("=") for each in new[: len(positional)]] != positional:
        faults.append("reordered")
    return faults


def test_the_comparison_tells_a_break_from_an_addition():
    assert broken_calls(["a", "b="], ["a=", "b=", "c=", ":d="]) == []
    assert broken_calls(["a", ":b="], ["a"]) == ["lost b"]
    assert broken_calls(["a="], ["a"]) == ["requires a"]
    assert broken_calls(["a=", "b="], ["a=", "c=", "b="]) == ["reordered"]


def test_every_name_imports_and_takes_its_arguments(released):
    faults = {}
    for path, old in released["names"].items():
        module, name = path.split(":")
        found = reduce(getattr, name.split("."), import_module(module))
        if old is not None:
            faults[path] = broken_calls(old.replace(",", "").split(), spelled(found))
    assert {path: each for path, each in faults.items() if each} == {}


def test_every_command_takes_its_flags(released, cli):
    for command, flags in released["commands"].items():
        ran = cli(*command.split(), "--help")
        offered = re.findall(r"(?<![\w-])--?[a-z][\w-]*", ran.out)
        lost = {*SHARED_FLAGS, *flags.split()} - set(offered)
        assert (command, ran.status, lost) == (command, 0, set())


def test_every_setting_is_accepted(released, store):
    values = {key: reduce(getattr, key.split("."), store.settings) for key in released["settings"]}
    with MemoryStore(store.settings.home, settings=values) as again:
        assert again.settings == store.settings


def test_every_field_and_filter_is_accepted(released, store):
    memory = store.add("tea", key="k", session_id="s", speaker="Ada", role="user", tags=["t"])
    fields = {name: getattr(memory, name) for name in released["columns"].split()}
    with MemoryStore(agent="other", user="ada") as other:
        assert other.add(**fields) == memory
    assert set(fields) <= set(store.to_pandas())
    for name in released["filters"].split():
        assert store.count(**{name: "cold"}) == 0


def test_every_tool_takes_its_arguments_and_requires_no_more(released):
    with MemoryStore(settings={"model": "cmd:cat"}) as store, Toolbox(store) as toolbox:
        schemas = {each["name"]: each["input_schema"] for each in toolbox.anthropic_schemas()}
    for name, old in released["tools"].items():
        assert set(old["arguments"].split()) <= set(schemas[name]["properties"]), name
        assert set(schemas[name].get("required", [])) <= set(old["required"].split()), name


def test_every_name_in_the_repl_takes_its_arguments(released, store):
    with Repl(store, model=lambda messages: "") as repl:
        assert repl.run(f"values = {released['repl_values']}").ok
        for old in released["repl"]:
            new = repl.inspect(old.partition("(")[0]).partition("\n")[0]
            assert (old, broken_calls(parsed(old), parsed(new))) == (old, [])
