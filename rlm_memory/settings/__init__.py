"""The configuration: `config.toml` in the home, then the environment, then arguments."""

from rlm_memory.settings.loading import Overrides, load_settings
from rlm_memory.settings.sections import Settings

__all__ = ["Overrides", "Settings", "load_settings"]
