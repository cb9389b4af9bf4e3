"""Time checks: a clock that must not go backwards, and comparing ages with their limits."""

import math
import sys
from collections.abc import Callable

from thermogate.contracts.checks import is_finite
from thermogate.contracts.readings import PlatformObservation


class CheckedClock:
    """Wraps the caller's clock, to detect one that raises, isn't finite, or goes backwards."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.source = clock
        self._latest: float = -sys.float_info.max

    def read(self, *, remember: bool = True) -> float | None:
        """The time, or `None` if the clock failed. With `remember`, later reads can't be less."""
        try:
            now = self.source()
        except Exception:
            return None
        if (type(now) is float or is_finite(now)) and self._latest <= now < math.inf:
            if remember:
                self._latest = now
            return now
        return None


def elapsed(start: float, end: float, limit: float, per_unit: int = 1000) -> float:
    """The milliseconds from `start` to `end`. Within rounding error of `limit`, it is `limit`.

    Floats can't represent most decimal times, so `10.1 - 10` and `1000000.1 - 1000000` fall on
    opposite sides of 100 ms. A duration equal to its limit must pass whatever the clock reads.

    `per_unit` is the number of milliseconds in one unit of the clock.
    """
    span = (end - start) * per_unit
    return limit if abs(span - limit) <= per_unit * (1e-12 + 4 * math.ulp(end)) else span


def time_left(since_ms: float, now_ms: float, period_ms: float) -> float:
    """The milliseconds left in a period that began at `since_ms`, or 0 once it is over."""
    return max(0, period_ms - elapsed(since_ms, now_ms, period_ms, per_unit=1))


def is_fresh(since: float, now: float, limit: float, per_unit: int = 1000) -> bool:
    """Whether the timestamp `since` is neither in the future nor older than `limit` ms."""
    span = (now - since) * per_unit
    return 0 <= span <= limit or elapsed(since, now, limit, per_unit) == limit


def check_reading(
    reading: object, now: float, max_age_ms: float, heat_monitored: bool
) -> PlatformObservation | None:
    """Return the reading if it is complete and recent enough, or else `None`."""
    if (
        isinstance(reading, PlatformObservation)
        and (reading.thermal is not None or not heat_monitored)
        and reading.memory_pressure is not None
        and reading.available_bytes is not None
        and is_fresh(reading.observed_at, now, max_age_ms)
    ):
        return reading
    return None
