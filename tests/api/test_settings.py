import pytest

from rlm_memory.errors import ConfigError
from rlm_memory.settings import load_settings


def configure(home, text, encoding="utf-8"):
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_bytes(text.encode(encoding))


def test_arguments_beat_the_environment_which_beats_the_file(home, monkeypatch):
    configure(home, "[search]\ntop_k = 3")
    assert load_settings().search.top_k == 3
    monkeypatch.setenv("RLM_MEMORY_SEARCH_TOP_K", "4")
    assert load_settings().search.top_k == 4
    assert load_settings(overrides={"search": {"top_k": 5}}).search.top_k == 5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(home, encoding):
    configure(home, 'user = "Zoë"\r\n[search]\r\ntop_k = 3\r\n', encoding)
    assert (load_settings().user, load_settings().search.top_k) == ("Zoë", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[search]\ntopk = 3", "Did you mean 'search.top_k'"),
        ("top_k = 3", "Did you mean 'search.top_k'"),
        ("[search]\ntop_k = 0", "search.top_k must be at least 1"),
        ("[search]\ntop_k = 'many'", "must be a whole number, not 'many'"),
        ("\n[search", "line 2|end of document"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(home, text, message):
    configure(home, text)
    with pytest.raises(ConfigError, match=f"config.toml.*({message})"):
        load_settings()


def test_a_misspelt_variable_is_refused(monkeypatch):
    monkeypatch.setenv("RLM_MEMORY_SEARCH_TOPK", "4")
    with pytest.raises(ConfigError, match="RLM_MEMORY_SEARCH_TOP_K"):
        load_settings()
