"""The template: a process that has imported everything, and has never held data or a secret."""

import gc
import os
import pkgutil
import socket
import sys
import warnings
import zoneinfo
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, cast

from rlm_memory.env.snapshot.replica import Replica
from rlm_memory.repl.jail import layers, seccomp
from rlm_memory.repl.jail.supervisor import Supervisor
from rlm_memory.repl.worker import guards, plots, render, serving, times, tracebacks
from rlm_memory.tokens import encoding

# Our own modules cannot be read from the jail, so those that load lazily are loaded here.
_LAZY_HELPERS = ("chunks", "grep")
_LAZY_PACKAGES = ("encodings", "dateutil", "pandas.core", "pandas.io.formats", "pandas.tseries")
_LAZY_MODULES = (
    "numpy.char numpy.fft numpy.linalg numpy.ma numpy.polynomial numpy.rec numpy.strings _strptime "
    "numpy._core._methods pyarrow.pandas_compat zoneinfo._zoneinfo xml.etree.ElementTree "
    "html.parser urllib.parse"
)

_zones: list[Any] = []
"""Keeps each time zone alive, since zoneinfo would otherwise drop it and read its file again."""


def main() -> None:
    mode = cast(layers.Mode, sys.argv[1])
    host = socket.socket(fileno=int(sys.argv[2]))
    sys.argv[:] = [""]
    sys.dont_write_bytecode = True
    for name in _LAZY_HELPERS:
        import_module(f"rlm_memory.repl.worker.{name}")
    if mode == "seccomp":
        _load_all_that_needs_a_file()
    if mode in ("landlock", "seccomp"):
        seccomp.allow_list(files=mode == "landlock")
    layers.readable()
    render.install()
    times.allow_naive_comparisons()
    plots.install()
    tracebacks.shorten_warnings()
    Replica().frame()  # pandas sets much up on first use, and this way every worker shares it.
    os.environ.clear()
    gc.freeze()
    gc.enable()
    Supervisor(host, partial(serving.work, mode)).run()
    os._exit(0)


def _load_all_that_needs_a_file() -> None:
    """Without Landlock a worker can open no file at all."""
    names = [*guards.MODULES, *_LAZY_MODULES.split()]
    for package in map(import_module, _LAZY_PACKAGES):
        found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.", lambda name: None)
        names += [module.name for module in found]
    with warnings.catch_warnings(action="ignore"):
        for name in names:
            if name not in guards.PLOTTING:
                with suppress(ImportError, ValueError):  # Optional, or for another platform.
                    import_module(name)
    for zone in zoneinfo.available_timezones():
        _zones.extend([zoneinfo.ZoneInfo(zone), sys.modules["zoneinfo._zoneinfo"].ZoneInfo(zone)])
    encoding()
