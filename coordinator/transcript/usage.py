"""Token and cost accounting."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from coordinator.transcript.messages import Cost, Usage

_KINDS = ("input", "output", "cacheRead", "cacheWrite")
_PAID_ENTRIES = ("usage", "compaction", "branch_summary")
_PAID_ROLES = ("assistant", "toolResult")


def empty_usage() -> Usage:
    cost: Cost = {"input": 0.0, "output": 0.0, "cacheRead": 0.0, "cacheWrite": 0.0, "total": 0.0}
    return {
        "input": 0,
        "output": 0,
        "cacheRead": 0,
        "cacheWrite": 0,
        "totalTokens": 0,
        "cost": cost,
    }


def _amount(value: Any) -> Any:
    return value if type(value) in (int, float) and 0 < value < math.inf else 0


def add_usage(total: Usage, usage: object) -> None:
    """Add `usage` to `total` in place. Whatever is missing or malformed counts as nothing."""
    if not isinstance(usage, dict):
        return
    sums: Any = total
    cost = usage.get("cost")
    for kind in _KINDS:
        if tokens := int(_amount(usage.get(kind))):
            sums[kind] += tokens
            sums["totalTokens"] += tokens
    if isinstance(cost, dict):
        for kind in (*_KINDS, "total"):
            if amount := cost.get(kind):
                sums["cost"][kind] += _amount(amount)
    for mark in ("estimated", "unpriced"):
        if usage.get(mark):
            sums[mark] = True


def is_usage(value: object) -> bool:
    """Whether its token counts and its cost are all there, as numbers."""
    if not isinstance(value, dict) or not isinstance(cost := value.get("cost"), dict):
        return False
    return all(type(n) in (int, float) for n in (cost.get("total"), *map(value.get, _KINDS)))


def usage_of(item: object) -> object:
    """The usage that an entry or a message carries, unchecked, or None."""
    if not isinstance(item, Mapping):
        return None
    if item.get("type") == "message":
        return usage_of(item.get("message"))
    paid = item.get("type") in _PAID_ENTRIES or item.get("role") in _PAID_ROLES
    return item.get("usage") if paid else None


def total_usage(source: object) -> Usage:
    """Sum an iterable of entries or messages, or an object or mapping that has `entries`."""
    if isinstance(source, Mapping):
        source = source.get("entries")
    items = getattr(source, "entries", source)
    total = empty_usage()
    if isinstance(items, Iterable):
        for item in items:
            add_usage(total, usage_of(item))
    return total


def sum_usage(usages: Iterable[Usage | None]) -> Usage:
    total = empty_usage()
    for usage in usages:
        add_usage(total, usage)
    return total


@dataclass(frozen=True, slots=True)
class Spending:
    """What a session has used: itself, and through the sessions that it owns."""

    own: Usage
    children: Usage

    @property
    def combined(self) -> Usage:
        return sum_usage((self.own, self.children))


def format_cost(usage: Usage) -> str:
    """Dollars with enough digits for small sums. An unknown price never shows as $0."""
    dollars = usage["cost"]["total"]
    if usage.get("unpriced") and not dollars:
        return "unknown"
    text = ("~" if usage.get("estimated") and dollars else "") + format_dollars(dollars)
    return f"{text}+unknown" if usage.get("unpriced") else text


def format_dollars(dollars: float) -> str:
    digits = 2 if dollars <= 0 or dollars >= 10 else min(8, 2 - math.floor(math.log10(dollars)))
    return f"${dollars:.{digits}f}"


def format_tokens(tokens: int) -> str:
    if tokens < 1000:
        return str(tokens)
    return f"{tokens / 1e3:.1f}k" if tokens < 999_950 else f"{tokens / 1e6:.1f}M"
