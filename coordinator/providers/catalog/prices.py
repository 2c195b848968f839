"""Prices from the offline table of genai-prices, and from `cost` in models.json."""

import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from coordinator.providers.catalog.price_cache import CachedPrice
from coordinator.providers.model import FREE, US_ONLY, Price, Rates
from coordinator.transcript.messages import Json

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cacheRead": "cache_read_mtok",
    "cacheWrite": "cache_write_mtok",
}
"""Each rate's name in models.json, and its name in genai-prices."""
_LISTED_AS = {"amazon-bedrock": "aws", "google-vertex": "google"}
_US_ONLY_FACTOR = 1.1  # Anthropic's, on every rate; genai-prices does not list it


class _Listing(NamedTuple):
    costs: dict[str, Json]
    """A `cost` as models.json has it, for each service tier. The standard one's name is empty."""
    lasts_all_day: bool = True


def listed_price(
    model_id: str, *, vendor: str | None, url: str, cache: Path | None
) -> Price | None:
    """The public price of a built-in vendor's model, or of the service at `url`."""
    if vendor is None and not url.startswith("https://"):
        return None
    if vendor == "openrouter" and model_id.endswith(":free"):
        return FREE
    now = datetime.now(UTC)
    # Once the table is loaded, a look-up is quick, and the program may have updated its prices.
    if cache is None or "genai_prices" in sys.modules:
        return _price_of(_look_up(model_id, vendor, url, now).costs)
    cached = CachedPrice(cache, f"{vendor or url} {model_id}", now.date())
    costs = cached.read()
    if costs is None:
        costs, lasts_all_day = _look_up(model_id, vendor, url, now)
        if lasts_all_day:
            cached.write(costs)
    return _price_of(costs)


def _price_of(costs: dict[str, Json]) -> Price | None:
    prices = {name: price for name, cost in costs.items() if (price := configured_price(cost))}
    standard = prices.pop("", None)
    return standard and replace(standard, service_tiers=prices)


def _look_up(model_id: str, vendor: str | None, url: str, now: datetime) -> _Listing:
    from genai_prices.data_snapshot import get_snapshot

    vendor = _LISTED_AS.get(vendor, vendor) if vendor else None
    try:
        _, info = get_snapshot().find_provider_model(model_id, None, vendor, url)
    except LookupError:
        # OpenRouter passes the model maker's own price through.
        maker, _, name = model_id.partition("/")
        passed = vendor == "openrouter" and maker in ("anthropic", "openai", "google")
        return _look_up(name, maker, "", now) if passed and ":" not in name else _Listing({})
    listed = {"": info.get_prices(now)}
    for variant in info.price_variants or ():
        name = variant.when.get("service_tier") or variant.when.get("speed") or ""
        if name:
            listed[name] = info.get_prices(now, variant.when)
    costs = {name: _cost(rates) for name, rates in listed.items()}
    if vendor == "anthropic":
        for name, rates in listed.items():
            costs[f"{name} {US_ONLY}".strip()] = _cost(rates, _US_ONLY_FACTOR)
    return _Listing(costs, _lasts_all_day(info))


def _lasts_all_day(info: Any) -> bool:
    """False for a model whose price depends on the hour, as with an off-peak discount."""
    from genai_prices.types import StartDateConstraint

    conditional = list(info.price_variants or ())
    if isinstance(info.prices, list):
        conditional += info.prices
    return all(isinstance(each.constraint, StartDateConstraint | None) for each in conditional)


def _cost(listed: Any, factor: float = 1) -> Json:
    found = {ours: getattr(listed, theirs, None) for ours, theirs in _RATES.items()}
    columns = {name: column for name, column in found.items() if column is not None}

    def rates(tokens: int) -> Json:
        return {name: _rate(column, tokens) * factor for name, column in columns.items()}

    starts = {tier.start for column in columns.values() for tier in getattr(column, "tiers", ())}
    tiers = [rates(start + 1) | {"inputTokensAbove": start} for start in starts]
    return rates(0) | {"tiers": tiers}


def _rate(column: Any, tokens: int) -> float:
    if hasattr(column, "tiers"):
        column = [column.base, *(tier.price for tier in column.tiers if tokens > tier.start)][-1]
    return float(column)


def configured_price(cost: Json) -> Price | None:
    if "input" not in cost or "output" not in cost:
        return None

    def rates(fields: Json) -> Rates:
        values: list[Any] = [fields.get(name) for name in _RATES]
        return Rates.of(*values)

    tiers = sorted(cost.get("tiers", ()), key=lambda tier: tier["inputTokensAbove"])
    return Price(rates(cost), tuple((tier["inputTokensAbove"], rates(tier)) for tier in tiers))
