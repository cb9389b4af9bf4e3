"""Waiting for readings to allow work: for how long, and what for."""

from collections.abc import Mapping

from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.contracts.sizes import format_bytes
from thermogate.engine.context import Context
from thermogate.engine.task import Task

POLL_S = 0.25
_COOLING_STEP_C = 0.5


class Wait:
    """A wait that lasts while the device keeps cooling, and ends once nothing improves."""

    def __init__(self, context: Context) -> None:
        self._clock = context.now
        self._max_wait_s = context.task.patience.max_wait_s
        self._since = context.now()
        self._best_headroom_c: float | None = None

    def is_over(self, reading: PlatformObservation | None) -> bool:
        headroom_c = reading.headroom_c if reading else None
        best_c = self._best_headroom_c
        if headroom_c is not None and (best_c is None or headroom_c >= best_c + _COOLING_STEP_C):
            self._best_headroom_c, self._since = headroom_c, self._clock()
        return self._clock() - self._since >= self._max_wait_s

    @staticmethod
    def gave_up(why: str, task: Task) -> str:
        return (
            f"{why}. That did not improve in {task.patience.max_wait_s:g} s (patience.max_wait_s); "
            "thermogate status shows the readings"
        )


def describe_headroom(reading: PlatformObservation) -> str:
    if (headroom_c := reading.headroom_c) is None:
        return str(reading.thermal)
    side = "under" if headroom_c > 0 else "over"
    return f"{reading.thermal}, {abs(headroom_c):.1f} C {side} its limit"


def describe_heat(reading: PlatformObservation) -> str:
    if reading.thermal is ThermalState.SERIOUS and (reading.headroom_c or 0) > 0:
        return "the platform says that it is throttling (thermogate status gives the cause)"
    return f"the device is too hot ({describe_headroom(reading)})"


def describe_shortage(reading: PlatformObservation, needs: Mapping[str, int]) -> str:
    """What each mode needs, beside what there is."""
    wanted = ", ".join(f"{name} needs {format_bytes(need)}" for name, need in needs.items())
    pressure = reading.memory_pressure
    under = "" if pressure is MemoryPressure.NORMAL else f" under {pressure} pressure"
    available = format_bytes(reading.available_bytes or 0)
    return f"there is too little memory ({wanted}; {available} is available{under})"
