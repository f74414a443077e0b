"""The tools, run by a server."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from rlm_memory.env.projects import Folder, project_of
from rlm_memory.env.redaction import redact
from rlm_memory.errors import RLMMemoryError
from rlm_memory.harness_bridges.remote.client import Client
from rlm_memory.harness_bridges.tools.catalogue import offered
from rlm_memory.harness_bridges.tools.tool import Tool, ToolResult
from rlm_memory.harness_bridges.tools.toolbox import BaseToolbox

_LISTING_SECONDS = 2.0


class RemoteToolbox(BaseToolbox):
    def __init__(self, client: Client, *, read_only: bool = False, prefix: str = "") -> None:
        self._client, self._read_only, self._prefix = client, read_only, prefix
        self._impatient = Client(client.url, client.settings, _LISTING_SECONDS)

    @cached_property
    def tools(self) -> list[Tool]:
        """A host asks once, so it is given the usual ones even while the server is down."""
        try:
            listed = self._impatient.call(f"/v1/tools?read_only={self._read_only}")["tools"]
        except RLMMemoryError:
            usual = offered(self._client.settings, read_only=self._read_only)
            listed = [tool.schema() | {"writes": tool.writes} for tool in usual]
        return [
            Tool(
                self._prefix + each["name"],
                each["description"],
                each["parameters"],
                each["writes"],
                partial(self._send, each["name"]),
            )
            for each in listed
        ]

    def project(self, folder: Folder) -> str | None:
        try:
            return self._impatient.project(folder)
        except RLMMemoryError:  # The call that follows says what is wrong.
            return project_of(folder)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        session: str | None = None,
        project: str | None = None,
        progress: Callable[[str], None] = lambda line: None,
        cancel: threading.Event | None = None,
    ) -> ToolResult:
        try:
            given = (tool := self._named(name)).checked(arguments)
            if "content" in given:
                given["content"] = redact(given["content"])
            return tool.function(cancel, arguments=given, session_id=session, project=project)
        except RLMMemoryError as error:
            return ToolResult(f"Error: {error}", ok=False)

    def _send(self, name: str, cancel: threading.Event | None, **fields: Any) -> ToolResult:
        request = {"name": name, "read_only": self._read_only, **fields}
        reply = self._client.call("/v1/tools", request, cancel=cancel)
        return ToolResult(reply["text"], reply["ok"], reply["data"])
