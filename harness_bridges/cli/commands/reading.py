"""The commands that read memories."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rlm_memory.errors import NotFoundError
from rlm_memory.harness_bridges.cli.commands import command, text_or_stdin
from rlm_memory.harness_bridges.cli.output import emit, memory_line, remark
from rlm_memory.harness_bridges.cli.scope import open_store
from rlm_memory.tokens import count_tokens

if TYPE_CHECKING:
    from rlm_memory.memory import Change, Hit, Memory

_REPEATED = ("type", "tier", "pool", "tag", "project", "session", "speaker", "role", "source")


def add_filters(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("filters (repeat one to allow several values)")
    for name in _REPEATED:
        group.add_argument(f"--{name}", action="append")
    group.add_argument("--since", metavar="TIME", help="at or after, such as 2025-03-04")
    group.add_argument("--until", metavar="TIME", help="at or before; a date includes its day")
    group.add_argument("--min-importance", metavar="N", type=float)


def filters_from(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in (*_REPEATED, "since", "until", "min_importance")}


def _get_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a memory's id or its key")
    parser.add_argument("--versions", action="store_true", help="show its past, oldest first")


@command(_get_options)
def get_command(args: Namespace) -> None:
    """Show one memory in full, or all its versions."""
    with open_store(args) as store:
        memory = store.get(args.id) or store.get(key=args.id)
        past = store.versions(memory.id if memory else args.id)
        if args.versions and past:
            emit(args, [each.to_dict() for each in past], "\n".join(map(_version_line, past)))
        elif memory:
            store.touch([memory.id])
            fields = memory.to_dict()
            shown = {k: v for k, v in fields.items() if k != "content" and v not in (None, [], {})}
            lines = [f"{name}: {value}" for name, value in shown.items()]
            emit(args, fields, "\n".join([*lines, "", memory.content]))
        elif past:
            raise NotFoundError(f"the memory {args.id!r} is {past[-1].status}; try --versions")
        else:
            raise NotFoundError(f"there is no memory with the id or key {args.id!r}")


def _version_line(memory: "Memory") -> str:
    state = f"{memory.status} {memory.tier} {memory.importance:.2f}"
    words = " ".join(memory.content.split())
    return f"v{memory.version}  {memory.updated_at:%Y-%m-%d %H:%M}  {state}  {words}"


def _recall_options(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", "-n", type=int, default=20, help="how many (default 20)")
    parser.add_argument("--order", choices=("newest", "oldest", "importance"), default="newest")
    parser.add_argument("--status", choices=("current", "superseded", "forgotten"))
    add_filters(parser)


@command(_recall_options)
def recall_command(args: Namespace) -> None:
    """List memories, newest first."""
    with open_store(args) as store:
        found = store.recall(args.limit, order=args.order, status=args.status, **filters_from(args))
    emit(args, [memory.to_dict() for memory in found], "\n".join(map(memory_line, found)))


def _search_options(parser: ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", nargs="+")
    parser.add_argument("-k", "--top-k", "--limit", metavar="N", type=int, help="how many hits")
    parser.add_argument("--around", metavar="N", type=int, default=0, help="turns on each side")
    parser.add_argument("--tokens", metavar="N", type=int, help="as many hits as print in N tokens")
    parser.add_argument("--explain", action="store_true", help="show each signal's share")
    parser.add_argument("--keywords", action="store_true", help="load no model: words only")
    parser.add_argument("--fusion", choices=("signals", "rrf"), help="how to rank")
    parser.add_argument(
        "--recursive", action="store_true", help="let the model split the query if it finds little"
    )
    add_filters(parser)


@command(_search_options)
def search_command(args: Namespace) -> None:
    """Find memories by keyword and by meaning.

    Any text is a valid query. "Quoted phrases" and identifiers such as ERR_42 count most where they
    occur exactly.
    """
    from rlm_memory.env.evidence.listing import Room
    from rlm_memory.env.evidence.results import rule_lines
    from rlm_memory.env.lifecycle.standing import bearing_on

    query = " ".join(args.query)
    with open_store(args, **{"search.background": False}) as store:
        rules = ""
        if not (args.json or args.keywords):
            rules = rule_lines(bearing_on(store, query, [], None), Room.of(args.tokens))
        hits = store.search(
            query,
            args.top_k,
            around=args.around,
            tokens=args.tokens and args.tokens - count_tokens(rules),
            explain=args.explain,
            semantic=False if args.keywords else None,
            fusion=args.fusion,
            recursive=args.recursive,
            **filters_from(args),
        )
    if args.around or args.tokens:
        text = str(hits)
    else:
        text = "\n".join(map(_hit_lines, hits)) or "Nothing found."
    rules = "".join(line for line in rules.splitlines(True) if not any(h.id in line for h in hits))
    emit(args, [hit.to_dict() for hit in hits], rules + text)


def _hit_lines(hit: "Hit") -> str:
    from dataclasses import replace

    shown = hit.passage if hit.passage == hit.content else f"[…] {hit.passage} […]"
    line = f"{hit.score:.3f}  {memory_line(replace(hit, content=shown))}"
    shares = sorted(hit.explanation.items(), key=lambda share: -share[1])
    explained = ", ".join(f"{name} {share:.3f}" for name, share in shares if abs(share) >= 0.0005)
    return f"{line}\n       {explained}" if explained else line


_CONTEXT_OPTIONS = (
    "budget",
    "max_chars",
    "profile",
    "strategy",
    "project",
    "relevant_only",
    "fast",
)


def _context_options(parser: ArgumentParser) -> None:
    about = "with none, the last session predicts what is needed; - is standard input"
    parser.add_argument("task", metavar="TASK", nargs="?", default="", help=about)
    parser.add_argument("--budget", metavar="TOKENS", type=int, help="never exceeded (8000)")
    parser.add_argument("--max-chars", metavar="N", type=int, help="a limit in characters too")
    profiles = "default, planning, incident, handoff, or auto to go by the task's words"
    parser.add_argument("--profile", default="default", help=profiles)
    parser.add_argument("--strategy", help="relevance, recency or hybrid")
    parser.add_argument("--project", help="keep to this project and the general preferences")
    parser.add_argument("--relevant-only", action="store_true", help="only what TASK calls for")
    parser.add_argument("--fast", action="store_true", help="load no model; search by keyword")


@command(_context_options)
def context_command(args: Namespace) -> None:
    """Print what to know for a task, within a token budget, with the reason for each item."""
    task = text_or_stdin(args.task)
    with open_store(args) as store:
        found = store.context(task, **{name: getattr(args, name) for name in _CONTEXT_OPTIONS})
    emit(args, found.to_dict(), found.text)
    if found.omitted and not args.json:
        remark(f"{found.omitted} more did not fit the budget.")


def _log_options(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="only the changes to this memory")
    parser.add_argument("--limit", "-n", type=int, default=20, help="how many (default 20)")


@command(_log_options)
def log_command(args: Namespace) -> None:
    """List the changes to the store, newest first, with their reasons."""
    with open_store(args) as store:
        found = store.changes(args.limit, memory_id=args.id)
    emit(args, [asdict(change) for change in found], "\n".join(map(_change_line, found)))


def _change_line(change: "Change") -> str:
    parts = [
        f"{change.id}  {change.at:%Y-%m-%d %H:%M}  {change.action}",
        f"{change.memories} memor{'y' if change.memories == 1 else 'ies'}",
        change.reason,
        change.batch and f"[{change.batch}]",
        change.undone_by and f"(undone by {change.undone_by})",
    ]
    return "  ".join(str(part) for part in parts if part)


def _stats_options(parser: ArgumentParser) -> None:
    parser.add_argument("--since", metavar="TIME", help="count model spend from then on")


@command(_stats_options)
def stats_command(args: Namespace) -> None:
    """Show counts by type, tier, pool and importance, the size on disk, and the model spend."""
    from rlm_memory.clock import to_utc
    from rlm_memory.subcalls.storage import total_spend

    since = None if args.since is None else to_utc(args.since, "--since")
    with open_store(args) as store:
        stats, spend = store.stats(), total_spend(store.settings, since)
    lines = [stats.text(), f"{'Model spend':<12}{spend}"]
    lines += [f"{'':<12}{model}: {usage}" for model, usage in spend.by_model.items()]
    emit(args, stats.to_dict() | {"spend": spend.to_dict()}, "\n".join(lines))
