"""Answers a client's opening requests without the SDK, which takes seconds to import.

Claude Code stops waiting for a server that slow, and starts the conversation without its tools.
These replies are tested against the SDK's own. Anything unusual is left to the SDK.
"""

import json
from collections.abc import Sequence
from typing import Any

from rlm_memory import __version__
from rlm_memory.env.importing.shapes import as_dict
from rlm_memory.harness_bridges.tools import Tool
from rlm_memory.harness_bridges.tools.catalogue import instructions

NAME = "rlm-memory"

_HANDSHAKES = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_STATELESS = "2026-07-28"
_META = "io.modelcontextprotocol/"
_INFO = {"name": NAME, "version": __version__}


def listed(tool: Tool) -> dict[str, Any]:
    # Nothing that a tool does destroys: updates keep versions, and forgetting can be undone.
    hints = {"readOnlyHint": not tool.writes, "destructiveHint": False, "openWorldHint": False}
    return {**tool.schema("inputSchema"), "annotations": hints}


class EarlyReplies:
    """`handshake` holds the requests to replay to the SDK, so that it starts in the same state."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.handshake: list[str] = []
        self._tools = {"tools": [listed(tool) for tool in tools]}
        self._about = {
            "capabilities": {"tools": {"listChanged": False}},
            "instructions": instructions(),
        }

    def reply(self, line: str) -> str | None:
        """What to send back, which may be nothing. None means that the SDK takes over."""
        try:
            message = as_dict(json.loads(line))
        except (ValueError, RecursionError):
            return None
        method, params = message.get("method"), as_dict(message.get("params"))
        if message.get("jsonrpc") != "2.0":
            return None
        if method == "notifications/initialized" and len(self.handshake) == 1:
            self.handshake.append(line)
            return ""
        if type(message.get("id")) not in (int, str):
            return None
        if (result := self._result(method, params)) is None:
            return None
        if method == "initialize":
            self.handshake.append(line)
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}) + "\n"

    def _result(self, method: object, params: dict[str, Any]) -> dict[str, Any] | None:
        if self.handshake:
            return self._tools if method == "tools/list" else None
        if method == "initialize":
            version, client = params.get("protocolVersion"), as_dict(params.get("clientInfo"))
            named = all(isinstance(client.get(field), str) for field in ("name", "version"))
            usual = (
                version in _HANDSHAKES and named and isinstance(params.get("capabilities"), dict)
            )
            return (
                {**self._about, "protocolVersion": version, "serverInfo": _INFO} if usual else None
            )
        if as_dict(params.get("_meta")).get(f"{_META}protocolVersion") != _STATELESS:
            return None
        envelope: dict[str, Any] = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
        envelope["_meta"] = {f"{_META}serverInfo": _INFO}
        if method == "server/discover":
            return {**envelope, **self._about, "supportedVersions": [_STATELESS]}
        return {**envelope, **self._tools} if method == "tools/list" else None
