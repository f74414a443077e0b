"""Models that need no litellm: a Python function, or a command on standard input and output."""

import contextlib
import inspect
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from rlm_memory.errors import ConfigError
from rlm_memory.models import Message
from rlm_memory.subcalls.backends.base import Attempt, AttemptError, ModelInfo, Response

PREFIX = "cmd:"
HOOKS_OFF = "RLM_MEMORY_NO_HOOKS"
"""Set for the command, so that a client with our hooks installed does not capture our prompts."""

PRESETS = {
    # A client's own tools would be a way around the jail, so these arguments switch them off.
    # Nor may it keep a transcript, which would hold memories that no purge could reach.
    "claude": (
        "--print",
        "--tools=",
        "--strict-mcp-config",
        "--setting-sources=",
        "--no-session-persistence",
    ),
}
_LONGEST_REPLY = 8_000_000
_identities: dict[int, str] = {}


class FunctionBackend:
    caps_output = False

    def __init__(self, function: Callable[[list[Message]], Any]) -> None:
        self._function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.identity = f"{self.name} {getattr(function, 'cache_key', None) or _identify(function)}"

    def info(self) -> ModelInfo:
        return ModelInfo()

    def send(self, attempt: Attempt) -> Response:
        try:
            reply = self._function([dict(message) for message in attempt.messages])
            if inspect.iscoroutine(reply):
                import asyncio

                reply = asyncio.run(reply)
        except Exception as error:
            status = getattr(error, "status_code", None)
            raise AttemptError(
                f"{type(error).__name__}: {error}",
                status=status if isinstance(status, int) else None,
            ) from error
        if not isinstance(reply, str | None):
            raise AttemptError(f"it returned {type(reply).__name__}, not text", status=400)
        return Response(reply or "")


def _identify(function: object) -> str:
    """A token that lasts as long as the object: two functions of one name may differ in all."""
    owner = function.__self__ if inspect.ismethod(function) else function
    if id(owner) not in _identities:
        try:
            weakref.finalize(owner, _identities.pop, id(owner), None)
        except TypeError:
            return uuid.uuid4().hex
    return _identities.setdefault(id(owner), uuid.uuid4().hex)


class CommandBackend:
    caps_output = False

    def __init__(self, model: str) -> None:
        self._words = _parse(model.removeprefix(PREFIX))
        # Arguments may hold a key, so they stay out of the name.
        self.name = PREFIX + Path(self._words[0]).name
        self.identity = shlex.join(self._words)

    def info(self) -> ModelInfo:
        return ModelInfo()

    def send(self, attempt: Attempt) -> Response:
        with (
            tempfile.TemporaryDirectory(prefix="rlm-memory-") as empty,
            tempfile.TemporaryFile() as prompt,
            tempfile.TemporaryFile() as reply,
            tempfile.TemporaryFile() as complaint,
        ):
            prompt.write(_as_text(attempt.messages).encode(errors="replace"))
            prompt.seek(0)
            try:
                process = subprocess.Popen(
                    self._words,
                    stdin=prompt,
                    stdout=reply,
                    stderr=complaint,
                    cwd=empty,
                    env=os.environ | {HOOKS_OFF: "1", "PWD": empty},
                    start_new_session=True,
                )
            except OSError as error:
                raise AttemptError(f"cannot start it: {error.strerror}", status=404) from None
            if status := _wait(process, attempt.abandoned, (reply, complaint)):
                said = (_read(complaint) or _read(reply))[-400:]
                raise AttemptError(f"it exited with status {status}: {said}")
            return Response(_read(reply))


def _parse(command: str) -> list[str]:
    try:
        first, *rest = shlex.split(command)
    except ValueError:
        raise ConfigError(f"{PREFIX} needs a command, with its quotes closed") from None
    program = shutil.which(os.path.expanduser(first))
    if program is None:
        raise ConfigError(f"the model {PREFIX}{Path(first).name} names no program that can be run")
    # The command runs in an empty folder, where a relative path would name nothing.
    rest = [
        os.path.abspath(word) if {".", "/"} & set(word) and os.path.isfile(word) else word
        for word in rest
    ]
    return [os.path.abspath(program), *PRESETS.get(Path(first).name, ()), *rest]


def _as_text(messages: list[Message]) -> str:
    if len(messages) == 1:
        return messages[0]["content"]
    turns = (f"<{each['role']}>\n{each['content']}\n</{each['role']}>\n" for each in messages)
    return "".join(turns) + "Write the assistant's next message, and nothing else.\n"


def _wait(
    process: subprocess.Popen[bytes], abandoned: threading.Event, outputs: tuple[IO[bytes], ...]
) -> int:
    while not abandoned.is_set() and max(each.tell() for each in outputs) <= _LONGEST_REPLY:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    raise AttemptError(f"it wrote more than {_LONGEST_REPLY:,} bytes", status=413)


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_LONGEST_REPLY).decode(errors="replace").strip()
