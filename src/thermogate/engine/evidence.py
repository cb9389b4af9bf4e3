"""A run's log, as JSON Lines. It holds no content, model name, path or absolute time."""

import io
import json
import math
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from thermogate.admission.budget import EdgeBudget
from thermogate.admission.evidence import heat_label
from thermogate.contracts.errors import ConfigurationError
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.outcome import MAX_MODES
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason
from thermogate.device.device import Device
from thermogate.engine.result import INVALID_INPUT
from thermogate.storage import numbered_lines

_MAX_LINE_BYTES = 2**16
_READING_EVERY_S = 1
_Figure = Annotated[float, Meta(ge=-1e12, le=1e12)]
_ModeIndex = Annotated[int, Meta(ge=0, le=MAX_MODES)]


class _Line(Struct, frozen=True, tag_field="kind", tag=str.lower):
    t_s: _Figure
    """Seconds since its run's `Start`."""


class Start(_Line, frozen=True):
    version: Literal[1]
    source: Literal["measured", "synthetic", "simulated"]
    heat_monitored: bool
    modes: _ModeIndex
    max_latency_ms: _Figure
    max_output_age_ms: _Figure


class Reading(_Line, frozen=True):
    thermal: str | None
    headroom_c: _Figure | None
    limit_c: _Figure | None
    """The temperature limit of the sensor with the least headroom, if it reports one."""
    memory_pressure: str | None
    available_bytes: int | None
    paused_s: _Figure | None = None
    """The total time for which work has been paused for heat."""
    speed: _Figure | None = None
    """The CPU clock's cap as a fraction of full speed, if the clock is controlled."""


class Outcome(_Line, frozen=True):
    reason: str
    mode_index: _ModeIndex | None
    latency_ms: _Figure | None

    def __post_init__(self) -> None:
        if self.reason != INVALID_INPUT:
            GateReason(self.reason)


class Session(_Line, frozen=True):
    """A gate's final report, and why its session ended."""

    ended_by: Literal["operation_limit", "recovery", "close"]
    next_floor: _ModeIndex | None
    report: dict[str, Any]


Line = Start | Reading | Outcome | Session


class Evidence:
    """Records a run's readings and outcomes, by passing lines to `sink` if there is one."""

    def __init__(self, sink: Callable[[Line], None] | None, device: Device) -> None:
        self._sink = sink
        self._device = device
        self._started = device.clock()
        self._last_reading_s = -math.inf
        self.has_started = False

    def start(self, source: Any, modes: int, budget: EdgeBudget) -> None:
        self._started = self._device.clock()
        self._last_reading_s = -math.inf
        times = budget.max_latency_ms, budget.max_output_age_ms
        if self._sink:
            self._sink(Start(0, 1, source, self._device.sensors.heat_monitored, modes, *times))
        self.has_started = True

    def reading(self, reading: PlatformObservation, *, always: bool = False) -> None:
        """Record at most one reading a second. Use `always` for the one that judged a call."""
        if self._sink is None:
            return
        now_s = self._now_s()
        device = self._device
        if always or now_s >= self._last_reading_s + _READING_EVERY_S:
            self._last_reading_s = now_s
            line = Reading(
                now_s,
                heat_label(reading, device.sensors.heat_monitored),
                reading.headroom_c and round(reading.headroom_c, 2),
                device.sensors.limit_c(),
                None if reading.memory_pressure is None else str(reading.memory_pressure),
                reading.available_bytes,
                round(device.paused_s, 2),
                device.speed and round(device.speed, 3),
            )
            self._write(line)

    def outcome(self, reason: str, mode_index: int | None, latency_ms: float | None) -> None:
        self._write(Outcome(self._now_s(), reason, mode_index, latency_ms))

    def session(self, ended_by: Any, next_floor: int | None, report_json: str) -> None:
        self._write(Session(self._now_s(), ended_by, next_floor, json.loads(report_json)))

    def _write(self, line: Line) -> None:
        if self._sink and self.has_started:  # The first line must be a `Start`.
            self._sink(line)

    def _now_s(self) -> float:
        return round(self._device.clock() - self._started, 3)


class EvidenceFile:
    """A sink that appends lines to a file, so that a resumed batch continues the same log."""

    def __init__(
        self, file: str | PathLike[str] | None, observer: Observer, *, replace: bool = False
    ) -> None:
        """If `file` is `None`, lines are dropped. An existing file must be an evidence log."""
        self._observer = observer
        self._stream: io.FileIO | None = None
        if file is None:
            return
        path = Path(file)
        try:
            has_lines = path.is_file() and path.stat().st_size > 0
            if has_lines:
                next(read_evidence(path))
            self._stream = io.FileIO(path, "w" if replace else "a")
            if has_lines and not replace:
                self._stream.write(b"\n")  # A power cut may have left half a line.
        except OSError as error:
            raise ConfigurationError(
                f"the evidence file can't be written: {error.strerror} ({path})"
            ) from None

    def __call__(self, line: Line) -> None:
        if stream := self._stream:
            try:
                data = msgspec.json.encode(line) + b"\n"
                while data:  # Finish a partial write: half a line would corrupt the log.
                    data = data[stream.write(data) :]
            except OSError as error:  # A full disk should stop the log, but not the run.
                self.__exit__()
                self._observer(Event(f"The evidence log has stopped: {error.strerror}."))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None


def read_evidence(path: Path) -> Iterator[Line]:
    """Yield the lines of a log. A damaged line is skipped if it is the last of its run."""
    decoder = msgspec.json.Decoder(Line)
    damaged = None  # The previous line's number, if it was damaged.
    started = False
    for number, raw in numbered_lines(path, _MAX_LINE_BYTES):
        try:
            line = decoder.decode(raw)
        except (ValueError, RecursionError):
            line = None
        if (damaged or not started) and not isinstance(line, Start):
            raise ConfigurationError(
                f"line {damaged or number} is not evidence that thermogate can read ({path})"
            )
        damaged = None if line else number
        started = True
        if line:
            yield line
    if not started:
        raise ConfigurationError(f"the evidence file is empty ({path})")
