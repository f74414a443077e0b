"""The commands that take memories back: they list what is covered, and ask before they act."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import confirmed, emit, memory_line, remark
from rlm_memory.harness_bridges.cli.scope import SERVED, open_store
from rlm_memory.text import counted, shorten

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.env.selection import Selection

_HEADINGS = {
    "matches": "Matches",
    "sources": "The turns that they came from",
    "versions": "What they superseded or repeat",
    "derived": "Derived from these",
    "kept_sources": "Their sources, which stay and may say the same",
}
_LISTED, _WIDTH = 20, 160
_SIMILAR, _RELEVANT, _PASSED_OVER = 5, 0.3, 2000


def _selection_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="a memory")
    add = parser.add_argument_group("or the memories that fit all of these").add_argument
    add("--about", metavar="TEXT", help="they hold every word of TEXT")
    add("--session", metavar="ID")
    add("--project", help="its name, or its folder")
    add("--before", metavar="TIME", help="they happened before TIME")
    parser.add_argument("--dry-run", action="store_true", help="list all of it, and change nothing")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask first")


def _forget_options(parser: ArgumentParser) -> None:
    _selection_options(parser)
    parser.add_argument("--undo", action="store_true", help="bring the memory ID back")


@command(_forget_options)
def forget_command(args: Namespace) -> None:
    """Take a memory, or all about a subject, out of use. It stays in the history; `purge` erases.

    rlm-memory forget --about "Nora's illness" --dry-run
    """
    narrowed = any(each is not None for each in (args.session, args.project, args.before))
    if (args.id is None) == (args.about is None) or (args.id is not None and narrowed):
        raise InputError("forget takes an ID, or --about TEXT with any of the options after it")
    if args.undo and (args.id is None or args.dry_run):
        raise InputError("--undo takes only an ID; `rlm-memory undo` takes back a whole change")
    with open_store(args) as store:
        if args.undo:
            memory = store.restore(args.id)
            emit(args, memory.to_dict(), memory_line(memory))
        elif args.id is None:
            _forget_about(store, args)
        else:
            _forget_one(store, args)


def _forget_one(store: "MemoryStore", args: Namespace) -> None:
    from rlm_memory.env.selection import to_forget

    if args.dry_run and store.count(id=args.id, status=["current", "superseded"]):
        with store.db.reading() as connection:
            selection = to_forget(connection, store.settings.user, [args.id], by_subject=False)
        _report_forgotten(store, args, selection)
    elif not args.dry_run and store.forget(args.id):
        emit(args, {"id": args.id, "forgotten": True}, f"forgot {args.id}")
    else:
        raise NotFoundError(f"there is no memory {args.id!r}, or it is already forgotten")


def _forget_about(store: "MemoryStore", args: Namespace) -> None:
    scope, expected = _scope(args), None
    if not (args.yes or args.dry_run):
        plan = store.forget_about(args.about, **scope, dry_run=True)
        expected = _agreed(store, args, plan, "forget")
    selection = store.forget_about(args.about, **scope, dry_run=args.dry_run, expected=expected)
    _report_forgotten(store, args, selection)


def _report_forgotten(store: "MemoryStore", args: Namespace, selection: "Selection") -> None:
    count, change = len(selection.ids), None
    lines = _shown(store, args, selection)
    if count and args.dry_run:
        lines.append(f"This was a dry run. It would forget {_memories(count)}.")
    elif count:
        change = store.changes(1, memory_id=selection.matches[0])[0].id
        lines.append(f"Forgot {_memories(count)}. To take this back: rlm-memory undo {change}")
    data = {"memories": count, "selection": selection.to_dict(), "dry_run": args.dry_run}
    emit(args, data | {"change": change}, "\n".join(lines))


def _purge_options(parser: ArgumentParser) -> None:
    _selection_options(parser)
    parser.add_argument("--everything", action="store_true", help="all of --user's data")


@command(_purge_options)
def purge_command(args: Namespace) -> None:
    """Erase for good a memory, a subject, a session, a project, the past, or all of a user's data.

    Versions and derived memories go too, and so do the user's caches, trajectories and live REPLs.

      rlm-memory purge --about "Nora's illness" --dry-run
      rlm-memory purge --project ~/work/acme --before 2025-01-01
    """
    described = any(x is not None for x in (args.about, args.session, args.project, args.before))
    if [args.id is not None, described, args.everything].count(True) != 1:
        raise InputError(
            "purge takes an ID, or --everything, or any of --about, --session, --project, --before"
        )
    with open_store(args) as store:
        what = _scope(args) | {"about": args.about, "everything": args.everything}
        expected = None
        if not (args.yes or args.dry_run):
            plan = store.purge(args.id, **what, dry_run=True).selection
            whole = f"everything of the user {store.settings.user!r}" if args.everything else None
            agreed = _agreed(store, args, plan, "erase", whole or _named(args, plan))
            expected = None if args.everything else agreed
        try:
            purged = store.purge(args.id, **what, dry_run=args.dry_run, expected=expected)
        except KeyboardInterrupt:
            print("rlm-memory: interrupted; the same command finishes the purge", file=sys.stderr)
            raise
        selection = purged.selection
        # A retry finds nothing left to list, and still reports what went the first time.
        lines = _shown(store, args, selection) if selection or not purged.memories else []
    if args.about is not None and not (selection or purged.memories):
        emit(args, purged.to_dict(), "\n".join(lines))
        return
    if args.dry_run:
        lines.append(f"This was a dry run. It would erase {_covered(selection)}.")
    else:
        lines.append(f"memories erased: {purged.memories:,}")
        others = {"tool calls": selection.actions, "titles": selection.titles}
        lines += [f"{name} erased: {len(ids):,}" for name, ids in others.items() if ids]
        lines += [f"not erased from the source {id}" for id in selection.kept_sources[:_LISTED]]
    verb = "would not be" if args.dry_run else "not"
    lines += [f"{verb} erased from the backup {path}" for path in purged.backups]
    emit(args, purged.to_dict(), "\n".join(lines))


def _named(args: Namespace, plan: "Selection") -> str | None:
    """Sessions can hold what is no memory, so erasing one is asked about even if none is listed."""
    whole = args.id is None and args.about is None
    return "the sessions that fit" if whole and not plan else None


def _scope(args: Namespace) -> dict[str, Any]:
    return {"session_id": args.session, "project": args.project, "before": args.before}


def _agreed(
    store: "MemoryStore",
    args: Namespace,
    selection: "Selection",
    verb: str,
    what: str | None = None,
) -> list[str]:
    """Show the selection and ask. Returns the ids that were agreed to."""
    if not (selection or what):
        return []
    what = (what or _covered(selection)) + " for good" * (verb == "erase")
    lines = _listing(store, selection, _LISTED) + _similar(store, args.about, selection)
    question = f"{verb.capitalize()} {what}?"
    if served := SERVED.get():
        from hashlib import sha256

        # The client asks, and sends the command again. Its yes holds only for these very ids.
        served.question = question
        served.asked_about = sha256(" ".join(sorted(selection.ids)).encode()).hexdigest()
        if served.agreed == served.asked_about:
            return selection.ids
    remark("\n".join(lines))
    if not served and confirmed(question):
        return selection.ids
    done = "erased" if verb == "erase" else "forgotten"
    raise InputError(f"nothing was {done}; add --yes to {verb} {what}")


def _shown(store: "MemoryStore", args: Namespace, selection: "Selection") -> list[str]:
    """What comes before the outcome: a dry run's list, or the near misses of an empty one."""
    if args.json or (selection and not args.dry_run):
        return []
    nothing = ["Nothing matches."] if args.about is not None and not selection else []
    return nothing + _listing(store, selection, None) + _similar(store, args.about, selection)


