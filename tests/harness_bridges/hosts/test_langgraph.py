"""The real LangGraph and LangChain, with a scripted model."""

import asyncio
import re
from dataclasses import dataclass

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

from rlm_memory.errors import InputError, PermissionDeniedError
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


@dataclass
class Context:
    user_id: str | None = None


def by_context(runtime):
    return runtime.context.user_id


def ask(agent, user, prompt, id="t", awaited=False):
    given = ({"messages": [("user", prompt)]}, thread(id))
    call = agent.ainvoke if awaited else agent.invoke
    state = call(*given, context=Context(user))
    return (asyncio.run(state) if awaited else state)["messages"][-1].text


@pytest.mark.parametrize("awaited", [False, True])
def test_one_graph_keeps_each_users_memories_and_variables_apart(store, awaited):
    store.for_user("team").add("The mail server listens on port 2525.")
    model = Scripted(seen=[])
    with MemoryMiddleware(store, user=by_context, shared=["team"]) as memory:
        agent = create_agent(model, middleware=[memory], context_schema=Context)
        ask(agent, "bo", FACT, "first", awaited)
        assert "6543" in ask(agent, "bo", LOOK, "t", awaited)
        ask(agent, "bo", "RUN<<mine = 41 + 1>>", "t", awaited)
        assert "42" in ask(agent, "bo", "RUN<<mine>>", "t", awaited)
        model.seen.clear()
        assert "NameError" in ask(agent, "cy", "RUN<<mine>>", "t", awaited)
        assert "2525" in ask(agent, "cy", "RUN<<memory_search('port')>>", "t", awaited)
        assert "6543" not in ask(agent, "cy", LOOK, "t", awaited)
        ask(agent, "cy", "Which port does the staging database listen on?", "new", awaited)
    assert "6543" not in str(model.seen)
    assert (store.count(), store.for_user("team").count()) == (0, 1)


def test_a_user_who_takes_a_thread_over_gets_nothing_that_was_recalled_or_said(store):
    store.for_user("bo").add(FACT, pinned=True)
    model = Scripted(seen=[])
    with MemoryMiddleware(store, user=by_context) as memory:
        agent = create_agent(model, middleware=[memory], checkpointer=InMemorySaver())
        ask(agent, "bo", "My locker code is 9182.")
        assert "6543" in model.seen[-1][0].text
        ask(agent, "cy", "Hello from Cy.")
        assert "6543" not in model.seen[-1][0].text
    assert {m.content for m in store.for_user("cy").recall()} == {"Hello from Cy.", "Noted."}


def graph_of(part, store, **options):
    """A graph that uses only the middleware, the tools or the store, and stores a memory."""
    if part == "middleware":
        return create_agent(Scripted(seen=[]), middleware=[MemoryMiddleware(store, **options)])
    call = {"name": "memory_store", "args": {"content": FACT}, "id": "c"}

    def put(state, runtime):
        runtime.store.put(("notes",), "port", {"text": FACT})

    graph = StateGraph(MessagesState).add_node(
        "call", lambda _: {"messages": [AIMessage("", tool_calls=[call])]}
    )
    graph.add_node("use", ToolNode(memory_tools(store, **options)) if part == "tools" else put)
    graph.add_edge(START, "call").add_edge("call", "use")
    return graph.compile(store=LangGraphStore(store, **options))


@pytest.mark.parametrize("part", ["middleware", "tools", "store"])
def test_a_run_with_no_user_is_an_error_and_stores_nothing(store, part):
    graph = graph_of(part, store, user=by_context)
    for context in (None, Context(None), Context("")):
        with pytest.raises(InputError, match="no user"):
            graph.invoke({"messages": [("user", FACT)]}, context=context)
    ask(graph, "bo", FACT)
    ask(graph, "cy", FACT, awaited=True)
    assert [bool(store.for_user(name).count()) for name in ("ada", "bo", "cy")] == [0, 1, 1]


@pytest.mark.parametrize("part", ["middleware", "tools", "store"])
def test_without_a_user_function_a_second_user_is_refused_with_the_remedy(store, part):
    graph, given = graph_of(part, store), {"messages": [("user", FACT)]}
    ask(graph, "bo", FACT)
    graph.invoke(given, {"configurable": {"user_id": "bo"}})
    graph.invoke(given)
    for second in ({"context": {"user_id": "cy"}}, {"config": {"configurable": {"user_id": 7}}}):
        with pytest.raises(PermissionDeniedError, match="user=lambda runtime"):
            graph.invoke(given, **second)
    assert store.count()
