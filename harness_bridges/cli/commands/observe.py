"""Store observations, have the model extract them from turns, or list them.

An observation is a line such as: - [decision|c=0.9|i=0.85] The ferry app stays on SQLite
With no argument, the stored ones are printed in that form.
"""

from argparse import ArgumentParser, Namespace

from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store
from rlm_memory.harness_bridges.cli.text import text_or_stdin


def configure(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("lines", metavar="LINES", nargs="?", help="to store; - is standard input")
    what.add_argument("--session", metavar="ID", help="extract from this session's unread turns")
    what.add_argument("--pending", action="store_true", help="extract from all sessions that wait")
    parser.add_argument("--project", help="of the observations stored or listed")


def run(args: Namespace) -> None:
    from rlm_memory.env.kinds import OBSERVATION
    from rlm_memory.env.lifecycle.observations import as_lines

    with open_store(args) as store:
        if args.pending or args.session is not None:
            report = store.extract(args.session)
            emit(args, report.to_dict(), report.text())
        elif args.lines is not None:
            stored = store.observe(text_or_stdin(args.lines), project=args.project)
            emit(args, [each.to_dict() for each in stored], "\n".join(m.id for m in stored))
        else:
            found = store.recall(tags=OBSERVATION, project=args.project, order="oldest")
            emit(args, [each.to_dict() for each in found], as_lines(found))
