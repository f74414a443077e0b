"""Takes obvious credentials out of text before it is stored.

It goes by shape, so it misses a password given in plain prose. Every pattern is linear in the
length of the text, and redacting twice changes nothing more.
"""

import re
from functools import cache

_MARK = "[redacted]"

_TOKENS = (
    r"sk-(?=[\w.-]{0,200}\d)[\w.-]{15,}[\w-]",  # OpenAI, Anthropic and those who copied them
    r"sk-(?:ant|proj)-[\w.-]{15,}[\w-]|sk-[A-Za-z]{32,}",
    r"[sr]k_(?:live|test)_\w{16,}|whsec_\w{24,}",  # Stripe
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{30,}|(?:ya29|AQ)\.[\w.-]{19,}[\w-]|GOCSPX-[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",
    r"(?:hf|npm|gsk|r8|dop_v1)_[A-Za-z0-9]{30,}|(?:pypi|xai)-[\w-]{50,}",
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",  # JSON Web Tokens
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
    r"[MNO][\w-]{23,27}\.[\w-]{6}\.[\w-]{27,}",  # Discord
    r"(?:hv[sb]|dp\.(?:st|pt|sa|ct))\.[\w.-]{23,}[\w-]|sk\.eyJ[\w.-]{20,}[\w-]",  # Vault, Doppler
    r"[0-9a-f]{32}\.[A-Za-z0-9]{16}\b",  # Zhipu
)
_PASSWORD_CLUES = (
    *("pass", "pwd", "kennwort", "contraseña", "senha", "wachtwoord", "lösenord", "hasło"),
    *("пароль", "密码", "密碼", "口令", "パスワード", "비밀번호"),
)
_KEY_CLUES = ("secret", "key", "token", "密钥", "密鑰", "秘钥", "令牌")
_KEY_KINDS = "api|access|secret|private|account|auth|encryption|signing|master|licen[cs]e|app"
_NAME = (
    rf"(?:pass(?:word|wd|phrase|code|wort|ord)|mot de passe|[_-]pass|[_-]pwd|(?:{_KEY_KINDS})"
    rf"[_ .-]?key|secret_key_base|(?-i:_KEY)|secret|token|"
    rf"{'|'.join(_PASSWORD_CLUES[2:] + _KEY_CLUES[3:])})"
)
# Quotes, Markdown's emphasis and the bar of a table may stand around the sign.
_SIGN = (
    r"(?:\\?[\"'`]|\*\*?|__)?"
    r"(?P<sign>[ \t]{0,20}[:=：]>?(?:\*\*?(?= )|\*\*(?!\*)|__(?= ))?[ \t]{0,20}"
    r"|(?: (?:for|of|to)(?: [\w.@-]{1,40}){1,3}?)? (?i:is):? "
    r"|[ \t]{1,20}\|[ \t]{1,20}| ?[是为は는][:： ]?|>(?=[^<\s]{4,200}</))"
)
# Unquoted, it ends at a space, a quote, one of `,;&`, a closing tag, or a script without spaces.
_VALUE = (
    r"(?:\\?(?P<quote>[\"'`]|\*\*(?!\*))(?P<quoted>[^\n]{4,500}?)\\?(?P=quote)"
    r"|(?P<secret>(?:[!#-%(-+\--:=-_a-~¡-ӿ]|<(?!/)){4,}+))"
)
_SAME_COMMAND = r"\b(?:[^\n|;]|(?<=\\)\n){0,400}?\s"
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:\s|\\[nr])*+(?:[A-Za-z0-9+/=]{16,}+|[\w-]{4,20}: [^\n\\]{1,80}))++"
    r"(?:[\s\\A-Za-z0-9+/=]{0,40}-----END [A-Z ]{0,40}-----)?"
)
# Each has a cheap clue, since compiling and running them all would cost a hook milliseconds.
_RULES = (
    (("private key",), rf"(?P<secret>{_PRIVATE_KEY})"),
    (("",), rf"(?a)(?:(?<![A-Za-z0-9-])|(?<=\\[nt]))(?P<secret>{'|'.join(_TOKENS)})"),
    (("://",), r"://[^\s/:@]{0,200}:(?P<secret>[^\s/]{1,200})@"),
    (("hooks.slack",), r"hooks\.slack\.com/services/(?P<secret>[\w/]{20,})"),
    (
        ("authorization",),
        r"(?i)authorization[\"']?: ?[\"']?(?:basic|bearer|token) (?P<secret>[\w.~+/=-]{8,})",
    ),
    (("bearer",), r"(?i)\bbearer (?P<secret>(?=[\w.~+/-]{0,200}\d)[\w.~+/=-]{16,})"),
    (
        ("cookie",),
        r"(?i)(?:\bcookie[\"'*]{0,2}:\*{0,2}|--cookie) ?[\"']?[\w.-]{1,100}="
        r"(?P<secret>[^\s;\"']+(?:; ?[\w.-]{1,100}=[^\s;\"']*)*)",
    ),
    (
        ("curl",),
        rf"\bcurl{_SAME_COMMAND}(?:-[A-Za-z]{{0,5}}u ?|--(?:proxy-)?user[ =])[\"']?"
        r"[^\s:\"']{0,200}:(?P<secret>[^\s\"'`]+)",
    ),
    (("curl",), rf"\bcurl{_SAME_COMMAND}-b [\"']?[\w.-]{{1,100}}=(?P<secret>[^\s\"']+)"),
    (("http -a", "https -a"), r"\bhttps? -a [^\s:]{1,200}:(?P<secret>[^\s\"'`]+)"),
    (("mysql", "mariadb"), rf"\b(?:mysql|mariadb)\w{{0,10}}{_SAME_COMMAND}-p{_VALUE}"),
    (
        ("sshpass", " login ", "mongo", "redis-cli"),
        rf"\b(?:(?:sshpass|(?:docker|podman|az|oc) login|mongo\w{{0,10}}){_SAME_COMMAND}-p"
        rf"|redis-cli{_SAME_COMMAND}-a) {_VALUE}",
    ),
    (("identified by", "password '"), rf"\b(?i:identified by|password) (?='){_VALUE}"),
    (("machine ",), rf"\bmachine \S{{1,200}}\s+login \S{{1,200}}\s+password {_VALUE}"),
    (
        ("--pass", "-password ", "-token ", "-key ", "--apikey ", "-secret "),
        rf"--(?<!\S--)[a-z-]{{0,30}}?(?P<name>{_NAME}|pass)(?P<sign> ) {{0,20}}(?!-){_VALUE}",
    ),
    ((*_PASSWORD_CLUES, *_KEY_CLUES), rf"(?P<name>(?i:{_NAME})){_SIGN}{_VALUE}"),
)
_PLACEHOLDER = re.compile(r"\[redacted\]|[$<{%]|\*+$|x+$|your[_ -]|\.\.\.", re.IGNORECASE)
_CALL = r"[A-Za-z_][\w.]*[(\[]"
_IDENTIFIER = r"(?:[a-z_]++(?:[A-Z][a-z]{2,}+)*|[A-Z_]+|(?:[A-Z][a-z]{2,})+)"
_ATTRIBUTE = rf"{_IDENTIFIER}(?:\.{_IDENTIFIER})+[).]*$"
_SETTINGS = ("os.", "process.", "settings.", "config.", "self.", "env.", "secrets.")
# What follows "password" in code, forms and help texts, and is none.
_NOT_PASSWORDS = (
    r"(?i)str(ing)?|text|bytes|bool(ean)?|none|null|true|false|required|optional|missing|empty"
    r"|unknown|invalid|incorrect|wrong|unchanged|hidden|password|secretstr|flag|option|argument"
    r"|with|from|when|will|that|instead|prompts?|takes|notes?"
)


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
    name, sign, quoted = match["name"], match["sign"], match["quoted"]
    value, after = (
        quoted or match["secret"].rstrip(".!?):"),
        match.string[match.end() : match.end() + 1],
    )
    is_password = any(clue in name.lower() for clue in _PASSWORD_CLUES)
    in_environment = name.isupper() and sign == "="
    if not quoted and _is_code(match["secret"], in_environment):
        return False
    if in_environment and (name != "_KEY" or value.isalpha()):
        return is_password or len(value) >= (16 if name == "_KEY" else 8)
    if is_password and sign == "=" and not quoted:
        # An argument that is passed on, as in `connect(password=given, ...)`.
        return after != "," and match["secret"][-1] != ")"
    if is_password and not quoted and re.fullmatch(r"[A-Za-z][a-z_-]*", value or "a"):
        # A plain word is a password after a label or a flag, but not in a sentence.
        ends_line = sign.strip() in (":", "：") and after in ("", "\r", "\n")
        labelled = sign in (" ", ">") or "*" in sign or ends_line
        return labelled and not re.fullmatch(_NOT_PASSWORDS, value)
    if is_password:
        return bool(quoted) or not re.fullmatch(_NOT_PASSWORDS, value)
    mixed = len(re.findall(r"[a-z][A-Z]", value[:100])) > 3
    unwordlike = len(value) >= 24 or mixed or any(map(str.isdigit, value))
    return len(value) >= 8 and unwordlike and " " not in value


def _is_code(value: str, in_environment: bool) -> bool:
    """A call or an attribute, as against a key with dots in it."""
    if re.match(_CALL, value):
        return True
    return bool(re.match(_ATTRIBUTE, value[:200])) and (
        not in_environment or value.startswith(_SETTINGS)
    )
