"""The real LangGraph and LangChain, with a scripted model."""

import asyncio
import re

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from rlm_memory.harness_bridges.langgraph import LangGraphStore, MemoryMiddleware, memory_tools
from rlm_memory.harness_bridges.tools import Toolbox

FACT = "The staging database listens on port 6543."
LOOK = "RUN<<grep('listens on port [0-9]').content.tolist()>>"


class Scripted(BaseChatModel):
    """Calls the REPL when told to RUN<<code>>, and repeats the result. Summaries say nothing."""

    seen: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.seen.append(messages)
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(f"The tool said: {last.text}")
        elif asked := re.fullmatch("RUN<<(.*)>>", last.text):
            call = {"name": "memory_repl", "args": {"code": asked[1]}, "id": f"c{len(self.seen)}"}
            reply = AIMessage("", tool_calls=[call])
        elif last.text.startswith("Open "):
            call = {"name": "open_file", "args": {"path": last.text[5:]}, "id": "c"}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage("Noted.")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def thread(id):
    return {"configurable": {"thread_id": id}}


@pytest.mark.parametrize("awaited", [False, True])
def test_an_agent_remembers_across_threads_a_summary_and_a_restart(store, awaited):
    model, saver = Scripted(seen=[]), InMemorySaver()

    def say(memory, id, prompt):
        summary = SummarizationMiddleware(
            Scripted(seen=[]), trigger=("messages", 5), keep=("messages", 1)
        )
        agent = create_agent(
            model,
            system_prompt="Be brief.",
            middleware=[memory, summary],
            checkpointer=saver,
            store=LangGraphStore(store),
        )
        given = ({"messages": [("user", prompt)]}, thread(id))
        state = asyncio.run(agent.ainvoke(*given)) if awaited else agent.invoke(*given)
        assert list(state) == ["messages"]
        return [message.text for message in state["messages"]]

    with MemoryMiddleware(store) as memory:
        for prompt in (FACT, "Good morning"):
            say(memory, "one", prompt)
        assert FACT not in " ".join(say(memory, "one", "Good evening"))
    with MemoryMiddleware(store) as memory:
        say(memory, "one", "Which port does the staging database use?")
        assert model.seen[-1][0].text.startswith("Be brief.")
        assert model.seen[-1][0].text.count(FACT) == 1
        assert "6543" in say(memory, "one", LOOK)[-1]
        assert "6543" in say(memory, "two", LOOK)[-1]
    said = [turn.content for turn in store.recall(role="user", session_id="one", order="oldest")]
    assert (said[:3], len(said)) == ([FACT, "Good morning", "Good evening"], 5)
    assert not store.recall(type="tool_result")
    assert {session.status for session in store.sessions()} == {"ended"}


def test_an_agent_with_no_checkpointer_is_captured_too(store):
    with MemoryMiddleware(store) as memory:
        create_agent(Scripted(seen=[]), middleware=[memory]).invoke({"messages": [("user", FACT)]})
    assert [turn.content for turn in store.recall(order="oldest")] == [FACT, "Noted."]


def test_in_a_tool_node_each_thread_has_its_own_variables(store):
    with Toolbox(store) as toolbox:
        graph = StateGraph(MessagesState).add_node("tools", ToolNode(memory_tools(toolbox)))
        compiled = graph.add_edge(START, "tools").compile()

        def run(id, code):
            call = {"name": "memory_repl", "args": {"code": code}, "id": "c"}
            state = compiled.invoke({"messages": [AIMessage("", tool_calls=[call])]}, thread(id))
            return state["messages"][-1]

        run("one", "x = 5")
        assert run("one", "x").text == "5"
        assert run("two", "x").status == "error"


def test_an_agents_tool_calls_are_kept_with_how_they_ended(store):
    @tool
    def open_file(path: str) -> str:
        """Read a file."""
        if path != "fares.py":
            raise ToolException("no such file")
        return "x = 1"

    open_file.handle_tool_error = True
    with MemoryMiddleware(store) as memory:
        options = {"middleware": [memory], "checkpointer": InMemorySaver()}
        agent = create_agent(Scripted(seen=[]), [open_file], **options)
        for name in ("fairs.py", "fares.py"):
            agent.invoke({"messages": [("user", f"Open {name}")]}, thread("one"))
    assert [(c.path, c.ok, store.get(c.result_id).content) for c in store.actions("one")] == [
        ("fairs.py", False, "no such file"),
        ("fares.py", True, "x = 1"),
    ]
