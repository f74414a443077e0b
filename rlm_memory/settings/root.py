"""The top-level settings, and the sections beneath them."""

from dataclasses import dataclass, field
from pathlib import Path

from rlm_memory.budget import Budget
from rlm_memory.errors import ConfigError
from rlm_memory.fields import Section, setting
from rlm_memory.settings.bridges import BridgeSettings
from rlm_memory.settings.calls import CallSettings
from rlm_memory.settings.imports import ImportSettings
from rlm_memory.settings.lifecycle import LifecycleSettings
from rlm_memory.settings.repl import ReplSettings
from rlm_memory.settings.search import SearchSettings

_LONGEST_AGENT = 100
_LONGEST_USER = 500


@dataclass(frozen=True)
class Settings(Section):
    home: Path
    agent: str = setting("default", "Which store in the home to use.")
    user: str = setting("default", "Whose memories in that store to see.")
    model: str | None = setting(None, "A litellm model name, or `cmd:COMMAND`.")
    sub_model: str | None = setting(None, "The model for sub-calls, if it is not `model`.")
    api_base: str | None = setting(None, "The models' server, for Ollama, vLLM and the like.")

    search: SearchSettings = field(default_factory=SearchSettings)
    repl: ReplSettings = field(default_factory=ReplSettings)
    budget: Budget = field(default_factory=Budget)
    calls: CallSettings = field(default_factory=CallSettings)
    lifecycle: LifecycleSettings = field(default_factory=LifecycleSettings)
    bridges: BridgeSettings = field(default_factory=BridgeSettings)
    imports: ImportSettings = field(default_factory=ImportSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        plain = all(letter.isalnum() or letter in "._-@" for letter in self.agent)
        if not (plain and self.agent[:1].isalnum() and len(self.agent.encode()) <= _LONGEST_AGENT):
            raise ConfigError(
                f"agent {self.agent!r:.120} names a file in the home, so it must start with a "
                f"letter or digit and hold at most {_LONGEST_AGENT} of those and . _ - @"
            )
        if not (0 < len(self.user) <= _LONGEST_USER and self.user.isprintable()):
            raise ConfigError(
                f"user must be 1 to {_LONGEST_USER} printable characters, not {self.user!r:.120}"
            )
