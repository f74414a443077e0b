"""Keeps keys out of replies, errors and trajectories."""

import os
import re
from urllib.parse import unquote

from rlm_memory.settings import Settings
from rlm_memory.settings.addresses import passwords_in

_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S|IZER)|SECRET|PASSWORD|CREDENTIAL|AUTHORIZATION", re.I)
_KEY_SHAPE = re.compile(r"\bsk-[\w*-]{6,}|(?<=Bearer )\S{6,}|(?<=://)[^/\s@]+(?=@)|(?<=key=)[\w-]+")
# Placeholders such as "EMPTY" or "not-needed" are also ordinary words, which a reply must keep.
_SHORTEST_IN_ERROR, _SHORTEST_IN_REPLY = 6, 12
_MARK = "[redacted]"


class Secrets:
    def __init__(self, settings: Settings) -> None:
        values = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        values.update(passwords_in(settings.database or ""))
        for model in map(settings.for_model, ["", *settings.models]):
            named = {**model.parameters, **model.parameters.get("extra_headers", {})}
            values |= {str(value) for name, value in named.items() if _SECRET_NAME.search(name)}
            values |= {unquote(each) for each in _KEY_SHAPE.findall(model.api_base or "")}
            values.add(os.environ.get(model.api_key_env or "", ""))
        self._values = sorted((v for v in values if not v.startswith("/")), key=len, reverse=True)

    def out_of_reply(self, text: str, shortest: int = _SHORTEST_IN_REPLY) -> str:
        for value in self._values:
            if len(value) >= shortest:
                text = text.replace(value, _MARK)
        return text

    def out_of_error(self, text: str) -> str:
        return _KEY_SHAPE.sub(_MARK, self.out_of_reply(text, _SHORTEST_IN_ERROR))
