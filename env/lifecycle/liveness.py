"""Opens and closes sessions, and tells a live one from one that died."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from rlm_memory.env.records import checked_count, checked_text
from rlm_memory.env.sql import heartbeats, projects, sessions
from rlm_memory.env.sql.database import BusyError
from rlm_memory.env.sql.heartbeats import Heartbeat
from rlm_memory.env.store import Store
from rlm_memory.env.writer import Writer
from rlm_memory.errors import InputError

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "fish", "ksh"})
_WRAPPERS = frozenset({"uv", "uvx", "pipx", "timeout", "env", "sudo", "time", "xargs"})


def start(
    store: Store,
    session_id: str | None = None,
    *,
    project: str | None = None,
    pid: int | None = None,
    caller: int | None = None,
    parent_id: str | None = None,
) -> str:
    """Open a session, or open it again. Returns its id.

    `pid` is the process that the session lives and dies with. `caller` is only a guess at it.
    """
    now, user = store.clock(), store.settings.user
    id = f"{now:%Y%m%d-%H%M}-{os.urandom(3).hex()}" if session_id is None else _id(session_id)
    owner = caller if pid is None else checked_count("pid", pid)
    process = None if owner is None else _identify(owner)
    with store.transaction("session", "started") as writer:
        known = next(iter(sessions.select(writer.connection, user, id)), None)
        project = project or (known.project if known else None)
        started = known.started_at if known and known.started_at else now
        parent = {"parent_id": parent_id} if parent_id else {}
        writer.save_session(
            id, status="open", project=project, started_at=started, ended_at=None, **parent
        )
        beat = Heartbeat(id, project, now, session_id is not None, process, pid is None)
        heartbeats.save(writer.connection, user, beat)
    return id


def heartbeat(
    store: Store, session_id: str, *, project: str | None = None, pid: int | None = None
) -> None:
    """Say that a session is alive. An open one is noted without waiting; any other is opened."""
    known = find(store, session_id)
    if known is None:
        start(store, session_id, project=project, pid=pid)
        return
    beat = known._replace(seen_at=store.clock())
    if pid is not None:
        beat = beat._replace(process=_identify(checked_count("pid", pid)), guessed=False)
    with suppress(BusyError), store.db.writing(casual=True) as connection:
        if heartbeats.select(connection, store.settings.user, session_id):
            heartbeats.save(connection, store.settings.user, beat)


def end(store: Store, session_id: str) -> None:
    """Close a session in good order, and leave its turns waiting for extraction."""
    with store.transaction("session", "ended") as writer:
        close(writer, _id(session_id))


def close(writer: Writer, session_id: str, died: Heartbeat | None = None) -> None:
    ended_at = died.seen_at if died else writer.now
    writer.save_session(session_id, status="died" if died else "ended", ended_at=ended_at)
    heartbeats.remove(writer.connection, writer.user, session_id)
    heartbeats.want(writer.connection, writer.user, session_id)


def find(store: Store, session_id: str) -> Heartbeat | None:
    with store.db.reading() as connection:
        return next(iter(heartbeats.select(connection, store.settings.user, _id(session_id))), None)


def unclosed(store: Store, project: str | None = None) -> list[Heartbeat]:
    """Most recently seen first."""
    with store.db.reading() as connection:
        found = heartbeats.select(connection, store.settings.user)
        names = projects.names(connection, store.settings.user, project or "")
    return [each for each in found if project is None or each.project in (*names, None)]


def own_session(store: Store, project: str | None, caller: int) -> Heartbeat | None:
    """The open session that a caller who names none means: never another live process's."""
    me = _identify(caller)
    found = unclosed(store, project)
    own = [beat for beat in found if beat.process == me]
    left = [p for p in found if not p.named and not _is_running(p.process or me)]
    return next(iter(own + left), None)


def cause_of_death(store: Store, beat: Heartbeat, waker: int | None = None) -> str | None:
    """None while the session may be alive. `waker` is the process that asks, by waking."""
    running = _is_running(beat.process) if beat.process else None
    if running is False:
        return "its process is gone"
    same = waker is not None and beat.process == _identify(waker)
    if same and not beat.named:
        return "its process started over without sleeping"
    if running and not (same and beat.guessed):
        return None
    silence = store.clock() - beat.seen_at
    if silence / timedelta(minutes=1) <= store.settings.lifecycle.session_minutes:
        return None
    return f"it has been silent since {beat.seen_at:%Y-%m-%d %H:%M} UTC"


def calling_process(parent_id: int | None = None) -> int:
    """The program that ran this command, past the shells that last for one command only.

    For a command in another process, give the id of its parent.
    """
    import psutil

    parent_id = os.getppid() if parent_id is None else parent_id
    try:
        first = psutil.Process(parent_id)
        for parent in (first, *first.parents()):
            flags = [word for word in parent.cmdline()[1:] if word[:1] == "-" and word[:2] != "--"]
            passing = parent.name() in _SHELLS and any("c" in flag for flag in flags)
            if not passing and parent.name() not in _WRAPPERS:
                return parent.pid
    except psutil.Error:
        pass
    return parent_id


def _identify(pid: int) -> str:
    """The machine, the id and the start time: an id alone is given out again."""
    return f"{_machine()} {pid} {_started(pid)}"


def _is_running(identity: str) -> bool | None:
    """None if it ran on another machine or in another container, out of sight."""
    machine, pid, started = identity.rsplit(" ", 2)
    if machine != _machine():
        return None
    return bool(started) and _started(int(pid)) == started


def _machine() -> str:
    space = Path("/proc/self/ns/pid")
    return f"{os.uname().nodename}:{os.readlink(space) if space.exists() else ''}"


def _started(pid: int) -> str:
    """Empty if there is no such process."""
    if not Path("/proc/self/stat").exists():
        return _started_without_proc(pid)
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    # Ticks since boot, which unlike psutil's start time do not move when the clock is set.
    return "" if state in (b"Z", b"X") else fields[18].decode()


def _started_without_proc(pid: int) -> str:
    import psutil

    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time():.0f}"
    except (psutil.Error, ValueError):
        return ""


def _id(session_id: str) -> str:
    if not (id := checked_text("session_id", session_id)).strip():
        raise InputError("session_id is empty")
    return id