def _similar(store: "MemoryStore", about: str | None, selection: "Selection") -> list[str]:
    """A search by meaning is too unsure to act on, but it shows what other words to try."""
    if about is None:
        return []
    listed = {*selection.ids, *selection.kept_sources}
    hits = store.search(
        about, min(len(listed), _PASSED_OVER) + _SIMILAR, explain=False, touch=False
    )
    near = [hit for hit in hits if hit.id not in listed and hit.relevance >= _RELEVANT][:_SIMILAR]
    lines = [f"  {shorten(memory_line(hit), _WIDTH)}" for hit in near]
    return ["Similar, and not included:", *lines] if lines else []


def _listing(store: "MemoryStore", selection: "Selection", limit: int | None) -> list[str]:
    from rlm_memory.memory import STATUSES

    lines = []
    for name, heading in _HEADINGS.items():
        if not (ids := getattr(selection, name)):
            continue
        lines.append(f"{heading} ({len(ids):,}):")
        for memory in store.recall(id=ids[:limit], status=STATUSES, order="oldest"):
            notes = [
                memory.status if memory.status != "current" else "",
                counted(memory.version, "version") if memory.version > 1 else "",
                f"session {memory.session_id}" if memory.session_id else "",
                f"from {memory.source}" if memory.source else "",
            ]
            about = f"  ({', '.join(filter(None, notes))})" if any(notes) else ""
            lines.append(f"  {shorten(memory_line(memory), _WIDTH)}{about}")
        if limit and len(ids) > limit:
            lines.append(f"  ... and {len(ids) - limit:,} more, which --dry-run lists")
    if ids := set(selection.actions[:limit]):
        lines.append(f"Tool calls ({len(selection.actions):,}):")
        for call in (each for each in store.actions() if each.id in ids):
            text = shorten(call.command or call.path or call.arguments, _WIDTH)
            lines.append(f"  {call.id}  {call.created_at:%Y-%m-%d}  {call.tool}: {text}")
    if selection.titles:
        losing = (each for id in selection.titles[:limit] for each in store.sessions(id))
        lines.append(f"Titles of sessions ({len(selection.titles):,}):")
        lines += [f"  {each.id}  {shorten(each.title or '', _WIDTH)}" for each in losing]
    return lines


def _covered(selection: "Selection") -> str:
    others = {"tool call": selection.actions, "title": selection.titles}
    more = [counted(len(ids), noun) for noun, ids in others.items() if ids]
    return ", ".join([_memories(len(selection.ids)), *more])


def _memories(count: int) -> str:
    return counted(count, "memory", "memories")
