"""Builds a `Model` from built-in facts and the layers that models.json puts over them."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.errors import ModelError
from coordinator.providers.catalog.builtin import VENDORS, Vendor, family_facts, host_of, vendor_url
from coordinator.providers.catalog.prices import configured_price, listed_price
from coordinator.providers.catalog.reported import ollama_limits
from coordinator.providers.model import CHAT, FREE, MESSAGES, RESPONSES, Model, Price
from coordinator.transcript.codec import merged
from coordinator.transcript.messages import THINKING_LEVELS, Json, ThinkingLevel

if TYPE_CHECKING:
    from coordinator.providers.catalog.config import ModelEntry, ProviderConfig

_APIS = (MESSAGES, CHAT, RESPONSES)


def define_model(
    provider: str,
    model_id: str,
    config: "ProviderConfig | None",
    entry: "ModelEntry | None",
    env: Mapping[str, str],
    cache: Path | None,
    reported: Json,
) -> Model:
    """Raises ModelError if the model cannot be served as configured."""
    facts: Json = {}
    if vendor := vendor_of(provider, config):
        facts = {"api": vendor.api, "baseUrl": vendor_url(provider, env), "compat": vendor.compat}
    facts = merged(facts, _known_facts(provider, model_id, env, reported))
    cloud = vendor.cloud if vendor else ""
    if config:
        shared = {"api": config.api, "baseUrl": config.base_url}
        facts = merged(facts, {name: value for name, value in shared.items() if value})
        facts = merged(facts, {"headers": config.headers, "compat": config.compat})
        for layer in (entry, config.model_overrides.get(model_id)):
            facts = merged(facts, layer.fields()) if layer else facts

    api, url = facts.get("api"), facts.get("baseUrl", "").rstrip("/")
    if api not in _APIS:
        cause = f"uses the API {api}, which is not supported" if api else "names no API"
        raise ModelError(
            f'{provider}/{model_id} {cause}: set "api" in models.json to one of {", ".join(_APIS)}'
        )
    if not host_of(url) and (url or cloud in ("", "azure")):  # two SDKs derive it from the region
        variable = f" or {vendor.url_variable}" if vendor and vendor.url_variable else ""
        raise ModelError(
            f'{provider}/{model_id} has no http:// or https:// address: set "baseUrl" in '
            f"models.json{variable}"
        )
    efforts = facts.get("thinkingLevelMap", {})
    by_level = facts.get("samplingParamsByThinkingLevel", {})
    window: int = facts.get("contextWindow", Model.context_window)
    if api == CHAT and re.match(r"(openai/)?gpt-\d", model_id):
        facts = merged({"compat": {"maxTools": 128}}, facts)
    cost = facts.get("cost", {})
    return Model(
        provider=provider,
        id=model_id,
        name=facts.get("name", model_id),
        api=api,
        base_url=url,
        context_window=min(window, reported.get("windowCeiling", window)),
        max_tokens=facts.get("maxTokens", Model.max_tokens),
        images="image" in facts.get("input", ()),
        thinking_levels=(facts.get("reasoning") and _levels(efforts)) or ("off",),
        efforts={level: word for level, word in efforts.items() if word},
        compat=facts.get("compat", {}),
        headers=facts.get("headers", {}),
        sampling={
            level: {**facts.get("samplingParams", {}), **by_level.get(level, {})}
            for level in THINKING_LEVELS
        },
        cache_seconds=facts.get("promptCache", {}).get("short", 0),
        cloud=cloud,
        find_price=partial(
            _price, provider if vendor else None, model_id, url, cost, reported, cache
        ),
    )


def vendor_of(provider: str, config: "ProviderConfig | None") -> Vendor | None:
    """A provider that has a cloud's name and an `api` in models.json is the user's own."""
    vendor = VENDORS.get(provider)
    if vendor and vendor.cloud and config and (config.api or any(m.api for m in config.models)):
        return None
    return vendor


def _known_facts(provider: str, model_id: str, env: Mapping[str, str], reported: Json) -> Json:
    served = {name: value for name, value in reported.items() if name != "cost"}
    if provider == "ollama":
        length = env.get("OLLAMA_CONTEXT_LENGTH", "")
        return ollama_limits((length.isdecimal() and int(length)) or 32_768) | served
    family = family_facts(model_id)
    if family:  # whose window may stop short on purpose
        window, output = int(family["contextWindow"]), int(family["maxTokens"])
        served["contextWindow"] = min(window, served.get("contextWindow", window))
        served["maxTokens"] = min(output, served.get("outputCeiling", output))
    return family | served


def _levels(efforts: Json) -> tuple[ThinkingLevel, ...]:
    """Null hides a level. The two highest are offered only when the map names them."""
    return tuple(
        level for level in THINKING_LEVELS if efforts.get(level, level not in ("xhigh", "max"))
    )


def _price(
    vendor: str | None, model_id: str, url: str, cost: Json, reported: Json, cache: Path | None
) -> Price | None:
    if price := configured_price(cost):
        return price
    if vendor == "ollama":
        hosted = model_id.endswith((":cloud", "-cloud")) or host_of(url) == "ollama.com"
        return None if hosted else FREE
    listed = configured_price(reported.get("cost", {})) or listed_price(
        model_id, vendor=vendor, url=url, cache=cache
    )
    if listed and cost:
        changed = configured_price({**listed.base.to_json(), **cost})
        return changed and Price(changed.base, changed.tiers if "tiers" in cost else listed.tiers)
    return listed
