"""What the commands that start, save and end a session share."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rlm_memory.harness_bridges.cli.scope import open_store

if TYPE_CHECKING:
    from rlm_memory.memory_store import MemoryStore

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

    store = open_store(args)
    store.caller = calling_process()
    return store
