"""How many threads a model should compute on."""

import math

from thermogate.device.hardware import count_cores, cpu_quota

# Small models gain nothing from more, and lose time to waking them.
_MOST_THREADS = 8


def usable_cores() -> int:
    """The number of cores that this process may use, within any cgroup's quota, and at most 8."""
    return math.ceil(min(count_cores(), cpu_quota(), _MOST_THREADS))


def thread_variants() -> list[dict[str, int]]:
    """Thread counts to tune. Half can be faster, if the rest are hyperthreads or slow cores."""
    return [{"threads": usable_cores() // 2}] if usable_cores() > 1 else []
