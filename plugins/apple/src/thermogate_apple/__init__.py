"""A sensor for a Mac's thermal state and memory pressure. macOS reports states, not degrees."""

import sys
from collections.abc import Callable
from functools import cached_property

from thermogate import (
    Host,
    MemoryPressure,
    PlatformObservation,
    Sensor,
    SensorDetail,
    ThermalState,
    hookimpl,
    judge_memory,
)
from thermogate_apple.system import System

_THERMAL_STATES: dict[int | None, ThermalState] = dict(enumerate(ThermalState))
_MEMORY_LEVELS: dict[int | None, MemoryPressure] = dict(zip((1, 2, 4), MemoryPressure, strict=True))


class AppleSensor(Sensor):
    name = "apple"
    measures_memory = True
    has_integrated_gpu = True

    def __init__(self, host: Host) -> None:
        self._host = host
        self._details: list[SensorDetail] = []
        self._subscriptions: list[Callable[[], None]] = []

    def unavailable(self) -> str | None:
        if not sys.platform.startswith("darwin"):
            return "this is not macOS"
        return self._host.why_not_live()

    def observe(self) -> PlatformObservation:
        import psutil

        now = self._host.clock()
        system = self._system
        declared = _THERMAL_STATES.get(system.thermal_state())
        level = system.thermal_pressure_level()
        polled = None if level is None else ThermalState(min(level, ThermalState.CRITICAL))
        # NSProcessInfo also says nominal when it doesn't know, so the other source must confirm it.
        thermal: ThermalState | None
        if polled is None:
            thermal = None if declared is ThermalState.NOMINAL else declared
        else:
            thermal = max(polled, declared or polled)

        pressure = _MEMORY_LEVELS.get(system.memory_pressure_level())
        memory = psutil.virtual_memory()
        _, available = judge_memory(memory.available, memory.total)
        self._details = [
            _detail("NSProcessInfo thermal state", declared),
            _detail("thermal pressure level", polled),
            _detail("memory pressure level", pressure, available),
        ]
        return PlatformObservation(now, thermal, pressure, available)

    def details(self) -> list[SensorDetail]:
        return self._details

    def subscribe(self, notify: Callable[[PlatformObservation], None]) -> Callable[[], None]:
        unsubscribe = self._system.on_thermal_change(lambda: notify(self.observe()))
        self._subscriptions.append(unsubscribe)
        return unsubscribe

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()
        self._system.close()

    @cached_property
    def _system(self) -> System:
        return System()


def _detail(name: str, state: object, available_bytes: int | None = None) -> SensorDetail:
    note = "can't be read" if state is None else str(state)
    return SensorDetail(name, True, note, available_bytes=available_bytes)


@hookimpl
def thermogate_sensors(host: Host) -> list[Sensor]:
    return [AppleSensor(host)]
