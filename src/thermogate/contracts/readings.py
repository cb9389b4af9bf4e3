"""What a sensor reports, and the thresholds that every sensor shares."""

from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from thermogate.contracts.checks import check_finite, check_type, check_whole

ASSUMED_LIMIT_C = 85.0
FAIR_WITHIN_C = 10
_LIMIT_BELOW_CRITICAL_C = 10
_CRITICAL_WITHIN_C = 5
_MAX_RESERVE_BYTES = 128 * 2**20


class _Severity(IntEnum):
    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class ThermalState(_Severity):
    """How hot the device is, in order of severity."""

    NOMINAL = 0
    FAIR = 1
    SERIOUS = 2
    CRITICAL = 3


class MemoryPressure(_Severity):
    """How short of memory the device is, in order of severity."""

    NORMAL = 0
    WARNING = 1
    CRITICAL = 2


class GpuReading(Struct, frozen=True):
    """One GPU's part of a reading. If any of its sensors can't be read, all of it is `None`."""

    index: int
    available_bytes: int | None = None
    """Of its own memory or, if it has none, of the host's."""
    thermal: ThermalState | None = None
    headroom_c: float | None = None


class PlatformObservation(Struct, frozen=True):
    """One reading. `None` means unknown, which is never taken as good."""

    observed_at: float
    """When it was read, in seconds on the gate's clock."""
    thermal: ThermalState | None = None
    memory_pressure: MemoryPressure | None = None
    available_bytes: int | None = None
    """What may still be allocated, beyond what is resident."""
    headroom_c: float | None = None
    """Degrees left before throttling; negative once past it."""
    gpus: tuple[GpuReading, ...] = ()
    """Filled in when sensors are combined. A GPU's own sensor reports in the fields above."""

    def __post_init__(self) -> None:
        check_finite("observed_at", self.observed_at)
        # Checked in line first, since a gate makes two of these for each call.
        if type(self.thermal) is not ThermalState and self.thermal is not None:
            check_type("thermal", self.thermal, ThermalState)
        if type(self.memory_pressure) is not MemoryPressure and self.memory_pressure is not None:
            check_type("memory_pressure", self.memory_pressure, MemoryPressure)
        if self.available_bytes is not None:
            check_whole("available_bytes", self.available_bytes, 0)
        if self.headroom_c is not None:
            check_finite("headroom_c", self.headroom_c)

    def gpu_available_bytes(self, index: int) -> int | None:
        return next((gpu.available_bytes for gpu in self.gpus if gpu.index == index), None)

    def for_gpu(self, index: int | None) -> "PlatformObservation":
        """The reading for work on this GPU, whose heat can be known where the CPU's is not."""
        for gpu in self.gpus:
            if gpu.index == index and self.thermal is None:
                return replace(self, thermal=gpu.thermal, headroom_c=gpu.headroom_c)
        return self


def heat_limit(
    throttle_points: Iterable[tuple[float | None, str]], critical_c: float | None
) -> tuple[float, str] | None:
    """A die's limit and its source: the lowest of the points that it has, and critical less 10."""
    limits = [(degrees, source) for degrees, source in throttle_points if degrees is not None]
    if critical_c is not None:
        source = f"its critical point less {_LIMIT_BELOW_CRITICAL_C} C"
        limits.append((critical_c - _LIMIT_BELOW_CRITICAL_C, source))
    return min(limits, default=None)


def judge_heat(
    temperature_c: float, limit_c: float, critical_c: float | None = None
) -> ThermalState:
    """The state of a die that throttles at `limit_c` and shuts down at `critical_c`."""
    if critical_c is not None and temperature_c >= critical_c - _CRITICAL_WITHIN_C:
        return ThermalState.CRITICAL
    if temperature_c >= limit_c:
        return ThermalState.SERIOUS
    return ThermalState.FAIR if temperature_c >= limit_c - FAIR_WITHIN_C else ThermalState.NOMINAL


def judge_memory(headroom_bytes: int, limit_bytes: int) -> tuple[MemoryPressure, int]:
    """The pressure on a pool of memory, and what is available in it once a reserve is kept back.

    The reserve is 5% of the pool, and at most 128 MiB.
    """
    available = max(0, headroom_bytes - min(limit_bytes // 20, _MAX_RESERVE_BYTES))
    if headroom_bytes <= 0 or headroom_bytes * 20 < limit_bytes:
        return MemoryPressure.CRITICAL, available
    if headroom_bytes * 10 < limit_bytes:
        return MemoryPressure.WARNING, available
    return MemoryPressure.NORMAL, available
