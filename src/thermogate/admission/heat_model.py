"""A thermal model of the device, learned from its sensor readings and from when it was working.

    headroom = idle headroom - sum over k of (rise[k] x load[k]) - heat stored at the start

Headroom is the number of degrees below the limit. `load[k]` is the fraction of recent time spent
working, exponentially smoothed with the k-th of a fixed set of time constants. A weighted sum of
these approximates any real chip, case and heat sink.

Because the time constants are fixed, the model is linear in its parameters, and a Kalman filter
learns them as readings arrive. Heat stored at the start is modelled by more terms of the same form,
whose loads start at 1 and decay. The idle headroom follows a random walk, which accounts for a
warming room and for heat from other programs.
"""

import math
from operator import mul

from thermogate.contracts.readings import FAIR_WITHIN_C, ThermalState

_TIME_CONSTANTS_S = (0.05, 0.2, 0.7, 2.5, 9, 30, 100, 330, 1100)
_PRIOR_RISE_C = (2, 2, 3, 5, 10, 20, 30, 40, 40)
_STORED_TIME_CONSTANTS_S = (1, 6, 30, 120, 500)
_PRIOR_STORED_C = (2, 4, 10, 15, 15)
_LOAD_TERMS = len(_TIME_CONSTANTS_S)
_LOADS_AT_FULL_POWER = (1.0,) * _LOAD_TERMS + (0.0,) * len(_PRIOR_STORED_C)
_PRIOR_NOISE_C = 0.3
_MIN_NOISE_C = 0.02
_COARSEST_STEP_C = 1.0
_RANDOM_WALK_C_PER_SQRT_S = 0.004
# The number of readings that the noise and drift estimates are averaged over.
_NOISE_MEMORY = 1000
_DRIFT_MEMORY = 20


def headroom_at_limit_c(max_thermal: ThermalState) -> float:
    """The headroom at which a device becomes too hot for a mode with this limit."""
    return FAIR_WITHIN_C if max_thermal is ThermalState.NOMINAL else 0


class HeatModel:
    """Predicts the headroom. Call `advance` as time passes, and `learn` with each reading."""

    def __init__(self, now: float, headroom_c: float) -> None:
        self._updated_at = now
        self._loads = [0.0] * _LOAD_TERMS + [1.0] * len(_PRIOR_STORED_C)
        self._parameters = [headroom_c, *(0.0 for _ in self._loads)]
        sigmas = (_PRIOR_NOISE_C, *_PRIOR_RISE_C, *_PRIOR_STORED_C)
        self._covariance = [
            [sigma**2 if row == column else 0.0 for column in range(len(sigmas))]
            for row, sigma in enumerate(sigmas)
        ]
        # The first reading gives only idle headroom minus stored heat, so the two are correlated.
        for index, sigma in enumerate(_PRIOR_STORED_C, start=1 + _LOAD_TERMS):
            self._covariance[0][0] += sigma**2
            self._covariance[0][index] = self._covariance[index][0] = sigma**2
        self._noise_variance = _PRIOR_NOISE_C**2
        self._readings = 3  # The prior has the weight of three readings.
        self._drift = 0.0
        self._last_reading_c = headroom_c
        self.step_c = _COARSEST_STEP_C
        """The sensor's resolution: the smallest change seen between two readings."""

    @property
    def noise_c(self) -> float:
        """The standard deviation of the sensor's noise."""
        return math.sqrt(self._noise_variance)

    @property
    def rounding_c(self) -> float:
        """The sensor's rounding error. One that gives whole degrees reads 79.5 as 80."""
        return self.step_c / 2

    @staticmethod
    def decay(seconds: float) -> list[float]:
        """The fraction of each load that remains after this long."""
        return [
            math.exp(-seconds / constant)
            for constant in _TIME_CONSTANTS_S + _STORED_TIME_CONSTANTS_S
        ]

    def advance(self, now: float, power: float) -> None:
        """Move the model forward to `now`, at a `power` from 0 (idle) to 1 (full speed)."""
        seconds = now - self._updated_at
        if seconds > 0:
            self._updated_at = now
            self._loads = self._loads_after(seconds, power)
            self._covariance[0][0] += _RANDOM_WALK_C_PER_SQRT_S**2 * seconds

    def headroom_c(self) -> float:
        """The estimated headroom now, with the sensor's noise filtered out."""
        return self._parameters[0] - sum(map(mul, self._parameters[1:], self._loads))

    def headroom_after(self, seconds: float, power: float) -> float:
        """The headroom once the device has run at this power for this long."""
        loads = self._loads_after(seconds, power)
        return self._parameters[0] - sum(map(mul, self._parameters[1:], loads))

    def after_calls(self, wait_s: float, calls: list[list[float]]) -> list[float]:
        """The headroom at the end of each of these calls, if it were to start after `wait_s`.

        Each call is given as the `decay` of its duration.
        """
        idle_c, *rises = self._parameters
        remaining_rises = [
            rise * (full_load - load * decay)
            for rise, full_load, load, decay in zip(
                rises, _LOADS_AT_FULL_POWER, self._loads, self.decay(wait_s), strict=True
            )
        ]
        steady_state_c = idle_c - sum(rises[:_LOAD_TERMS])
        return [steady_state_c + sum(map(mul, remaining_rises, call)) for call in calls]

    def learn(self, headroom_c: float) -> None:
        """Update the parameters with a reading taken now: one step of the Kalman filter."""
        change_c = abs(headroom_c - self._last_reading_c)
        if change_c > 1e-6:
            self.step_c = min(self.step_c, change_c)
        self._last_reading_c = headroom_c
        weights = [1.0, *(-load for load in self._loads)]
        error_c = headroom_c - self.headroom_c()
        gains = [sum(map(mul, row, weights)) for row in self._covariance]
        variance = sum(map(mul, gains, weights)) + self._noise_variance

        # A huge error, or a run of errors of one sign, means that the environment has changed.
        # Add variance to the idle headroom, so that it adapts quickly.
        z_score = error_c / math.sqrt(variance)
        self._drift += (max(-3, min(3, z_score)) - self._drift) / _DRIFT_MEMORY
        extra_variance = 0.0
        if abs(z_score) > 5:
            extra_variance = error_c**2
        elif abs(self._drift) > 3 / math.sqrt(2 * _DRIFT_MEMORY):
            extra_variance = self._drift**2 * variance / 4
        self._covariance[0][0] += extra_variance
        gains[0] += extra_variance

        # Update the estimate of the sensor's noise, limiting the effect of outliers.
        self._readings = min(self._readings + 1, _NOISE_MEMORY)
        noise_variance = self._noise_variance * (1 + (min(z_score**2, 9) - 1) / self._readings)
        variance += extra_variance
        self._noise_variance = max(noise_variance, _MIN_NOISE_C**2, self.step_c**2 / 12)

        for index, gain in enumerate(gains):
            share = gain / variance
            self._parameters[index] += share * error_c
            row = self._covariance[index]
            row[:] = [entry - share * other for entry, other in zip(row, gains, strict=True)]

    def _loads_after(self, seconds: float, power: float) -> list[float]:
        return [
            power * full_load + (load - power * full_load) * decay
            for full_load, load, decay in zip(
                _LOADS_AT_FULL_POWER, self._loads, self.decay(seconds), strict=True
            )
        ]
