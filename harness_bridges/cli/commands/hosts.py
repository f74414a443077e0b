"""The commands that set hosts up, and those that hosts run."""

import gc
import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rlm_memory.errors import InputError, NotFoundError, suggest
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store, settings_from


def _hook_options(parser: ArgumentParser) -> None:
    parser.add_argument("host", choices=("claude", "codex", "openclaw"))
    parser.add_argument("--read-only", action="store_true", help="for openclaw's tools")
    parser.add_argument("--describe", action="store_true", help="print openclaw's tools and exit")


@command(_hook_options)
def hook_command(args: Namespace) -> None:
    """Handle a host's events. `install` makes the host run this; you need not.

    claude and codex read one event on standard input, and exit with 0 whatever happens.
    openclaw serves its plugin.
    """
    if args.host != "openclaw":
        _one_event(args)
    elif args.describe:
        from rlm_memory.harness_bridges.openclaw.server import describe

        print(json.dumps(describe(settings_from(args), read_only=args.read_only, url=args.url)))
    else:
        from rlm_memory.harness_bridges.openclaw.server import serve

        serve(settings_from(args), read_only=args.read_only, url=args.url)


def _one_event(args: Namespace) -> None:
    # In a process this short, collecting garbage takes a tenth of the time and frees nothing.
    gc.disable()
    try:
        from rlm_memory.harness_bridges.hooks.command import main

        host = "claude-code" if args.host == "claude" else args.host
        main(host, args.home, args.agent, args.user, args.set, args.url)
    finally:
        gc.freeze()
        gc.enable()


# Each host's function in `installers`, which is too slow to import for `--help`.
_HOSTS = {
    "claude": "plan_claude_code",
    "claude-code": "plan_claude_code",
    "claude-desktop": "plan_claude_desktop",
    "codex": "plan_codex",
    "cursor": "plan_cursor",
    "jupyter": "plan_jupyter",
    "langgraph": "plan_langgraph",
    "mcp": "plan_mcp",
    "openclaw": "plan_openclaw",
}


