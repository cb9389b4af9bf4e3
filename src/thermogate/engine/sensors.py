"""The sensors that a task uses, read as one."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Sequence
from typing import Self, TypeVar

from thermogate.admission.gate import check_reading
from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.plugins import Host, Offer, Sensor, SensorDetail
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState
from thermogate.engine.task import Task
from thermogate.registry.discovery import Registry
from thermogate.registry.hooks import Kind

_MAX_READ_S = 0.5
_S = TypeVar("_S", ThermalState, MemoryPressure)
_N = TypeVar("_N", int, float)

NO_HEAT_SENSOR = (
    "this host has no processor temperature sensor, so no model runs by default. To gate on "
    "memory and time alone, pass --allow-unmonitored-heat, or set allow_unmonitored_heat in the "
    "task"
)


class SensorSet:
    """Several sensors as one: the worst state, the least headroom and the oldest stamp."""

    def __init__(self, task: Task, registry: Registry, host: Host) -> None:
        self.clock = host.clock
        self.sensors: list[Sensor] = []
        self.unused: list[SensorDetail] = []
        self.broken: list[PluginError] = []
        self.fault = ""
        """Why the latest reading was not whole."""
        self._max_age_ms = task.budget.max_observation_age_ms
        if task.sensors:
            self._take_named(task, registry, host)
        else:
            self._take_installed(task, registry, host)
        self.heat_monitored = any(sensor.measures_heat for sensor in self.sensors)
        self.synthetic = any(sensor.synthetic for sensor in self.sensors)
        self._pools = [sensor for sensor in self.sensors if sensor.measures_memory]
        self._reader = _Reader(self.sensors)

    def serve(self, offers: Iterable[Offer]) -> None:
        """A full GPU is no reason to hold a mode that doesn't run on it."""
        if not any(offer.on_accelerator for offer in offers):
            self._pools = [sensor for sensor in self._pools if not sensor.on_accelerator]

    def require_fit_for_work(self, allow_unmonitored_heat: bool) -> None:
        """Raise unless these sensors can gate a model."""
        if self.broken:
            raise PluginError(
                f"{self.broken[0]} Its readings could be the ones that matter, so nothing runs "
                "until then, or until the task names its sensors."
            )
        if all(sensor.on_accelerator for sensor in self._pools):
            raise ConfigurationError(
                "no sensor in use measures the host's memory; if the task names its sensors or "
                "plugins, add one that does (thermogate plugins lists them)"
            )
        if not self.heat_monitored and not allow_unmonitored_heat:
            raise ConfigurationError(NO_HEAT_SENSOR)

    def observe(self, timeout_s: float = _MAX_READ_S) -> PlatformObservation:
        """Read every sensor. One that fails or hangs makes unknown all that it measures."""
        answers = self._reader.read(min(timeout_s, _MAX_READ_S))
        now = self.clock()
        stamps, heat, memory, faults = [], [], [], []
        for sensor, answer in zip(self.sensors, answers, strict=True):
            if isinstance(answer, PlatformObservation) and answer.observed_at <= now:
                reading, fault = answer, self._flaw(sensor, answer, now)
            else:
                reading = PlatformObservation(now)
                fault = answer if isinstance(answer, str) else "stamped its reading in the future"
            if fault:
                faults.append(f"the sensor '{sensor.name}' {fault}")
            stamps.append(reading.observed_at)
            if sensor.measures_heat:
                heat.append(reading)
            if sensor in self._pools:
                memory.append(reading)
        self.fault = "; ".join(faults)

        thermal = _worst([each.thermal for each in heat], ThermalState.CRITICAL)
        free = [each.available_bytes for each in memory]
        return PlatformObservation(
            min(stamps, default=now),
            thermal,
            _worst([each.memory_pressure for each in memory], MemoryPressure.CRITICAL),
            None if None in free else min(_known(free), default=None),
            None if thermal is None else min(_known(r.headroom_c for r in heat), default=None),
        )

    def whole_reading(self) -> PlatformObservation | None:
        """A reading that a gate would accept, or `None`."""
        return check_reading(self.observe(), self.clock(), self._max_age_ms, self.heat_monitored)

    @property
    def is_hung(self) -> bool:
        """Whether the latest read has still not returned."""
        return self._reader.overdue

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _flaw(self, sensor: Sensor, reading: PlatformObservation, now: float) -> str:
        if sensor.measures_heat and reading.thermal is None:
            return "can't read the heat"
        if sensor in self._pools and None in (reading.memory_pressure, reading.available_bytes):
            return "can't read the memory"
        if (now - reading.observed_at) * 1000 > self._max_age_ms:
            return "gave an old reading"
        return ""

    def _take_named(self, task: Task, registry: Registry, host: Host) -> None:
        for index, entry in enumerate(task.sensors):
            key = f"sensors[{index}]"
            plugin = registry.named(Kind.SENSORS, entry.name, f"{key}.name", task.source)
            for sensor in plugin.offers(host=host, options=task.options(entry.options, key)):
                if why := plugin.ask(sensor.unavailable):
                    raise ConfigurationError(
                        f"{key} names '{entry.name}', which can't serve this host: {why} "
                        f"({task.source})"
                    )
                self.sensors.append(sensor)

    def _take_installed(self, task: Task, registry: Registry, host: Host) -> None:
        for plugin in registry.of_kind(Kind.SENSORS):
            try:
                for sensor in plugin.offers(host=host, options=task.options()):
                    if sensor.synthetic:
                        self.unused.append(
                            SensorDetail(sensor.name, False, "used only when a task names it")
                        )
                    elif why := plugin.ask(sensor.unavailable):
                        self.unused.append(SensorDetail(sensor.name, False, why))
                    else:
                        self.sensors.append(sensor)
            except PluginError as error:
                self.broken.append(error)


