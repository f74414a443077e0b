"""The commands that start, save, end and list sessions."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command, text_or_stdin
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import SERVED, open_store

if TYPE_CHECKING:
    from rlm_memory import MemoryStore

_STATE = {
    "blocked": ("--blocked", "what is in the way"),
    "next_steps": ("--next", "what to do next"),
    "decisions": ("--decision", "what was decided"),
    "open_questions": ("--question", "what is still unknown"),
    "done": ("--done", "the id of a commitment that was kept"),
}


def add_session(parser: ArgumentParser, about: str) -> None:
    parser.add_argument("--session", dest="session_id", metavar="ID", help=about)
    parser.add_argument("--project", help="keep to this project")


def add_state(parser: ArgumentParser) -> None:
    add_session(parser, "by default, the one that this shell or agent woke")
    group = parser.add_argument_group("the state (each can be repeated)")
    for name, (flag, about) in _STATE.items():
        metavar = "ID" if name == "done" else "TEXT"
        group.add_argument(flag, dest=name, metavar=metavar, action="append", help=about)


def state_from(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in (*_STATE, "session_id", "project")}


def open_for_caller(args: Namespace) -> "MemoryStore":
    """A session outlives this command, so it belongs to the program that ran it."""
    from rlm_memory.env.lifecycle.liveness import calling_process

    if SERVED.get():
        if args.session_id is None or getattr(args, "pid", None) is not None:
            raise InputError("a server cannot see your processes: give --session, and no --pid")
        return open_store(args)
    store = open_store(args)
    store.caller = calling_process()
    return store


def _wake_options(parser: ArgumentParser) -> None:
    add_session(parser, "a name for the session, needed to run several from one process")
    parser.add_argument("--pid", type=int, help="the process that the session lives and dies with")
    parser.add_argument("--parent", metavar="ID", help="the session that this one continues")


@command(_wake_options)
def wake_command(args: Namespace) -> None:
    """Start a session: where you left off, what is still open, and any session that died."""
    from rlm_memory.env.lifecycle.waking import wake

    with open_for_caller(args) as store:
        place = {"project": args.project, "parent_id": args.parent}
        woke = wake(store, args.session_id, pid=args.pid, caller=store.caller, **place)
    emit(args, woke.to_dict(), woke.text())


def _checkpoint_options(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="what you are working on; - is standard input")
    add_state(parser)


@command(_checkpoint_options)
def checkpoint_command(args: Namespace) -> None:
    """Save what you are working on, in case the session dies."""
    with open_for_caller(args) as store:
        saved = store.checkpoint(text_or_stdin(args.text), **state_from(args))
    emit(args, saved.to_dict(), f"Checkpoint {saved.id} saved for session {saved.session_id}.")


def _sleep_options(parser: ArgumentParser) -> None:
    about = "what you were working on (default: the last checkpoint); - is standard input"
    parser.add_argument("text", metavar="TEXT", nargs="?", default="", help=about)
    add_state(parser)


@command(_sleep_options)
def sleep_command(args: Namespace) -> None:
    """End the session with a handoff for the next one, and take observations from its turns."""
    with open_for_caller(args) as store:
        slept = store.sleep(text_or_stdin(args.text), **state_from(args))
    emit(args, slept.to_dict(), slept.text())


def _recover_options(parser: ArgumentParser) -> None:
    add_session(parser, "by default, the last one that died")


@command(_recover_options)
def recover_command(args: Namespace) -> None:
    """Show what a session that died left behind: its last good state and the turns since."""
    with open_store(args) as store:
        found = store.recover(args.session_id, project=args.project)
    emit(args, found and found.to_dict(), found.text() if found else "Nothing to recover.")


def _recap_options(parser: ArgumentParser) -> None:
    add_session(parser, "follow this session and those that it continues")


@command(_recap_options)
def recap_command(args: Namespace) -> None:
    """Show the last handoffs, open commitments, and recent decisions and lessons."""
    with open_store(args) as store:
        recap = store.recap(args.session_id, project=args.project)
    emit(args, recap.to_dict(), recap.text())


def _sessions_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID", nargs="?", help="a session to show, or how its id starts"
    )
    parser.add_argument("--project", help="keep to this project")
    parser.add_argument("--limit", type=int, default=20, help="0 lists all (default: %(default)s)")


@command(_sessions_options)
def sessions_command(args: Namespace) -> None:
    """List the latest sessions, or show where one of them left its work."""
    from rlm_memory.env.lifecycle import overview

    with open_store(args) as store:
        if args.id:
            one = overview.find(store, args.id)
            return emit(args, one.to_dict(), one.text())
        found = overview.latest(store, args.project, args.limit)
    lines = [each.line() for each in found] or ["No sessions yet."]
    return emit(args, [each.to_dict() for each in found], "\n".join(lines))
