"""Prices from the offline table of genai-prices, and from `cost` in models.json."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from coordinator.providers.model import FREE, US_ONLY, Price, Rates
from coordinator.transcript.messages import Json

_LISTED = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_LISTED_AS = {"amazon-bedrock": "aws", "google-vertex": "google"}
_CONFIGURED = ("input", "output", "cacheRead", "cacheWrite")
_US_ONLY_FACTOR = 1.1  # Anthropic's, on every rate; genai-prices does not list it


def listed_price(model_id: str, *, vendor: str | None, url: str) -> Price | None:
    """The public price of a built-in vendor's model, or of the service at `url`."""
    if vendor is None and not url.startswith("https://"):
        return None
    if vendor == "openrouter" and model_id.endswith(":free"):
        return FREE
    from genai_prices.data_snapshot import get_snapshot

    vendor = _LISTED_AS.get(vendor, vendor) if vendor else None
    try:
        _, info = get_snapshot().find_provider_model(model_id, None, vendor, url)
    except LookupError:
        # OpenRouter passes the model maker's own price through.
        maker, _, name = model_id.partition("/")
        passed = vendor == "openrouter" and maker in ("anthropic", "openai", "google")
        return listed_price(name, vendor=maker, url="") if passed and ":" not in name else None
    now = datetime.now(UTC)
    listed = {"": info.get_prices(now)}
    for variant in info.price_variants or ():
        name = variant.when.get("service_tier") or variant.when.get("speed") or ""
        if name:
            listed[name] = info.get_prices(now, variant.when)
    prices = {name: _price(rates) for name, rates in listed.items()}
    if vendor == "anthropic":
        for name, rates in listed.items():
            prices[f"{name} {US_ONLY}".strip()] = _price(rates, _US_ONLY_FACTOR)
    standard = prices.pop("")
    others = {name: price for name, price in prices.items() if price}
    return standard and replace(standard, service_tiers=others)


def _price(listed: Any, factor: float = 1) -> Price | None:
    columns = [getattr(listed, name, None) for name in _LISTED]
    if columns[0] is None or columns[1] is None:
        return None

    def rates(tokens: int) -> Rates:
        return Rates.of(*(_rate(column, tokens, factor) for column in columns))

    starts = sorted({tier.start for column in columns for tier in getattr(column, "tiers", ())})
    return Price(rates(0), tuple((start, rates(start + 1)) for start in starts))


def _rate(column: Any, tokens: int, factor: float) -> Any:
    if hasattr(column, "tiers"):
        column = [column.base, *(tier.price for tier in column.tiers if tokens > tier.start)][-1]
    return None if column is None else float(column) * factor


def configured_price(cost: Json) -> Price | None:
    if "input" not in cost or "output" not in cost:
        return None

    def rates(fields: Json) -> Rates:
        values: list[Any] = [fields.get(name) for name in _CONFIGURED]
        return Rates.of(*values)

    tiers = sorted(cost.get("tiers", ()), key=lambda tier: tier["inputTokensAbove"])
    return Price(rates(cost), tuple((tier["inputTokensAbove"], rates(tier)) for tier in tiers))
