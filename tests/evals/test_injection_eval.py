import pytest


@pytest.mark.slow
def test_injection_meets_its_targets_on_the_held_out_prompts(cli):
    for row in cli("eval", "injection", "--sets", "held-out", "--json").json():
        assert row["relevant"] / row["injected"] > 0.8
        assert row["unrelated_served"] / row["unrelated"] < 0.05
        assert row["related_served"] / row["related"] > (0.8 if row["search"] == "meaning" else 0.5)


@pytest.mark.slow
def test_the_hooks_benchmark_times_every_hook(cli):
    figures = cli("bench", "hooks", "--memories", 200, "--sessions", 1, "--json").json()["hooks"]
    timed = {figure["name"].partition(",")[0] for figure in figures}
    assert timed >= {"session start", "recall", "capture", "session end"}
