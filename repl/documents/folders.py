"""Walks a folder, leaving out what is ignored or secret, and saying why."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from pathspec import GitIgnoreSpec

from rlm_memory.decoding import decode

_LARGEST_FILE = 50 << 20
_VERSION_CONTROL = (".git", ".hg", ".svn")
_GENERATED = ("node_modules", "__pycache__", ".venv")
_SECRET_FOLDERS = (".ssh", ".aws", ".gnupg", ".kube", ".docker")
_SECRET_NAMES = (
    ".env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials "
    "id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx "
    "*.tfstate *.tfstate.* *.tfvars credentials credentials.json .credentials.json secrets.json "
    "secrets.y*ml secrets.toml client_secret*.json service-account*.json "
    "cookies.sqlite key[34].db credentials.db access_tokens.db login?data*"
)

_Rules = list[tuple[Path, GitIgnoreSpec]]


def walk(root: Path, home: Path | None) -> Iterator[tuple[Path, str]]:
    """Each file and each folder that is not entered, with the reason to leave it out or ""."""
    return _walk(root, _inherited_rules(root), home and home.resolve())


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def holds_a_key(text: str) -> bool:
    """Unlike code that only mentions the header, a private key has its body right after it."""
    bodies = (part.replace("\\n", "").lstrip()[:40] for part in text.split("PRIVATE KEY-----")[1:])
    return any(body.replace("+", "").replace("/", "").isalnum() for body in bodies)


def _walk(folder: Path, rules: _Rules, home: Path | None) -> Iterator[tuple[Path, str]]:
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        reason = "a memory store's home" if path == home else _reason_to_skip(path, rules)
        if not reason and path.is_dir():
            yield from _walk(path, rules, home)
        else:
            yield path, reason


def _reason_to_skip(path: Path, rules: _Rules) -> str:
    if path.is_symlink():
        return "a link, which may lead anywhere"
    if _ignored(path, rules):
        return "ignored by git"
    if path.is_dir():
        if path.name in _VERSION_CONTROL + _GENERATED:
            return "generated"
        if path.name in _SECRET_FOLDERS:
            return "named like a secret"
        return "" if os.access(path, os.R_OK | os.X_OK) else "Permission denied"
    if not path.is_file():
        return "not an ordinary file"
    if any(fnmatchcase(path.name.lower(), pattern) for pattern in _SECRET_NAMES.split()):
        return "named like a secret"
    if path.stat().st_size > _LARGEST_FILE:
        return f"over {_LARGEST_FILE >> 20} MB; pass it by itself"
    return ""


def _inherited_rules(root: Path) -> _Rules:
    """Those of the repository's folders above `root`, unless they ignore `root` itself."""
    top = repository_of(root) or root
    above = [each for each in reversed(root.parents) if each.is_relative_to(top)]
    rules = [rule for folder in above for rule in _rules_in(folder)]
    return [] if _ignored(root, rules) else rules


def _rules_in(folder: Path) -> _Rules:
    if not (path := folder / ".gitignore").is_file():
        return []
    with path.open("rb") as file:
        text = decode(file.read(_LARGEST_FILE))
    lines = []
    for line in text.splitlines():
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:  # git skips a malformed pattern too.
            continue
        lines.append(line)
    return [(folder, GitIgnoreSpec.from_lines(lines))]


def _ignored(path: Path, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
