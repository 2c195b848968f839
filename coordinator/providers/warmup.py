"""Lets one request write a shared prefix to the provider's cache before its siblings read it."""

from collections.abc import Callable

import anyio

MIN_TOKENS = 1024
"""Providers cache no shorter prefix."""
MAX_WAIT_SECONDS = 30
USUAL_LIFETIME = 300
_MAX_REMEMBERED = 1000


class Warmup:
    """A cache entry can be read only once the reply that writes it has begun."""

    def __init__(self) -> None:
        self._expiry: dict[str, float] = {}
        self._writing: dict[str, anyio.Event] = {}

    async def wait_or_lead(self, prefix: str, *, may_wait: bool) -> Callable[[], None] | None:
        """Return when the request may go. A leader gets the function that releases the others."""
        if self._expiry.get(prefix, 0) > anyio.current_time():
            return None
        if leader := self._writing.get(prefix):
            if may_wait:
                with anyio.move_on_after(MAX_WAIT_SECONDS):
                    await leader.wait()
            return None
        written = self._writing[prefix] = anyio.Event()

        def release() -> None:
            if not written.is_set():
                del self._writing[prefix]
                written.set()

        return release

    def touch(self, prefix: str, lifetime: float) -> None:
        self._expiry.pop(prefix, None)
        self._expiry[prefix] = anyio.current_time() + lifetime
        if len(self._expiry) > _MAX_REMEMBERED:
            del self._expiry[next(iter(self._expiry))]
