"""A database's URL, whose password must never be shown.

It is taken apart by hand, since a URL that no parser accepts is the very one that errors quote.
"""

import re

from rlm_memory.errors import ConfigError

SCHEMES = ("postgresql://", "postgres://")

_IN_QUERY = r"(?i)(?<=password=)[^&]*"
_BEFORE_HOST = r"(?s)^(?:[\w+]+://)?+[^:]*:(?!//)(.*)@"


def passwords_in(url: str) -> list[str]:
    """As written and as meant, longest first."""
    from urllib.parse import unquote

    written = re.findall(_IN_QUERY, url) + re.findall(_BEFORE_HOST, re.sub(_IN_QUERY, "", url))
    return sorted({*written, *map(unquote, written)} - {""}, key=len, reverse=True)


def without_password(url: str) -> str:
    url = re.sub(_IN_QUERY, "***", url)
    found = re.match(_BEFORE_HOST, url)
    return f"{url[: found.start(1)]}***{url[found.end(1) :]}" if found else url


def place_of(url: str) -> str:
    """Which database it is, whoever connects to it."""
    return without_password(url).partition("://")[2].rpartition("@")[2]


def check_url(url: str) -> None:
    if not url.startswith(SCHEMES):
        raise ConfigError(
            "database must be a URL such as postgresql://user@host/name, or be left unset for "
            "SQLite in the home"
        )
    # The driver would take a part of such a password for the host or the port, and quote that.
    found = re.match(_BEFORE_HOST, re.sub(_IN_QUERY, "", url))
    if found and re.search("[@/]", found[1]):
        raise ConfigError("database: write @ as %40 and / as %2F in a URL's password and options")
