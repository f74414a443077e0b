"""The files here are invented, in the shape that each set's publishers describe."""

from datetime import date

import pytest

from rlm_memory.errors import InputError
from rlm_memory.evals.tasks import conversations, documents, oolong, own
from rlm_memory.evals.tasks.oolong import load_labelled

_TEXTS = {"food": ["Café au lait, please"], "sport": ["Who won?"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "food Café au lait, please\n\nsport Who won?\nsport Who  won?\n"),
        ("a.txt", "__label__food Café au lait, please\n__label__sport Who won?"),
        ("a.txt", "food Both\nsport Both\nfood\tCafé au lait, please\nsport\tWho won?"),
        ("a.txt", "food Café au lait, please\nFOOD. Café au lait, please\nsport Who won?"),
        ("a.csv", "My data\n\nText;Label\nCafé au lait, please;food\n;\nWho won?;sport\n"),
        ("a.jsonl", [{"text": text, "label": label} for label, [text] in _TEXTS.items()]),
        ("a.parquet", [{"sentence": text, "class": label} for label, [text] in _TEXTS.items()]),
    ],
)
def test_labelled_files_of_every_kind_read_alike(write, name, content):
    assert load_labelled(write(name, content)) == _TEXTS


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8-sig", "utf-16"])
def test_numbered_labels_take_their_names_in_any_encoding(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("0 Café au lait, please\r\n1 Who won?\r\n".encode(encoding))
    assert load_labelled(path, ["food", "sport"]) == _TEXTS
    with pytest.raises(InputError, match=r"line 2: the label is '1'"):
        load_labelled(path, ["food"])


def _synth(id, answer, kind, window=1, length=1024, dataset="trec_coarse"):
    return {
        "id": id,
        "context_len": length,
        "dataset": dataset,
        "context_window_id": window,
        "context_window_text": f"window {window}",
        "context_window_text_with_labels": "the hidden labels",
        "question": "How many?",
        "task_group": "counting",
        "answer": answer,
        "answer_type": f"ANSWER_TYPE.{kind}",
    }


@pytest.fixture
def synth(write):
    rows = [
        _synth(0, "[4]", "NUMERIC", 0, dataset="spam"),
        _synth(1, "[12]", "NUMERIC"),
        _synth(2, "[datetime.date(2023, 3, 4)]", "DATE"),
        _synth(3, "[90210, 4]", "USER"),
        _synth(4, "['entity']", "LABEL", 2, 131072),
    ]
    return write("synth/validation.parquet", rows).parent


def test_oolongs_questions_share_their_window_and_are_chosen_by_set_and_length(synth):
    assert oolong.is_published(synth)
    short, long = oolong.cases(synth, "trec_coarse", None)
    assert short.context.text == "window 1"
    assert [item.gold for item in short.items] == [12, date(2023, 3, 4), "90210"]
    assert [case.items for case in oolong.cases(synth, None, [131 * 1024])] == [long.items]


def test_oolong_real_is_scored_from_a_box(write):
    row = {"id": "a", "context_window_id": "w", "context_window_text": "A roll.", "answer": "40"}
    [case] = oolong.cases(write("real.jsonl", [row | {"question": "How many?"}]), None, None)
    assert case.items[0].rule(r"\boxed{40}", case.items[0].gold) == 1


def test_published_pairs_are_joined_to_the_window_of_their_length(write, synth):
    rows = [{"id": "1", "question": "List.", "answer": ["(9, 3)"]}]
    rows.append({"id": "2", "question": "List.", "answer": []})
    [case] = oolong.pair_cases(write("oolong-pairs-1024.json", rows), synth, None)
    assert (case.context.text, [i.gold for i in case.items]) == ("window 1", [{(3, 9)}, set()])
    with pytest.raises(InputError, match="no trec_coarse window of 2,048"):
        list(oolong.pair_cases(write("oolong-pairs-2048.json", rows), synth, None))


def test_longmemeval_is_in_date_order_and_does_not_give_its_evidence_away(write):
    row = {
        "question_id": "q1",
        "question_type": "temporal-reasoning",
        "question": "How many days?",
        "answer": 3,
        "question_date": "2023/05/30 (Tue) 23:40",
        "haystack_session_ids": ["answer_1", "filler_2"],
        "haystack_dates": ["2023/05/23 (Tue) 10:00", "2023/05/20 (Sat) 02:21"],
        "haystack_sessions": [
            [{"role": "user", "content": "Home again.", "has_answer": True}],
            [{"role": "user", "content": "Leaving."}, {"role": "assistant", "content": ""}],
        ],
    }
    first, second = conversations.longmemeval_cases(
        write("s.json", [row, row | {"question_id": "q1_abs"}])
    )
    assert first.context.text.startswith("[2023-05-20 Sat 02:21] user: Leaving.\n[2023-05-23")
    assert "answer" not in str(first.context.turns)
    assert "2023/05/30" in first.items[0].prompt
    assert [case.items[0].judging for case in (first, second)] == ["elapsed", "unanswerable"]


def test_longbench_shows_the_choices_and_names_a_bad_row(write):
    row = {"_id": "x", "domain": "Code", "question": "Which?", "answer": "B", "context": "text"}
    row |= {f"choice_{letter}": f"the {letter}" for letter in "ABCD"}
    [case] = documents.longbench_cases(write("data.json", [row]))
    assert "(B) the B\n(C) the C" in case.items[0].prompt
    with pytest.raises(InputError, match=r"line 2: 'answer' must be A, B, C or D"):
        list(documents.longbench_cases(write("data.jsonl", [row, row | {"answer": "E"}])))


def _documents(case):
    return list(case.context.for_repl()["document"])


def test_a_corpus_question_gets_its_evidence_among_others_in_a_seeded_order(write):
    corpus = write("corpus.jsonl", [{"docid": n, "text": f"page {n}"} for n in range(50)])
    listed = {"gold_docs": "7", "evidence_docs": "g", "negative_docs": "n"}
    row = {"query_id": "1", "query": "Who was it?", "answer": "Ada"}
    rows = [row | {key: [{"docid": id, "text": "page"}] for key, id in listed.items()}]
    path = write("questions.jsonl", [*rows, row | {"query_id": "2"}])
    some, whole = map(_documents, documents.browsecomp_cases(path, corpus, 10, 0))
    assert (len(set(some)), len(whole)) == (10, 50)
    assert {"7", "g", "n"} <= set(some)
    assert some[:3] != ["7", "g", "n"]
    assert some == _documents(next(documents.browsecomp_cases(path, corpus, 10, 0)))


def test_encrypted_questions_are_refused(write):
    path = write("q.jsonl", [{"query": "QUJD" * 30, "answer": "QUJD"}])
    with pytest.raises(InputError, match="still encrypted"):
        list(documents.browsecomp_cases(path, None, 10, 0))


def test_own_questions_take_every_kind_of_context(write, tmp_path):
    write("docs/a.py", "x = 1")
    write("docs/.env", "KEY=1")
    asked = {"question": "What?", "answer": 0}
    path = write(
        "docs/q.jsonl",
        [
            asked | {"context": "one"},
            asked | {"context": "one", "metric": "number"},
            asked | {"context": ["one", "two"]},
            asked | {"context": [{"role": "user", "content": "hi", "created_at": "2024-01-02"}]},
            asked | {"context_file": "a.py"},
            asked,
        ],
    )
    cases = list(own.cases(path, tmp_path / "docs", "exact"))
    assert [len(case.items) for case in cases] == [2, 1, 1, 1, 1]
    assert [case.context.text for case in cases[2:]] == [
        "[2024-01-02 Tue 00:00] user: hi",
        "x = 1",
        "[document a.py]\nx = 1",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"question": "Q", "context": "c"}', "line 1: it has no 'answer'"),
        ('\n{"question": "Q", "answer": "A"}', "line 2: it has no 'context'"),
        ('{"question": "Q", "answer": {}, "context": "c"}', "the answer must be text"),
        ('{"question": "Q", "answer": "A", "context": 5}', "'context' must be text"),
        ('{"question": "Q", "answer": "A", "context_file": "gone"}', "gone does not exist"),
        ('{"question": "Q", "answer": "A", "context": "c", "metric": "exakt"}', "mean 'exact'"),
        ('{"question": "Q", "answer": "A", "context": "c", "metric": "number"}', "plain number"),
        ('{"question": "Q", "answer": "A", "context": "c"}\n{"quest', "line 2: the file is cut"),
        ("[1]", "expected an object"),
    ],
)
def test_a_bad_question_is_refused_with_its_place(write, content, message):
    with pytest.raises(InputError, match=message):
        list(own.cases(write("q.jsonl", content), None, "contains"))


@pytest.mark.parametrize("name", ["q.jsonl", "q.parquet"])
def test_numbers_and_gaps_as_pandas_saves_them_are_read_as_meant(write, name):
    row = {"question": "How many?", "answer": 12.0, "context": "c", "category": float("nan")}
    [case] = own.cases(write(name, [row]), None, "contains")
    [item] = case.items
    assert (item.rule("12", item.gold), item.category) == (1, "")
    with pytest.raises(InputError, match="it has no 'answer'"):
        list(own.cases(write(name, [row | {"answer": float("nan")}]), None, "contains"))
