"""A script that stands in for a model. It sees only the messages that a real one would."""

import json
import re
import threading
from collections import Counter
from pathlib import Path

from rlm_memory.evals.loopback import rows_in
from rlm_memory.evals.plumbing import program
from rlm_memory.models import Message
from rlm_memory.tokens import count_tokens

_LOOK = "print(type(context).__name__, len(context), str(context[:3])[:500])"


class ScriptedModel:
    """Solves the generated tasks, and notes what reached it. A `wrong` one always errs."""

    def __init__(self, *, wrong: bool = False) -> None:
        self.rows_seen: Counter[int] = Counter()
        self.longest_turn = 0
        """Tokens in the longest prompt of any loop."""
        self.checksums: list[int] = []
        """Of the labels that each root loop ended up with."""
        self._wrong = wrong
        self._lock = threading.Lock()

    def __call__(self, messages: list[Message]) -> str:
        if messages[0]["role"] == "system":
            return self._take_turn(messages)
        if rows := rows_in(messages):
            with self._lock:
                self.rows_seen.update(int(row.split()[1].rstrip(".")) for row in rows.values())
            return "\n".join(f"{n}: {json.dumps(program.label_of(r))}" for n, r in rows.items())
        return self._read(messages[0]["content"])

    def _take_turn(self, messages: list[Message]) -> str:
        tokens, last = (
            sum(count_tokens(each["content"]) for each in messages),
            messages[-1]["content"],
        )
        with self._lock:
            self.longest_turn = max(self.longest_turn, tokens)
            self.checksums += map(int, re.findall(r"^checksum (\d+)", last, re.M))
        question = messages[1]["content"].rpartition("Question: ")[2].partition("\n")[0]
        turn = sum(message["role"] == "assistant" for message in messages)
        if turn < 2:
            code = _cell(question, "llm_map" in messages[0]["content"]) if turn else _LOOK
            return f"```repl\n{code}\n```"
        if not (result := re.search(r"^result (.*?)\n</output>", last, re.M | re.S)):
            return "FINAL(My code failed.)"
        if self._wrong and not question.startswith("Label each row"):
            return f"```repl\nFINAL({made_wrong(result[1].strip())!r})\n```"
        return "FINAL_VAR(result)"

    def _read(self, prompt: str) -> str:
        context, _, question = prompt.rpartition("Question: ")
        if "Write new notes" in context:
            needles = re.findall(r"The access code for (\S+) is (\d+)", context)
            kept = [f"The access code for {v} is {c}." for v, c in needles if v in question]
            return "\n".join(kept) or "Nothing yet."
        if "access code" in question:
            answer = program.codes(question, context)
        else:
            lines = program.instance_lines(context)
            answer = program.solve(question, lines, [program.label_of(line) for line in lines])
        return made_wrong(answer) if self._wrong else answer


def made_wrong(answer: str) -> str:
    """A wrong answer in the right form."""
    names = sorted(program.TOPICS)
    swaps = dict(zip(names, names[1:] + names[:1], strict=True))
    swaps |= {"more common": "less common", "less common": "same frequency"}
    swaps |= {"same frequency": "more common"}
    pattern = "|".join([*swaps, r"\d+"])
    return re.sub(pattern, lambda found: swaps.get(found[0]) or str(int(found[0]) + 41), answer)


def _cell(question: str, has_sub_calls: bool) -> str:
    known, steps = (
        Path(__file__).with_name(n).read_text("utf-8") for n in ("program.py", "cell.txt")
    )
    return f"{known}\nquestion, has_sub_calls = {question!r}, {has_sub_calls}\n{steps}"
