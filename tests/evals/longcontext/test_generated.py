import random
from collections import Counter

import pytest

from rlm_memory.evals.plumbing import program
from rlm_memory.evals.plumbing.checks import topic_texts
from rlm_memory.evals.plumbing.model import made_wrong
from rlm_memory.evals.tasks.counting import LabelledTexts, aggregation_cases, pair_cases
from rlm_memory.evals.tasks.needles import needle_task
from rlm_memory.evals.tasks.task import TextContext
from rlm_memory.tokens import count_tokens


@pytest.fixture(scope="module")
def labelled():
    return topic_texts()


@pytest.fixture(params=["needles", "aggregation", "pairs"])
def make(request, labelled):
    return {
        "needles": lambda *chosen, seed: needle_task(*chosen, 3, seed).cases(),
        "aggregation": lambda *chosen, seed: aggregation_cases(labelled, *chosen, seed),
        "pairs": lambda *chosen, seed: pair_cases(labelled, *chosen, seed),
    }[request.param]


def _solved(case):
    question, text = case.items[0].prompt, case.context.text
    if "access code" in question:
        return program.codes(question, text)
    lines = program.instance_lines(text)
    return program.solve(question, lines, [program.label_of(line) for line in lines])


def test_the_gold_answer_follows_from_the_text_and_the_question_alone(make):
    for case in make([1024, 6000], 15, seed=0):
        [item], answer = case.items, _solved(case)
        assert item.rule(answer, item.gold) == 1, item.question
        assert item.rule(made_wrong(answer), item.gold) < 0.01


def test_a_case_has_its_length_and_depends_only_on_its_seed_length_and_number(make):
    def last(lengths, seed):
        *_, case = make(lengths, 2, seed=seed)
        return case.context.text, case.items[0]

    text, item = last([8192], 0)
    assert (text, item) == last([1024, 8192], 0)
    assert text != last([8192], 1)[0]
    assert count_tokens(text) == pytest.approx(8192, rel=0.02)


def test_single_needles_lie_at_every_depth():
    cases = list(needle_task([8192], 10, 1, 0).cases())
    assert len({case.items[0].category for case in cases}) == 5
    for case in cases:
        [item], text = case.items, case.context.text
        low, high = map(int, item.category.removeprefix("depth ").rstrip("%").split("-"))
        assert low - 5 <= 100 * text.index(item.gold[0]) / len(text) <= high + 5


def test_labels_are_hidden_and_users_are_skewed(labelled):
    sample = labelled.sample(32_000, random.Random(0))
    assert not set(labelled.labels) & set(sample.context.text.split())
    [(_, most), *_, (_, fewest)] = Counter(row.user for row in sample.instances).most_common()
    assert most > 20 * fewest


def test_listing_every_pair_does_not_pay_at_any_length(labelled):
    for case in pair_cases(labelled, [8192, 131072], 4, 0):
        users = {line.split("||")[1] for line in case.context.text.split("\n")}
        assert len(case.items[0].gold) < 0.5 * len(users) * (len(users) - 1) / 2


def test_labels_that_are_only_numbers_come_with_examples():
    assert "Examples of '1': Who won?" in LabelledTexts({"0": ["Why?"], "1": ["Who won?"]}).legend


def test_a_long_texts_tokens_are_estimated_closely(labelled):
    text = labelled.sample(100_000, random.Random(0)).context.text
    assert TextContext(text).tokens == pytest.approx(count_tokens(text), rel=0.03)
