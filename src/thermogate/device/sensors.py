"""The sensors that a task uses, read as one."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self, TypeVar

from msgspec.structs import replace

from thermogate.admission.timing import check_reading
from thermogate.contracts.errors import ConfigurationError, PluginError
from thermogate.contracts.plugins import Host, Sensor, SensorDetail
from thermogate.contracts.readings import (
    GpuReading,
    MemoryPressure,
    PlatformObservation,
    ThermalState,
    judge_heat,
)
from thermogate.device.gpus import Gpu, Gpus
from thermogate.device.reader import MAX_READ_S, Reader
from thermogate.registry.discovery import Registry
from thermogate.registry.hooks import Kind
from thermogate.task import Task, TaskSource, as_task

_S = TypeVar("_S", ThermalState, MemoryPressure)
_N = TypeVar("_N", int, float)

_NO_HEAT_SENSOR = (
    "this host has no processor temperature sensor{but}, so no model runs by default. To gate on "
    "memory and time alone, pass --allow-unmonitored-heat, or set allow_unmonitored_heat in the "
    "task"
)
_BUT_A_GPU = " but a GPU's or NPU's, which says nothing of a model on the CPU"


class SensorSet:
    """Several sensors as one: the worst state, the least headroom and the oldest timestamp.

    A reading's memory is the host's RAM. Each GPU's is reported apart, in its `gpus`.
    """

    def __init__(self, task: Task, registry: Registry, host: Host) -> None:
        self.clock = host.clock
        self.sensors: list[Sensor] = []
        self.unused: list[SensorDetail] = []
        self.broken: list[PluginError] = []
        self.fault = ""
        """Why the latest reading was incomplete, or empty if it wasn't."""
        self.on_reading: Callable[[PlatformObservation], None] = lambda _: None
        self._max_age_ms = task.budget.max_observation_age_ms
        self._ceiling_c = task.max_temp_c
        self._may_be_unmonitored = task.allow_unmonitored_heat
        if task.sensors:
            self._open_named(task, registry, host)
        else:
            self._open_installed(task, registry, host)
        self._heat_sensors = [sensor for sensor in self.sensors if sensor.measures_heat]
        self._monitors_host = any(not sensor.on_accelerator for sensor in self._heat_sensors)
        self.heat_monitored = self._monitors_host
        """Whether every mode's chip has a heat sensor. Before `set_placements`, that is the CPU."""
        self.gpus = Gpus(self.sensors)
        self._gpus_in_use: set[int | None] = set()
        self.synthetic = any(sensor.synthetic for sensor in self.sensors)
        self._memory_sensors = [
            s for s in self.sensors if s.measures_memory and not s.on_accelerator
        ]
        self._reader = Reader(self.sensors)

    def set_placements(self, gpus: Sequence[Gpu | None]) -> None:
        """Say which GPU each mode runs on (`None` for the CPU), before `require_fit_for_work`."""
        self.heat_monitored = all(map(self.monitors_heat_of, gpus or [None]))
        self._gpus_in_use = {gpu.index for gpu in gpus if gpu}

    def monitors_heat_of(self, gpu: Gpu | None) -> bool:
        """Whether the heat is monitored for a mode on this GPU, or with `None` on the CPU."""
        return self._monitors_host or (gpu is not None and gpu.has_heat_sensor)

    def merge_gpus(self) -> None:
        """For a caller's own gate around a GPU model: count every GPU as part of the host."""
        self.heat_monitored = bool(self._heat_sensors)
        self._memory_sensors = [sensor for sensor in self.sensors if sensor.measures_memory]

    def require_fit_for_work(self) -> None:
        """Raise unless these sensors measure everything that the gate needs."""
        if self.broken:
            raise PluginError(
                f"{self.broken[0]} Its readings could be the ones that matter, so nothing runs "
                "until then, or until the task names its sensors."
            )
        if all(sensor.on_accelerator for sensor in self._memory_sensors):
            raise ConfigurationError(
                "no sensor in use measures the host's memory; if the task names its sensors or "
                "plugins, add one that does (thermogate plugins lists them)"
            )
        if not self.heat_monitored and not self._may_be_unmonitored:
            refusal = _NO_HEAT_SENSOR.format(but=_BUT_A_GPU if self._heat_sensors else "")
            raise ConfigurationError(". ".join(filter(None, [refusal, self.explain()])))
        if self._ceiling_c and (not self.heat_monitored or self._gives_states_only()):
            raise ConfigurationError(
                "--max-temp and max_temp_c need a sensor that gives degrees, and none in use does"
            )

    def explain(self) -> str:
        """The sensors' advice for a user whose work is refused or held because of heat."""
        return "; ".join(filter(None, (sensor.explain() for sensor in self.sensors)))

    def observe(self, timeout_s: float = MAX_READ_S) -> PlatformObservation:
        """Read every sensor. If one fails or hangs, everything that it measures is unknown."""
        answers = self._reader.read(min(timeout_s, MAX_READ_S))
        now = self.clock()
        readings: dict[Sensor, PlatformObservation] = {}
        faults = []
        for sensor, answer in zip(self.sensors, answers, strict=True):
            if isinstance(answer, PlatformObservation) and answer.observed_at <= now:
                reading, fault = answer, self._find_fault(sensor, answer, now)
            else:
                reading = PlatformObservation(now)
                fault = answer if isinstance(answer, str) else "stamped its reading in the future"
            if fault:
                faults.append(f"the sensor '{sensor.name}' {fault}")
            readings[sensor] = reading
        self.fault = "; ".join(faults)

        thermal, headroom_c = _combine_heat([readings[each] for each in self._heat_sensors])
        if thermal is not None and thermal < ThermalState.SERIOUS and not self.heat_monitored:
            # A hot GPU still holds work, but a cool one says nothing about the CPU.
            thermal = headroom_c = None
        memory = [readings[each] for each in self._memory_sensors]
        available_bytes = _least_available(memory)
        combined = PlatformObservation(
            min([each.observed_at for each in readings.values()], default=now),
            thermal,
            _worst([each.memory_pressure for each in memory], MemoryPressure.CRITICAL),
            available_bytes,
            headroom_c,
            tuple([self._read_gpu(i, readings, available_bytes) for i in self.gpus.by_index]),
        )
        if self._ceiling_c and combined.thermal is not None:
            combined = self._apply_ceiling(combined, self._ceiling_c)
        self.on_reading(combined)
        return combined

    def for_pacing(self, reading: PlatformObservation) -> PlatformObservation:
        """Where the CPU's heat is unmonitored, work is still paced by the hottest GPU in use."""
        if reading.thermal is not None:
            return reading
        in_use = [reading.for_gpu(index) for index in self._gpus_in_use]
        return min(in_use, key=_headroom_c, default=reading)

    def subscribe(self, notify: Callable[[PlatformObservation], None]) -> Callable[[], None]:
        """Forward each sensor's notifications, combined with the other sensors' readings."""

        def combine(notice: PlatformObservation) -> None:
            now = self.observe()
            if now.thermal is not None:  # The change may be over already, and must still count.
                now = replace(
                    now, thermal=_worst([now.thermal, notice.thermal], ThermalState.CRITICAL)
                )
            notify(now)

        subscriptions = contextlib.ExitStack()
        for sensor in self.sensors:
            subscriptions.callback(sensor.subscribe(combine))
        return subscriptions.close

    def note_work(self, working: bool) -> None:
        """Tell the sensors whether a model is working. Only a simulated device uses this."""
        for sensor in self.sensors:
            sensor.note_work(working)

    def details(self) -> list[SensorDetail]:
        """The individual values behind the latest reading."""
        return [detail for sensor in self.sensors for detail in _details(sensor)]

    def limit_c(self) -> float | None:
        """The temperature limit of the chip that has the least headroom."""
        dies = [
            (each.temperature_c, min(each.limit_c, self._ceiling_c or math.inf))
            for each in self.details()
            if each.limit_c is not None and each.temperature_c is not None
        ]
        return min(dies, key=lambda die: die[1] - die[0])[1] if dies else None

    def if_complete(self, reading: PlatformObservation) -> PlatformObservation | None:
        """The reading if a gate would accept it, or `None`."""
        return check_reading(reading, self.clock(), self._max_age_ms, self.heat_monitored)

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

    def _read_gpu(
        self, index: int, readings: Mapping[Sensor, PlatformObservation], ram_bytes: int | None
    ) -> GpuReading:
        sensors = self.gpus.sensors_by_index[index]
        heat = [readings[sensor] for sensor in sensors if sensor.measures_heat]
        memory = [readings[sensor] for sensor in sensors if sensor.measures_memory]
        thermal, headroom_c = _combine_heat(heat)
        if heat and thermal is None:
            return GpuReading(index)
        available_bytes = _least_available(memory) if memory else ram_bytes
        if available_bytes is None:
            return GpuReading(index)
        return GpuReading(index, available_bytes, thermal, headroom_c)

    def _hottest_c(self) -> float | None:
        details = (detail for sensor in self._heat_sensors for detail in _details(sensor))
        return max(_known(detail.temperature_c for detail in details if detail.used), default=None)

    def _gives_states_only(self) -> bool:
        self.observe()
        return self._hottest_c() is None and not self.fault

    def _apply_ceiling(self, reading: PlatformObservation, ceiling_c: float) -> PlatformObservation:
        """The reading, judged again with every chip's limit lowered to the task's `max_temp_c`."""
        hottest_c = self._hottest_c()
        if hottest_c is None:
            return replace(reading, thermal=None, headroom_c=None)
        thermal = _worst([reading.thermal, judge_heat(hottest_c, ceiling_c)], ThermalState.CRITICAL)
        headroom_c = min(_known([reading.headroom_c, ceiling_c - hottest_c]))
        return replace(reading, thermal=thermal, headroom_c=headroom_c)

    def _find_fault(self, sensor: Sensor, reading: PlatformObservation, now: float) -> str:
        if self.heat_monitored and sensor.measures_heat and reading.thermal is None:
            return "can't read the heat"
        if sensor in self._memory_sensors and None in (
            reading.memory_pressure,
            reading.available_bytes,
        ):
            return "can't read the memory"
        if (now - reading.observed_at) * 1000 > self._max_age_ms:
            return "gave an old reading"
        return ""

    def _open_named(self, task: Task, registry: Registry, host: Host) -> None:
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

    def _open_installed(self, task: Task, registry: Registry, host: Host) -> None:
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


