"""The `defaultMaxCost` setting: where spending stops if the user gave no cap.

Unlike a cap it reserves nothing, so the requests under way take the total a little over it.
"""

from collections.abc import Awaitable, Callable

import anyio


class DefaultLimit:
    """Counts from when it is made, so each command that continues a session starts at zero."""

    def __init__(
        self,
        step: float,
        spent: Callable[[], float],
        ask: Callable[[float], Awaitable[bool]] | None = None,
    ) -> None:
        """`ask` gets the dollars spent, and says whether to go on to the next multiple."""
        self.dollars = step
        self._step = step
        self._spent = spent
        self._spent_before = spent()
        self._ask = ask
        self._declined = False
        self._asking = anyio.Lock()

    @property
    def spent(self) -> float:
        return self._spent() - self._spent_before

    @property
    def used_up(self) -> bool:
        return self.spent >= self.dollars

    async def allows_request(self) -> bool:
        """Whether another request may be sent. All who wait here share one question."""
        if not self.used_up:
            return True
        async with self._asking:
            if self.used_up and self._ask and not self._declined:
                if await self._ask(self.spent):
                    self.dollars = (self.spent // self._step + 1) * self._step
                    return True
                self._declined = True
        return not self.used_up

    def ask_again(self) -> bool:
        """Forget that the user declined. Returns whether they had."""
        declined, self._declined = self._declined, False
        return declined
