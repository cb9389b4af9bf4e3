"""Descriptions of readings, shared by all messages."""

from collections.abc import Mapping

from thermogate.contracts.printing import format_bytes
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState


def describe_headroom(state: object, headroom_c: float | None) -> str:
    if headroom_c is None:
        return str(state)
    side = "under" if headroom_c > 0 else "over"
    return f"{state}, {abs(headroom_c):.1f} C {side} its limit"


def describe_heat(reading: PlatformObservation, cause: str = "") -> str:
    """Why heat holds work. `cause` is what the sensors say of it, from `SensorSet.explain`."""
    if reading.thermal is ThermalState.SERIOUS and (reading.headroom_c or 0) > 0:
        cause = cause or "thermogate status gives the cause"
        return f"the platform says that it is throttling ({cause})"
    return f"the device is too hot ({describe_headroom(reading.thermal, reading.headroom_c)})"


def describe_gpu_shortage(index: int | None, need_bytes: int, available_bytes: int | None) -> str:
    name = "the GPU" if index is None else f"GPU {index}"
    if available_bytes is None:
        return f"{name} can't be read"
    if not available_bytes:
        return f"{name} is full"
    amounts = f"{format_bytes(need_bytes)} is needed; {format_bytes(available_bytes)} is available"
    return f"{name} has too little memory ({amounts})"


def describe_shortage(reading: PlatformObservation, needs: Mapping[str, int]) -> str:
    """How much RAM each mode needs, and how much is available."""
    wanted = ", ".join(f"{name} needs {format_bytes(need)}" for name, need in needs.items())
    pressure = reading.memory_pressure
    under = "" if pressure is MemoryPressure.NORMAL else f" under {pressure} pressure"
    available = format_bytes(reading.available_bytes or 0)
    return f"there is too little memory ({wanted}; {available} is available{under})"
