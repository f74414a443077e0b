"""Needs the `inspect` extra. Inspect runs for real, and its mock provider plays the script."""

import pytest

from rlm_memory.evals.plumbing.checks import topic_texts
from rlm_memory.evals.plumbing.model import ScriptedModel
from rlm_memory.evals.tasks.counting import aggregation_cases

pytestmark = pytest.mark.opt_in


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    from rlm_memory.evals.inspect_solver import rlm

    script = ScriptedModel()

    def reply(messages, *_):
        text = script([{"role": each.role, "content": each.text} for each in messages])
        output = ModelOutput.from_content("mockllm", text)
        output.usage = ModelUsage(input_tokens=90, output_tokens=10, total_tokens=100)
        return output

    def run(**options):
        samples = [
            Sample(item.prompt, target=str(item.gold), metadata={"context": case.context.text})
            for case in aggregation_cases(topic_texts(), [8192], 2, 0)
            for item in case.items
        ]
        task = inspect_ai.Task(samples, solver=rlm(), scorer=match())
        model = get_model("mockllm/model", custom_outputs=reply)
        [log] = inspect_ai.eval(task, model, log_dir=str(tmp_path), display="none", **options)
        assert log.status == "success", log.error
        return log.samples

    return run


def test_inspect_scores_the_answers_and_sees_each_samples_calls(evaluate):
    for sample in evaluate():
        assert sample.scores["match"].value == "C"
        calls = sum(event.event == "model" for event in sample.events)
        assert calls == sample.metadata["rlm"]["usage"]["calls"] > 3


def test_inspects_limits_stop_the_loop(evaluate):
    assert [sample.limit.type for sample in evaluate(token_limit=150)] == ["token"] * 2
