"""The 95th percentile of recent latencies."""

import math
from bisect import bisect_left, insort
from collections import deque


class LatencyWindow:
    """The last `size` durations. They are kept sorted, so finding the p95 takes constant time."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._arrivals: deque[tuple[float, float]] = deque()
        self._sorted: list[float] = []

    def add(self, duration_ms: float, at: float) -> float:
        """Add a duration, dropping the oldest if the window is full, and return the new p95."""
        if len(self._arrivals) == self._size:
            oldest_ms, _ = self._arrivals.popleft()
            del self._sorted[bisect_left(self._sorted, oldest_ms)]
        self._arrivals.append((duration_ms, at))
        insort(self._sorted, duration_ms)
        return _p95(self._sorted)

    def p95_ms(self, since: float = -math.inf) -> float | None:
        """The p95 of the durations added at `since` or later, or `None` if there are none."""
        samples = self._sorted
        if samples and self._arrivals[0][1] < since:
            samples = sorted(duration for duration, at in self._arrivals if at >= since)
        return _p95(samples) if samples else None


def _p95(ordered: list[float]) -> float:
    """The value at rank ceil(0.95 n), computed in integers to avoid rounding errors."""
    return ordered[(95 * len(ordered) + 99) // 100 - 1]
