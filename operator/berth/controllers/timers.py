"""A reconciler's deadlines: at most one for each object."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")

#: How soon an object is looked at again after a fault in reconciling it.
RETRY_AFTER_FAULT = 5.0

# Timers run on the monotonic clock and deadlines on the wall clock, which can be set.
_LONGEST = 60.0
_SMALL, _REST_PER_PART = 500, 20e-6


class Timers(Generic[K]):
    def __init__(self, wake: Callable[[K], object]) -> None:
        self._wake = wake
        self._resting: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def is_resting(self, key: K, parts: int, now: float) -> bool:
        """A review looks at every part, so a large object rests between two, and is then woken."""
        if parts <= _SMALL:
            return False
        self._resting = {each: until for each, until in self._resting.items() if until > now}
        if key in self._resting:
            self.set(key, self._resting[key])
            return True
        self._resting[key] = now + parts * _REST_PER_PART
        return False

    def set(self, key: K, deadline: float | None) -> None:
        """Replace the object's deadline. It may be woken early, and must then set it again."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if deadline is not None:
            delay = min(deadline - time.time(), _LONGEST)
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self._wake, key)
