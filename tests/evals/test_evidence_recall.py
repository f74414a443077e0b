import json

import pytest

from rlm_memory.evals import corpus
from rlm_memory.evals.tasks.conversations import load_locomo, read_beam


@pytest.fixture
def locomo_file(tmp_path):
    turns = [
        {"speaker": "Ann", "dia_id": "D1:1", "text": "I got a kitten", "blip_caption": "a cat"},
        {"speaker": "Bo", "dia_id": "D1:2", "text": "I repaired my bicycle"},
    ]
    questions = [
        {"question": "Who got a kitten?", "answer": "Ann", "evidence": ["D1:1"], "category": 4},
        {
            "question": "Any bicycle?",
            "answer": 1,
            "evidence": ["D1:1; D1:2", "D9:9"],
            "category": 1,
        },
        {"question": "No evidence?", "answer": "", "evidence": [], "category": 3},
        {"question": "A trick?", "evidence": ["D1:1"], "category": 5},
    ]
    talk = {"session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    (path := tmp_path / "talks.json").write_text(
        json.dumps([{"conversation": talk, "qa": questions}])
    )
    return path


@pytest.fixture
def beam_folder(tmp_path):
    asked = {
        "role": "user",
        "id": 0,
        "time_anchor": "March-15-2024",
        "content": "Port 80? ->-> 1,1",
    }
    turn = [asked, {"role": "assistant", "id": 1, "content": "Use a proxy."}]
    questions = {"recall": [{"question": "Which port?", "source_chat_ids": {"a": [[0]], "b": 1}}]}
    (folder := tmp_path / "chats" / "1" / "probing_questions").mkdir(parents=True)
    (folder / "probing_questions.json").write_text(json.dumps(questions))
    (folder.parent / "chat.json").write_text(json.dumps([{"batch_number": 1, "turns": [turn]}]))
    return tmp_path / "chats"


def test_locomo_keeps_captions_and_only_real_evidence(locomo_file):
    (talk,) = load_locomo(locomo_file)
    assert talk.records[0]["content"] == "I got a kitten a cat"
    assert [each.evidence for each in talk.questions] == [{"D1:1"}, {"D1:1", "D1:2"}, set()]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_conversation_reads_alike_in_any_encoding(locomo_file, encoding):
    locomo_file.write_text(locomo_file.read_text().replace("a kitten", "a café"), encoding)
    assert load_locomo(locomo_file)[0].records[0]["content"] == "I got a café a cat"


def test_a_turn_without_text_is_refused_with_its_place(cli, locomo_file):
    locomo_file.write_text(locomo_file.read_text().replace('"I got a kitten"', "null"))
    said = cli("eval", "locomo", locomo_file).err
    assert "conversation 1 is not in LoCoMo's format: 'text' must be text" in said


def test_beam_cuts_markers_and_reads_nested_evidence(beam_folder):
    (talk,) = read_beam(beam_folder)
    assert [each["content"] for each in talk.records] == ["Port 80?", "Use a proxy."]
    assert talk.questions[0].evidence == {"0", "1"}


def test_beams_longest_chats_are_read_plan_by_plan_and_only_once(beam_folder):
    def plan(id, text):
        return [{"batch_number": 1, "turns": [[{"role": "user", "id": id, "content": text}]]}]

    whole = [{"plan-1": plan(0, "First"), "plan-2": None}, {"plan-2": plan(1, "Second")}]
    (beam_folder / "1" / "chat.json").write_text(json.dumps(whole))
    (beam_folder / "1" / "plan-0").mkdir()
    (beam_folder / "1" / "plan-0" / "chat.json").write_text(json.dumps(plan(0, "First")))
    for path in (beam_folder, beam_folder / "1"):
        (talk,) = read_beam(path)
        turns = [(each["session_id"], each["content"]) for each in talk.records]
        assert turns == [("plan-1_batch_1", "First"), ("plan-2_batch_1", "Second")]


def test_recall_is_the_share_of_evidence_found(cli, locomo_file):
    report = cli("eval", "locomo", locomo_file, "-k", 1, "--json").json()
    assert report["questions"] == 2
    assert {row["recall"] for row in report["rankings"].values()} == {0.75}
    assert {"BM25", "Vectors alone", "Weighted RRF", "LanceDB hybrid"} <= set(report["rankings"])


@pytest.mark.parametrize("text", ["", "{", "[1]", '[{"qa": []}]', "[]"])
def test_a_file_of_another_kind_is_refused(cli, tmp_path, text):
    (path := tmp_path / "wrong.json").write_text(text)
    ran = cli("eval", "locomo", path)
    assert ran.status == 1
    assert "wrong.json" in ran.err or "no question" in ran.err


@pytest.mark.slow
def test_fitting_scores_each_conversation_without_it(cli, locomo_file, beam_folder):
    report = cli("eval", "ranking", locomo_file, beam_folder, "--json").json()
    assert report["held_out"]["BEAM"]["recall"] == 1
    assert report["weights"]["speaker"] == 0  # No question names one.


@pytest.mark.slow
def test_the_search_benchmark_runs(cli):
    figures = cli("bench", "search", "--memories", 300, "--queries", 5, "--json").json()["search"]
    assert len(figures) > 10
    assert all(figure["value"] >= 0 for figure in figures)


def test_the_corpus_is_seeded_and_distinct():
    texts = list(corpus.texts(2000))
    assert len(set(texts)) == 2000
    assert texts[:50] == list(corpus.texts(50)) != list(corpus.texts(50, seed=1))


def test_the_languages_eval_shows_that_the_default_embedder_is_english(cli):
    scores = cli("eval", "languages", "--json").json()
    assert scores["English"]["same_language"] > 0.8
    assert scores["Japanese"]["in_english"] < 0.3


@pytest.mark.slow
def test_the_embedding_benchmark_times_both_peers_on_long_turns(cli):
    figures = cli("bench", "embedding", "--messages", 4, "--json").json()["embedding"]
    values = {figure["name"]: figure["value"] for figure in figures}
    assert values["Chunks"] > 4
    assert values["Speed against fastembed"] > 0
    assert values["Speed against fastembed in int8"] > 0
