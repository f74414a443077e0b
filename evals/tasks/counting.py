"""Generated questions that count, compare and pair hidden labels, by OOLONG's recipe.

Labelled texts are drawn under a random label mix, and each is given a user and a date. A case
depends only on its seed, length and number.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from itertools import accumulate, cycle, product
from typing import Any, NamedTuple, TypeVar

from rlm_memory.errors import InputError
from rlm_memory.evals.tasks import scoring
from rlm_memory.evals.tasks.task import Case, EvalItem, TextContext, format_length
from rlm_memory.tokens import count_tokens

_DAYS = [date(2022, 1, 1) + timedelta(days) for days in range(3 * 365)]
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TOKENS_A_USER = 200
# OOLONG-Pairs' answers grow with the square of this.
_FEWEST_USERS, _MOST_USERS = 5, 400
_EXAMPLES, _EXAMPLE_CHARS = 3, 200


class Instance(NamedTuple):
    label: str
    user: int
    day: date
    text: str

    @property
    def line(self) -> str:
        return f"Date: {format_day(self.day)} || User: {self.user} || Instance: {self.text}"


@dataclass(frozen=True)
class InstanceList:
    instances: list[Instance]
    labels: list[str]
    legend: str
    """What a reader must be told of the lines and their labels."""
    context: TextContext


class LabelledTexts:
    """Texts by label. One is used twice only after all others with its label have been."""

    def __init__(self, texts: Mapping[str, Sequence[str]]) -> None:
        self.labels = sorted(texts)
        around = count_tokens(Instance("", 10_000, _DAYS[0], "").line.rstrip())
        self._sized = {
            label: [(text, around + count_tokens(f" {text}\n")) for text in each]
            for label, each in texts.items()
        }
        self.legend = (
            "Each line of the data is `Date: ... || User: ... || Instance: ...`. Every instance "
            "has one label, which is not shown and must be judged from its text. The labels are: "
            f"{', '.join(f'{label!r}' for label in self.labels)}."
        )
        if self.is_numbered:
            self.legend += "".join(_examples(label, texts[label]) for label in self.labels)

    @property
    def is_numbered(self) -> bool:
        """Numbers say nothing to a reader, who then needs examples."""
        return all(label.lstrip("-").isdecimal() for label in self.labels)

    @property
    def tokens(self) -> int:
        return sum(tokens for each in self._sized.values() for _, tokens in each)

    def sample(self, length: int, rng: random.Random) -> InstanceList:
        instances, room = [], length
        for instance, tokens in self._endless(length, rng):
            instances.append(instance)
            if (room := room - tokens) <= 0:
                break
        text = TextContext(partial(_render, instances), length)
        return InstanceList(instances, self.labels, self.legend, text)

    def _endless(self, length: int, rng: random.Random) -> Iterator[tuple[Instance, int]]:
        mix = list(accumulate(0.1 + rng.expovariate(1) for _ in self.labels))
        count = min(_MOST_USERS, max(_FEWEST_USERS, length // _TOKENS_A_USER))
        users = rng.sample(range(10_000, 100_000), count)
        skew = list(accumulate(1 / rank for rank in range(1, count + 1)))
        decks = {
            label: cycle(rng.sample(self._sized[label], len(self._sized[label])))
            for label in self.labels
        }
        while True:
            [label] = rng.choices(self.labels, cum_weights=mix)
            [user] = rng.choices(users, cum_weights=skew)
            text, tokens = next(decks[label])
            yield Instance(label, user, rng.choice(_DAYS), text), tokens


def format_day(day: date) -> str:
    return f"{_MONTHS[day.month - 1]} {day.day:02}, {day.year}"


def _render(instances: list[Instance]) -> str:
    return "\n".join(each.line for each in instances)


def _examples(label: str, texts: Sequence[str]) -> str:
    shown = " | ".join(text[:_EXAMPLE_CHARS] for text in texts[:_EXAMPLES])
    return f"\nExamples of {label!r}: {shown}"


Key = TypeVar("Key")
Asked = tuple[str, str, Any]
"""A question, the form of its answer, and the answer."""
Kind = Callable[[Sequence[Instance], list[str], random.Random], Asked | None]
"""Gives None where there is no single right answer."""

AGGREGATION_SCORING = "OOLONG's: 0.75 ** |error| for a count, and exact match otherwise"


def _cases(
    task: str,
    item: Callable[[str, InstanceList, int, random.Random], EvalItem],
    labelled: LabelledTexts,
    lengths: Sequence[int],
    samples: int,
    seed: int,
) -> Iterator[Case]:
    for length, number in product(lengths, range(samples)):
        name = f"{format_length(length)}-{number}"
        rng = random.Random(f"{task} {seed} {name}")
        sample = labelled.sample(length, rng)
        yield Case(name, sample.context, [item(name, sample, number, rng)])


def aggregation_item(name: str, sample: InstanceList, number: int, rng: random.Random) -> EvalItem:
    """Items take the kinds and the scopes in turn, so that any run has an even mix."""
    scope, kind = _SCOPES[number % len(_SCOPES)], _KINDS[number % len(_KINDS)]
    lead, chosen = scope(sample.instances, rng)
    if kind is _top_user and scope is _one_user:
        kind = _count
    question, form, gold = kind(chosen, sample.labels, rng) or _count(chosen, sample.labels, rng)
    category = {_everything: "overall", _one_user: "by user", _period: "by time"}[scope]
    form = f'{sample.legend}\nEnd your answer with "{form}", and nothing after it.'
    return EvalItem(name, lead + question, gold, scoring.oolong, form, category)


def _everything(rows: Sequence[Instance], rng: random.Random) -> tuple[str, Sequence[Instance]]:
    return "", rows


def _one_user(rows: Sequence[Instance], rng: random.Random) -> tuple[str, Sequence[Instance]]:
    user, _ = rng.choice(Counter(row.user for row in rows).most_common(3))
    return f"Take only the instances from user {user}. ", [r for r in rows if r.user == user]


def _period(rows: Sequence[Instance], rng: random.Random) -> tuple[str, Sequence[Instance]]:
    days = sorted(row.day for row in rows)
    start = rng.randrange(len(days) // 2 + 1)
    first, last = days[start], days[start + len(days) // 3]
    lead = (
        f"Take only the instances dated from {format_day(first)} to {format_day(last)}, inclusive. "
    )
    return lead, [row for row in rows if first <= row.day <= last]


def _count(rows: Sequence[Instance], labels: list[str], rng: random.Random) -> Asked:
    # Only labels that occur, or else always answering 0 would pay.
    counts = Counter(row.label for row in rows)
    label = rng.choice(sorted(counts))
    return f"How many instances have the label {label!r}?", "Answer: NUMBER", counts[label]


def _extreme(
    word: str, rows: Sequence[Instance], labels: list[str], rng: random.Random
) -> Asked | None:
    counts = Counter(row.label for row in rows)
    label = _sole_leader({each: counts[each] * (1 if word == "most" else -1) for each in labels})
    return None if label is None else (f"Which label is the {word} common?", "Label: LABEL", label)


def _compare(rows: Sequence[Instance], labels: list[str], rng: random.Random) -> Asked:
    counts, (first, second) = Counter(row.label for row in rows), rng.sample(labels, 2)
    more, less, same = scoring.COMPARISONS
    gap = counts[first] - counts[second]
    question = f"Beside the label {second!r}, is {first!r} {more}, {less} or of the {same}?"
    form = f'Answer: {more}", "Answer: {less}" or "Answer: {same}'
    return question, form, more if gap > 0 else less if gap < 0 else same


def _top_user(rows: Sequence[Instance], labels: list[str], rng: random.Random) -> Asked | None:
    label = rng.choice(rows).label
    user = _sole_leader(Counter(row.user for row in rows if row.label == label))
    question = f"Which user has the most instances with the label {label!r}?"
    return None if user is None else (question, "User: ID", str(user))


def _sole_leader(counts: dict[Key, int]) -> Key | None:
    best = max(counts.values())
    leaders = [key for key, count in counts.items() if count == best]
    return leaders[0] if len(leaders) == 1 else None


# Three scopes and five kinds, taken in turn, give all fifteen combinations.
_SCOPES = (_everything, _one_user, _period)
_KINDS: tuple[Kind, ...] = (
    _count,
    partial(_extreme, "most"),
    _compare,
    partial(_extreme, "least"),
    _top_user,
)


Days = dict[int, list[date]]
"""For each user who has instances with some label, their dates."""
Condition = tuple[str, set[int]]
"""Its wording, and who meets it."""

PAIR_SCORING = "F1 over unordered pairs"
_PAIR_FORMAT = "Write each pair once as (lower id, higher id), one pair a line."
_TRIES = 50


def _pair_item(name: str, sample: InstanceList, number: int, rng: random.Random) -> EvalItem:
    by_label: dict[str, Days] = defaultdict(lambda: defaultdict(list))
    for row in sample.instances:
        by_label[row.label][row.user].append(row.day)
    kind = _dated if number % 2 else _at_least
    alike = number % 4 < 2

    def condition(make: Callable[[str, Days, int], Condition]) -> Condition:
        label = rng.choice(sorted(by_label))
        # Thresholds come from the data, so that a like share of users qualifies at any length.
        return make(label, by_label[label], int(len(by_label[label]) * rng.uniform(0.15, 0.4)) + 1)

    for _ in range(_TRIES):
        first, these = condition(kind)
        second, those = (first, these) if alike else condition(_at_least)
        gold = {(min(a, b), max(a, b)) for a, b in product(these, those) if a != b}
        if gold and (alike or first != second):
            who = f"each user has {first}" if alike else f"one has {first} and the other {second}"
            question = f"List all pairs of different users in which {who}."
            category = f"{'dates' if kind is _dated else 'counts'}, {'a' * (not alike)}symmetric"
            return EvalItem(
                name, question, gold, scoring.pairs, f"{sample.legend}\n{_PAIR_FORMAT}", category
            )
    raise InputError(f"case {name} has too few instances to make pairs of: use a longer length")


def _at_least(label: str, days: Days, rank: int) -> Condition:
    least = sorted(map(len, days.values()), reverse=True)[min(rank, len(days) - 1)]
    wording = f"at least {least} instance{'s' * (least > 1)} with the label {label!r}"
    return wording, {user for user, each in days.items() if len(each) >= least}


def _dated(label: str, days: Days, rank: int) -> Condition:
    limit = sorted(map(max, days.values()))[min(rank, len(days) - 1)]
    wording = (
        f"some instance with the label {label!r} but no such instance after {format_day(limit)}"
    )
    return wording, {user for user, each in days.items() if max(each) <= limit}


aggregation_cases = partial(_cases, "aggregation", aggregation_item)
pair_cases = partial(_cases, "pairs", _pair_item)
