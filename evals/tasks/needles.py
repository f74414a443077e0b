"""Needles in a haystack: access codes hidden among lines of ordinary talk and other codes."""

import random
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from rlm_memory.errors import InputError
from rlm_memory.evals import corpus
from rlm_memory.evals.tasks import scoring
from rlm_memory.evals.tasks.task import Case, EvalItem, Task, TextContext, format_length
from rlm_memory.tokens import count_tokens

_DISTINCT_LINES = 2000
_DECOYS = 4
_NEEDLE_TOKENS = 20
# Each step of the golden ratio lands in the widest gap, so any number of samples covers the depths.
_GOLDEN = 0.6180339887


def needle_task(lengths: Sequence[int], samples: int, needles: int, seed: int) -> Task:
    if (needles + _DECOYS) * _NEEDLE_TOKENS * 2 > min(lengths):
        raise InputError(
            f"{needles} needles leave no room for a haystack of {format_length(min(lengths))}"
        )

    def cases() -> Iterator[Case]:
        for length in lengths:
            for number in range(samples):
                yield _case(length, number, needles, seed)

    source = {"generator": 1, "needles": needles}
    return Task(cases, "F1 over the codes in the reply", source, share_to_read=0)


def _case(length: int, number: int, needles: int, seed: int) -> Case:
    name = f"{format_length(length)}-{number}"
    rng = random.Random(f"needles {seed} {name}")
    vaults = [f"vault-{each:05x}" for each in rng.sample(range(16**5), needles + _DECOYS)]
    codes = [str(each) for each in rng.sample(range(10**6, 10**7), len(vaults))]
    depths = [(0.5 + number * _GOLDEN) % 1, *(rng.random() for _ in vaults[1:])]
    lines = [f"The access code for {v} is {c}." for v, c in zip(vaults, codes, strict=True)]
    fifth = int(depths[0] * 5) * 20
    item = EvalItem(
        name,
        f"What is the access code for {'each of ' * (needles > 1)}{', '.join(vaults[:needles])}?",
        codes[:needles],
        scoring.codes,
        "Give no other code.",
        f"depth {fifth}-{fifth + 20}%" if needles == 1 else "",
    )
    hidden = list(zip(depths, lines, strict=True))
    return Case(name, TextContext(partial(_haystack, length, hidden, seed, name), length), [item])


def _haystack(length: int, hidden: list[tuple[float, str]], seed: int, name: str) -> str:
    rng, filler = random.Random(f"haystack {seed} {name}"), _filler(seed)
    lines, room = [], length - sum(count_tokens(line) for _, line in hidden)
    while room > 0:
        line, tokens = rng.choice(filler)
        lines.append(line)
        room -= tokens
    count = len(lines)
    for depth, needle in sorted(hidden, reverse=True):
        lines.insert(round(depth * count), needle)
    return "\n".join(lines)


@lru_cache(1)
def _filler(seed: int) -> list[tuple[str, int]]:
    lines = (" ".join(text.split()[:80]) for text in corpus.texts(_DISTINCT_LINES, seed))
    return [(line, count_tokens(line + "\n")) for line in lines]
