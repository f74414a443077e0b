"""Removes the reasoning that a model, or its server's template, left in the text of a reply."""

import re

_MARKERS = {
    "<think>": "</think>",
    "<THINK>": "</THINK>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_CLOSERS = {closer for closer in _MARKERS.values() if "think" in closer.lower()}
_MARKER = re.compile("|".join(map(re.escape, [*_MARKERS, *_CLOSERS])) + "|```+")
_FINAL_CHANNEL = re.compile(r"\A(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
_END_OF_TURN = re.compile(r"(<\|(return|end|im_end|eot_id)\|>|<end_of_turn>)\Z")
_LOOK_BACK = 2000


def without_thinking(reply: str, prompt: str = "") -> str:
    """`reply` as it is if it holds no thinking. Tags in code, in quotes or in mid-line are text.

    A tag that `prompt` names was asked for and stays, except `<think>`, which no model needs to be
    asked for.
    """
    kept: list[str] = []
    start = position = 0
    in_fence = has_thought = False
    while found := _MARKER.search(reply, position):
        marker, position = found[0], found.end()
        before = reply[max(start, found.start() - _LOOK_BACK) : found.start()].rpartition("\n")[2]
        ends_line = reply.startswith(("\n", "\r\n", "```"), position)
        if marker.endswith("```"):
            in_fence = not in_fence
        elif marker.replace("/", "") != "<think>" and marker.replace("/", "") in prompt:
            continue
        elif marker in _MARKERS:
            has_thought = True
            end = reply.find(_MARKERS[marker], position)
            if not in_fence and (ends_line or not before.strip()):
                kept.append(reply[start : found.start()])
                start = position = len(reply) if end < 0 else end + len(_MARKERS[marker])
        elif not has_thought and (not before or not in_fence):
            if _is_quoted(before) and not ends_line:
                continue
            # The server's template supplied the opening tag, so the reply began inside it.
            start, in_fence, has_thought = position, False, True
    text = _END_OF_TURN.sub("", _FINAL_CHANNEL.sub("", "".join([*kept, reply[start:]])))
    return reply if text == reply else text.strip()


def _is_quoted(line_so_far: str) -> bool:
    in_quotes = line_so_far.count('"') % 2 or line_so_far.replace("```", "").count("`") % 2
    return bool(in_quotes) or line_so_far.endswith("'")
