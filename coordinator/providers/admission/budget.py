"""Spending caps. A request first reserves its worst case under every cap above it."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from coordinator.aio import Notifier
from coordinator.errors import LimitReached, ModelError, StorageError
from coordinator.providers.admission.default_limit import DefaultLimit
from coordinator.providers.model import Model
from coordinator.transcript.usage import format_dollars

Purpose: TypeAlias = Literal["turn", "closing", "summary", "refresh"]

_MOST_OUTPUT = 32_768  # until a reply needs more; a request that is cut off may be charged in full
_AMPLE_OUTPUT = 16_384  # worth going ahead with, although waiting might allow more
_LEAST_OUTPUT = 1024
_CLOSING_OUTPUT = 1024
_LEAST_CLOSING_OUTPUT = 256
_CLOSING_INPUT = 2048  # tokens held for what joins the context before a closing turn
_TOP_CLOSING_SHARE = 0.03  # of the cap, kept from children for reading their reports


class Budget:
    """A cap on one session's tree, one batch or one run. What is spent is derived, not stored."""

    def __init__(
        self,
        cap: float | None,
        spent: Callable[[], float],
        parent: "Budget | None" = None,
        name: str = "--max-cost",
    ) -> None:
        self.cap = cap
        self.spent = spent
        self.name = name
        self.lineage: tuple[Budget, ...] = (self, *parent.lineage) if parent else (self,)
        self.reached = False
        """It has refused a request."""
        self.default_limit: DefaultLimit | None = None
        """On a topmost budget with no cap: where it stops all the same."""
        self.storage_error: str | None = None
        """On the topmost budget: why nothing under it may be spent until the user tries again."""
        self.reserved = 0.0
        self.kept_for_top = 0.0
        self.in_flight = 0
        self.runs, self.runs_cost = 0, 0.0
        """The sessions that have spent under it and closed."""
        self.working: set[Account] = set()
        self._changed: Notifier = parent._changed if parent else Notifier()

    @property
    def room(self) -> float:
        return math.inf if self.cap is None else self.cap - self.spent() - self.reserved

    @property
    def usual_run(self) -> float:
        return self.runs_cost / self.runs if self.runs else 0.0

    @property
    def limit_text(self) -> str:
        if self.default_limit:
            dollars = format_dollars(self.default_limit.dollars)
            return f"the defaultMaxCost limit of {dollars} is reached"
        return f"the {self.name} limit of {format_dollars(self.cap or 0)} is reached"

    def stop(self, error: StorageError) -> None:
        """What cannot be saved would be paid for and lost, in the whole tree."""
        top = self.lineage[-1]
        top.storage_error = top.storage_error or str(error)

    def require_storage(self) -> None:
        if cause := self.lineage[-1].storage_error:
            raise StorageError(cause)

    async def keep_default_limit(self, purpose: Purpose) -> None:
        """Raise LimitReached if `defaultMaxCost` allows no further request."""
        top = self.lineage[-1]
        if top.default_limit is None or not top.default_limit.used_up:
            return
        if purpose == "refresh":  # not worth a question, and no work is lost without it
            raise LimitReached(top.limit_text)
        if not await top.default_limit.allows_request():
            top.reached = True
            raise LimitReached(top.limit_text)

    def spend_again(self) -> None:
        """End the stop after a storage error, or after the user declined to spend more."""
        self.storage_error = None
        if self.default_limit and self.default_limit.ask_again():
            self.reached = False

    async def wait_for_change(self) -> None:
        await self._changed.wait()

    def announce_change(self) -> None:
        self._changed.notify()


def dearest_rates(model: Model, tokens: int) -> tuple[float, float]:
    """The most that one input token and one output token can cost, in dollars."""
    if model.price is None:
        raise ModelError(
            f"{model.ref} has no known price, so a cost limit cannot be kept; "
            "give it a `cost` in models.json"
        )
    prices = [model.price.on(name) for name in model.possible_tiers()]
    tiers = [price.at(size) for price in prices for size in (0, tokens)]
    dearest_input = max(max(r.input, r.cache_write, r.cache_read) for r in tiers)
    return dearest_input / 1e6, max(r.output for r in tiers) / 1e6


def _tokens_for(dollars: float, rate: float) -> int:
    if dollars < 0:
        return -1
    return int(min(dollars / rate, 1e9)) if rate else 10**9


