"""Every setting, declared once: a dataclass for each section of `config.toml`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, Literal

from rlm_memory.budget import Budget
from rlm_memory.errors import ConfigError, suggest
from rlm_memory.fields import Section, checked, describe, fits, setting
from rlm_memory.settings.addresses import check_url

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
_TIER_BOOSTS = {"hot": 1.0, "warm": 0.98, "cold": 0.95}


@dataclass(frozen=True)
class SearchSettings(Section):
    semantic: bool = setting(True, "Search by meaning as well as by keyword.")
    top_k: int = setting(10, "Hits returned when the caller does not say.", minimum=1)
    embedder: str = setting(
        DEFAULT_EMBEDDER,
        "A fastembed model, or a litellm one such as `openai/text-embedding-3-small`.",
    )
    fallback_embedder: str | None = setting(
        None, "A litellm model to send memories to when `embedder` cannot be loaded."
    )
    dimensions: int | None = setting(None, "The vector size to ask a litellm model for.", minimum=1)
    api_base: str | None = setting(None, "The server of a litellm embedder.")
    chunk_size: int = setting(400, "Tokens in a chunk, capped at the model's window.", minimum=16)
    chunk_overlap: int = setting(50, "Tokens that neighbouring chunks may share.", minimum=0)
    background: bool = setting(True, "Embed new memories in a thread while the store is open.")
    exact_limit: int | None = setting(
        None,
        "Memories of one user beyond which vector search is approximate (20,000 if unset). On "
        "PostgreSQL, beyond which it runs on the server (100,000).",
        minimum=0,
    )
    fusion: Literal["signals", "rrf"] = setting(
        "signals", "Rank by the weighted signals, or by reciprocal rank fusion of the two legs."
    )
    weights: Mapping[str, float] = setting(
        {}, "Other weights for the signals that `explain` names."
    )
    rrf_k: int = setting(60, "The constant of reciprocal rank fusion.", minimum=0)
    semantic_weight: float = setting(
        0.6, "The vector leg's share in reciprocal rank fusion.", minimum=0, maximum=1
    )
    tier_boosts: Mapping[str, float] = setting(
        _TIER_BOOSTS, "What each tier's scores are scaled by."
    )
    reranker: str | None = setting(None, "A fastembed cross-encoder that reorders the best hits.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for tier, boost in self.tier_boosts.items():
            if tier not in _TIER_BOOSTS:
                raise ConfigError(
                    f"tier_boosts has no tier {tier!r}. {suggest(tier, _TIER_BOOSTS)}"
                )
            if boost < 0:
                raise ConfigError(f"tier_boosts.{tier} must be at least 0, not {boost}")
        object.__setattr__(self, "tier_boosts", {**_TIER_BOOSTS, **self.tier_boosts})


@dataclass(frozen=True)
class ReplSettings(Section):
    timeout: float = setting(30.0, "Seconds that a cell may compute.", minimum=0.01)
    wait_timeout: float = setting(
        1800.0, "Seconds that a cell may wait for sub-calls, on top of `timeout`.", minimum=0.01
    )
    memory_mb: int = setting(2048, "Megabytes that a REPL may allocate.", minimum=32)
    max_processes: int = setting(
        6, "Processes in one REPL's jail. It needs three for itself.", minimum=3
    )
    code_chars: int = setting(200_000, "Characters of code in one cell.", minimum=1)
    output_chars: int = setting(10_000, "Characters that one cell shows.", minimum=500)
    max_writes: int = setting(10_000, "Memory writes in one cell.", minimum=0)
    jail: Literal["auto", "seccomp", "off"] = setting(
        "auto",
        "The operating system's boundary. `seccomp` does without Landlock. `off` lets code reach "
        "your files and network, and every result says so.",
    )
    restricted_python: bool = setting(True, "Refuse unsafe code early, with a readable message.")
    idle_timeout: float = setting(
        1800.0, "Seconds without a cell after which a named REPL exits.", minimum=0.1
    )


_OURS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "timeout")


@dataclass(frozen=True)
class CallSettings(Section):
    concurrency: int = setting(16, "Calls in flight at once, over the whole tree.", minimum=1)
    retries: int = setting(
        4, "Further tries after a call fails; twice as many if the provider is busy.", minimum=0
    )
    timeout: float = setting(300.0, "Seconds that one try may take.", minimum=0.01)
    max_input_tokens: int | None = setting(
        None, "Longest prompt. By default the model's own limit, or else 128,000.", minimum=256
    )
    max_output_tokens: int = setting(8192, "Longest reply, reasoning included.", minimum=1)
    pack_tokens: int = setting(4000, "Tokens of rows that an operator puts in a call.", minimum=1)
    history_tokens: int = setting(24_000, "Size at which a loop compacts its history.", minimum=256)
    daily_max_cost: float | None = setting(
        None, "Dollars that each user may spend in a UTC day, on all machines together.", minimum=0
    )
    user_daily_max_cost: Mapping[str, float] = setting({}, "By user, in place of `daily_max_cost`.")
    daily_max_tokens: int | None = setting(
        None, "Tokens that each user may send and receive in a UTC day.", minimum=0
    )
    cache: bool = setting(True, "Keep valid replies on disk and reuse them.")
    trajectories: bool = setting(True, "Log each question as JSON Lines.")
    repeat_requests: bool = setting(True, "Has no effect. Accepted so that older files still load.")
    models: tuple[str, ...] = setting((), "More models that sandboxed code may name.")
    prices: Mapping[str, tuple[float, ...]] = setting(
        {}, "By model, dollars for a million tokens as `[input, output]`."
    )
    parameters: Mapping[str, Any] = setting({}, "Passed to litellm, such as `temperature`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for model, pair in self.prices.items():
            _check_prices(pair, f"calls.prices: {model!r}")
        _check_parameters(self.parameters, "calls.parameters")


@dataclass(frozen=True)
class ModelSettings(Section):
    """What applies to one model: its `[models."NAME"]` table over the general settings."""

    api_base: str | None = setting(None, 'Its server. `""` is the provider\'s own.')
    api_key_env: str | None = setting(None, "The environment variable that holds its key.")
    parameters: Mapping[str, Any] = setting({}, "Passed to litellm, over `calls.parameters`.")
    max_input_tokens: int | None = setting(None, "Its longest prompt.", minimum=256)
    max_output_tokens: int = setting(1, "Its longest reply, reasoning included.", minimum=1)
    concurrency: int = setting(1, "Its calls in flight, within `calls.concurrency`.", minimum=1)
    timeout: float = setting(1.0, "Seconds that one try may take.", minimum=0.01)
    prices: tuple[float, ...] = setting((), "Dollars for a million tokens as `[input, output]`.")
    has_own_server: bool = False


_MODEL_KEYS = {each.name: each for each in fields(ModelSettings) if each.metadata}


def _check_model(table: Mapping[str, Any], place: str) -> None:
    for key, value in table.items():
        if key not in _MODEL_KEYS:
            raise ConfigError(f"{place}: unknown key {key!r}. {suggest(str(key), _MODEL_KEYS)}")
        checked(_MODEL_KEYS[key], value, f"{place}.{key}")
    if "prices" in table:
        _check_prices(table["prices"], f"{place}.prices")
    _check_parameters(table.get("parameters", {}), f"{place}.parameters")
    if not (table.get("api_key_env") or "unset").isidentifier():
        raise ConfigError(f"{place}.api_key_env must be a variable's name, and not the key itself")


def _check_prices(pair: Sequence[float], place: str) -> None:
    if len(pair) != 2 or min(pair) < 0:
        raise ConfigError(f"{place} needs [input, output], not {pair!r}")


def _check_parameters(parameters: Mapping[str, Any], place: str) -> None:
    for name in _OURS:
        if name in parameters:
            raise ConfigError(f"{place} cannot hold {name!r}, which each call sets")


_RULE_KEYS: dict[str, Any] = {
    **dict.fromkeys(("type", "pool", "project", "source", "tag", "into_pool"), str),
    **dict.fromkeys(("tier", "move_to"), Literal["hot", "warm", "cold"]),
    **dict.fromkeys(("idle_days", "below"), float),
}


@dataclass(frozen=True)
class LifecycleSettings(Section):
    decay: float = setting(0.95, "Share of importance kept per day unused.", minimum=0, maximum=1)
    threshold: float = setting(
        0.4, "Decayed importance below which a memory has faded.", minimum=0, maximum=1
    )
    critical: float = setting(0.9, "Importance from which a memory never decays.", minimum=0)
    scoring: Literal["rule", "model"] = setting(
        "rule", "What scores the notes that are stored without an importance."
    )
    max_active: int = setting(50_000, "Most memories in hot and warm; the rest go cold.", minimum=0)
    preset: Literal["balanced", "lean", "keep"] = setting("balanced", "The built-in tier rules.")
    rules: tuple[Mapping[str, Any], ...] = setting((), "Curation rules, tried before the preset's.")
    retention: Mapping[str, float] = setting(
        {}, "By type, the days after which a memory is forgotten, such as `tool_result = 30`."
    )
    conflicts: Literal["newest", "merge", "ask"] = setting(
        "newest", "What happens to two memories that contradict each other."
    )
    consolidate_hours: float = setting(24.0, "Time between consolidations.", minimum=0)
    similarity: float = setting(
        0.85, "How alike the memories in a cluster must be.", minimum=0, maximum=1
    )
    cluster_size: int = setting(4, "Fewest similar memories that become a summary.", minimum=2)
    maintain_minutes: float = setting(
        30.0, "Time between a resident process's maintenance passes. 0 means never.", minimum=0
    )
    session_minutes: float = setting(
        60.0, "Silence after which a session whose process is unknown counts as dead.", minimum=0
    )
    context_tokens: int = setting(8000, "The budget of assembled or injected context.", minimum=0)
    strategy: Literal["relevance", "recency", "hybrid"] = setting(
        "relevance", "How assembled context is ranked."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for number, rule in enumerate(self.rules, 1):
            _check_rule(rule, f"lifecycle.rules, rule {number}")
        for kind, days in self.retention.items():
            if not 0 < days <= 36_500:
                raise ConfigError(
                    f"lifecycle.retention: {kind} must be over 0 and at most 36500 days, not "
                    f"{days!r}; leave a type out to keep it for good"
                )


def _check_rule(rule: Mapping[str, Any], place: str) -> None:
    for key, value in rule.items():
        if key not in _RULE_KEYS:
            raise ConfigError(f"{place}: unknown key {key!r}. {suggest(str(key), _RULE_KEYS)}")
        if not fits(value, _RULE_KEYS[key]):
            raise ConfigError(f"{place}: {key} must be {describe(_RULE_KEYS[key])}, not {value!r}")
    if not rule.keys() & {"move_to", "into_pool"}:
        raise ConfigError(f"{place} does nothing; give it move_to or into_pool")


@dataclass(frozen=True)
class BridgeSettings(Section):
    capture: bool = setting(True, "Save the turns of a host's conversations.")
    inject: bool = setting(True, "Put relevant memories into a host's conversations.")
    exclude_projects: tuple[str, ...] = setting(
        (), "Folders, or glob patterns, under which nothing is captured or injected."
    )
    tool_result_chars: int = setting(
        8000, "Characters kept of one tool result, from its two ends. 0 keeps none.", minimum=0
    )
    idle_seconds: float = setting(
        120.0, "Quiet time after which a host's resident process maintains.", minimum=0.01
    )


@dataclass(frozen=True)
class ImportSettings(Section):
    watch: tuple[str, ...] = setting(
        (), "Folders to keep indexed for every user. `rlm-memory watch` adds one for one user."
    )
    scan_minutes: float = setting(
        30.0, "How often a resident process looks at the watched folders.", minimum=0.01
    )


@dataclass(frozen=True)
class ServerSettings(Section):
    body_mb: float = setting(16.0, "Megabytes in one request.", minimum=0.001)
    import_mb: float = setting(1024.0, "Megabytes in one import's upload.", minimum=0.001)
    requests_per_minute: int = setting(6000, "For each user, on each server.", minimum=1)
    repls_per_user: int = setting(4, "Live REPLs of one user, on each server.", minimum=1)
    repls: int = setting(32, "Live REPLs in one server. The longest idle makes room.", minimum=1)
    drain_seconds: int = setting(25, "How long requests may go on after SIGTERM.", minimum=1)


_LONGEST_AGENT = 100
_LONGEST_USER = 500


@dataclass(frozen=True)
class Settings(Section):
    home: Path
    agent: str = setting("default", "Which store in the home to use.")
    user: str = setting("default", "Whose memories in that store to see.")
    database: str | None = setting(
        None, "A `postgresql://` URL. Unset, the store is SQLite in the home.", secret=True
    )
    database_connections: int = setting(
        10, "Threads of one process that may use PostgreSQL at once.", minimum=1
    )
    timezone: str | None = setting(
        None, "The zone of days and of shown times, such as `Asia/Tokyo`. Unset, it is UTC."
    )
    user_timezones: Mapping[str, str] = setting({}, "By user, a zone in place of `timezone`.")
    model: str | None = setting(None, "A litellm model name, or `cmd:COMMAND`.")
    sub_model: str | None = setting(None, "The model for sub-calls, if it is not `model`.")
    api_base: str | None = setting(None, "The models' server, for Ollama, vLLM and the like.")
    models: Mapping[str, Mapping[str, Any]] = setting(
        {}, 'A `[models."NAME"]` table for each model with a server, key, limits or prices.'
    )

    search: SearchSettings = field(default_factory=SearchSettings)
    repl: ReplSettings = field(default_factory=ReplSettings)
    budget: Budget = field(default_factory=Budget)
    calls: CallSettings = field(default_factory=CallSettings)
    lifecycle: LifecycleSettings = field(default_factory=LifecycleSettings)
    bridges: BridgeSettings = field(default_factory=BridgeSettings)
    imports: ImportSettings = field(default_factory=ImportSettings)
    server: ServerSettings = field(default_factory=ServerSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.database is not None:
            check_url(self.database)
        _zone(self.timezone)
        _zone(self.user_timezones.get(self.user))
        for name, table in self.models.items():
            _check_model(table, f'models."{name}"')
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

    @property
    def zone(self) -> tzinfo:
        """This user's time zone."""
        return _zone(self.user_timezones.get(self.user, self.timezone))

    def for_user(self, name: str, timezone: str | None = None) -> "Settings":
        """These settings for another user, who may have a `timezone` that they do not list."""
        zones = self.user_timezones if timezone is None else {name: timezone}
        return replace(self, user=name, user_timezones=zones)

    def for_model(self, name: str) -> ModelSettings:
        own, calls = self.models.get(name, {}), self.calls
        limits = ("max_input_tokens", "max_output_tokens", "concurrency", "timeout")
        values: dict[str, Any] = {key: getattr(calls, key) for key in limits}
        values |= {"prices": calls.prices.get(name, ()), **own}
        values["api_base"] = own.get("api_base", self.api_base) or None
        values["parameters"] = {**calls.parameters, **own.get("parameters", {})}
        return ModelSettings(**values, has_own_server=bool(own.get("api_base")))


def _zone(name: str | None) -> tzinfo:
    if name in (None, "UTC"):
        return UTC
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(str(name))
    except (LookupError, ValueError, OSError):
        from difflib import get_close_matches

        known = sorted(available_timezones())
        city = [each for each in known if each.lower().endswith(str(name).lower())]
        like = [*city, *get_close_matches(str(name), known, n=1), "Europe/Oslo"][0]
        raise ConfigError(f"unknown timezone {name!r:.80}; give a name such as {like}") from None
