"""All that the scripted model knows: how to read the generated tasks.

The model runs this itself when it is given the context, and sends this very file to the REPL
when it is not. So it imports nothing of ours.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import product

Row = tuple[str, int, str]
"""A label, a user and a day that sorts."""

TOPICS = {
    "cooking": ("stew", "pastry", "omelette"),
    "music": ("cello", "choir", "symphony"),
    "sport": ("marathon", "regatta", "tournament"),
    "travel": ("ferry", "passport", "itinerary"),
}
MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
DAY = r"\w{3} \d\d, \d{4}"


def label_of(line: str) -> str:
    return next((name for name in TOPICS if any(word in line for word in TOPICS[name])), "travel")


def checksum(labels: Iterable[str]) -> int:
    """Changes if a label is missing, added, altered or moved."""
    total = 0
    for label in labels:
        total = (total * 31 + 1 + sorted(TOPICS).index(label)) % 1_000_000_007
    return total


def instance_lines(text: str) -> list[str]:
    return re.findall(rf"^Date: {DAY} \|\| User: .*", text, re.M)


def codes(question: str, text: str) -> str:
    found = re.findall(r"access code for (vault-\w+) is (\d+)", text)
    return ", ".join(code for vault, code in found if vault in question) or "None found."


def solve(question: str, lines: list[str], labels: list[str]) -> str:
    asked = question.partition("\n")[0]
    rows = [
        (label, int(line.split("||")[1].split()[1]), day_of(line[6:18]))
        for line, label in zip(lines, labels, strict=True)
    ]
    if asked.startswith("List all pairs"):
        sides = [who_meets(part, rows) for part in asked.split(" and the other ")]
        pairs = {(min(a, b), max(a, b)) for a, b in product(sides[0], sides[-1]) if a != b}
        return "\n".join(map(str, sorted(pairs))) or "None found."
    if user := re.search(r"from user (\d+)", asked):
        rows = [row for row in rows if row[1] == int(user[1])]
    if days := [day_of(each) for each in re.findall(DAY, asked)]:
        rows = [row for row in rows if days[0] <= row[2] <= days[1]]
    return aggregate(asked, rows)


def aggregate(asked: str, rows: list[Row]) -> str:
    counts, named = Counter(row[0] for row in rows), re.findall(r"'(\w+)'", asked)
    if "How many" in asked:
        return f"Answer: {counts[named[0]]}"
    if "Which user" in asked:
        users = Counter(row[1] for row in rows if row[0] == named[0])
        return f"User: {max(users, key=lambda user: users[user], default=0)}"
    if "Which label" in asked:
        ranked = sorted(TOPICS, key=lambda label: counts[label])
        return f"Label: {ranked[-1] if 'most' in asked else ranked[0]}"
    gap = counts[named[1]] - counts[named[0]]
    return "Answer: " + ("more common" if gap > 0 else "less common" if gap else "same frequency")


def who_meets(condition: str, rows: list[Row]) -> set[int]:
    own = [row for row in rows if f"'{row[0]}'" in condition]
    counts = Counter(row[1] for row in own)
    if least := re.search(r"at least (\d+)", condition):
        return {user for user in counts if counts[user] >= int(least[1])}
    limit = day_of(re.findall(DAY, condition)[0])
    return set(counts) - {row[1] for row in own if row[2] > limit}


def day_of(written: str) -> str:
    return f"{written[8:]}-{MONTHS.index(written[:3]) // 3:02}-{written[4:6]}"
