"""The rules of time: a clock that must not go back, and ages judged against limits."""

import math
from collections.abc import Callable

from thermogate.contracts.checks import is_finite


class CheckedClock:
    """A caller's clock, which is void once it raises, is not a finite number, or goes back."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._latest = -math.inf

    def read(self) -> float | None:
        try:
            now = self._clock()
        except Exception:
            return None
        if not is_finite(now) or now < self._latest:
            return None
        self._latest = now
        return now


def elapsed(start: float, end: float, limit: float, per_second: int = 1000) -> float:
    """The time from `start` to `end`, in the limit's unit; exactly the limit if it rounds to it.

    Floats can't hold most decimal times, so `10.1 - 10` and `1000000.1 - 1000000` fall on either
    side of 100 ms. A value equal to its limit must pass at any clock reading.
    """
    span = (end - start) * per_second
    if limit < span <= limit + per_second * (1e-12 + 4 * math.ulp(end)):
        return limit
    return span


def is_fresh(since: float, now: float, limit: float, per_second: int = 1000) -> bool:
    """Whether something from `since` is neither from the future nor older than the limit."""
    return 0 <= elapsed(since, now, limit, per_second) <= limit
