"""The device that every job shares: its sensors, its clock, its governor, and the work on it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from thermogate.admission.governor import SLICE_S, Governor, Pace
from thermogate.contracts.clocks import ClockControl
from thermogate.contracts.readings import PlatformObservation
from thermogate.device.reader import MAX_READ_S
from thermogate.device.sensors import SensorSet

_IDLE_S = 2
_RETRY_CLOCK_S = 10


class Pausable(Protocol):
    def pause(self) -> None: ...

    def resume(self) -> None: ...


class Work:
    """A load or a call that is in flight."""

    def __init__(self, backend: Pausable, now: float, pace: Pace, background: bool) -> None:
        self.pace = pace
        self.background = background
        self.too_hot_since: float | None = None
        self._backend = backend
        self._speed = 1.0
        self._changed_at = now
        self._lost_s = 0.0

    def lost_s(self, now: float) -> float:
        """The time lost to pauses and to a lower CPU clock."""
        return self._lost_s + (1 - self._speed) * (now - self._changed_at)

    def set_speed(self, speed: float, now: float) -> None:
        """Set its speed, as a fraction of full speed. 0 pauses it."""
        if speed == 0 and self._speed > 0:
            self._backend.pause()
        elif speed > 0 and self._speed == 0:
            self._backend.resume()
        self._lost_s = self.lost_s(now)
        self._speed = speed
        self._changed_at = now


class Device:
    """The sensors and the governor. Thread-safe.

    All work goes through `working`, so that one governor sees every source of heat.
    """

    def __init__(
        self,
        sensors: SensorSet,
        stop: threading.Event | None = None,
        clock_control: ClockControl | None = None,
    ) -> None:
        self.sensors = sensors
        self.clock = sensors.clock
        self.stop = stop or threading.Event()
        """Once set, from any thread, every wait and every call ends."""
        self.sleep: Callable[[float], object] = self.stop.wait
        self.warnings: set[str] = set()
        """The warnings already shown, so that none is repeated."""
        self.speed = 1.0 if clock_control else None
        """The cap on the CPU's clock, as a fraction of its original speed."""
        self.paused_s = 0.0
        """The total time for which work has been paused because of heat."""
        self._clock_control = clock_control
        self._governor = Governor(clock_control.speeds()) if clock_control else Governor()
        self._lock = threading.Lock()
        self._in_flight: list[Work] = []
        self._paused_at: float | None = None
        self._last_active_at = 0.0
        self._idle_timer: threading.Timer | None = None

    def observe(self, timeout_s: float = MAX_READ_S) -> PlatformObservation:
        """Read the sensors. Any part of the reading may be unknown."""
        reading = self.sensors.observe(timeout_s)
        with self._lock:
            self._governor.note_reading(self.clock(), self.sensors.for_pacing(reading))
        return reading

    def read(self) -> PlatformObservation | None:
        """A reading that a gate would accept, or `None`."""
        return self.sensors.if_complete(self.observe())

    def rest_s(self, reading: PlatformObservation, pace: Pace) -> float:
        """How long to wait before asking again whether to start this work, or 0 to start now."""
        with self._lock:
            rest_s = self._governor.rest_s(self.clock(), self.sensors.for_pacing(reading), pace)
            self._apply_speed()
        return rest_s

    @contextlib.contextmanager
    def working(self, backend: Pausable, pace: Pace, *, background: bool) -> Iterator[Work]:
        """Track a load or a call while it runs. `background` work pauses for any other."""
        with self._lock:
            work = Work(backend, self.clock(), pace, background)
            self._in_flight.append(work)
            self._schedule()
        try:
            yield work
        finally:
            with self._lock:
                self._in_flight.remove(work)
                work.set_speed(1, self.clock())  # Never leave a process stopped.
                self._schedule()

    def govern(self, work: Work, reading: PlatformObservation) -> float:
        """Pause or resume the work for this reading. Returns the seconds until the next check."""
        with self._lock:
            if work not in self._runnable_work():
                return SLICE_S
            now = self.clock()
            run_for_s = self._governor.run_for_s(now, self.sensors.for_pacing(reading), work.pace)
            if run_for_s:
                work.too_hot_since = None
            elif work.too_hot_since is None:
                work.too_hot_since = now
            self._apply_speed()
            self._schedule()
        return run_for_s or SLICE_S

    def _runnable_work(self) -> list[Work]:
        return [work for work in self._in_flight if not work.background] or self._in_flight

    def _apply_speed(self) -> None:
        control, governor = self._clock_control, self._governor
        if control is None:
            return
        self._last_active_at = self.clock()
        if governor.speed != self.speed:
            try:
                control.set_speed(governor.speed)
            except OSError:  # Something else controls the clock, so fall back to pausing.
                governor.lift_cap(self.clock(), for_s=_RETRY_CLOCK_S)
                with contextlib.suppress(OSError):
                    control.set_speed(governor.speed)
            self.speed = governor.speed
            self._schedule()
        if governor.speed < 1 and self._idle_timer is None:
            self._start_idle_timer()

    def _start_idle_timer(self) -> None:
        self._idle_timer = threading.Timer(_IDLE_S, self._lift_cap_if_idle)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _lift_cap_if_idle(self) -> None:
        """Remove the clock cap once work has stopped, since it slows the whole host."""
        with self._lock:
            self._idle_timer = None
            if self.stop.is_set():
                return
            if self._in_flight or self.clock() - self._last_active_at < _IDLE_S:
                self._start_idle_timer()
            else:
                self._governor.lift_cap(self.clock())
                self._apply_speed()

    def _schedule(self) -> None:
        now, runnable = self.clock(), self._runnable_work()
        running = [work for work in runnable if work.too_hot_since is None]
        for work in self._in_flight:
            work.set_speed(self._governor.speed if work in running else 0, now)
        if self._paused_at is not None:
            self.paused_s += now - self._paused_at
        self._paused_at = now if runnable and not running else None
        self._governor.note_working(now, bool(running))
        self.sensors.note_work(bool(running))
