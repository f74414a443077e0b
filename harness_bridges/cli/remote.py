"""The commands under `--url`.

Most are sent as they were typed, and the server runs the same function that would run here. Those
that read or write files do that part here, and those that run code have routes of their own.
"""

import os
import re
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import read_text, text_or_stdin
from rlm_memory.harness_bridges.cli.commands.served import READING, WRITING
from rlm_memory.harness_bridges.cli.output import confirmed, emit, printable, remark
from rlm_memory.harness_bridges.cli.scope import settings_from, shared_options
from rlm_memory.harness_bridges.remote.client import Client, ServerError
from rlm_memory.progress import progress

if TYPE_CHECKING:
    from rlm_memory import MemoryStore
    from rlm_memory.env.importing.summary import ImportSummary

# They set up or serve a host on this machine, and look at the URL themselves.
_HOSTS = ("capture", "hook", "install", "mcp")


def run(args: Namespace, words: Sequence[str]) -> int | None:
    own = {"ask": _ask, "export": _export, "repls": _repls, "run": _run}
    if args.command in _HOSTS:
        status: int | None = args.run(args)
        return status
    if args.command not in (*own, *READING, *WRITING):
        raise InputError(
            f"`{args.command}` cannot work through a server. Run it on the server's machine, "
            "or add --url '' to run it on this machine's own store"
        )
    client = Client(args.url, settings_from(args))
    if args.command == "import" and args.paths:
        return _import(client, args)
    if args.set:
        raise InputError("--set cannot change the settings of a server")
    if args.command in own:
        return own[args.command](client, args)
    return _forward(client, args, words)


def _forward(client: Client, args: Namespace, words: Sequence[str]) -> int:
    shared = shared_options()
    shared.allow_abbrev = False
    given = getattr(args, "project", None) or getattr(args, "names", [])
    piped = any(getattr(args, name, None) == "-" for name in ("text", "task", "lines"))
    request = {
        "words": shared.parse_known_args(words)[1],
        "as_json": args.json,
        "stdin": read_text("-") if piped else "",
        "projects": {
            each: _project(client, each) for each in ([given] if isinstance(given, str) else given)
        },
    }
    reply = client.call("/v1/commands", request)
    print(printable(reply["stderr"]), end="", file=sys.stderr)
    if reply["question"] and confirmed(reply["question"]):
        reply = client.call("/v1/commands", request | {"agreed": reply["asked_about"]})
        print(printable(reply["stderr"]), end="", file=sys.stderr)
    print(printable(reply["stdout"]) if sys.stdout.isatty() else reply["stdout"], end="")
    if reply["refusal"]:
        raise InputError(reply["refusal"])
    return int(reply["status"])


def _project(client: Client, given: str) -> str:
    from rlm_memory.env.projects import folder_in

    return client.project(folder_in(given)) or given


def _refuse(args: Namespace, *options: str) -> None:
    for name in options:
        if getattr(args, name) not in (None, []):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"`{args.command} {flag}` cannot work through a server")


def _run(client: Client, args: Namespace) -> int:
    _refuse(args, "load", "context", "model")
    typed = args.file is None and args.code != "-"
    code = args.code if typed else read_text("-" if args.file is None else args.file)
    options = {name: getattr(args, name) for name in ("repl", "timeout", "read_only")}
    result = client.call("/v1/run", {"code": code, **options})
    _emit_reply(args, result)
    return {"ok": 0, "interrupted": 130}.get(result["status"], 1)


def _emit_reply(args: Namespace, reply: dict[str, Any]) -> None:
    data = {
        name: value for name, value in reply.items() if name not in ("text", "repl_id", "fresh")
    }
    emit(args, data, reply["text"])


def _ask(client: Client, args: Namespace) -> int:
    from rlm_memory.harness_bridges.cli.commands.models import read_schema

    limits = (name for name in vars(args) if name.startswith("max_"))
    _refuse(args, "context", "model", "sub_model", "api_base", *limits)
    repl = f"ask-{os.urandom(6).hex()}" if args.then else None
    request = {"repl": repl, "schema": read_schema(args.schema), "read_only": args.read_only}
    try:
        for question in [text_or_stdin(args.question), *args.then]:
            with progress("Asking") if not args.quiet else nullcontext():
                answer = client.last_event("/v1/ask", request | {"question": question})
            request["repl_id"] = answer["repl_id"]
            _emit_reply(args, answer)
            if not args.quiet and not args.json:
                remark(f"{_spend(answer['usage'])}, {answer['seconds']:.1f} s")
            if answer["value"] is None and not answer["ok"]:
                return 1
    finally:
        if repl:
            with suppress(ServerError):
                client.call(f"/v1/repls/{repl}", method="DELETE")
    return 0


