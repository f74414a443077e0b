"""What our own command line, hooks and stdio MCP server need under `--url`."""

import threading
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AwareDatetime, ConfigDict, Field

from rlm_memory.env import projects
from rlm_memory.env.capturing import skip_origins
from rlm_memory.errors import ConfigError, InputError
from rlm_memory.harness_bridges.server.hosts import VisitorBridge, VisitorToolbox
from rlm_memory.harness_bridges.server.routes import (
    Body,
    Visiting,
    Writing,
    reply,
    until_client_leaves,
)
from rlm_memory.harness_bridges.server.routes.sessions import Captured, HostEvent, Name
from rlm_memory.harness_bridges.server.service import Visitor
from rlm_memory.harness_bridges.tools import ToolResult

router = APIRouter(tags=["clients"])

_MOST_WORDS = 2_000  # argparse takes quadratic time over options.

Moment = Annotated[AwareDatetime, Field(strict=False)]  # In JSON a time is text.


class CommandLine(Body):
    words: list[str] = Field(min_length=1, max_length=_MOST_WORDS)
    """The command's name and its own arguments."""
    as_json: bool = False
    stdin: str = ""
    projects: dict[str, Name] = Field({})
    """The project of each argument that names a folder on the client."""
    agreed: str | None = None
    """The `asked_about` of an earlier reply, once the person has said yes to its `question`."""


@dataclass
class CommandOutput:
    status: int
    stdout: str
    stderr: str
    refusal: str
    question: str
    asked_about: str


class TurnRecord(Body):
    model_config = ConfigDict(extra="allow")  # A memory's other fields, which the store checks.

    role: Literal["user", "assistant", "agent", "tool", "system"]
    origin: Name
    content: str
    created_at: Moment
    metadata: dict[str, Any] = Field({})


class CallRecord(Body):
    """Without a `tool`, it only says how an earlier call ended."""

    model_config = ConfigDict(extra="ignore")

    role: Literal["action"]
    created_at: Moment
    origin: Name = "-"
    session_id: Name = "-"
    call_id: str = ""
    tool: str = ""
    command: str = ""
    arguments: str = ""
    paths: list[str] = Field([])
    ok: bool | None = None
    result: Name = "-"
    metadata: dict[str, Any] = Field({})


class Records(HostEvent):
    event: Literal["turn_end", "before_compaction", "session_end"]
    records: list[Annotated[TurnRecord | CallRecord, Field(discriminator="role")]] = Field([])
    rest: bool = False
    """The session counts as closed until its next prompt."""
    skipped: list[Name] = Field([])
    """Origins that capture must leave out from now on."""
    copies: list[Name] = Field([])
    """Origins that imports must leave out too."""


class ProjectRow(Body):
    name: Name
    project: Name
    remote: Name | None
    early_commit: Name | None
    inode: Name | None


class ProjectRows(Body):
    names: list[ProjectRow]


class ToolRequest(Body):
    name: str
    arguments: dict[str, Any] = Field({})
    session_id: Name | None = None
    project: Name | None = None
    read_only: bool = False


@dataclass
class ToolList:
    tools: list[dict[str, Any]]
    """Each with its `name`, `description`, `parameters` as a JSON Schema, and `writes`."""


@router.post("/commands", response_model=CommandOutput)
def command(request: Request, writes: Writing, body: CommandLine) -> Response:
    """Run one of the everyday commands of `rlm-memory`, and give what it would have printed."""
    run = request.app.state.run_command  # Passed in, since the command line starts the server.
    return writes.apply_slow(lambda: run(writes.visitor, **body.model_dump()), repeatable=False)


@router.post("/records", response_model=Captured)
def records(writes: Writing, body: Records) -> Response:
    """As `/v1/capture`, for turns that the client has read and redacted. Each is stored once."""
    bridge = VisitorBridge(writes.visitor, host=body.host)
    given = [each.model_dump(exclude_unset=True) for each in body.records]
    for record in given:
        if "user_id" in record or ("tool" in record and "origin" not in record):
            raise InputError("a record names no user, and a tool call needs an origin")

    def save() -> Captured:
        if not bridge.turn_end(body.conversation, given, rest=body.rest):
            raise ConfigError("hooks are switched off on this server, by RLM_MEMORY_NO_HOOKS")
        if body.skipped or body.copies:
            skip_origins(bridge.store, body.skipped, body.copies)
        if body.event != "turn_end":
            getattr(bridge, body.event)(body.conversation)
        return Captured(body.session_id)

    return writes.apply_slow(save, repeatable=True)


@router.get("/project-names", response_model=ProjectRows)
def project_names(visitor: Visiting) -> Response:
    """The repositories that are known, among which a client finds its own."""
    return reply({"names": projects.noted(visitor.store)})


@router.post("/project-names", response_model=ProjectRows)
def note_project_names(visitor: Visiting, body: ProjectRows) -> Response:
    """Note repositories. Those with the same `project` are clones of one another."""
    projects.note(visitor.writer(), (row.model_dump() for row in body.names))
    return project_names(visitor)


@router.get("/tools", response_model=ToolList)
def tools(visitor: Visiting, read_only: bool = False) -> Response:
    """The tools to offer a model, as `/mcp` does."""
    offered = _toolbox(visitor, read_only).tools
    return reply(ToolList([tool.schema() | {"writes": tool.writes} for tool in offered]))


@router.post("/tools", response_model=ToolResult)
async def call_tool(request: Request, visitor: Visiting, body: ToolRequest) -> Response:
    """Run a model's tool call. One that fails is a 200 with `ok` false; hanging up stops it."""

    def call(cancel: threading.Event) -> Response:
        place = {"session": body.session_id, "project": body.project}
        toolbox = _toolbox(visitor, body.read_only)
        return reply(toolbox.call(body.name, body.arguments, cancel=cancel, **place))

    return await until_client_leaves(request, call)


def _toolbox(visitor: Visitor, read_only: bool) -> VisitorToolbox:
    rights = visitor.rights._replace(read_only=visitor.rights.read_only or read_only)
    return VisitorToolbox(replace(visitor, rights=rights))
