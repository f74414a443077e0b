"""Starts the template from which workers fork: one for each mode, for the life of the host."""

import atexit
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from rlm_memory.errors import SandboxError
from rlm_memory.repl.wire.messages import SPAWN
from rlm_memory.settings import Settings

if TYPE_CHECKING:
    from rlm_memory.repl.jail.layers import Mode

# The template's whole environment, which it clears once its libraries have read it.
_ENVIRONMENT = {
    **{f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMEXPR")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "TZ": "UTC0",
}
_BOOT = (
    "import gc, sys; gc.disable(); sys.path += [p for p in sys.argv[3:] if p not in sys.path]; "
    "from rlm_memory.repl.worker.template import main; main()"
)
_NEEDED = ("rlm_memory", "pandas", "numpy", "pyarrow", "dateutil", "RestrictedPython", "tiktoken")

_templates: dict[str, "Template"] = {}
_lock = threading.Lock()


class Template:
    """The host's handle on a template process, which runs `worker/template.py`."""

    def __init__(self, mode: "Mode") -> None:
        self.mode = mode
        self._socket, theirs = socket.socketpair()
        command = [sys.executable, "-I", "-X", "utf8", "-c", _BOOT, mode, str(theirs.fileno())]
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        with theirs:
            self.process = subprocess.Popen(
                [*command, *_package_folders()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_ENVIRONMENT | loader,
                cwd="/",
                start_new_session=True,
            )

    def spawn(self, descriptors: list[int], max_processes: int, memory: int) -> None:
        with _lock:
            socket.send_fds(self._socket, [SPAWN.pack(max_processes, memory)], descriptors)

    def exit_reason(self) -> str:
        """Why it died, or "" if it lives."""
        with suppress(subprocess.TimeoutExpired, ValueError):
            lines = self.process.communicate(timeout=1)[1].decode(errors="replace").splitlines()
            return lines[-1] if lines else f"it ended with status {self.process.returncode}"
        return ""

    def release(self) -> None:
        """It ends its workers and then itself, once no host holds its socket."""
        self._socket.close()
        if self.process.stderr:
            self.process.stderr.close()


def template(settings: Settings) -> Template:
    if sys.platform == "win32":
        raise SandboxError(
            "the sandbox does not run on Windows itself. Run `wsl --install`, and install "
            "rlm-memory inside WSL 2."
        )
    from rlm_memory.repl.jail.layers import choose

    mode = choose(settings.repl.jail)
    with _lock:
        if mode in _templates and _templates[mode].process.poll() is not None:
            _templates.pop(mode).release()
        if mode not in _templates:
            try:
                _templates[mode] = Template(mode)
            except OSError as error:
                raise SandboxError(f"cannot start {sys.executable}: {error.strerror}") from None
        return _templates[mode]


def warm_up(settings: Settings) -> None:
    """Start importing pandas in the template, and return at once. A `Sandbox` reports failures."""
    with suppress(SandboxError):
        template(settings)


def _package_folders() -> list[str]:
    """Isolated mode ignores PYTHONPATH and the user's site, where packages may be installed."""
    origins = (spec.origin for spec in map(find_spec, _NEEDED) if spec and spec.origin)
    folders = {os.path.dirname(os.path.dirname(origin)) for origin in origins}
    return [folder for folder in map(os.path.abspath, sys.path) if folder in folders]


def _release_all() -> None:
    global _lock
    _lock = threading.Lock()
    while _templates:
        released = _templates.popitem()[1]
        released.release()
        released.process.returncode = 0  # Nobody waits for it, and Popen would warn about that.


atexit.register(_release_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_all)
