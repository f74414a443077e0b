"""What `install --url` adds to a host's files: the token, in a file that only its owner reads."""

import sys
from getpass import getpass
from urllib.parse import urlsplit

from rlm_memory.harness_bridges.installing import Plan
from rlm_memory.harness_bridges.remote.client import Client, ServerError
from rlm_memory.home import make_private
from rlm_memory.settings import Settings

_SECONDS = 5.0


def with_token(plan: Plan, url: str, settings: Settings, *, uninstall: bool, dry_run: bool) -> Plan:
    """The token is tried first, since a hook has no good way to say that it is wrong."""
    client = Client(url, settings, _SECONDS)
    if uninstall:
        kept = f"Other hosts may use the token in {client.token_file}, so it stays."
        return Plan(plan.files, f"{plan.note} {kept * client.token_file.exists()}".strip())
    if not client.given_token and sys.stdin.isatty():
        keep = " (Enter keeps the saved one)" * bool(client.saved_token)
        client = Client(url, settings, _SECONDS, getpass(f"Token for {client.url}{keep}: ").strip())
    try:
        user = client.call("/v1/me")["user"]
    except ServerError as error:
        raise ServerError(f"{error}. Nothing was installed") from None
    notes = [f"The memory is that of {user!r} at {client.url}."]
    address = urlsplit(client.url)
    if address.scheme == "http" and address.hostname not in ("127.0.0.1", "::1", "localhost"):
        notes.append("Over http://, the network can read the token and the memories.")
    if not dry_run:
        make_private(client.folder)
    token = {client.token_file: f"{client.token}\n".encode()}
    return Plan({**token, **plan.files}, "\n".join([*notes, plan.note]).strip())
