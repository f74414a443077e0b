"""Every host: the shell, MCP, Claude, LangGraph, OpenClaw, Jupyter and IPython."""

from importlib.util import find_spec

from rlm_memory.errors import ConfigError


def require(module: str, extra: str) -> None:
    """Hosts' own packages are optional, so say which extra brings one that is missing."""
    if find_spec(module) is None:
        raise ConfigError(
            f"this needs the package {module}. Install rlm-memory with its {extra} extra, "
            f"as in: pip install '.[{extra}]'"
        )
