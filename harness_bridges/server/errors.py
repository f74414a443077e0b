"""Every failure as a status and one JSON shape: `{"error": {"code": ..., "message": ...}}`."""

import json
import math
from pathlib import Path

from starlette.responses import Response

from rlm_memory import errors
from rlm_memory.errors import RLMMemoryError


class UnauthorizedError(errors.PermissionDeniedError):
    """The token is missing, unknown, revoked or expired."""


class TooLargeError(errors.InputError):
    """The request's body is past its limit."""


class LimitError(RLMMemoryError):
    """The user, or the whole server, has too much going on."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = math.ceil(retry_after)


class ReplGoneError(errors.NotFoundError):
    """The REPL whose variables the caller counts on is not in this process."""


_KINDS: dict[type, tuple[int, str]] = {
    UnauthorizedError: (401, "unauthorized"),
    errors.PermissionDeniedError: (403, "forbidden"),
    errors.NotFoundError: (404, "not_found"),
    errors.ConflictError: (409, "conflict"),
    errors.ConfigError: (409, "not_configured"),
    ReplGoneError: (410, "repl_gone"),
    TooLargeError: (413, "too_large"),
    errors.InputError: (422, "invalid"),
    LimitError: (429, "too_many"),
    errors.BudgetExceededError: (429, "over_budget"),
    errors.ModelError: (502, "model_failed"),
    errors.CancelledError: (503, "cancelled"),
    errors.StoreError: (503, "store_unavailable"),
    errors.EmbedderError: (503, "embedder_unavailable"),
    errors.SandboxError: (503, "sandbox_unavailable"),
}


def describe(error: BaseException, home: Path) -> tuple[int, str, str]:
    """The status, the code and the message. Only our own errors are written for a caller."""
    for kind in type(error).__mro__:
        if kind in _KINDS:
            return *_KINDS[kind], str(error).replace(str(home), "<home>")
    return 500, "internal", f"the server failed with {type(error).__name__}; its log says where"


def error_json(code: str, message: str) -> str:
    return json.dumps({"error": {"code": code, "message": message}})


def error_response(error: BaseException, home: Path) -> Response:
    status, code, message = describe(error, home)
    response = Response(error_json(code, message), status, media_type="application/json")
    if isinstance(error, LimitError):
        response.headers["Retry-After"] = str(error.retry_after)
    if isinstance(error, UnauthorizedError):
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
