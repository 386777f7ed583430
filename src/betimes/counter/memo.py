"""Answers from the database that the event loop keeps for a while."""

import asyncio
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MOST_KEPT = 50_000


class Memo(Generic[K, V]):
    """`load` runs on a thread, once however many are waiting. None and errors are not kept."""

    def __init__(self, load: Callable[[K], V], seconds: float) -> None:
        self._load = load
        self._seconds = seconds
        self._known: dict[K, tuple[float, V]] = {}
        self._loading: dict[K, asyncio.Task[V]] = {}

    async def get(self, key: K) -> V:
        if (known := self._known.get(key)) and time.monotonic() < known[0]:
            return known[1]
        if key not in self._loading:
            self._loading[key] = asyncio.create_task(self._refresh(key))
        return await asyncio.shield(self._loading[key])

    async def _refresh(self, key: K) -> V:
        try:
            value = await asyncio.to_thread(self._load, key)
        finally:
            del self._loading[key]
        if value is not None and len(self._known) < MOST_KEPT:
            self._known[key] = (time.monotonic() + self._seconds, value)
            # Not left until it is next asked for, since it may be a salt.
            asyncio.get_running_loop().call_later(self._seconds, self._known.pop, key, None)
        return value
