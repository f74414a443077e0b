"""What the caller passes as `context`, ready for a worker. A path is read here, on the host."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlm_memory.decoding import decode
from rlm_memory.errors import InputError
from rlm_memory.repl.wire.values import encode, tagged

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_LARGEST_IN_A_FOLDER = 50 << 20
_NEVER_ENTERED = (".git", ".hg", ".svn", ".ssh", ".aws", ".gnupg", ".kube", ".docker")
_GENERATED = ("node_modules", "__pycache__", ".venv")
_SECRET_NAMES = (
    ".env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials "
    "id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx "
    "*.tfstate *.tfstate.* *.tfvars credentials credentials.json .credentials.json secrets.json "
    "secrets.y*ml secrets.toml client_secret*.json service-account*.json"
)

_Rules = list[tuple[Path, "GitIgnoreSpec"]]


def to_tree(context: Any, most_bytes: int) -> Any:
    """`context` in the form of `values.encode`. A folder becomes a `path, text` frame."""
    if not isinstance(context, os.PathLike):
        try:
            return encode(context)
        except (TypeError, RecursionError) as error:
            raise InputError(f"context: {error}") from None
    path = Path(context).expanduser()
    try:
        return _folder(path.resolve(), most_bytes) if path.is_dir() else _file(path, most_bytes)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _file(path: Path, most_bytes: int) -> str:
    if path.stat().st_size > most_bytes:
        raise _too_large(most_bytes)
    return decode(path.read_bytes(), refuse_binary=True)


def _folder(root: Path, most_bytes: int) -> Any:
    texts, size = {}, 0
    for path in _walk(root, _inherited_rules(root)):
        try:
            text = _file(path, _LARGEST_IN_A_FOLDER)
        except (InputError, OSError):  # Binary, huge or unreadable.
            continue
        if "PRIVATE KEY-----" not in text or not _holds_a_key(text):
            texts[os.fsencode(path.relative_to(root)).decode(errors="replace")] = text
            if (size := size + len(text)) > most_bytes:
                raise _too_large(most_bytes)
    index = [[None, ["int64", list(range(len(texts)))]]]
    columns = [["str", list(texts)], ["str", list(texts.values())]]
    return tagged("frame", [index, ["path", "text"], columns])


def _holds_a_key(text: str) -> bool:
    """Unlike code that only mentions the header, a key has its body right after it."""
    bodies = (part.replace("\\n", "").lstrip()[:40] for part in text.split("PRIVATE KEY-----")[1:])
    return any(body.replace("+", "").replace("/", "").isalnum() for body in bodies)


def _walk(folder: Path, rules: _Rules) -> Iterator[Path]:
    """Links are not followed, since they may lead anywhere."""
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or _ignored(path, rules):
            continue
        if path.is_dir():
            if path.name not in _NEVER_ENTERED + _GENERATED and os.access(path, os.R_OK | os.X_OK):
                yield from _walk(path, rules)
        elif path.is_file() and not _is_secret(path.name):
            yield path


def _is_secret(name: str) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in _SECRET_NAMES.split())


def _inherited_rules(root: Path) -> _Rules:
    """Those of the repository's folders above `root`, unless they ignore `root` itself."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    above = [each for each in reversed(root.parents) if each.is_relative_to(top)]
    rules = [rule for folder in above for rule in _rules_in(folder)]
    return [] if _ignored(root, rules) else rules


def _rules_in(folder: Path) -> _Rules:
    from pathspec import GitIgnoreSpec

    if not (path := folder / ".gitignore").is_file():
        return []
    lines = []
    for line in _file(path, _LARGEST_IN_A_FOLDER).splitlines():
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


def _too_large(most_bytes: int) -> InputError:
    return InputError(
        f"over {most_bytes >> 20:,} MB of text, which is half of repl.memory_mb; pass less, or "
        "raise that setting"
    )
