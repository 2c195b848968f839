import subprocess
import sys
from datetime import date

import pytest

from coordinator.errors import ModelError
from coordinator.providers.catalog.builtin import VENDORS
from coordinator.providers.catalog.price_cache import CachedPrice
from tests.support.provider_client import catalog_of

KEYS = {"ANTHROPIC_API_KEY": "dummy-anthropic", "OPENAI_API_KEY": "dummy-openai"}


def local(*models, **fields):
    entries = [{"id": model} if isinstance(model, str) else model for model in models]
    base = {"baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", "apiKey": "x"}
    return base | {"models": entries} | fields


CONFIG = {
    "providers": {
        "a": local("twin", "qwen-2", "qwen-10", "openai/oss", "odd:high"),
        "b": local("twin"),
    }
}


@pytest.mark.parametrize(
    ("pattern", "options", "ref", "level"),
    [
        ("sonnet", {}, "anthropic/claude-sonnet-5-6", None),
        ("Opus:high", {}, "anthropic/claude-opus-5-6", "high"),
        ("anthropic/haiku", {}, "anthropic/claude-haiku-5-5", None),
        ("claude-sonnet-5", {}, "anthropic/claude-sonnet-5", None),
        ("claude-haiku-4-5-20251001", {}, "anthropic/claude-haiku-4-5-20251001", None),
        ("ollama/qwen3:8b", {}, "ollama/qwen3:8b", None),
        ("ollama/hf.co/x/y:Q4:low", {}, "ollama/hf.co/x/y:Q4", "low"),
        ("openrouter/qwen/coder:free", {}, "openrouter/qwen/coder:free", None),
        ("openai/gpt-x", {"provider": "openrouter"}, "openrouter/openai/gpt-x", None),
        ("gemini-4-neon", {}, "google/gemini-4-neon", None),
        ("twin", {"prefer": "b"}, "b/twin", None),
        ("qwen", {}, "a/qwen-10", None),
        ("openai/oss", {}, "a/openai/oss", None),
        ("a/odd:high", {}, "a/odd:high", None),
    ],
)
def test_resolving(pattern, options, ref, level):
    model, found = catalog_of(CONFIG, KEYS).resolve(pattern, **options)
    assert (model.ref, found) == (ref, level)


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("twin", {}, "ambiguous: use one of a/twin, b/twin"),
        ("claude-sonet-5-6", {}, "did you mean anthropic/claude-sonnet-5-6"),
        ("anthropic/nope", {}, 'Unknown model "anthropic/nope": see --list-models'),
        ("sonnet:hard", {}, "Unknown model"),
        ("ollama/", {}, "Unknown model"),
        ("", {}, "Unknown model"),
        ("x", {"provider": "nope"}, 'Unknown provider "nope": use one of anthropic'),
    ],
)
def test_what_cannot_be_resolved_names_the_cure(pattern, options, message):
    with pytest.raises(ModelError, match=message):
        catalog_of(CONFIG, KEYS).resolve(pattern, **options)


def test_the_default_follows_the_keys_and_is_never_an_unnamed_local_server():
    catalog = catalog_of(env={"OLLAMA_HOST": "127.0.0.1:1", "ANTHROPIC_API_KEY": " "})
    assert catalog.default() is None and catalog.available() == []
    with pytest.raises(ModelError, match="No API key found for openai: set OPENAI_API_KEY"):
        catalog.require_key(catalog.resolve("gpt-6.2-sol")[0])
    catalog.set_key("openai", "dummy-saved")
    assert catalog.default().ref == "openai/gpt-6.2-sol" and "dummy-saved" in catalog.secrets()
    catalog.set_key("openai", None)
    assert catalog.default() is None
    assert catalog_of(env=KEYS).default().ref == "anthropic/claude-sonnet-5-6"


def test_globs_keep_their_order_and_thinking_level():
    found = catalog_of(CONFIG, KEYS).match(["a/qwen*:low", "sonnet", "qwen-2", "gemini*"])
    expected = [("qwen-2", "low"), ("qwen-10", "low"), ("claude-sonnet-5-6", None)]
    assert [(model.id, level) for model, level in found] == expected


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9", "http://127.0.0.1:9/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box.example/", "https://box.example/v1"),
    ],
)
def test_ollama_host(host, url):
    assert catalog_of(env={"OLLAMA_HOST": host}).get("ollama", "m").base_url == url


