"""The tools, run by a server."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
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
            there = self._impatient.call("/v1/tools")
        except RLMMemoryError:
            there = {"read_only": False, "model": False}
        settings = replace(self._client.settings, model="the server's" if there["model"] else None)
        read_only = self._read_only or there["read_only"]
        return offered(settings, read_only=read_only, prefix=self._prefix)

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
            given = self._named(name).checked(arguments)
            if "content" in given:
                given["content"] = redact(given["content"])
            request: dict[str, Any] = {"name": name.removeprefix(self._prefix), "arguments": given}
            request |= {"session_id": session, "project": project, "read_only": self._read_only}
            reply = self._client.call("/v1/tools", request, cancel=cancel)
        except RLMMemoryError as error:
            return ToolResult(f"Error: {error}", ok=False)
        return ToolResult(reply["text"], reply["ok"], reply["data"])
