"""Starts a named REPL's kernel, apart from the command that asked for it."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from jupyter_client.connect import write_connection_file
from jupyter_client.launcher import launch_kernel

from rlm_memory import clock
from rlm_memory.errors import SandboxError
from rlm_memory.harness_bridges import repl_options
from rlm_memory.harness_bridges.repl_options import ReplOptions
from rlm_memory.repl.named.connection import as_error
from rlm_memory.repl.named.files import OURS, PORTS, SPARE_PREFIX, ConnectionInfo, KernelFiles
from rlm_memory.settings import Settings

# -P keeps the working folder off sys.path, where a project's own `json.py` would shadow ours.
_COMMAND = [sys.executable, "-P", "-m", "rlm_memory.harness_bridges.named.server"]
# A socket's path may have 103 bytes on macOS and 107 on Linux; the rest is for its own name.
_LONGEST_FOLDER = 103 - len("/12345678-1")
_STALE_SECONDS = 7 * 24 * 3600


def launch(files: KernelFiles, settings: Settings, options: ReplOptions) -> ConnectionInfo:
    """Returns once the REPL is ready, or raises what stopped it. The caller holds the lock."""
    files.clear()
    _sweep(files.folder)
    about = repl_options.describe_start(settings, options) | {"started_at": clock.now().isoformat()}
    log = os.open(files.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        pipe = subprocess.PIPE
        process = launch_kernel(_COMMAND, stdin=pipe, stdout=pipe, stderr=log, independent=True)
    finally:
        os.close(log)
    try:
        _, written = write_connection_file(
            str(files.connection_file),
            ip=str(_socket_folder(files.folder) / secrets.token_hex(4)),
            key=secrets.token_hex(32).encode(),
            transport="ipc",
            kernel_name="rlm-memory",
            **{**PORTS, OURS: about | {"pid": process.pid}},  # type: ignore[arg-type]
        )
        _send_options(process, files, settings, options)
    except BaseException:
        process.terminate()
        process.wait()
        files.clear()
        files.log.unlink(missing_ok=True)
        raise
    # A long-lived host would otherwise collect a zombie for each REPL that has exited.
    threading.Thread(target=process.wait, daemon=True).start()
    return dict(written)


def _send_options(
    process: "subprocess.Popen[bytes]", files: KernelFiles, settings: Settings, options: ReplOptions
) -> None:
    """The settings go through a pipe, since they may hold credentials."""
    assert process.stdin
    assert process.stdout
    startup = {
        "name": files.name,
        "home": str(settings.home),
        "settings": repl_options.flat_settings(settings),
        "options": asdict(options),
    }
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps(startup, default=str).encode())
    with process.stdout:
        line = process.stdout.readline()
    if not line:
        said = files.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise SandboxError(f"the REPL {files.name!r} exited as it started. {said}".strip())
    if failure := json.loads(line):
        raise as_error(failure)


def _socket_folder(own: Path) -> Path:
    if len(os.fsencode(own)) <= _LONGEST_FOLDER:
        return own
    room = _LONGEST_FOLDER - len(f"/{SPARE_PREFIX}12345678")
    usual = tempfile.gettempdir()
    parent = usual if len(os.fsencode(usual)) <= room else "/tmp"
    return Path(tempfile.mkdtemp(prefix=SPARE_PREFIX, dir=parent))


def _sweep(folder: Path) -> None:
    """Hosts name a REPL after each session, so the files of those long gone must not pile up."""
    for lock in folder.glob("*.lock"):
        files = KernelFiles(folder, lock.stem)
        with suppress(FileNotFoundError):
            if time.time() - lock.stat().st_mtime > _STALE_SECONDS and not files.live():
                files.clear()
                files.log.unlink(missing_ok=True)
                lock.unlink()
