"""Serve the memory's tools to MCP clients, over stdio or HTTP.

Over stdio the client reaches the user that --user names. Over HTTP each request needs a bearer
token, which decides the user: make one with --new-token.
"""

import sys
from argparse import ArgumentParser, Namespace

from rlm_memory.harness_bridges.cli.output import emit
from rlm_memory.harness_bridges.cli.scope import settings_from


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--read-only", action="store_true", help="offer no way to write")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--http", action="store_true", help="serve streamable HTTP at /mcp")
    mode.add_argument("--new-token", action="store_true", help="print a new token for the user")
    mode.add_argument("--revoke-tokens", action="store_true", help="end all of the user's tokens")
    parser.add_argument("--host", default="127.0.0.1", help="with --http (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8765, help="0 picks one (default: %(default)s)")


def run(args: Namespace) -> None:
    from rlm_memory.env import access_tokens
    from rlm_memory.harness_bridges.extras import require

    settings = settings_from(args)
    if args.new_token:
        token = access_tokens.issue(settings, read_only=args.read_only)
        return emit(args, {"token": token, "user": settings.user}, token)
    if args.revoke_tokens:
        count = access_tokens.revoke(settings)
        return emit(args, {"revoked": count}, f"Tokens revoked: {count}")
    require("mcp", "mcp")
    if not args.http:
        from rlm_memory.harness_bridges.mcp import stdio

        stdio.serve(settings, read_only=args.read_only)
    from rlm_memory.harness_bridges.mcp import http

    def ready(url: str) -> None:
        emit(args, {"url": url}, url)
        sys.stdout.flush()

    return http.serve(settings, args.host, args.port, read_only=args.read_only, ready=ready)
