"""Keeps a device just under its temperature limit, by pausing work or lowering the CPU clock.

Work runs in time slices of at most 0.1 s. Before each slice, a `HeatModel` predicts the headroom
(degrees below the limit) at its end. If that is too little, the work is paused instead. So a call
of any length can finish, and a cool device is never paused.

The governor only decides. `Device` does the pausing and sets the clock.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from thermogate.admission.heat_model import HeatModel, headroom_at_limit_c
from thermogate.contracts.readings import FAIR_WITHIN_C, PlatformObservation, ThermalState

SLICE_S = 0.1
_MIN_SLICE_S = 0.0125
_MAX_RISE_PER_SLICE = 0.02
"""As a fraction of the idle headroom. A chip that heats faster than this gets shorter slices."""
# The safety margin is a fraction of the idle headroom, clamped to multiples of the sensor's noise.
_MARGIN_FRACTION = 0.04
_MIN_MARGIN_SIGMAS = 2.8
_MAX_MARGIN_SIGMAS = 4.0
_MARGIN_FADES_S = 10
_HYSTERESIS_S = 10
_SENSOR_CACHE_S = 1.05
_POWER_EXPONENT = 2.17
"""Power above idle is roughly proportional to speed ** this. The model learns the remainder."""
_SPEED_CHANGE_INTERVAL_S = 1
_SPEED_LOOKAHEAD_S = 3


class Pace(Struct, frozen=True):
    """The thermal limit and the deadline of a piece of work."""

    max_thermal: ThermalState = ThermalState.FAIR
    work_s: float = 0
    """How long the work may take at full speed. Only used if it has a deadline."""
    within_s: float = math.inf
    """The time until its deadline."""

    @property
    def min_speed(self) -> float:
        """The fraction of full speed that the work must average to meet its deadline."""
        return min(self.work_s / self.within_s, 1)


class Governor:
    """Decides when work may run, and at what clock speed.

    All times are seconds on one clock. `speeds` are the available CPU clock speeds, as fractions
    of the maximum, in ascending order.
    """

    def __init__(self, speeds: Sequence[float] = (1.0,)) -> None:
        self.speed = speeds[-1]
        self._speeds = speeds
        self._next_speed_change_at = -math.inf
        self._model: HeatModel | None = None
        self._last_reading_at = -math.inf
        self._last_headroom_c: float | None = None
        self._max_headroom_c: float = FAIR_WITHIN_C
        self._working = False
        self._paused_since: float | None = None
        self._too_hot_at = dict.fromkeys(ThermalState, -math.inf)
        """For each thermal state, the last time that a reading was hotter than it."""

    def note_working(self, now: float, working: bool) -> None:
        """Record that the device is working, or idle, from now on."""
        self._advance(now)
        self._working = working

    def note_reading(self, now: float, reading: PlatformObservation) -> None:
        """Update the heat model with a sensor reading."""
        # Some drivers cache a value for a second. Its repeats would look like a steady temperature.
        is_repeat = reading.headroom_c == self._last_headroom_c
        min_interval_s = _SENSOR_CACHE_S if is_repeat else 0.9 * _MIN_SLICE_S
        if reading.headroom_c is None or now - self._last_reading_at < min_interval_s:
            return
        self._last_reading_at = now
        self._last_headroom_c = reading.headroom_c
        self._max_headroom_c = max(self._max_headroom_c, reading.headroom_c)
        if self._model is None:
            self._model = HeatModel(now, reading.headroom_c)
        else:
            self._advance(now)
            self._model.learn(reading.headroom_c)

    def lift_cap(self, now: float, for_s: float = 0) -> None:
        """Return to full speed, and stay there for at least `for_s` seconds."""
        self._advance(now)
        self.speed = self._speeds[-1]
        self._next_speed_change_at = now + for_s

    def run_for_s(self, now: float, reading: PlatformObservation, pace: Pace) -> float:
        """How long work may run before asking again, or 0 to pause it. May change `speed`."""
        if reading.thermal is None or pace.max_thermal > ThermalState.FAIR:
            self.lift_cap(now)
            return SLICE_S
        if reading.thermal > pace.max_thermal:
            self._too_hot_at[pace.max_thermal] = now
            slice_s = 0.0
        elif reading.headroom_c is None or self._model is None:
            self.lift_cap(now)
            # The sensor gives no degrees, so wait for a cooler state than needed, or a fixed time.
            rested_s = now - self._too_hot_at[pace.max_thermal]
            has_rested = reading.thermal < pace.max_thermal or rested_s >= _HYSTERESIS_S
            slice_s = SLICE_S if has_rested else 0
        else:
            self._advance(now)
            slice_s = self._find_safe_slice(self._model, now, pace)
        if slice_s:
            self._paused_since = None
        elif self._paused_since is None:
            self._paused_since = now
        return slice_s

    def rest_s(self, now: float, reading: PlatformObservation, pace: Pace) -> float:
        """How long to wait before asking again whether to start a call, or 0 to start it now.

        A call with a deadline can't afford long pauses, so the device cools down before it starts.
        """
        if not self.run_for_s(now, reading, pace):
            return SLICE_S
        model = None if reading.headroom_c is None else self._model
        if model and pace.min_speed and pace.max_thermal <= ThermalState.FAIR:
            seconds = max(pace.within_s, pace.work_s)
            if model.headroom_after(seconds, pace.min_speed) < self._target_headroom_c(model, pace):
                return SLICE_S
        return 0

    def _find_safe_slice(self, model: HeatModel, now: float, pace: Pace) -> float:
        """The length of a slice that is predicted to end cool enough, or 0 if there is none."""
        # A device that can't cool by the full margin may still be under its limit. So the margin
        # shrinks to nothing during a long pause.
        paused_s = 0 if self._paused_since is None else now - self._paused_since
        margin_scale = max(0, 1 - paused_s / _MARGIN_FADES_S)
        target_c = self._target_headroom_c(model, pace, margin_scale)
        if len(self._speeds) > 1 and now >= self._next_speed_change_at:
            self.speed = self._choose_speed(model, target_c, pace)
            self._next_speed_change_at = now + _SPEED_CHANGE_INTERVAL_S

        power = self.speed**_POWER_EXPONENT
        slice_s = SLICE_S
        end_c = model.headroom_after(slice_s, power)
        if end_c < target_c + FAIR_WITHIN_C:
            max_rise_c = _MAX_RISE_PER_SLICE * self._max_headroom_c
            while model.headroom_c() - end_c > max_rise_c and slice_s > _MIN_SLICE_S:
                slice_s /= 2
                end_c = model.headroom_after(slice_s, power)
        return slice_s if end_c >= target_c or paused_s >= _MARGIN_FADES_S else 0

    def _choose_speed(self, model: HeatModel, target_c: float, pace: Pace) -> float:
        """The highest speed that meets the deadline and should need no pause for a few seconds."""
        allowed = [speed for speed in self._speeds if speed >= pace.min_speed]
        for speed in reversed(allowed):
            if model.headroom_after(_SPEED_LOOKAHEAD_S, speed**_POWER_EXPONENT) >= target_c:
                return speed
        return min(allowed, default=self._speeds[-1])

    def _target_headroom_c(self, model: HeatModel, pace: Pace, margin_scale: float = 1) -> float:
        """The headroom to stay above, so that even a noisy reading is under the limit."""
        min_c = _MIN_MARGIN_SIGMAS * model.noise_c
        max_c = _MAX_MARGIN_SIGMAS * model.noise_c
        margin_c = min(max(_MARGIN_FRACTION * self._max_headroom_c, min_c), max_c)
        return headroom_at_limit_c(pace.max_thermal) + margin_scale * (margin_c + model.rounding_c)

    def _advance(self, now: float) -> None:
        if self._model:
            self._model.advance(now, self.speed**_POWER_EXPONENT if self._working else 0)
