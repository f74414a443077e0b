"""Runs, inside a server, a command that a client sent under `--url`.

The words are parsed with the command's own options alone, so none can name a home or a setting.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, NoReturn

from rlm_memory.errors import InputError, NotFoundError
from rlm_memory.harness_bridges.cli.commands import find_commands
from rlm_memory.harness_bridges.cli.scope import SERVED, Served

if TYPE_CHECKING:
    from rlm_memory.harness_bridges.server.service import Visitor

READING = ("context", "get", "log", "recall", "recap", "recover", "search", "sessions", "stats")
WRITING = (
    *("add", "checkpoint", "forget", "import", "observe", "projects"),
    *("purge", "sleep", "undo", "update", "wake"),
)
"""With `READING`, all that a server runs for a client. None may touch a file or choose a model."""


class _RaisingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: {message:.500}")


def run_served(
    visitor: "Visitor",
    words: Sequence[str],
    as_json: bool,
    stdin: str,
    projects: Mapping[str, str],
    agreed: str | None,
) -> dict[str, Any]:
    """What the command would have printed, and how it ended."""
    name, *rest = words
    if name not in READING + WRITING:
        raise InputError(f"this server runs no command {name!r:.80}")
    (found,) = find_commands(name)
    found.add_options(parser := _RaisingParser(name, add_help=False))
    args = parser.parse_args(rest, Namespace(json=as_json))
    if name == "import" and args.paths:
        raise InputError("a request cannot name a file; send its content to /v1/import")
    store = visitor.store if name in READING else visitor.writer()
    context, served = copy_context(), Served(store, stdin, projects, agreed)
    context.run(SERVED.set, served)
    status, refusal = 1, ""
    try:
        status = context.run(found.run, args) or 0
    except (InputError, NotFoundError) as error:  # What was printed before it still counts.
        refusal = str(error).replace(str(store.settings.home), "<home>")
    if name == "purge" and not (refusal or args.dry_run):
        visitor.service.repls.stop_user(visitor.rights.user)
    return {
        "status": status,
        "stdout": served.stdout.getvalue(),
        "stderr": served.stderr.getvalue(),
        "refusal": refusal,
        "question": served.question if refusal else "",
        "asked_about": served.asked_about,
    }