def _install_options(parser: ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST", help=", ".join(_HOSTS))
    parser.add_argument("--dry-run", action="store_true", help="list the changes and make none")
    parser.add_argument("--uninstall", action="store_true", help="the memories are kept")
    parser.add_argument(
        "--config", metavar="PATH", type=Path, help="the host's settings, if not in the usual place"
    )


@command(_install_options)
def install_command(args: Namespace) -> None:
    """Plug the memory into a host, or take it out again.

    Running it twice changes nothing, and the host's other settings are kept. The host will use the
    store that --home, --agent and --user choose here, or the server at --url. That needs a token,
    from RLM_MEMORY_TOKEN or typed at the prompt, which is kept in a private file.
    """
    from rlm_memory.harness_bridges import installers
    from rlm_memory.harness_bridges.installing import (
        InstallRequest,
        apply,
        command_for,
        machine_zone,
        steps,
    )

    if args.host not in _HOSTS:
        raise InputError(f"unknown host {args.host!r}. {suggest(args.host, _HOSTS)}")
    installer = getattr(installers, _HOSTS[args.host])
    settings = settings_from(args)
    overrides = [*machine_zone(settings), *args.set]
    config = args.config and args.config.expanduser().absolute()
    if args.url and args.host in ("jupyter", "langgraph") and not args.uninstall:
        raise InputError(f"{args.host} needs a local store, and cannot work through a server")
    start = command_for(settings, overrides, args.url)
    plan = installer(InstallRequest(settings, start, args.uninstall, config))
    if args.url:
        from rlm_memory.harness_bridges.remote.setup import with_token

        plan = with_token(plan, args.url, settings, uninstall=args.uninstall, dry_run=args.dry_run)
    taken = steps(plan) if args.dry_run else apply(plan)
    changes = [{"action": step.action, "path": str(step.path)} for step in taken]
    lines = [f"{'would ' * args.dry_run}{step.action} {step.path}" for step in taken]
    note = "" if args.dry_run and taken else plan.note
    emit(
        args,
        {"host": args.host, "dry_run": args.dry_run, "changes": changes, "note": plan.note},
        "\n".join([*(lines or ["Nothing to change."]), note]).strip(),
    )


def _mcp_options(parser: ArgumentParser) -> None:
    parser.add_argument("--read-only", action="store_true", help="offer no way to write")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--http", action="store_true", help="serve streamable HTTP at /mcp")
    mode.add_argument("--new-token", action="store_true", help="print a new token for the user")
    mode.add_argument("--revoke-tokens", action="store_true", help="end all of the user's tokens")
    parser.add_argument("--host", default="127.0.0.1", help="with --http (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8765, help="0 picks one (default: %(default)s)")


@command(_mcp_options)
def mcp_command(args: Namespace) -> None:
    """Serve the memory's tools to MCP clients, over stdio or HTTP.

    Over stdio the client reaches the user that --user names. Over HTTP each request needs a bearer
    token, which decides the user: make one with --new-token.
    """
    from rlm_memory.env import access_tokens
    from rlm_memory.harness_bridges import require

    settings = settings_from(args)
    if args.url and (args.http or args.new_token or args.revoke_tokens):
        raise InputError("tokens and --http belong to the server's machine, and take no --url")
    if args.new_token:
        with open_store(args, **{"search.semantic": False}) as store:
            token = access_tokens.issue(store, read_only=args.read_only)
        return emit(args, {"token": token, "user": settings.user}, token)
    if args.revoke_tokens:
        with open_store(args, **{"search.semantic": False}) as store:
            count = access_tokens.revoke(store)
        return emit(args, {"revoked": count}, f"Tokens revoked: {count}")
    require("mcp", "mcp")
    if not args.http:
        from rlm_memory.harness_bridges.mcp import stdio

        stdio.serve(settings, read_only=args.read_only, url=args.url)
    from rlm_memory.harness_bridges.server import mcp as http

    def ready(url: str) -> None:
        emit(args, {"url": url}, url)
        sys.stdout.flush()

    return http.serve(settings, args.host, args.port, read_only=args.read_only, ready=ready)


_ACTIONS = ("status", "pause", "resume", "exclude", "include")


def _capture_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=_ACTIONS, nargs="?", default="status")
    parser.add_argument("folder", metavar="DIR", nargs="?", help="by default, this project")


@command(_capture_options)
def capture_command(args: Namespace) -> None:
    """Pause what hosts capture, exclude a folder, or show how things stand.

    What is said during a pause, or under an excluded folder, is not captured later either.
    """
    from rlm_memory.clock import now
    from rlm_memory.env.projects import project_of
    from rlm_memory.harness_bridges import failures
    from rlm_memory.harness_bridges.adapter.consent import Consent

    if args.folder and args.action not in ("exclude", "include"):
        raise InputError(f"{args.action} covers every folder; for one, use exclude or include")
    settings = settings_from(args)
    consent = Consent.load(settings)
    folder = os.path.realpath(os.path.expanduser(args.folder or project_of(".") or "."))
    if args.action == "pause":
        consent.pause(now())
    elif args.action == "resume":
        consent.resume(now())
    elif args.action == "exclude":
        consent.folders = sorted({*consent.folders, folder})
    elif args.action == "include":
        if folder not in consent.folders:
            raise NotFoundError(f"`capture exclude` has not excluded {folder}")
        consent.folders.remove(folder)
    if args.action != "status":
        consent.save()
    state = "on" if consent.capturing else "paused" if settings.bridges.capture else "off"
    failure = failures.last(settings)
    lines = [f"Capture is {state}.", *(f"Excluded: {each}" for each in consent.excluded)]
    lines += [f"Last failure of a hook: {failure}"] * bool(failure)
    data: dict[str, object] = {
        "capture": state,
        "excluded": consent.excluded,
        "last_failure": failure,
    }
    if args.url:
        from rlm_memory.harness_bridges.remote.client import Client
        from rlm_memory.harness_bridges.remote.spool import Spool

        spool = Spool(Client(args.url, settings))
        data |= (counts := {"unsent": len(spool.waiting()), "refused": len(spool.refused())})
        lines += [f"Captures {why}: {n:,}, in {spool.folder}" for why, n in counts.items() if n]
    emit(args, data, "\n".join(lines))
