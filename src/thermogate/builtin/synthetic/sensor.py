"""A sensor whose readings follow a script, or a file that another program writes."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from thermogate import (
    Host,
    MemoryPressure,
    Options,
    PlatformObservation,
    Sensor,
    ThermalState,
    hookimpl,
)


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    """The readings from `after_ms` on."""

    after_ms: Annotated[float, Meta(ge=0)] = 0
    thermal: Literal["nominal", "fair", "serious", "critical", "unknown"] = "nominal"
    memory_pressure: Literal["normal", "warning", "critical", "unknown"] = "normal"
    available_mib: Annotated[int, Meta(ge=0, le=2**40)] = 8192
    headroom_c: Annotated[float, Meta(ge=-200, le=200)] | None = None


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    script: tuple[Step, ...] = ()
    file: str | None = None
    """A JSON object with a step's keys, read afresh for each reading, in place of the script."""
    measures_heat: bool = True


class SyntheticSensor(Sensor):
    name = "synthetic"
    synthetic = True
    measures_memory = True

    def __init__(self, host: Host, options: Options) -> None:
        settings = options.read(Settings)
        self.measures_heat = settings.measures_heat
        self._script = sorted(settings.script, key=lambda step: step.after_ms)
        self._file = options.path(settings.file) if settings.file else None
        self._clock = host.clock
        self._started = host.clock()

    def observe(self) -> PlatformObservation:
        now = self._clock()
        if self._file:
            step = msgspec.json.decode(self._file.read_bytes(), type=Step)
        else:
            due = [each for each in self._script if each.after_ms <= (now - self._started) * 1000]
            step = due[-1] if due else Step()
        return PlatformObservation(
            now,
            ThermalState.__members__.get(step.thermal.upper()),
            MemoryPressure.__members__.get(step.memory_pressure.upper()),
            step.available_mib * 2**20,
            step.headroom_c,
        )


@hookimpl
def thermogate_sensors(host: Host, options: Options) -> list[Sensor]:
    return [SyntheticSensor(host, options)]