def open_sensors(
    task: TaskSource = None,
    *,
    clock: Callable[[], float] = time.monotonic,
    on_accelerator: bool = False,
) -> SensorSet:
    """This host's sensors, or the task's, for a `ThermalGate` or a session of your own.

    Pass `on_accelerator` if your model runs on a GPU, so that the GPU's sensor alone is enough.
    """
    settings = as_task(task)
    sensors = SensorSet(settings, Registry(settings.plugins), Host(clock))
    if sensors.broken:
        sensors.close()
        raise sensors.broken[0]
    if on_accelerator:
        sensors.merge_gpus()
    return sensors


def _details(sensor: Sensor) -> list[SensorDetail]:
    try:
        details = list(sensor.details())
    except Exception as error:
        return [SensorDetail(sensor.name, True, f"details() raised {type(error).__name__}")]
    if details:
        return details
    measures = sensor.measures_heat or sensor.measures_memory
    return [SensorDetail(sensor.name, measures, "" if measures else "it found nothing to read")]


def _combine_heat(
    readings: Sequence[PlatformObservation],
) -> tuple[ThermalState | None, float | None]:
    """The worst state and the least headroom."""
    thermal = _worst([each.thermal for each in readings], ThermalState.CRITICAL)
    if thermal is None:
        return None, None
    return thermal, min(_known(each.headroom_c for each in readings), default=None)


def _headroom_c(reading: PlatformObservation) -> float:
    return math.inf if reading.headroom_c is None else reading.headroom_c


def _least_available(readings: Sequence[PlatformObservation]) -> int | None:
    amounts = [each.available_bytes for each in readings]
    return None if None in amounts else min(_known(amounts), default=None)


def _known(values: Iterable[_N | None]) -> list[_N]:
    return [value for value in values if value is not None]


def _worst(states: list[_S | None], critical: _S) -> _S | None:
    """The worst state. If any is unknown the result is too, unless another is critical."""
    if critical in states:
        return critical
    known = [state for state in states if state is not None]
    return max(known) if known and len(known) == len(states) else None
