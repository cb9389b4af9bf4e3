"""The data behind `thermogate status`, and its `--capture`."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from thermogate.contracts.catalog import HostFacts
from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.plugins import SensorDetail
from thermogate.contracts.printing import format_bytes
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.device.gpus import Gpu
from thermogate.device.hardware import fact_files
from thermogate.device.sensors import SensorSet
from thermogate.device.wording import describe_gpu_shortage, describe_heat


class GpuStatus(Struct, frozen=True):
    device: str
    """As a task names it."""
    model: str
    shares_ram: bool
    available_bytes: int | None


class Status(Struct, frozen=True):
    thermal: str | None
    memory_pressure: str | None
    available_bytes: int | None
    headroom_c: float | None
    heat_monitored: bool
    admitted: bool
    """Whether work would be admitted, for a mode with default limits that fits in memory."""
    why: str | None
    synthetic: bool
    tier: str | None
    host: HostFacts
    sensors: list[SensorDetail]
    gpus: list[GpuStatus]


def read_status(
    sensors: SensorSet, host: HostFacts, tier: str | None, placements: Sequence[Gpu | None] = ()
) -> Status:
    """`placements` has the GPU of each of the task's modes, or `None` for the CPU."""
    reading = sensors.observe()
    why = _why_held(sensors, reading) or _why_no_gpu_has_room(placements, reading)
    return Status(
        thermal=None if reading.thermal is None else str(reading.thermal),
        memory_pressure=None if reading.memory_pressure is None else str(reading.memory_pressure),
        available_bytes=reading.available_bytes,
        headroom_c=reading.headroom_c and round(reading.headroom_c, 3),
        heat_monitored=sensors.heat_monitored,
        admitted=why is None,
        why=why,
        synthetic=sensors.synthetic,
        tier=tier,
        host=host,
        sensors=sorted(sensors.details() + sensors.unused, key=lambda detail: not detail.used),
        gpus=[
            GpuStatus(f"gpu:{i}", gpu.model, not gpu.has_own_memory, reading.gpu_available_bytes(i))
            for i, gpu in sensors.gpus.by_index.items()
        ],
    )


def capture(sensors: SensorSet, root: Path, folder: Path) -> int:
    """Save the files that reproduce this reading under `--root`. Returns how many there are."""
    if folder.exists() and any(folder.iterdir()):
        raise ConfigurationError(f"--capture must be a new or empty folder ({folder})")
    if sensors.is_hung:
        raise PluginError(f"nothing was captured, as {sensors.fault}")
    files = {path: text for sensor in sensors.sensors for path, text in sensor.capture().items()}
    files = fact_files(root) | files
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8", errors="surrogateescape")
    return len(files)


def _why_no_gpu_has_room(
    placements: Sequence[Gpu | None], reading: PlatformObservation
) -> str | None:
    causes = []
    for gpu in placements:
        if gpu is None or gpu.index is None:
            return None
        available_bytes = reading.gpu_available_bytes(gpu.index)
        if available_bytes:
            return None
        causes.append(describe_gpu_shortage(gpu.index, 0, available_bytes))
    return ", and ".join(dict.fromkeys(causes)) or None


def _why_held(sensors: SensorSet, reading: PlatformObservation) -> str | None:
    try:
        sensors.require_fit_for_work()
    except (ConfigurationError, PluginError) as error:
        return str(error)
    if sensors.fault:
        return sensors.fault
    if reading.thermal is not None and reading.thermal > ThermalState.FAIR:
        return describe_heat(reading, sensors.explain())
    if reading.memory_pressure is MemoryPressure.CRITICAL or not reading.available_bytes:
        return f"memory is critically short ({format_bytes(reading.available_bytes or 0)} to spare)"
    return None
