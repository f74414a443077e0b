"""The HTTP server, the tokens that it takes, and the web app."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rlm_memory.errors import InputError
from rlm_memory.harness_bridges.cli.commands import command
from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import open_store, settings_from

if TYPE_CHECKING:
    from rlm_memory.env.access_tokens import Grant


_WEB_MODULES = ("starlette", "uvicorn", "opentelemetry", "jinja2", "python_multipart")


def _serve_options(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8765, help="0 picks one (default: %(default)s)")
    parser.add_argument("--read-only", action="store_true", help="refuse every token's writes")


@command(_serve_options)
def serve_command(args: Namespace) -> None:
    """Serve every user's memory over HTTP: a REST API, MCP and the web app.

    It prints its address, and logs JSON to standard error. Each request needs a token, which
    decides the user: make one with `tokens new`. /openapi.json describes the API.
    """
    from rlm_memory.harness_bridges import require

    for module in ("fastapi", "mcp", *_WEB_MODULES):
        require(module, "server")
    from rlm_memory.harness_bridges.cli.commands.served import run_served
    from rlm_memory.harness_bridges.server.app import serve
    from rlm_memory.harness_bridges.web.app import server_routes

    def ready(url: str) -> None:
        emit(args, {"url": url}, url)
        sys.stdout.flush()

    settings, address = settings_from(args), (args.host, args.port)
    serve(
        settings,
        *address,
        read_only=args.read_only,
        ready=ready,
        pages=server_routes,
        run_command=run_served,
    )


def _ui_options(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=0, help="the default, 0, picks a free one")
    parser.add_argument("--no-browser", action="store_true", help="only print the link")
    parser.add_argument("--read-only", action="store_true", help="look, and change nothing")


@command(_ui_options)
def ui_command(args: Namespace) -> None:
    """See and correct your memory in a browser.

    It listens on this machine alone, until Ctrl-C. The link that it prints holds a token, which
    lasts until then: keep it to yourself.
    """
    import threading
    import webbrowser

    from rlm_memory.harness_bridges import require

    for module in _WEB_MODULES:
        require(module, "server")
    from rlm_memory.harness_bridges.web.app import serve_locally

    def ready(url: str, for_once: str) -> None:
        emit(args, {"url": url}, url)
        sys.stdout.flush()
        if not args.no_browser:  # On a thread, since a text browser returns only when it quits.
            threading.Thread(target=webbrowser.open, args=[for_once], daemon=True).start()

    serve_locally(settings_from(args), args.port, read_only=args.read_only, ready=ready)


def _tokens_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "new", "revoke"), nargs="?", default="list")
    parser.add_argument("id", metavar="ID", nargs="?", help="to revoke: its id, or the token")
    new = parser.add_argument_group("for a new token")
    new.add_argument("--label", default="", help="what it is for")
    new.add_argument("--expires", metavar="WHEN", help="a time, or a period such as 90d")
    new.add_argument("--read-only", action="store_true", help="it may not write")
    new.add_argument(
        "--service", action="store_true", help="for a backend, which names any user in a header"
    )
    for flag, what in (("--shared", "reads"), ("--writable", "reads and may write")):
        about = f"it also {what} this user's memories"
        new.add_argument(flag, metavar="USER", action="append", default=[], help=about)


@command(_tokens_options)
def tokens_command(args: Namespace) -> None:
    """List, make or revoke the tokens of `serve` and `mcp --http`.

    A new token is for the user that --user names. It is shown once, since only its hash is kept.
    The list has every user's, unless --user is given.
    """
    from rlm_memory.env import access_tokens

    if (args.action == "revoke") != bool(args.id):
        raise InputError("revoke takes one id, as `tokens list` shows it; list and new take none")
    if args.service and args.user:
        raise InputError("a service token belongs to no user: leave out --user, or --service")
    with open_store(args, **{"search.semantic": False}) as store:
        if args.action == "new":
            rights = {k: getattr(args, k) for k in ("service", "read_only", "shared", "writable")}
            token = access_tokens.issue(store, label=args.label, expires_at=args.expires, **rights)
            grant = access_tokens.grant_for(store, token)
            return emit(args, {"token": token, **(grant.to_dict() if grant else {})}, token)
        if args.action == "revoke":
            count = access_tokens.revoke(store, args.id)
            return emit(args, {"revoked": count}, f"Tokens revoked: {count}")
        grants = [each for each in access_tokens.grants(store) if args.user in (None, each.user)]
        lines = "\n".join(_line(each, each.has_expired(store.clock())) for each in grants)
    return emit(args, [each.to_dict() for each in grants], lines or "There are no tokens.")


def _line(grant: "Grant", expired: bool) -> str:
    facts = ["read-only"] * grant.read_only
    facts += [f"{'writes' if each in grant.writable else 'reads'} {each}" for each in grant.shared]
    facts.append(f"made {grant.issued_at:%Y-%m-%d}")
    if grant.expires_at:
        facts.append(f"{'expired' if expired else 'expires'} {grant.expires_at:%Y-%m-%d %H:%M} UTC")
    return f"{grant.id}  {grant.user or '(service)'}  {', '.join(facts)}  {grant.label}".rstrip()
