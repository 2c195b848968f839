"""Keeps git's answers in memory. An object never changes, so an answer never goes stale."""

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """A cache that is emptied whenever the sizes of its values add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[K, V] = {}
        self._size = 0

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def put(self, key: K, value: V, size: int = 1) -> None:
        if size > self._capacity:
            return
        if self._size + size > self._capacity:
            self._values, self._size = {}, 0
        self._values[key] = value
        self._size += size
