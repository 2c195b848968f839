"""An application's callbacks. One that fails is logged, and harms no other."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
log = logging.getLogger("coordinator.rpc")


class Listeners(Generic[T]):
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[T], object]] = {}

    def add(self, listener: Callable[[T], object]) -> Callable[[], None]:
        key = object()
        self._listeners[key] = listener

        def remove() -> None:
            self._listeners.pop(key, None)

        return remove

    def tell(self, news: T) -> None:
        for listener in list(self._listeners.values()):
            try:
                listener(news)
            except Exception:
                log.exception("A listener failed")