class Account:
    """One session's claims on a budget: its request in flight, and a hold for a closing turn."""

    def __init__(self, budget: Budget, *, top: bool) -> None:
        self.budget = budget
        self.in_flight = 0.0
        self.started = False
        self._wants_all = False
        """A lowered limit has cut a reply off, so it now waits for all the room that it can get."""
        self._lowered_by: Budget | None = None
        self._had_all = False
        self._top = top
        self._spent = 0.0
        self._hold = 0.0
        self._sending = False

    @property
    def caps(self) -> list[Budget]:
        return [budget for budget in self.budget.lineage if budget.cap is not None]

    def closing_input(self, model: Model, tokens: int) -> int:
        """How many input tokens a closing turn can pay for now."""
        input_rate, output_rate = dearest_rates(model, tokens)
        room = min(map(self._room_in, self.caps)) + self._hold
        return _tokens_for(room - _CLOSING_OUTPUT / 2 * output_rate, input_rate)

    async def reserve(self, model: Model, tokens: int, purpose: Purpose) -> int:
        """Reserve a request of at most `tokens` input tokens, and return its output limit."""
        input_rate, output_rate = dearest_rates(model, tokens)
        hold = self._hold if purpose in ("summary", "refresh") else 0.0
        if purpose == "turn":
            hold = (tokens + _CLOSING_INPUT) * input_rate + _CLOSING_OUTPUT * output_rate
        least = _LEAST_CLOSING_OUTPUT if purpose == "closing" else _LEAST_OUTPUT
        least = min(model.max_tokens, least)
        most = model.max_tokens if self._wants_all else min(model.max_tokens, _MOST_OUTPUT)
        if purpose == "refresh":
            least = most = 1
        ample = most if self._wants_all else min(most, _AMPLE_OUTPUT)
        while True:
            tightest = min(self.caps, key=self._room_in)
            room, others = (
                self._room_in(tightest),
                len(tightest.working) - (self in tightest.working),
            )
            free = room + self._hold - hold - tokens * input_rate
            fits = _tokens_for(free, output_rate) if input_rate or output_rate else model.max_tokens
            # Taking only a part of a large room lets siblings run side by side.
            share = fits if self._top and not others else max(ample, fits // 4)
            output = min(most, fits, share)
            # Finishing beats starting: a newcomer leaves room for a usual run of each one at work.
            crowded = (others or tightest.reached) and room < tightest.usual_run * (others + 1)
            if crowded and not (self._top or self.started):
                output = -1
            if output >= (ample if tightest.in_flight else least):
                break
            # Those at work hold more than they will spend, so it may fit once they have ended.
            if not tightest.in_flight and not (others and (self._top or not self._hold)):
                tightest.reached = True
                raise LimitReached(tightest.limit_text)
            if not self._hold and self in tightest.working:
                self.set_working(False)  # or two could wait for each other
            await self.budget.wait_for_change()
        self.started = True
        self._lowered_by = tightest if output < model.max_tokens else None
        self._had_all = output == fits and not tightest.in_flight
        if self._top and hold:
            self.budget.kept_for_top = _TOP_CLOSING_SHARE * (self.budget.cap or 0)
        self._claim(tokens * input_rate + output * output_rate, hold, sending=True)
        self.set_working(True)
        return output

    @property
    def lowered(self) -> bool:
        """A cap lowered the last request's output limit."""
        return self._lowered_by is not None

    def ask_for_more(self) -> None:
        """After a lowered limit has cut a reply off. Raises LimitReached if no more can be had."""
        if self._lowered_by and self._had_all:
            self._lowered_by.reached = True
            raise LimitReached(self._lowered_by.limit_text)
        self._wants_all = True

    def settle(self, cost: float) -> None:
        """Release the request's reservation, once its cost is part of what is spent."""
        if self._sending:
            self._spent += cost
            self._claim(0.0, self._hold, sending=False)

    def set_working(self, working: bool) -> None:
        """Say whether this session will go on by itself, so that others may wait for it."""
        for budget in self.caps:
            (budget.working.add if working and not self._top else budget.working.discard)(self)
        if not working:
            self.budget.announce_change()

    def close(self) -> None:
        for budget in self.caps if self.started else ():
            budget.runs += 1
            budget.runs_cost += self._spent
        self.stand_aside()

    def stand_aside(self) -> None:
        """Give up the hold until the next request, which may be long in coming."""
        self._claim(0.0, 0.0, sending=False)
        self.set_working(False)

    def _room_in(self, budget: Budget) -> float:
        return budget.room - (0 if self._top else budget.kept_for_top)

    def _claim(self, in_flight: float, hold: float, *, sending: bool) -> None:
        for budget in self.budget.lineage:
            budget.reserved += in_flight + hold - self.in_flight - self._hold
            budget.in_flight += sending - self._sending
        self.in_flight, self._hold, self._sending = in_flight, hold, sending
        if not sending:
            self.budget.announce_change()
