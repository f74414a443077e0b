"""Takes obvious credentials out of text before it is stored.

It goes by shape, so it misses a password given in plain prose. Every pattern is linear in the
length of the text, and redacting twice changes nothing more.
"""

import re
from functools import cache

_MARK = "[redacted]"

_TOKENS = (
    r"sk-(?=[\w-]{0,200}\d)[\w-]{16,}",  # OpenAI, Anthropic and those who copied them
    r"sk-(?:ant|proj)-[\w-]{16,}|sk-[A-Za-z]{32,}",
    r"[sr]k_(?:live|test)_\w{16,}|whsec_\w{24,}",  # Stripe
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",
    r"(?:hf|npm|gsk|r8|dop_v1)_[A-Za-z0-9]{30,}|(?:pypi|xai)-[\w-]{50,}",
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
)
_NAME = (
    r"(?:pass(?:word|wd|phrase)|[_-]pass|[_-]pwd|secret|(?:api|access|secret|private|account|auth)"
    r"[_ -]?key|token|secret_key_base)"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:\s|\\[nr])*+(?:[A-Za-z0-9+/=]{16,}+|[\w-]{4,20}: [^\n\\]{1,80}))++"
    r"(?:[\s\\A-Za-z0-9+/=]{0,40}-----END [A-Z ]{0,40}-----)?"
)
# Each has a cheap clue, since compiling and running them all would cost a hook milliseconds.
_RULES = (
    (("private key",), rf"(?P<secret>{_PRIVATE_KEY})"),
    (("",), rf"(?<![\w-])(?P<secret>{'|'.join(_TOKENS)})"),
    (("://",), r"://[^\s/:@]{0,200}:(?P<secret>[^\s/]{1,200})@"),
    (("hooks.slack",), r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    (
        ("authorization",),
        r"(?i)authorization[\"']?: ?[\"']?(?:basic|bearer|token) (?P<secret>[\w.~+/=-]{8,})",
    ),
    (("bearer",), r"(?i)\bbearer (?P<secret>(?=[\w.~+/-]{0,200}\d)[\w.~+/=-]{16,})"),
    (
        ("pass", "pwd", "secret", "key", "token"),
        rf"(?i)(?P<name>{_NAME})\\?[\"'`]?(?P<sign>[ \t]{{0,20}}[:=]>?[ \t]{{0,20}}| is:? )"
        r"(?:\\?(?P<quote>[\"'`])(?P<quoted>[^\n]{4,500}?)\\?(?P=quote)"
        r"|(?P<secret>[^\s\"'`,;&]{4,}))",
    ),
)
_PLACEHOLDER = re.compile(r"\[redacted\]|[$<{%]|\*+$|x+$|your[_ -]|\.\.\.", re.IGNORECASE)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(\.[A-Za-z_]+)+[).]*$")


def redact(text: str) -> str:
    """`text` with each key, token, password and private key replaced by `[redacted]`."""
    lowered = text.lower()
    for clues, pattern in _RULES:
        if any(clue in lowered for clue in clues):
            text = _compiled(pattern).sub(_hidden, text)
    return text


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def _hidden(match: re.Match[str]) -> str:
    found = match.groupdict()
    group = "quoted" if found.get("quoted") else "secret"
    if _PLACEHOLDER.match(match[group]) or ("name" in found and not _is_assigned_secret(match)):
        return match[0]
    before, after = match.start(group) - match.start(), match.end(group) - match.start()
    return match[0][:before] + _MARK + match[0][after:]


def _is_assigned_secret(match: re.Match[str]) -> bool:
    """Tells `password=hunter2` from `token = next(stream)` and "the password is wrong"."""
    name, value = match["name"], match["quoted"] or match["secret"].rstrip(".!?)")
    is_password = "pass" in name.lower() or "pwd" in name.lower()
    if not match["quoted"] and _CODE.match(match["secret"]):
        return False
    if name.isupper() and match["sign"] == "=":
        return is_password or len(value) >= 8
    if is_password and match["sign"] == "=" and not match["quoted"]:
        # An argument that is passed on, as in `connect(password=given, ...)`.
        return match.string[match.end() : match.end() + 1] != "," and match["secret"][-1] != ")"
    if is_password:
        return bool(match["quoted"]) or not re.fullmatch(r"[A-Za-z][a-z_-]*", value or "a")
    unwordlike = len(value) >= 24 or any(map(str.isdigit, value))
    return len(value) >= 8 and unwordlike and " " not in value
