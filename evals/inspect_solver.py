"""The RLM as a solver for Inspect AI, which the `inspect` extra installs."""

import asyncio
from typing import Any

from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageUser,
    Model,
    ModelOutput,
    get_model,
)
from inspect_ai.solver import Generate, Solver, TaskState, solver

from rlm_memory import RLM, Budget
from rlm_memory.models import Message

_ROLES: dict[str, Any] = {
    "system": ChatMessageSystem,
    "user": ChatMessageUser,
    "assistant": ChatMessageAssistant,
}


@solver
def rlm(
    context: str = "context", sub_model: str | None = None, budget: Budget | None = None
) -> Solver:
    """Answers a sample's input about `metadata[context]`, which stays out of the prompt.

    Every call goes through Inspect's models, so its log and its limits see them all.
    """

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        if context not in state.metadata:
            raise KeyError(f"sample {state.sample_id} has no metadata[{context!r}] to ask about")
        main = get_model()
        models = (_InspectModel(main), _InspectModel(get_model(sub_model) if sub_model else main))
        # Inspect has its own cache, and its own retries, which ours would only multiply.
        engine = RLM(*models, budget, settings={"calls.cache": False, "calls.retries": 0})
        try:
            answer = await engine.aask(state.user_prompt.text, context=state.metadata[context])
        finally:
            # A sample's limit, among others, has to reach Inspect as itself.
            for failure in (each.failure for each in models if each.failure):
                raise failure
        state.output = ModelOutput.from_content(main.name, str(answer))
        state.messages.append(state.output.message)
        state.metadata["rlm"] = answer.to_dict()
        return state

    return solve


class _InspectModel:
    """One of Inspect's models as a function that the engine's threads can call."""

    def __init__(self, model: Model) -> None:
        self.__name__ = model.name
        self.failure: Exception | None = None
        self._model = model
        self._loop = asyncio.get_running_loop()

    def __call__(self, messages: list[Message]) -> str:
        if self.failure:
            raise self.failure
        chat = [_ROLES[each["role"]](content=each["content"]) for each in messages]
        try:
            reply = asyncio.run_coroutine_threadsafe(
                self._model.generate(chat), self._loop
            ).result()
        except Exception as error:
            self.failure = error
            raise
        return str(reply.completion)
