"""How much of a GPU's own memory a mode needs."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from thermogate.contracts.sizes import CallSize
from thermogate.planning.cost import Bytes, Cost, Measurement
from thermogate.planning.fit import with_margin


class GpuRecord(Struct, frozen=True):
    """The GPU that a mode qualified on. Each `Measurement` has its own call's GPU memory."""

    model: str
    available_bytes: Bytes | None = None
    """With the mode unloaded. `None` if the GPU shares the RAM, whose figures then include it."""
    load_peak_bytes: Bytes = 0


class GpuCost:
    """Most runtimes keep the GPU memory that a call has freed, and reuse it for the next.

    It doesn't show as available, so a call needs only what it takes beyond what is kept.
    """

    def __init__(self, gpu: GpuRecord, calls: Sequence[Measurement]) -> None:
        ordinary = [call for call in calls if call.is_ordinary]
        call_peak_bytes = max(call.gpu_peak_bytes for call in ordinary)
        self.peak_bytes = max(gpu.load_peak_bytes, call_peak_bytes)
        self.resident_bytes = min(call.gpu_resident_bytes for call in ordinary)
        self.load_need_bytes = with_margin(self.peak_bytes)
        self.call_need_bytes = with_margin(call_peak_bytes - self.resident_bytes)
        self._peaks: Cost | None = None
        self._kept: Cost | None = None
        if calls[0].size:
            self._peaks = Cost([replace(c, peak_bytes=c.gpu_peak_bytes) for c in calls])
            self._kept = Cost([replace(c, peak_bytes=c.gpu_resident_bytes) for c in calls])

    def planned_bytes(self, size: CallSize | None) -> int:
        """What must be available to load the mode and make a call of this size."""
        return max(self.load_need_bytes, with_margin(self._call_peak_bytes(size)))

    def need_bytes(self, size: CallSize, kept_bytes: int) -> int:
        """What must be available for a call of this size, if the worker has kept this much."""
        return with_margin(max(0, self._call_peak_bytes(size) - kept_bytes))

    def kept_bytes(self, size: CallSize) -> int:
        """What the worker still holds after a call of this size."""
        return self._kept.peak_bytes(size) if self._kept else self.resident_bytes

    def _call_peak_bytes(self, size: CallSize | None) -> int:
        return self._peaks.peak_bytes(size) if self._peaks and size else 0
