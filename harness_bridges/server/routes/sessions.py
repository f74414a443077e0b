"""Sessions and their handoffs, and what a host captures and injects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from rlm_memory import MemoryStore, arguments
from rlm_memory.env.actions import is_action
from rlm_memory.env.lifecycle import waking
from rlm_memory.env.lifecycle.recap import Recap
from rlm_memory.errors import ConfigError, InputError, NotFoundError
from rlm_memory.harness_bridges.adapter import Conversation
from rlm_memory.harness_bridges.adapter.bridge import HOST_CAP
from rlm_memory.harness_bridges.server.hosts import VisitorBridge
from rlm_memory.harness_bridges.server.routes import Body, Texts, Visiting, Writing, body_of, reply
from rlm_memory.memory import Memory, Session, ToolCall

if TYPE_CHECKING:
    SessionBody = Body
    HandoffBody = Body
else:
    SessionBody = body_of(arguments.SessionFields)
    HandoffBody = body_of(arguments.HandoffState)

router = APIRouter(tags=["sessions"])

Name = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]


class Wake(Body):
    session_id: Name | None = None
    project: Name | None = None
    parent_id: Name | None = None


class Handoff(HandoffBody):
    session_id: Name
    working_on: Texts | None = None
    done: Texts | None = None
    project: Name | None = None


class ContextRequest(Body):
    task: str | None = Field(None, max_length=100_000)
    budget: int | None = None
    max_chars: int | None = None
    profile: str = "default"
    strategy: str | None = None
    project: Name | None = None
    exclude: list[Name] = Field([])
    exclude_sessions: list[Name] = Field([])
    relevant_only: bool = False


class HostEvent(Body):
    session_id: Name
    project: Name | None = None
    """A name, which is never looked up as a folder."""
    host: Name = "agent"

    @property
    def conversation(self) -> Conversation:
        return Conversation(self.session_id, project_name=self.project)


class Capture(HostEvent):
    messages: list[dict[str, Any]] = Field([])
    """Chat messages in OpenAI's form or Anthropic's: the whole history, or only the new ones."""
    event: Literal["turn_end", "before_compaction", "session_end"] = "turn_end"


class Inject(HostEvent):
    text: str = Field("", max_length=1_000_000)
    """What the person wrote, for the event `prompt`."""
    event: Literal["prompt", "session_start", "after_compaction", "recall_again"] = "prompt"
    resumed: bool = False
    max_chars: int = Field(HOST_CAP, ge=0, le=1_000_000)


@dataclass
class SessionList:
    sessions: list[Session]


@dataclass
class ActionList:
    actions: list[ToolCall]


@dataclass
class SessionEnded:
    session_id: str
    handoff: Memory | None


@dataclass
class ContextItem:
    id: str
    source: str
    reason: str


@dataclass
class AssembledContext:
    text: str
    items: list[ContextItem]
    tokens: int
    budget: int
    profile: str
    omitted: int


@dataclass
class Captured:
    session_id: str


@dataclass
class Injected:
    text: str
    """What to show the model. It is often empty."""


@router.get("/sessions", response_model=SessionList)
def sessions(visitor: Visiting) -> Response:
    """All sessions, oldest first. `GET /v1/memories?session_id=` lists one's turns."""
    return reply(SessionList(visitor.store.sessions()))


@router.get("/sessions/{id:path}", response_model=Session)
def session(visitor: Visiting, id: Name) -> Response:
    """One session."""
    if not (found := visitor.store.sessions(id)):
        raise NotFoundError(f"there is no session {id!r:.80}")
    return reply(found[0])


@router.patch("/sessions/{id:path}", response_model=Session)
def save_session(writes: Writing, id: Name, body: SessionBody) -> Response:
    """Set a session's fields, and make it if it is new. Null clears a field."""

    def write(store: MemoryStore) -> Session:
        store.save_session(id, **body.given())
        return store.sessions(id)[0]

    return writes.apply(write)


@router.get("/actions", response_model=ActionList)
def actions(visitor: Visiting, session_id: Name) -> Response:
    """The tool calls that a session and its subagents made."""
    return reply(ActionList(visitor.store.actions(session_id)))


@router.post("/wake", response_model=waking.Waking)
def wake(writes: Writing, body: Wake) -> Response:
    """Start a session, and learn where you left off. No process owns it: it dies by silence."""
    return writes.apply(
        lambda store: waking.wake(
            store,
            body.session_id,
            project=body.project,
            pid=None,
            caller=None,
            parent_id=body.parent_id,
        )
    )


@router.post("/checkpoint", response_model=Memory)
def checkpoint(writes: Writing, body: Handoff) -> Response:
    """Save where the session stands."""
    return writes.apply(lambda store: store.checkpoint(body.working_on, **body.given("working_on")))


@router.post("/sleep", response_model=SessionEnded)
def sleep(writes: Writing, body: Handoff) -> Response:
    """End the session with a handoff, and take observations from its turns."""
    store = writes.visitor.writer()
    return writes.apply_slow(
        lambda: SessionEnded(body.session_id, store.sleep(**body.given()).handoff), repeatable=True
    )


@router.get("/recap", response_model=Recap)
def recap(
    visitor: Visiting, session_id: Name | None = None, project: Name | None = None
) -> Response:
    """The last handoffs, open commitments, and recent decisions and lessons."""
    return reply(visitor.store.recap(session_id, project=project))


@router.post("/context", response_model=AssembledContext)
def context(visitor: Visiting, body: ContextRequest) -> Response:
    """What to know for a task, within a budget of tokens. It writes nothing."""
    return reply(visitor.store.context(**body.given()).to_dict())


@router.post("/capture", response_model=Captured)
def capture(writes: Writing, body: Capture) -> Response:
    """Save a conversation's turns and tool calls, each once, however often they are sent."""
    bridge = VisitorBridge(writes.visitor, host=body.host)
    for number, message in enumerate(body.messages):
        # The bridge would store the first two kinds as they are, as finished records.
        if "origin" in message or is_action(message) or not message.keys() & {"role", "type"}:
            raise InputError(f"messages.{number} is not a chat message, with a role and content")

    def save() -> Captured:
        if getattr(bridge, body.event)(body.conversation, body.messages) is False:
            raise ConfigError("hooks are switched off on this server, by RLM_MEMORY_NO_HOOKS")
        return Captured(body.session_id)

    return writes.apply_slow(save, repeatable=True)


@router.post("/inject", response_model=Injected)
def inject(writes: Writing, body: Inject) -> Response:
    """What to put before the model at this event. What it has been shown is not given again."""
    bridge = VisitorBridge(writes.visitor, host=body.host, max_chars=body.max_chars)
    more: dict[str, Any] = {
        "prompt": {"text": body.text},
        "session_start": {"resumed": body.resumed},
    }
    event = getattr(bridge, body.event)
    return writes.apply_slow(
        lambda: Injected(event(body.conversation, **more.get(body.event, {}))), repeatable=True
    )