def test_a_file_with_things_that_only_pi_has_still_loads():
    config = {
        "$schema": "x",
        "providers": {
            "mixed": local("m", {"id": "m", "type": "image", "api": "pi-image"}, oauth="radius"),
            "vertex": local("v", api="google-vertex"),
            "anthropic": {
                "modelOverrides": {
                    "claude-opus-5-6": {
                        "contextWindow": 9000,
                        "cost": {"output": 1},
                        "thinkingLevelMap": {"max": None},
                    }
                }
            },
        },
    }
    catalog = catalog_of(config)
    assert [model.ref for model in catalog.available()] == ["mixed/m"]
    with pytest.raises(ModelError, match="google-vertex, which is not supported"):
        catalog.resolve("vertex/v")
    opus, usual = catalog.resolve("opus")[0], catalog_of().resolve("opus")[0]
    assert (opus.context_window, opus.clamp_thinking("max")) == (9000, "xhigh")
    assert (opus.price.at(0).input, opus.price.at(0).output) == (usual.price.at(0).input, 1)


def test_secrets_and_their_variables():
    headers = {"Authorization": "Bearer ${TOKEN}", "X-Title": "$TITLE"}
    config = {
        "providers": {"a": local("m", apiKey="$MINE", headers=headers), "b": local(apiKey="$$5")}
    }
    env = {"MINE": "dummy-mine", "TOKEN": "dummy-token", "TITLE": "public", **KEYS}
    catalog = catalog_of(config, env, {"openai": "dummy-saved"})
    assert {"dummy-mine", "dummy-token", "dummy-saved", "$5", *KEYS.values()} <= catalog.secrets()
    assert "public" not in catalog.secrets()
    assert catalog.secret_variables() & env.keys() == {"MINE", "TOKEN", *KEYS}


def test_configured_tiers_and_missing_cache_rates():
    cost = {"input": 1, "output": 2, "tiers": [{"inputTokensAbove": 100, "input": 3, "output": 4}]}
    catalog = catalog_of({"providers": {"a": local({"id": "m", "cost": cost}, "unknown")}})
    price = catalog.get("a", "m").price
    assert (price.at(100).cache_read, price.at(101).cache_write, price.at(101).output) == (1, 3, 4)
    assert (
        catalog.get("a", "unknown").price is None
        and catalog.get("a", "unknown").to_json()["unpriced"]
    )
    assert catalog.get("ollama", "m").price.at(0).output == 0
    assert catalog.get("openrouter", "nobody/nothing").price is None


def test_every_built_in_model_has_a_price_and_known_limits():
    catalog = catalog_of(env={v.key_variable: "dummy" for v in VENDORS.values() if v.key_variable})
    assert len(catalog.available()) > 40
    for model in catalog.available():
        assert model.price and model.price.at(0).output > 0 and model.images, model.ref
    tiered = catalog.get("openai", "gpt-6.2-sol").price
    assert tiered.at(900_000).input > tiered.at(1000).input


def test_heavy_modules_wait_until_they_are_needed():
    code = f"""
import sys
from tests.support.provider_client import catalog_of
catalog = catalog_of({CONFIG!r}, {KEYS!r})
catalog.default(), catalog.get("a", "twin").price
print(*{{"genai_prices", "openai", "anthropic", "httpx2"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def price_in_new_process(cache, provider, model, config=None):
    """Whether it had to load the price table, and the price."""
    code = f"""
import pathlib, sys
from tests.support.provider_client import catalog_of
catalog = catalog_of({config!r}, cache=pathlib.Path({str(cache)!r}))
price = catalog.get({provider!r}, {model!r}).price
print("genai_prices" in sys.modules, repr(price))
"""
    loaded, price = subprocess.check_output([sys.executable, "-c", code], text=True).split(" ", 1)
    return loaded == "True", price.strip()


def test_a_later_start_has_the_same_price_without_the_table_unless_its_file_is_damaged(tmp_path):
    model = "openai", "gpt-6.2-sol"
    right = repr(catalog_of().get(*model).price)
    assert price_in_new_process(tmp_path, *model) == (True, right)
    assert price_in_new_process(tmp_path, *model) == (False, right)
    [file] = (tmp_path / "prices").iterdir()
    file.write_bytes(file.read_bytes().replace(b'"input":', b'"input":1'))
    assert price_in_new_process(tmp_path, *model) == (True, right)


def test_a_price_that_depends_on_the_hour_is_not_kept(tmp_path):
    config = {"providers": {"a": local("deepseek-chat", baseUrl="https://api.deepseek.com")}}
    loaded, price = price_in_new_process(tmp_path, "a", "deepseek-chat", config)
    assert loaded and price != "None" and not list(tmp_path.iterdir())


def test_a_kept_price_lasts_for_its_day_only(tmp_path):
    CachedPrice(tmp_path, "m", date(2027, 1, 1)).write({"": {"input": 1}})
    assert CachedPrice(tmp_path, "m", date(2027, 1, 1)).read() == {"": {"input": 1}}
    assert CachedPrice(tmp_path, "m", date(2027, 1, 2)).read() is None
