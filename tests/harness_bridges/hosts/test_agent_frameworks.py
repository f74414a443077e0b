"""The OpenAI Agents SDK and Pydantic AI, each through its own OpenAI client to a scripted model."""

import asyncio

import pytest

from rlm_memory.errors import InputError

pytestmark = pytest.mark.slow

FACT = "The staging database listens on port 6543."


def shell(command: str) -> str:
    """Run a command."""
    if command == "false":
        raise RuntimeError("it exited with 1")
    return "3 passed"


def client(model):
    import openai

    return openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="dummy-key-for-tests")


class AgentsSdk:
    def __init__(self, store, model):
        from rlm_memory.harness_bridges.openai_agents import MemoryRunner

        self.sdk = sdk = pytest.importorskip("agents")
        sdk.set_tracing_disabled(True)
        self.memory, self.sessions = MemoryRunner(store), {}
        chat = sdk.OpenAIChatCompletionsModel("scripted", client(model))
        tools = [sdk.function_tool(shell, name_override="exec")]
        self.agent = sdk.Agent("helper", instructions="Be brief.", model=chat, tools=tools)

    async def say(self, user, session, text, stream=False):
        history = self.sessions.setdefault((user, session), self.sdk.SQLiteSession(session))
        options = {"user": user, "session": history}
        if not stream:
            return (await self.memory.run(self.agent, text, **options)).final_output
        async with self.memory.run_streamed(self.agent, text, **options) as result:
            async for _ in result.stream_events():
                pass
        return result.final_output


class PydanticAi:
    def __init__(self, store, model):
        sdk = pytest.importorskip("pydantic_ai")
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from rlm_memory.harness_bridges.pydantic_ai import MemoryCapability

        def exec(command: str) -> str:
            try:
                return shell(command)
            except RuntimeError as error:
                raise sdk.ModelRetry(str(error)) from None

        sdk.Agent.instrument_all(False)
        self.memory, self.sessions = MemoryCapability(store), {}
        chat = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client(model)))
        self.agent = sdk.Agent(
            chat, instructions="Be brief.", tools=[exec], capabilities=[self.memory]
        )

    async def say(self, user, session, text, stream=False):
        history = self.sessions.get((user, session))
        options = {"user_id": user, "conversation_id": session, "message_history": history}
        if stream:
            async with self.agent.run_stream(text, **options) as result:
                output = await result.get_output()
        else:
            output = (result := await self.agent.run(text, **options)).output
        self.sessions[user, session] = result.all_messages()
        return output


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(params=[AgentsSdk, PydanticAi])
def host(request, store, model):
    made = request.param(store, model)
    with made.memory:
        yield made


def said(store):
    return [(each.role, each.content) for each in store.recall(order="oldest")]


@pytest.mark.parametrize("stream", [False, True])
def test_each_turn_is_stored_once_and_recalled_for_its_user_alone(host, run, store, model, stream):
    for text in (FACT, "yes", "yes"):
        run(host.say("bo", "monday", text, stream))
    turns = [
        turn for text in (FACT, "yes", "yes") for turn in [("user", text), ("assistant", "Noted.")]
    ]
    assert said(store.for_user("bo")) == turns
    assert store.count() == 0
    for _ in range(2):  # Instructions do not last from one run to the next.
        run(host.say("bo", "tuesday", "Which port does the staging database use?", stream))
        assert model.last_sent().count("6543") == 1
        assert "Be brief." in model.last_sent()
    run(host.say("cy", "tuesday", "Which port does the staging database use?", stream))
    assert "6543" not in model.last_sent()
    assert {each.status for each in store.for_user("bo").sessions()} == {"ended"}


def test_tool_calls_become_actions_and_our_own_are_left_out(host, run, store):
    for text in ("SHELL<<pytest -q>>", "SHELL<<false>>", "RUN<<1 + 1>>", "thanks"):
        run(host.say("bo", "monday", text))
    bo = store.for_user("bo")
    assert [(a.command, a.ok) for a in bo.actions()] == [("pytest -q", True), ("false", False)]
    result = bo.get(bo.actions()[0].result_id)
    assert (result.content, result.trusted) == ("3 passed", False)


def test_users_who_run_at_once_in_sessions_of_one_name_share_nothing(host, run, store):
    for user in ("bo", "cy"):
        store.for_user(user).add(f"secret of {user}", type="lesson")

    async def both(text):
        return await asyncio.gather(*(host.say(user, "chat", text) for user in ("bo", "cy")))

    run(both("RUN<<mine = list(memories[memories.type == 'lesson'].content)>>"))
    assert run(both("RUN<<mine>>")) == [f"The tool said: ['secret of {u}']" for u in ("bo", "cy")]
    assert "NameError" in run(host.say("di", "chat", "RUN<<mine>>"))


def test_a_run_with_no_user_fails_before_the_model_is_called(host, run, store, model):
    with pytest.raises(InputError, match="user"):
        run(host.say(None, "monday", FACT))
    assert (model.requests, store.count()) == ([], 0)


def test_the_agents_sdk_keeps_the_callers_filter_and_stores_a_passed_history_once(
    store, model, run
):
    host = AgentsSdk(store, model)

    def shout(call):
        return host.sdk.run.ModelInputData(call.model_data.input, "SHOUT.")

    options = {"user": "bo", "run_config": host.sdk.RunConfig(call_model_input_filter=shout)}
    with host.memory as memory:
        first = run(memory.run(host.agent, FACT, **options))
        history = [*first.to_input_list(), {"role": "user", "content": "Thanks"}]
        run(memory.run(host.agent, history, **options))
    assert "SHOUT." in model.last_sent()
    assert [text for role, text in said(store.for_user("bo")) if role == "user"] == [FACT, "Thanks"]
