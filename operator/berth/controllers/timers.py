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


class Timers(Generic[K]):
    def __init__(self, wake: Callable[[K], None]) -> None:
        self._wake = wake
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def set(self, key: K, deadline: float | None) -> None:
        """Replace the object's deadline. It may be woken early, and must then set it again."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if deadline is not None:
            delay = min(deadline - time.time(), _LONGEST)
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self._wake, key)
