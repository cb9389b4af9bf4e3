"""Heat and memory of NVIDIA GPUs, through NVML."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from thermogate import (
    ASSUMED_LIMIT_C,
    Host,
    PlatformObservation,
    Sensor,
    SensorDetail,
    ThermalState,
    heat_limit,
    judge_heat,
    judge_memory,
)
from thermogate_nvidia.absent import NoGpu

# Software and hardware thermal slowdown. Being idle or at a power cap also slows the clocks.
_THERMAL_REASONS = 0x20 | 0x40
# The driver slows the clocks from the first, a few degrees before the hardware does.
_LIMITS = {
    pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX: "its highest operating temperature",
    pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN: "its slowdown threshold",
}
_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_T = TypeVar("_T")


def _if_supported(query: Callable[..., _T], *arguments: Any) -> _T | None:
    """`None` where this GPU or driver has no such figure. Any other failure is raised."""
    try:
        return query(*arguments)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
        return None


def _has(query: Callable[..., object], handle: object) -> bool:
    """A figure that fails to come is still a figure that this GPU has."""
    try:
        return _if_supported(query, handle) is not None
    except pynvml.NVMLError:
        return True


def _ask_text(query: Callable[[object], str], handle: object) -> str:
    try:
        return query(handle)
    except pynvml.NVMLError:
        return ""


def _own_memory_bytes(handle: object) -> int | None:
    return pynvml.nvmlDeviceGetMemoryInfo(handle).total or None


# NVIDIA is retiring the second call of each pair, and older drivers have only that one.
def _temperature_c(handle: object) -> int | None:
    for query in (pynvml.nvmlDeviceGetTemperatureV, pynvml.nvmlDeviceGetTemperature):
        if (degrees := _if_supported(query, handle, pynvml.NVML_TEMPERATURE_GPU)) is not None:
            return int(degrees)
    return None


def _clock_reasons(handle: object) -> int:
    for query in (
        pynvml.nvmlDeviceGetCurrentClocksEventReasons,
        pynvml.nvmlDeviceGetCurrentClocksThrottleReasons,
    ):
        if (reasons := _if_supported(query, handle)) is not None:
            return int(reasons)
    return 0


class NvidiaGpu(Sensor):
    on_accelerator = True

    def __init__(self, host: Host, index: int) -> None:
        self.name = f"nvidia-{index}"
        self._clock = host.clock
        self._details: list[SensorDetail] = []
        self._handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.gpu_index = index
        self.gpu_model = _ask_text(pynvml.nvmlDeviceGetName, self._handle)
        self._uuid = _ask_text(pynvml.nvmlDeviceGetUUID, self._handle)
        if self._uuid:  # CUDA may number the GPUs in another order than NVML does.
            self.gpu_environment = {_VISIBLE_DEVICES: self._uuid}
        self.measures_heat = _has(_temperature_c, self._handle)
        # A board with unified memory has no figure of its own, and the host's is the right one.
        self.measures_memory = _has(_own_memory_bytes, self._handle)

    def unavailable(self) -> str | None:
        """A scheduler gives a job its GPUs through CUDA_VISIBLE_DEVICES, so use only those."""
        if _VISIBLE_DEVICES not in os.environ:
            return None
        for entry in map(str.strip, os.environ[_VISIBLE_DEVICES].split(",")):
            if entry == str(self.gpu_index) or (entry and self._uuid.startswith(entry)):
                return None
        return f"{_VISIBLE_DEVICES} hides it"

    def observe(self) -> PlatformObservation:
        now, details = self._clock(), list[SensorDetail]()
        thermal = headroom_c = pressure = available = None
        try:
            if self.measures_heat:
                thermal, headroom_c = self._read_heat(details)
        except (pynvml.NVMLError, ValueError) as error:
            details.append(SensorDetail(self.name, True, f"its heat can't be read ({error})"))
        try:
            if self.measures_memory:
                memory = pynvml.nvmlDeviceGetMemoryInfo(self._handle)
                pressure, available = judge_memory(memory.free, memory.total)
                note = (
                    f"of {memory.total >> 20:,} MiB; counts for the modes on gpu:{self.gpu_index}"
                )
                details.append(SensorDetail(self.name, True, note, available_bytes=available))
        except pynvml.NVMLError as error:
            details.append(SensorDetail(self.name, True, f"its memory can't be read ({error})"))
        self._details = details
        return PlatformObservation(now, thermal, pressure, available, headroom_c)

    def details(self) -> list[SensorDetail]:
        return self._details

    def _read_heat(self, details: list[SensorDetail]) -> tuple[ThermalState, float]:
        degrees = _temperature_c(self._handle)
        if not degrees or not 0 < degrees <= 200:
            raise ValueError("it gives no temperature")
        shutdown_c = self._threshold_c(pynvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN)
        limits = [(self._threshold_c(kind), source) for kind, source in _LIMITS.items()]
        found = heat_limit(limits, shutdown_c)
        limit_c, source = found or (ASSUMED_LIMIT_C, "assumed, as it shows none")
        state, note = judge_heat(degrees, limit_c, shutdown_c), f"limit: {source}"
        if _clock_reasons(self._handle) & _THERMAL_REASONS:
            state, note = max(state, ThermalState.SERIOUS), f"throttling now; {note}"
        details.append(SensorDetail(self.name, True, note, degrees, limit_c))
        return state, limit_c - degrees

    def _threshold_c(self, kind: int) -> int | None:
        degrees = _if_supported(pynvml.nvmlDeviceGetTemperatureThreshold, self._handle, kind)
        return degrees if degrees and 40 <= degrees <= 150 else None


def _open_gpu(host: Host, index: int) -> Sensor:
    try:
        return NvidiaGpu(host, index)
    except pynvml.NVMLError_NoPermission:
        return NoGpu(f"nvidia-{index}", "this process may not use it")


def open_gpus(host: Host) -> list[Sensor]:
    try:
        pynvml.nvmlInit()  # For the life of the process: NVML counts its users, and holds little.
    except pynvml.NVMLError as error:
        return [NoGpu("nvidia", f"no NVIDIA driver answers ({error})")]
    gpus = [_open_gpu(host, index) for index in range(pynvml.nvmlDeviceGetCount())]
    return gpus or [NoGpu("nvidia", "the driver sees no GPU")]
