import numpy as np
import pytest

from rlm_memory.env.search.ranking import WEIGHTS
from rlm_memory.errors import EmbedderError

NOTES = [
    "Ada prefers tea",
    "Ada moved to Oslo in the spring",
    "The deploy script needs a token",
    "Bob's dog is called Rex",
    "The invoice is due on Friday",
]


@pytest.fixture
def notes(open_store):
    store = open_store()
    store.add_many({"content": each} for each in NOTES)
    return store


def talk(store, session, *turns):
    store.add_many(
        {"content": text, "speaker": speaker, "session_id": session, "type": "episode"}
        for speaker, text in turns
    )


@pytest.mark.parametrize("fusion", ["signals", "rrf"])
def test_a_memory_is_found_by_meaning_with_no_sync(notes, fusion):
    for query, note in [("what does Ada drink?", 0), ("pet", 3), ("when must the bill be paid", 4)]:
        assert notes.search(query, fusion=fusion)[0].content == NOTES[note]


def test_a_paraphrase_beats_a_stray_shared_word(notes):
    notes.add("The office wifi is slow")
    assert notes.search("when must the bill for the office be paid?")[0].content == NOTES[4]


def test_relevance_is_low_when_nothing_is_related(notes):
    assert max(hit.relevance for hit in notes.search("quantum chromodynamics")) < 0.3
    assert notes.search("a puppy's name")[0].relevance > 0.3


@pytest.mark.parametrize("synced", [False, True])
def test_an_edit_is_found_by_its_new_meaning_only(notes, synced):
    memory = notes.add("I play the violin")
    notes.sync()
    assert notes.search("musical instrument")[0].id == memory.id
    notes.update(memory.id, content="I collect postage stamps")
    if synced:
        notes.sync()
    assert notes.search("philately")[0].id == memory.id
    assert max(hit.relevance for hit in notes.search("violin")) < 0.3
    notes.forget(memory.id)
    assert memory.id not in [hit.id for hit in notes.search("philately")]


def test_a_long_text_is_ranked_by_its_best_chunk(notes):
    filler = "The quarterly figures were reviewed and the minutes were approved. " * 40
    long = notes.add(f"{filler}\n\n# Health\n\n{'I am allergic to peanuts and shellfish. ' * 20}")
    assert notes.search("dietary restrictions")[0].id == long.id


def test_the_reply_to_a_matching_question_is_found(notes):
    talk(notes, "s", ("Bo", "What is your favourite film?"), ("Cy", "Alien, no doubt about it."))
    talk(notes, "t", ("Cy", "I watched the news."), ("Bo", "So did I."))
    assert "Alien, no doubt about it." in [
        h.content for h in notes.search("Cy's favourite film", 2)
    ]


def test_the_named_speaker_comes_first(notes):
    talk(notes, "s", ("Bo", "I ran a marathon."), ("Cy", "I ran a marathon."))
    for name in ("Bo", "Cy"):
        assert notes.search(f"Which race did {name} do?")[0].speaker == name


def test_the_assistant_comes_first_only_when_asked_about(notes):
    talk(notes, "s", ("user", "Postgres suits this."), ("assistant", "Postgres suits this."))
    assert notes.search("Which database suits?")[0].speaker == "user"
    assert notes.search("Which database did you suggest?")[0].speaker == "assistant"


def test_a_clear_match_by_the_assistant_beats_the_users_small_talk(notes):
    turns = [("user", "I have a question for today."), ("assistant", "The capital is Canberra.")]
    talk(notes, "s", *turns, ("user", "Thanks, I will write that in my notebook."))
    assert notes.search("capital of Australia")[0].content == "The capital is Canberra."


def test_filters_apply_before_the_vector_leg_is_cut(open_store):
    store = open_store()
    wanted = store.add("The boiler was serviced", type="lesson")
    store.add_many({"content": f"puppy {i}"} for i in range(110))
    assert [hit.id for hit in store.search("dog", type="lesson")] == [wanted.id]


def test_another_users_vectors_change_nothing(notes, open_store):
    before = [(hit.id, round(hit.score, 5)) for hit in notes.search("hot beverage")]
    other = open_store("bob")
    other.add_many([{"content": "A hot beverage"}, {"content": "Cocoa"}])
    other.sync()
    assert [(hit.id, round(hit.score, 5)) for hit in notes.search("hot beverage")] == before
    assert len(other.search("tea")) == 2


def test_stored_vectors_are_those_of_the_texts(notes, open_store):
    notes.sync()
    long = notes.add("Many words about gardens and roses. " * 100)
    memories = notes.recall(limit=10)
    stored = notes.searcher.vectors([*(memory.id for memory in memories), "unknown"])
    assert long.id in stored
    fresh = notes.searcher.embed([memory.content for memory in memories])
    assert np.allclose([stored[memory.id] for memory in memories], fresh, atol=1e-3)
    assert open_store("bob").searcher.vectors([long.id]) == {}
    with pytest.raises(EmbedderError, match="semantic is off"):
        open_store(semantic=False).searcher.embed(["tea"])


def test_a_page_that_touches_on_everything_does_not_bury_the_turn_on_the_subject(open_store):
    store = open_store(weights={name: float(name == "meaning") for name in WEIGHTS})
    aside = "\n\n# Pets\n\n" + "Dogs need a walk every day. " * 25
    page = "".join(f"\n\n# Part {n}\n\n" + "The minutes were approved. " * 35 for n in range(7))
    talk(store, "s", ("Bo", page + aside), ("Cy", "I take our spaniel for a walk before work."))
    first, second = store.search("walking dogs every day")
    assert first.speaker == "Cy"
    assert second.similarity > first.similarity


@pytest.mark.parametrize(
    "said", ["Always give me metric units", "From now on, metric units", "I’d rather have metric"]
)
def test_a_rule_of_the_users_is_favoured_for_a_request_that_it_bears_on(notes, said):
    talk(notes, "s", ("user", f"{said} in recipes."), ("assistant", f"{said} in recipes."))
    talk(notes, "t", ("user", "Never mind the recipes."), ("user", "It is always dinner time."))
    hits = notes.search("a recipe for dinner", explain=True)
    ruled = [(hit.speaker, hit.content) for hit in hits if "rule" in hit.explanation]
    assert ruled == [("user", f"{said} in recipes.")]


def test_a_turn_near_a_match_beats_the_same_words_later_in_the_session(notes):
    turns = [("Bo", f"Item {n} is done.") for n in range(12)]
    turns[3] = turns[11] = ("Bo", "The ticket was expensive.")
    talk(notes, "s", ("Bo", "We went to the opera in Vienna."), *turns)
    hits = notes.search("how much was the opera in Vienna?")
    assert [hit.seq for hit in hits if "ticket" in hit.content] == [4, 12]
