"""The commands that write memories."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command, text_or_stdin
from rlm_memory.harness_bridges.cli.output import emit, memory_line, remark
from rlm_memory.harness_bridges.cli.scope import open_store
from rlm_memory.progress import progress

_FIELDS = ("type", "importance", "key", "tags", "pool", "tier", "project", "session_id")
_MORE = ("speaker", "source", "created_at", "expires_at", "pinned")
_EXPIRES = "forget it then: a time, or a period such as 30d"


def _add_options(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="what to remember; - reads standard input")
    parser.add_argument("--type", help="fact (default), preference, decision, lesson, or your own")
    parser.add_argument("--importance", type=float, help="0 to 1; by default scored by rule")
    parser.add_argument("--key", help="a name; adding under it again makes a new version")
    parser.add_argument("--tag", dest="tags", metavar="TAG", action="append", help="repeatable")
    parser.add_argument("--pool", help="a named collection")
    parser.add_argument("--tier", help="hot (default), warm or cold")
    parser.add_argument("--project", help="a name, or a folder such as .")
    parser.add_argument("--session", dest="session_id", metavar="ID")
    parser.add_argument("--speaker")
    parser.add_argument("--source")
    parser.add_argument("--at", dest="created_at", metavar="TIME", help="when it happened")
    parser.add_argument("--expires", dest="expires_at", metavar="WHEN", help=_EXPIRES)
    parser.add_argument("--pin", dest="pinned", action="store_const", const=True, help="never fade")
    parser.add_argument("--metadata", metavar="JSON", help="an object of your own fields")


@command(_add_options)
def add_command(args: Namespace) -> None:
    """Store one memory and print its id."""
    text, metadata = text_or_stdin(args.text), _metadata(args.metadata)
    with open_store(args) as store:
        fields = {name: getattr(args, name) for name in _FIELDS + _MORE}
        memory = store.add(text, metadata=metadata, **fields)
    emit(args, memory.to_dict(), memory.id)


def _metadata(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--metadata is not JSON: {error}") from None


_UPDATABLE = ("type", "importance", "tags", "pool", "tier", "expires_at", "pinned")


def _update_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument(
        "text", metavar="TEXT", nargs="?", help="new content; - reads standard input"
    )
    parser.add_argument("--type")
    parser.add_argument("--importance", type=float, help="0 to 1")
    parser.add_argument("--tag", dest="tags", metavar="TAG", action="append", help="replaces all")
    parser.add_argument("--pool")
    parser.add_argument("--tier", help="hot, warm or cold")
    parser.add_argument(
        "--expires", dest="expires_at", metavar="WHEN", help=f"{_EXPIRES}; or never"
    )
    parser.add_argument("--pin", dest="pinned", action="store_const", const=True)
    parser.add_argument("--unpin", dest="pinned", action="store_const", const=False)


@command(_update_options)
def update_command(args: Namespace) -> None:
    """Make a new version of a memory. The old one stays in its history."""
    fields = {name: getattr(args, name) for name in _UPDATABLE if getattr(args, name) is not None}
    if args.text is None and not fields:
        raise InputError("nothing to update: give new text or an option such as --importance")
    with open_store(args) as store:
        memory = store.update(args.id, args.text and text_or_stdin(args.text), **fields)
    emit(args, memory.to_dict(), memory_line(memory))


def _undo_options(parser: ArgumentParser) -> None:
    parser.add_argument("change", metavar="CHANGE", help="a change's number or a batch's name")


@command(_undo_options)
def undo_command(args: Namespace) -> None:
    """Take back a change, or a batch such as a whole import. `log` lists them."""
    with open_store(args) as store:
        undone = store.undo(int(args.change) if args.change.isdecimal() else args.change)
    ids, memories = [change.id for change in undone], sum(change.memories for change in undone)
    emit(args, {"undone": ids, "memories": memories}, f"undone; memories affected: {memories:,}")


_LIMITS = {"calls": int, "tokens": int, "cost": float}


def _observe_options(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("lines", metavar="LINES", nargs="?", help="to store; - is standard input")
    what.add_argument("--session", metavar="ID", help="extract from this session's unread turns")
    what.add_argument("--pending", action="store_true", help="extract from all unread turns")
    parser.add_argument("--dry-run", action="store_true", help="only estimate the extraction")
    for name, kind in _LIMITS.items():
        parser.add_argument(
            f"--max-{name}", metavar="N", type=kind, help=f"override budget.max_{name}"
        )
    parser.add_argument("--project", help="of the observations stored or listed")


@command(_observe_options)
def observe_command(args: Namespace) -> None:
    """Store observations, have the model extract them from turns, or list them.

    An observation is a line such as: - [decision|c=0.9|i=0.85] The ferry app stays on SQLite
    With no argument, the stored ones are printed in that form.
    """
    from rlm_memory.env.kinds import OBSERVATION
    from rlm_memory.env.lifecycle.observations import as_lines

    limits = {f"budget.max_{name}": getattr(args, f"max_{name}") for name in _LIMITS}
    with open_store(args, **limits) as store:
        if args.pending or args.session is not None:
            if args.pending and not args.dry_run and store.completer():
                for estimate in store.extract(dry_run=True).skipped:
                    remark(f"Starting {estimate.partition(':')[0]}.")
            with progress("Reading turns") as advance:
                report = store.extract(args.session, dry_run=args.dry_run, progress=advance)
            emit(args, report.to_dict(), report.text())
        elif args.lines is not None:
            stored = store.observe(text_or_stdin(args.lines), project=args.project)
            emit(args, [each.to_dict() for each in stored], "\n".join(m.id for m in stored))
        else:
            found = store.recall(tags=OBSERVATION, project=args.project, order="oldest")
            emit(args, [each.to_dict() for each in found], as_lines(found))
