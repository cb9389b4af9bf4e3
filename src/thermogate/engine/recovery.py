"""When a lost mode has earned another qualification."""

import math

_LONGEST_DELAY_S = 3600
_MAX_FAILURES = 3
# A mode that lasted this many delays was not lost to the same cause as the time before.
_FORGIVEN_AFTER_DELAYS = 10


class Recovery:
    """One mode's timer. Each attempt doubles the next delay, so that a bad mode can't flap."""

    def __init__(self, healthy_s: float) -> None:
        self._first_delay_s = self._delay_s = healthy_s
        self._healthy_since: float | None = None
        self._recovered_at = math.inf
        self._failures = 0

    @property
    def is_pending(self) -> bool:
        """Whether readings are healthy, so that only time stands before the next attempt."""
        return self._healthy_since is not None

    @property
    def is_hopeless(self) -> bool:
        """Whether it has failed too often for a spent ladder to keep waiting on it."""
        return self._failures >= _MAX_FAILURES

    def is_due(self, now: float, *, healthy: bool) -> bool:
        """Take in a reading, made while the mode is lost."""
        if now - self._recovered_at > _FORGIVEN_AFTER_DELAYS * self._delay_s:
            self._delay_s = self._first_delay_s
        self._recovered_at = math.inf
        if not healthy:
            self._healthy_since = None
            return False
        if self._healthy_since is None:
            self._healthy_since = now
        return now - self._healthy_since >= self._delay_s

    def attempted(self, now: float, *, succeeded: bool) -> None:
        self._healthy_since = None
        self._delay_s = min(2 * self._delay_s, max(_LONGEST_DELAY_S, self._first_delay_s))
        self._failures = 0 if succeeded else self._failures + 1
        self._recovered_at = now if succeeded else math.inf
