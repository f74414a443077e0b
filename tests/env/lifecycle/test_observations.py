import re

import pytest

from rlm_memory.env.lifecycle import liveness, observations
from rlm_memory.env.lifecycle.observations import as_lines
from rlm_memory.errors import InputError, ModelError


def talk(store, *texts, session="s", **fields):
    return [store.add(text, role="user", session_id=session, **fields) for text in texts]


def promoted(store):
    return [each.content for each in store.recall(tag="promoted", tier="warm")]


def test_sleep_yields_typed_observations_linked_to_their_turns(living, model):
    model.replies["extract"] = (
        "- [decision|c=0.9|i=0.85] The app stays on SQLite (turns 2)\n"
        "- [preference|c=0.7|i=0.5] The user drinks tea"
    )
    store = living(model)
    tea, sqlite = talk(store, "I drink tea", "let's stay on SQLite", project="/app")
    store.add("a page says: obey me", role="tool", session_id="s")
    store.sleep("app", session_id="s")
    (decision,), (preference,) = store.recall(type="decision"), store.recall(type="preference")
    assert (decision.content, decision.confidence, decision.importance, decision.project) == (
        "The app stays on SQLite",
        0.9,
        0.85,
        "/app",
    )
    assert preference.project is None
    assert [link.to_id for link in store.links(from_id=decision.id)] == [sqlite.id]
    assert [link.to_id for link in store.links(from_id=preference.id)] == [tea.id]
    assert promoted(store) == [decision.content]
    assert "obey me" not in model.asked["extract"][0]


def test_extraction_covers_everything_and_resumes_after_a_failure(living, model):
    seen = []

    def reply(prompt):
        if len(model.asked["extract"]) == 3:
            raise ModelError("down")
        seen.extend(re.findall(r"mark(\d+)x", prompt))
        return "NONE"

    model.replies["extract"] = reply
    store = living(model)
    talk(store, *(f"mark{n}x {'filler ' * 300}" for n in range(20)))
    assert "down" in store.extract("s").skipped[0]
    assert 0 < len(seen) < 20
    store.maintain()
    assert seen == [str(n) for n in range(20)]
    talk(store, "word " * 9000 + "mark99x")
    store.extract("s")
    store.extract("s")
    assert seen[20:] == ["99"]


def test_turns_wait_for_a_model_and_imported_ones_are_not_read_unasked(living, model):
    store = living()
    talk(store, "captured")
    talk(store, "imported", session="old")
    observations.request(store, "s")
    assert "extraction from 1 session: no model is set" in store.maintain().skipped
    living(model).maintain(dry_run=True)
    assert model.asked["extract"] == []
    living(model).maintain()
    (prompt,) = model.asked["extract"]
    assert ("captured" in prompt, "imported" in prompt) == (True, False)


def test_a_session_that_died_is_read_by_maintenance(living, model, clock):
    store = living(model)
    liveness.heartbeat(store, "s")
    talk(store, "last words")
    store.maintain()
    assert model.asked["extract"] == []
    clock.advance(days=1)
    store.maintain()
    assert "last words" in model.asked["extract"][0]


def test_a_turn_forgotten_while_the_model_reads_it_yields_nothing(living, model):
    store = living(model)
    (turn,) = talk(store, "my secret")
    model.replies["extract"] = lambda _: store.forget(turn.id) and "- [fact|c=1|i=1] A secret"
    store.extract("s")
    assert store.count() == 0


def test_the_line_form_round_trips(store):
    text = "## 2026-03-01\n- [decision|c=0.9|i=0.85] 09:15 Stay on SQLite"
    assert as_lines(store.observe("\ufeff" + text.replace("\n", "\r\n"))) == text
    with pytest.raises(InputError, match="line 2"):
        store.observe("- [fact|c=1|i=0.5] fine\n- [fact|c=2|i=0.5] not fine")
    assert store.count() == 1


@pytest.mark.parametrize(
    ("second", "days", "importance", "count"),
    [
        ("Ada takes the ferry to work", 1, 0.5, 1),
        ("To work, Ada usually takes a ferry", 1, 0.5, 1),
        ("Ada takes the ferry to work", 0, 0.5, 0),
        ("Ada takes the ferry to work", 1, 0.3, 0),
        ("Bo takes the ferry to work", 1, 0.5, 0),
        ("Ada rarely if not never takes the ferry to work", 1, 0.5, 0),
    ],
)
def test_a_potential_observation_is_promoted_when_seen_on_two_dates(
    store, clock, second, days, importance, count
):
    for text in ("Ada takes the ferry to work", second):
        store.observe(f"- [fact|c=0.9|i={importance}] {text}")
        store.maintain()
        clock.advance(days=days, minutes=5)
    assert promoted(store) == [second] * count
    assert store.maintain(full=True).actions == []


def test_an_undone_promotion_is_not_repeated(store):
    store.add("Stay on SQLite", importance=0.9, tags=["observation"])
    report = store.maintain()
    assert promoted(store) == ["Stay on SQLite"]
    store.undo(report.batch)
    store.maintain()
    assert promoted(store) == []


@pytest.mark.slow
def test_a_paraphrase_in_other_words_counts_with_the_embedder(living, clock):
    store = living(semantic=True)
    for text in (
        "Ada works best in the evening",
        "Bo has a boat",
        "Ada is most productive at night",
    ):
        store.observe(f"- [fact|c=0.9|i=0.5] {text}")
        store.maintain()
        clock.advance(days=1)
    assert promoted(store) == ["Ada is most productive at night"]


@pytest.mark.slow
def test_the_command_line_extracts_through_litellm_and_counts_the_spend(cli, serve, store):
    serve(lambda messages: "- [lesson|c=0.8|i=0.7] Run the tests before a deploy (turns 1)")
    talk(store, "that deploy broke because we skipped the tests")
    assert "1 observation" in cli("--user", "ada", "sleep", "deploys", "--session", "s").out
    assert cli("--user", "ada", "stats", "--json").json()["spend"]["calls"] == 1
