"""Measuring a mode's GPU memory during qualification.

It goes by how far the available memory falls, since a figure for each process can't be relied on:
NVML has none on Windows, and gives the host's process ids inside a container. A GPU that shares
the RAM is measured the same way, as its allocations don't count in a process's resident size.
"""

import threading
from typing import NamedTuple, Self

from msgspec.structs import replace

from thermogate.contracts.errors import HeldError
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.device.gpus import Gpu
from thermogate.device.sensors import SensorSet
from thermogate.device.wording import describe_gpu_shortage
from thermogate.modes.records import Record
from thermogate.planning.gpu import GpuRecord

_SAMPLE_EVERY_S = 0.01


class _Step(NamedTuple):
    """The bytes that were available during a load or a call, and after it."""

    least: int
    after: int


class GpuMeter:
    """Enter it before the mode loads, and call `end_step` after the load and each measured call."""

    def __init__(self, sensors: SensorSet, gpu: Gpu) -> None:
        """Raises `HeldError` if the GPU is full, or can't be read."""
        self._sensors = sensors
        self._gpu = gpu
        self._steps: list[_Step] = []
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="thermogate-gpu", daemon=True)
        self.available_bytes = self._require_reading()
        self._least = self.available_bytes
        if not self.available_bytes:
            shortage = describe_gpu_shortage(gpu.index, 0, 0)
            raise HeldError(GateReason.RESOURCES, shortage, HoldCode.MEMORY)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def end_step(self) -> None:
        with self._lock:
            available = self._require_reading()
            self._steps.append(_Step(min(self._least, available), available))
            self._least = available

    def add_to(self, record: Record) -> Record:
        """The record with the GPU's figures. Call it once the mode is unloaded."""
        # If another program freed memory meanwhile, the first reading alone would hide the mode's.
        idle = max(self.available_bytes, self._require_reading())
        load, *calls = [
            (max(0, idle - least), max(0, idle - after)) for least, after in self._steps
        ]
        measured = list(zip(record.calls, calls, strict=True))
        if self._gpu.has_own_memory:
            return replace(
                record,
                gpu=GpuRecord(self._gpu.model, idle, load[0]),
                calls=tuple(
                    replace(call, gpu_peak_bytes=peak, gpu_resident_bytes=resident)
                    for call, (peak, resident) in measured
                ),
            )
        # The fall in available RAM includes the process's own memory, so the two are not added.
        resident_bytes = min(resident for _, resident in calls or [load])
        return replace(
            record,
            gpu=GpuRecord(self._gpu.model),
            load_peak_bytes=max(record.load_peak_bytes, load[0]),
            resident_bytes=max(record.resident_bytes, resident_bytes),
            calls=tuple(
                replace(call, peak_bytes=max(call.peak_bytes, peak)) for call, (peak, _) in measured
            ),
        )

    def _sample(self) -> None:
        while not self._stop.wait(_SAMPLE_EVERY_S):
            with self._lock:
                available = self._read()
                if available is not None:
                    self._least = min(self._least, available)

    def _read(self) -> int | None:
        reading = self._sensors.observe()
        if self._gpu.index is None:
            return reading.available_bytes
        return reading.gpu_available_bytes(self._gpu.index)

    def _require_reading(self) -> int:
        available = self._read()
        if available is None:
            why = self._sensors.fault or describe_gpu_shortage(self._gpu.index, 0, None)
            raise HeldError(GateReason.OBSERVATION, why)
        return available
