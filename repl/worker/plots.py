"""matplotlib inside the jail. Nothing is loaded until a cell imports it, or calls `.plot`."""

import base64
import io
import logging
import os
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

_BACKEND = "rlm_memory_backend"
_MOST_FIGURES = 20

_drawn: list[str] = []
on_show: Callable[[str], None] = _drawn.append
"""Takes a figure that the cell shows before its end, as PNG in base 64."""


def install() -> None:
    sys.meta_path.insert(0, _BeforeMatplotlib())


def collect() -> list[str]:
    """The cell's figures, as PNG in base 64."""
    _show()
    return list(_drawn)


def discard() -> None:
    _drawn.clear()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def is_drawing(value: Any) -> bool:
    """Whether `value` is only what a plotting call returns, and so not worth echoing."""
    first = value[0] if type(value) is list and value else value
    if not type(first).__module__.startswith("matplotlib."):
        return False
    if type(value).__name__ == "Figure" and not _is_open(value):
        _draw(value)
    return True


class _BeforeMatplotlib:
    """An import hook that prepares the jail for matplotlib, and leaves the importing to Python."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "matplotlib" and (spec := PathFinder.find_spec(name)) and spec.origin:
            _prepare(os.path.dirname(spec.origin))


def _prepare(package: str) -> None:
    """matplotlib insists on a folder that it could write to, and on a timer thread."""
    os.environ.update(MPLCONFIGDIR=package, MPLBACKEND=f"module://{_BACKEND}", HOME="/nonexistent")
    os.environ["MPL_IGNORE_SYSTEM_FONTS"] = "1"
    os.access = lambda path, *_, **__: str(path).startswith(os.path.realpath(package))
    idle = SimpleNamespace(start=lambda: None, cancel=lambda: None)
    threading.Timer = lambda *_, **__: idle  # type: ignore[misc,assignment]
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    backend = sys.modules[_BACKEND] = ModuleType(_BACKEND)
    vars(backend).update(show=lambda *_, **__: _show_now(), __getattr__=_canvas)


def _canvas(name: str) -> Any:
    if name != "FigureCanvas":
        raise AttributeError(name)
    canvas = import_module("matplotlib.backends.backend_agg").FigureCanvasAgg
    vars(sys.modules[_BACKEND])[name] = canvas  # pyplot copies the module's names.
    return canvas


def _show_now(figure: Any = None) -> None:
    if figure is None:
        _show()
    else:
        _draw(figure)
    images, _drawn[:] = list(_drawn), []
    for image in images:
        on_show(image)


def display(value: Any) -> bool:
    """Shows `value` at once if it is a figure, and says whether it was."""
    if found := type(value).__name__ == "Figure" and hasattr(value, "savefig"):
        _show_now(value)
    return found


def _show() -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for number in pyplot.get_fignums():
            _draw(pyplot.figure(number))
        pyplot.close("all")


def _draw(figure: Any) -> None:
    if len(_drawn) < _MOST_FIGURES:
        image = io.BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight")
        _drawn.append(base64.b64encode(image.getvalue()).decode())


def _is_open(figure: Any) -> bool:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return bool(pyplot and any(pyplot.figure(n) is figure for n in pyplot.get_fignums()))