def _known(values: Iterable[_N | None]) -> list[_N]:
    return [value for value in values if value is not None]


def _worst(states: list[_S | None], critical: _S) -> _S | None:
    """An unknown state could be any, so it outranks all but the very worst."""
    if critical in states:
        return critical
    known = [state for state in states if state is not None]
    return max(known) if known and len(known) == len(states) else None


_Answer = PlatformObservation | str


class _Reader:
    """Reads sensors on a thread of its own, so that a read that hangs can't hang the engine."""

    def __init__(self, sensors: Sequence[Sensor]) -> None:
        self._sensors = sensors
        self._requests: queue.SimpleQueue[list[_Answer] | None] = queue.SimpleQueue()
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.overdue = False
        self._turn = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="thermogate-sensors", daemon=True)
        self._thread.start()

    def read(self, timeout_s: float) -> list[_Answer]:
        """Each sensor's reading, or what went wrong with it."""
        answers: list[_Answer] = []
        with self._turn:
            # Nothing queues behind a hung read, and what it gives at last is too old to use.
            if not self.overdue or self._wait(timeout_s):
                self.overdue = True
                self._requests.put(answers)
                self._wait(timeout_s)
        in_time = answers[:]
        return in_time + ["gave no answer in time"] * (len(self._sensors) - len(in_time))

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join(_MAX_READ_S)

    def _wait(self, timeout_s: float) -> bool:
        try:
            self._finished.get(timeout=timeout_s)
        except queue.Empty:
            return False
        self.overdue = False
        return True

    def _serve(self) -> None:
        while (answers := self._requests.get()) is not None:
            for sensor in self._sensors:
                try:
                    reading = sensor.observe()
                    is_reading = isinstance(reading, PlatformObservation)
                    answers.append(reading if is_reading else "gave no PlatformObservation")
                except Exception as error:
                    answers.append(f"raised {type(error).__name__}")
            self._finished.put(None)
        for sensor in self._sensors:
            with contextlib.suppress(Exception):  # Nobody is left to tell.
                sensor.close()
