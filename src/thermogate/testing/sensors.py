"""The conformance suite for sensors."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import pytest

from thermogate.backends.worker.confinement import uses_network
from thermogate.contracts.plugins import Host, Sensor
from thermogate.contracts.readings import PlatformObservation
from thermogate.registry.hooks import Kind
from thermogate.testing.audit import reads_the_system, refusing
from thermogate.testing.clock import FakeClock
from thermogate.testing.plugins import PluginConformance


class SensorConformance(PluginConformance):
    kind = Kind.SENSORS
    files: ClassVar[Mapping[str, str]] = {}
    """What a healthy host has under `host.root`, by path. Without any, this host is read."""

    def sever(self) -> None:
        """Override this to break a source that is not a file or a program. Those are automatic."""

    @pytest.fixture
    def clock(self) -> FakeClock:
        return FakeClock()

    @pytest.fixture
    def sensors(self, clock: FakeClock, tmp_path: Path) -> Iterator[list[Sensor]]:
        for path, text in self.files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        with refusing(uses_network) as connections:
            sensors = self._available(Host(clock, tmp_path) if self.files else Host(clock))
            if not sensors:
                assert not self.files, "it can't serve a host that has this class's files"
                pytest.skip("it can't serve this host; give this class the files that it reads")
            yield sensors
            for sensor in sensors:
                sensor.close()
        assert not connections, f"a sensor must not use the network: {connections}"

    def test_it_reports_what_it_measures_by_the_hosts_clock(
        self, sensors: list[Sensor], clock: FakeClock
    ) -> None:
        for sensor in sensors:
            clock.advance(10)
            reading = sensor.observe()
            assert reading.observed_at == clock(), f"{sensor.name} must stamp with host.clock()"
            assert None not in _measured(sensor, reading), f"{sensor.name} gave {reading}"
            assert all(detail.name for detail in sensor.details()), "a detail must have a name"

    def test_it_invents_no_reading_where_there_is_no_source(
        self, clock: FakeClock, tmp_path: Path
    ) -> None:
        for sensor in self._available(Host(clock, tmp_path)):
            assert sensor.synthetic or not _knows_now(sensor, clock), (
                f"{sensor.name} gave a reading under an empty host.root. Read under that root, "
                "or return host.why_not_live() from unavailable(). What is unknown must be None"
            )
            sensor.close()

    @pytest.mark.parametrize("junk", ["", "junk\n", "nan\n"])
    def test_it_invents_no_reading_from_junk(
        self, sensors: list[Sensor], clock: FakeClock, tmp_path: Path, junk: str
    ) -> None:
        if not self.files:
            pytest.skip("this class gives no files")
        self._spoil(sensors, tmp_path, junk)
        self._assert_blind(sensors, clock)

    def test_it_restamps_no_old_reading_once_its_source_fails(
        self, sensors: list[Sensor], clock: FakeClock, tmp_path: Path
    ) -> None:
        self._spoil(sensors, tmp_path, "")
        self.sever()
        with refusing(reads_the_system):
            self._assert_blind(sensors, clock)

    def _available(self, host: Host) -> list[Sensor]:
        return [sensor for sensor in self.subject().offers(host) if not sensor.unavailable()]

    def _spoil(self, sensors: list[Sensor], root: Path, junk: str) -> None:
        """Overwrite the files in place, so that one which is held open is corrupted too."""
        for sensor in sensors:
            sensor.observe()
        for path in self.files:
            (root / path).write_text(junk)

    def _assert_blind(self, sensors: list[Sensor], clock: FakeClock) -> None:
        for seconds in (0.01, 1, 3600):  # A cache may be short-lived, or may never be given up.
            clock.advance(seconds)
            for sensor in sensors:
                assert not _knows_now(sensor, clock), (
                    f"{sensor.name} gave a fresh reading {seconds} s after its source failed. "
                    "Give None, or keep the old reading's stamp"
                )


def _measured(sensor: Sensor, reading: PlatformObservation) -> list[object]:
    heat = [reading.thermal] if sensor.measures_heat else []
    memory = [reading.memory_pressure, reading.available_bytes] if sensor.measures_memory else []
    return [*heat, *memory]


def _knows_now(sensor: Sensor, clock: FakeClock) -> bool:
    """Whether a gate would take its heat, or its memory, as known and fresh."""
    try:
        reading = sensor.observe()
    except Exception:
        return False  # The engine takes that as unknown.
    knows_heat = sensor.measures_heat and reading.thermal is not None
    memory = reading.memory_pressure, reading.available_bytes
    knows_memory = sensor.measures_memory and None not in memory
    return reading.observed_at >= clock() and (knows_heat or knows_memory)
