"""The one policy for trying a request again: backoff, jitter, and the server's `Retry-After`."""

import asyncio
from collections.abc import Awaitable, Callable

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    stop_never,
    wait_random_exponential,
)

from berth.kube.client import ApiError

_BACKOFF = wait_random_exponential(multiplier=0.2, min=0.05, max=5)
_LONGEST_PAUSE = 60


def retrying(when: Callable[[ApiError], bool], attempts: int | None = None) -> AsyncRetrying:
    """With no limit on the attempts, it goes on until the request succeeds."""
    return AsyncRetrying(
        retry=retry_if_exception(lambda error: isinstance(error, ApiError) and when(error)),
        wait=_pause,
        stop=stop_never if attempts is None else stop_after_attempt(attempts),
        reraise=True,
    )


async def with_retries(
    request: Callable[[], Awaitable[None]], when: Callable[[ApiError], bool], attempts: int
) -> None:
    """For busy paths: nearly every request succeeds, and those do not pay for tenacity."""
    try:
        await request()
    except ApiError as error:
        if not when(error):
            raise
        await asyncio.sleep(min(error.retry_after, _LONGEST_PAUSE))
        await retrying(when, attempts - 1)(request)


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.retry_after if isinstance(error, ApiError) else 0
    return min(asked, _LONGEST_PAUSE) + _BACKOFF(state)
