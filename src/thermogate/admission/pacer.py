"""Advises how long to wait, so that the next call ends cool enough for its result to be released.

This is for users of `ThermalGate`, whose calls can't be paused once they have started. The engine
can pause a call, and uses `Governor` instead.
"""

import math
from collections import deque
from statistics import NormalDist, fmean, pvariance

from thermogate.admission.heat_model import HeatModel, headroom_at_limit_c
from thermogate.contracts.readings import FAIR_WITHIN_C, PlatformObservation, ThermalState

ASK_AGAIN_S = 0.25
"""The longest wait that is ever advised. The caller then asks again, with a new reading."""

_CALLS_KEPT = 32
# The cooling rate is measured over a fixed time, or over several calls' duration if that is longer.
_FIRST_REST_S = 4
_MIN_REST_S = 10
_MIN_REST_CALLS = 5
_MAX_USEFUL_WAIT_S = 120
_UNPACED_S = 600
_STANDARD_NORMAL = NormalDist()


class Pacer:
    """Learns how calls heat the device, and advises waits. Times are the gate's, in seconds."""

    def __init__(self) -> None:
        self._model: HeatModel | None = None
        self._headroom_c = 0.0
        self._max_headroom_c = 0.0
        self._target_c = 0.0
        """The headroom that a call must end above."""
        self._calls_by_mode: dict[int, deque[list[float]]] = {}
        self._calls: deque[list[float]] = deque()
        """Recent calls of the current mode. If it has made none, those of the previous mode."""
        self._last_call_s = 0.0
        self._unchecked_start_c: float | None = None
        """The headroom when the last call started, until a reading shows how that call ended."""
        self._overshoots = 0
        """How many calls in a row have ended too hot."""
        # Nothing is known about calls yet, so a device that is already warm cools down first.
        self._min_start_headroom_c: float = FAIR_WITHIN_C
        self._cooling_start: tuple[float, float] | None = None
        """The time and the headroom from which the cooling rate is being measured."""
        self._rest_is_useless = False
        self._unpaced_until = -math.inf
        self._worst_state = ThermalState.NOMINAL
        self._within_limit_since: float | None = None

    def note_reading(self, now: float, reading: PlatformObservation) -> None:
        self._worst_state = max(self._worst_state, reading.thermal or ThermalState.NOMINAL)
        if reading.headroom_c is None:
            return
        self._headroom_c = reading.headroom_c
        self._max_headroom_c = max(self._max_headroom_c, reading.headroom_c)
        if self._model is None:
            self._model = HeatModel(now, reading.headroom_c)
            return
        self._model.advance(now, power=0)
        self._model.learn(reading.headroom_c)
        if self._unchecked_start_c is not None:
            self._check_last_call(self._unchecked_start_c, self._model.noise_c)
            self._unchecked_start_c = None

    def note_work(self, started_at: float, ended_at: float, typical_of: int | None = None) -> None:
        """Record a period of work.

        All work heats the device. If `typical_of` is a mode's index, this call is also used to
        predict that mode's next ones.
        """
        if self._model:
            self._model.advance(started_at, power=0)
            self._model.advance(ended_at, power=1)
        self._cooling_start = None
        self._rest_is_useless = False
        if typical_of is not None:
            self._last_call_s = ended_at - started_at
            self._calls = self._calls_by_mode.setdefault(typical_of, deque(maxlen=_CALLS_KEPT))
            self._calls.append(HeatModel.decay(self._last_call_s))
            self._unchecked_start_c = self._headroom_c

    def wait_s(
        self, now: float, reading: PlatformObservation, mode_index: int, max_thermal: ThermalState
    ) -> float:
        """How long a mode limited to `max_thermal` should wait, or 0 if it can start now."""
        self._calls = self._calls_by_mode.get(mode_index, self._calls)
        if reading.thermal is None:
            return 0
        if reading.thermal > max_thermal:
            return ASK_AGAIN_S
        if reading.headroom_c is None or self._model is None:
            return self._wait_on_states(now, reading.thermal, min(max_thermal, ThermalState.FAIR))
        if self._rest_is_useless or now < self._unpaced_until:
            return 0

        self._target_c = headroom_at_limit_c(max_thermal)
        wait_s = ASK_AGAIN_S
        shortfall_c = self._min_start_headroom_c - reading.headroom_c
        if shortfall_c <= 0:
            wait_s, shortfall_c = self._predict(self._model)
        if wait_s == ASK_AGAIN_S and self._cooling_has_stalled(
            now, self._model.headroom_c(), shortfall_c
        ):
            self._rest_is_useless = True
            # This mode's results are released even when hot, so stop slowing it down for a while.
            if max_thermal > ThermalState.FAIR and self._overshoots:
                self._unpaced_until = now + _UNPACED_S
            return 0
        return wait_s

    def _check_last_call(self, start_c: float, noise_c: float) -> None:
        """Check how hot the last call ended.

        If it overshot by more than noise can explain, the model was wrong. The next call must then
        start cooler than this one did, whatever the model predicts.
        """
        overshoot_c = self._target_c - self._headroom_c
        self._overshoots = self._overshoots + 1 if overshoot_c >= 0 else 0
        self._min_start_headroom_c = -math.inf
        if self._overshoots > 1:
            self._min_start_headroom_c = start_c + overshoot_c + FAIR_WITHIN_C / 2
        elif overshoot_c > 2 * noise_c:
            self._min_start_headroom_c = start_c + overshoot_c + 2 * noise_c

    def _predict(self, model: HeatModel) -> tuple[float, float]:
        """The wait that the model advises, and how many degrees of headroom are missing."""
        calls = list(self._calls)
        target_c = self._target_c + model.rounding_c
        noise_c = model.noise_c
        ends = model.after_calls(0, calls)
        if min(ends, default=math.inf) - target_c > 4 * noise_c:
            return 0, 0
        risk = self._acceptable_risk(noise_c**2 + pvariance(ends))

        def is_safe_after(wait_s: float) -> bool:
            ends = model.after_calls(wait_s, calls)
            return (
                fmean(_STANDARD_NORMAL.cdf((target_c - end_c) / noise_c) for end_c in ends) <= risk
            )

        if not is_safe_after(ASK_AGAIN_S) and not is_safe_after(0):
            return ASK_AGAIN_S, max(target_c - fmean(ends), noise_c)
        for wait_s in (0, ASK_AGAIN_S / 16, ASK_AGAIN_S / 8, ASK_AGAIN_S / 4, ASK_AGAIN_S / 2):
            if is_safe_after(wait_s):
                return wait_s, 0
        return 0.75 * ASK_AGAIN_S, 0

    def _acceptable_risk(self, variance: float) -> float:
        """The probability of ending too hot that gives the most released results.

        Sustained throughput is proportional to the span of degrees that the device may heat up by.
        A margin of z standard deviations (sigma) costs z x sigma / span of that throughput, and
        the normal tail beyond z is lost to overheating. The total loss is smallest where the normal
        density at z equals sigma / span.
        """
        span_c = max(self._max_headroom_c - self._target_c, FAIR_WITHIN_C)
        ratio = span_c / math.sqrt(2 * math.pi * variance)
        return _STANDARD_NORMAL.cdf(-math.sqrt(2 * math.log(max(ratio, 8))))

    def _cooling_has_stalled(self, now: float, headroom_c: float, shortfall_c: float) -> bool:
        """Whether the device has stopped cooling fast enough for waiting to help.

        That happens in a warm room, or when turbo boost overshoots the limit even from idle.
        """
        if self._cooling_start is None:
            self._cooling_start = now, headroom_c
        started_at, start_c = self._cooling_start
        if now - started_at < self._min_rest_s:
            return False
        self._cooling_start = now, headroom_c
        cooling_c_per_s = (headroom_c - start_c) / (now - started_at)
        return cooling_c_per_s * _MAX_USEFUL_WAIT_S < shortfall_c

    def _wait_on_states(self, now: float, thermal: ThermalState, warmest: ThermalState) -> float:
        """The wait for a sensor that gives states but no degrees.

        Once the device has been too hot, wait for a cooler state than needed, or for a fixed time.
        """
        if self._worst_state <= warmest:
            return 0
        if self._within_limit_since is None:
            self._within_limit_since = now
        if thermal < warmest or now - self._within_limit_since >= self._min_rest_s:
            self._worst_state = ThermalState.NOMINAL
            self._within_limit_since = None
            return 0
        return ASK_AGAIN_S

    @property
    def _min_rest_s(self) -> float:
        if not self._calls:
            return _FIRST_REST_S
        return max(_MIN_REST_S, _MIN_REST_CALLS * self._last_call_s)
