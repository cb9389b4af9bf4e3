"""A memory sensor for macOS, Windows and other systems, using psutil. It doesn't measure heat."""

import sys

from thermogate import Host, PlatformObservation, Sensor, SensorDetail, hookimpl, judge_memory


class PortableMemory(Sensor):
    name = "portable-memory"
    measures_heat = False
    measures_memory = True

    def __init__(self, host: Host) -> None:
        self._host = host
        self._available_bytes: int | None = None

    def unavailable(self) -> str | None:
        if sys.platform.startswith("linux"):
            return "on Linux, psutil doesn't see a container's limit"
        return self._host.why_not_live()

    def observe(self) -> PlatformObservation:
        import psutil

        self._available_bytes = None  # If psutil raises, don't go on showing an old value.
        now = self._host.clock()
        memory = psutil.virtual_memory()
        pressure, self._available_bytes = judge_memory(memory.available, memory.total)
        return PlatformObservation(now, None, pressure, self._available_bytes)

    def details(self) -> list[SensorDetail]:
        return [SensorDetail("host", True, "from psutil", available_bytes=self._available_bytes)]


@hookimpl
def thermogate_sensors(host: Host) -> list[Sensor]:
    return [PortableMemory(host)]
