"""A rolling p95."""

from bisect import bisect_left, insort
from collections import deque


class LatencyWindow:
    """The last `size` durations, kept sorted so that a p95 costs the same at any size."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._arrivals: deque[float] = deque()
        self._sorted: list[float] = []

    def add(self, duration_ms: float) -> float:
        """Record a duration. Returns the new p95: the sorted sample at rank ceil(0.95 n)."""
        if len(self._arrivals) == self._size:
            del self._sorted[bisect_left(self._sorted, self._arrivals.popleft())]
        self._arrivals.append(duration_ms)
        insort(self._sorted, duration_ms)
        return self._sorted[(95 * len(self._sorted) + 99) // 100 - 1]