def _spend(usage: dict[str, Any]) -> str:
    from rlm_memory.budget import Usage

    counts = {name: usage[name] for name in vars(Usage()) if not name.startswith("by_")}
    return f"{Usage(**counts)}{' (estimated)' * usage['estimated']}"


def _repls(client: Client, args: Namespace) -> int:
    from rlm_memory.harness_bridges.cli.commands.repls import report_stopped

    if args.action not in ("list", "stop"):
        raise InputError(f"`repls {args.action}` cannot work through a server")
    live = client.call("/v1/repls")["repls"]
    if args.action == "list":
        live = [each for each in live if args.name in (None, each["name"])]
        lines = (f"{each['name']}  {'busy' if each['busy'] else 'idle'}" for each in live)
        emit(args, live, "\n".join(lines) or "no REPL is running")
        return 0
    if args.all == bool(args.name):
        raise InputError("write: repls stop NAME, or repls stop --all")
    names = sorted({each["name"] for each in live}) if args.all else [args.name]
    for name in names:
        client.call(f"/v1/repls/{quote(name, safe='')}", method="DELETE")
    report_stopped(args, names)
    return 0


@contextmanager
def _throwaway_store(client: Client) -> Iterator["MemoryStore"]:
    """Files are read and written here, in any format, and travel as a JSON Lines export."""
    from rlm_memory import MemoryStore

    search = replace(client.settings.search, semantic=False)
    own = replace(client.settings, user=client.call("/v1/me")["user"], database=None, search=search)
    with TemporaryDirectory(prefix="rlm-memory-") as folder:
        settings = replace(own, home=Path(folder))
        with MemoryStore(settings=settings) as store:
            yield store


def _import(client: Client, args: Namespace) -> int:
    from rlm_memory.env.importing.run import import_paths
    from rlm_memory.harness_bridges.cli.commands import transfer

    transfer.check_import(args)
    args.project = args.project and _project(client, args.project)
    with _throwaway_store(client) as store:
        # Not the store's own method, which also derives rules. The server does that, and only once.
        for_real = Namespace(**vars(args) | {"dry_run": False})
        read = transfer.read_in(store, for_real, partial(import_paths, store))
        lines = store.settings.home / "import.jsonl"
        store.export(lines, forgotten=True)
        summary = replace(read, id=None, dry_run=args.dry_run)
        if size := lines.stat().st_size:
            headers = {"Content-Type": "application/x-ndjson", "Content-Length": str(size)}
            names = ", ".join(Path(each).absolute().name for each in args.paths)
            name = quote(re.sub(r"[^\w ,.-]", "_", names)[:150] + " (sent)")
            with lines.open("rb") as body, progress("Sending"):
                path = f"/v1/import?name={name}&format=jsonl&dry_run={args.dry_run}"
                summary = _combined(summary, client.call(path, body, headers=headers))
    transfer.show_import(args, summary)
    return 0


def _combined(read: "ImportSummary", stored: dict[str, Any]) -> "ImportSummary":
    """What was found in the files is known here, and what of it was new, on the server."""
    own = {name: stored[name] for name in ("id", "resumed", "added", "actions")}
    more = {name: stored[name] + getattr(read, name) for name in ("updated", "merged", "known")}
    if not (stored["added"] or stored["updated"]):  # Then the files' own versions are known too.
        more |= {"updated": 0, "known": more["known"] + read.updated}
    return replace(read, **own, **more)


def _export(client: Client, args: Namespace) -> int:
    from rlm_memory.env.importing.run import import_paths
    from rlm_memory.harness_bridges.cli.commands import transfer

    route = f"/v1/export?forgotten={args.forgotten}"
    if transfer.export_path(args) == "-" and args.format in (None, "jsonl"):
        with client.opened(route) as response:
            shutil.copyfileobj(response, sys.stdout.buffer)
        return 0
    with _throwaway_store(client) as store, TemporaryDirectory(prefix="rlm-memory-") as folder:
        with client.opened(route) as response, open(lines := f"{folder}/all.jsonl", "wb") as file:
            shutil.copyfileobj(response, file)
        if os.path.getsize(lines):
            import_paths(store, lines)
        transfer.write_out(store, args)
    return 0
