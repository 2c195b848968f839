"""A model: where it is served, what it can do and what it costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from coordinator.transcript.messages import THINKING_LEVELS, Cost, Json, ThinkingLevel

MESSAGES = "anthropic-messages"
CHAT = "openai-completions"
RESPONSES = "openai-responses"
SCRIPTED = "scripted"

US_ONLY = "us"
"""The service tier of a Claude reply that was computed only in the United States."""
_ACCOUNT_TIERS = ("priority", US_ONLY)
"""The dearer service tiers that an account's settings can choose, without a request asking."""


@dataclass(frozen=True, slots=True)
class Rates:
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    @classmethod
    def of(
        cls,
        input: float,
        output: float,
        cache_read: float | None = None,
        cache_write: float | None = None,
    ) -> "Rates":
        """A cache rate that is left out is the input rate."""
        read = input if cache_read is None else cache_read
        return cls(input, output, read, input if cache_write is None else cache_write)

    def to_json(self) -> Json:
        return {
            "input": self.input,
            "output": self.output,
            "cacheRead": self.cache_read,
            "cacheWrite": self.cache_write,
        }


@dataclass(frozen=True, slots=True)
class Price:
    base: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()
    """Ascending. A request with more input tokens than a threshold pays its rates throughout."""
    service_tiers: Mapping[str, "Price"] = field(default_factory=dict, compare=False)
    """The price in each service tier that has its own, such as `priority`."""

    @classmethod
    def flat(
        cls,
        input: float,
        output: float,
        cache_read: float | None = None,
        cache_write: float | None = None,
    ) -> "Price":
        return cls(Rates.of(input, output, cache_read, cache_write))

    def on(self, service_tier: str) -> "Price":
        return self.service_tiers.get(service_tier, self)

    def at(self, input_tokens: int) -> Rates:
        for threshold, rates in reversed(self.tiers):
            if input_tokens > threshold:
                return rates
        return self.base

    def cost(self, input: int, output: int, cache_read: int, cache_write: int) -> Cost:
        rates = self.at(input + cache_read + cache_write)
        fresh, written = input * rates.input / 1e6, cache_write * rates.cache_write / 1e6
        read, produced = cache_read * rates.cache_read / 1e6, output * rates.output / 1e6
        return {
            "input": fresh,
            "output": produced,
            "cacheRead": read,
            "cacheWrite": written,
            "total": fresh + produced + read + written,
        }


FREE = Price.flat(0.0, 0.0)


@dataclass(frozen=True)
class Model:
    provider: str
    id: str
    name: str
    api: str
    base_url: str
    context_window: int = field(default=128_000, hash=False)
    max_tokens: int = field(default=16_384, hash=False)
    images: bool = field(default=False, hash=False)
    thinking_levels: tuple[ThinkingLevel, ...] = ("off",)
    efforts: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The provider's word for a thinking level, where it has its own."""
    compat: Json = field(default_factory=dict, compare=False, repr=False)
    """How the endpoint departs from its API, under the names that models.json uses."""
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """As configured: a value may still be `$NAME` or `!command`."""
    sampling: Mapping[str, Json] = field(default_factory=dict, compare=False, repr=False)
    """Extra request fields for each thinking level."""
    cache_seconds: float = field(default=0, compare=False, repr=False)
    """How long the provider is known to keep a prompt prefix."""
    cloud: str = field(default="", compare=False, repr=False)
    """`bedrock`, `vertex` or `azure`, if that one's SDK signs the requests."""
    find_price: Callable[[], Price | None] = field(default=lambda: None, compare=False, repr=False)
    served_tiers: set[str] = field(default_factory=set, compare=False, repr=False)
    """The service tiers that have served its replies in this process."""

    @property
    def ref(self) -> str:
        return f"{self.provider}/{self.id}"

    @property
    def reasoning(self) -> bool:
        return self.thinking_levels != ("off",)

    @cached_property
    def price(self) -> Price | None:
        """None when it is unknown."""
        return self.find_price()

    def service_tier_at(self, level: ThinkingLevel) -> str:
        """The service tier that requests at this thinking level ask for, or an empty string."""
        return str(self.sampling.get(self.clamp_thinking(level), {}).get("service_tier") or "")

    def possible_tiers(self) -> set[str]:
        """The service tiers that may serve the next request. The standard one is an empty string.

        Only a reply shows which tier the account has chosen, so until then it may be any.
        """
        asked = map(self.service_tier_at, self.thinking_levels)
        return {"", *asked, *(self.served_tiers or _ACCOUNT_TIERS)}

    def adopt(self, newer: "Model") -> None:
        """Take on what its server has reported. Sessions hold this very object."""
        for name in ("context_window", "max_tokens", "images", "find_price"):
            vars(self)[name] = getattr(newer, name)
        vars(self).pop("price", None)

    def clamp_thinking(self, level: ThinkingLevel) -> ThinkingLevel:
        """The level itself if the model has it, else the next one up, else its highest."""
        for candidate in THINKING_LEVELS[THINKING_LEVELS.index(level) :]:
            if candidate in self.thinking_levels:
                return candidate
        return self.thinking_levels[-1]

    def to_json(self) -> Json:
        """Pi's model object. Its `cost` must hold numbers, so `unpriced` marks an unknown one."""
        price = self.price or FREE
        cost = price.base.to_json()
        if price.tiers:
            cost["tiers"] = [{"inputTokensAbove": n, **rates.to_json()} for n, rates in price.tiers]
        return {
            "id": self.id,
            "name": self.name,
            "api": self.api,
            "provider": self.provider,
            "baseUrl": self.base_url,
            "reasoning": self.reasoning,
            "input": ["text", "image"] if self.images else ["text"],
            "contextWindow": self.context_window,
            "maxTokens": self.max_tokens,
            "cost": cost,
            **({} if self.price else {"unpriced": True}),
        }
