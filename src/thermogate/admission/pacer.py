"""How long to wait, so that the next call ends cool enough to be released. It enforces nothing."""

import math
from collections import deque
from statistics import NormalDist, fmean, pvariance

from thermogate.admission.heat_model import HeatModel
from thermogate.contracts.readings import FAIR_WITHIN_C, PlatformObservation, ThermalState

ASK_AGAIN_S = 0.25
"""The longest wait that is advised at once, since each asking brings a new reading."""

_CALLS_REMEMBERED = 32
# A rest is judged useless only after this long, and after several times a call's length.
_LEAST_REST_S, _LEAST_REST_CALLS = 10, 5
_FIRST_REST_S = 4
_WORTH_WAITING_S = 120
_UNPACED_S = 600
_STANDARD = NormalDist()


class Pacer:
    """Learns a device from its readings and calls. Times are seconds on the gate's clock."""

    def __init__(self) -> None:
        self._model: HeatModel | None = None
        self._most_headroom_c = 0.0
        self._mode_index = 0
        self._calls: deque[list[float]] = deque(maxlen=_CALLS_REMEMBERED)
        self._last_call_s = 0.0
        self._rest_mark: tuple[float, float] | None = None
        self._rest_is_useless = False
        self._unpaced_until = -math.inf
        self._peak = ThermalState.NOMINAL
        self._rest_from: float | None = None

    def note_reading(self, now: float, reading: PlatformObservation) -> None:
        self._peak = max(self._peak, reading.thermal or ThermalState.NOMINAL)
        if reading.headroom_c is None:
            return
        self._most_headroom_c = max(self._most_headroom_c, reading.headroom_c)
        if self._model is None:
            self._model = HeatModel(now, reading.headroom_c)
        else:
            self._model.advance(now, working=False)
            self._model.learn(reading.headroom_c)

    def note_call(self, mode_index: int, started_at: float, ended_at: float) -> None:
        if mode_index != self._mode_index:
            self._mode_index = mode_index
            self._calls.clear()
        self._last_call_s = ended_at - started_at
        self._calls.append(HeatModel.decay(self._last_call_s))
        self._rest_mark, self._rest_is_useless = None, False
        if self._model:
            self._model.advance(started_at, working=False)
            self._model.advance(ended_at, working=True)

    def wait_s(self, now: float, reading: PlatformObservation, max_thermal: ThermalState) -> float:
        """For a mode that bears `max_thermal`. 0 means go now."""
        if reading.thermal is None:
            return 0
        if reading.thermal > max_thermal:
            return ASK_AGAIN_S
        if reading.headroom_c is None or self._model is None:
            return self._wait_on_states(now, reading.thermal, min(max_thermal, ThermalState.FAIR))
        if self._rest_is_useless or now < self._unpaced_until:
            return 0

        model, calls = self._model, list(self._calls)
        line_c = FAIR_WITHIN_C if max_thermal is ThermalState.NOMINAL else 0
        if not calls:  # What a call does is not known yet, so a warm device first cools a while.
            lacking_c = FAIR_WITHIN_C - reading.headroom_c
            if lacking_c > 0 and not self._cooling_has_stalled(now, model.headroom_c(), lacking_c):
                return ASK_AGAIN_S
            self._rest_is_useless = lacking_c > 0
            return 0
        ends = model.after_calls(0, calls)
        if min(ends) - line_c > 4 * model.noise_c:
            return 0
        risk = self._risk_worth_taking(model.noise_c**2 + pvariance(ends), line_c)

        def is_safe_after(wait_s: float) -> bool:
            chances = (
                _STANDARD.cdf((line_c - end_c) / model.noise_c)
                for end_c in model.after_calls(wait_s, calls)
            )
            return fmean(chances) <= risk

        if is_safe_after(0):
            return 0
        if not is_safe_after(ASK_AGAIN_S):
            lacking_c = max(line_c - fmean(ends), model.noise_c)
            if self._cooling_has_stalled(now, model.headroom_c(), lacking_c):
                self._rest_is_useless = True
                if max_thermal > ThermalState.FAIR:  # Its results will be released all the same.
                    self._unpaced_until = now + _UNPACED_S
                return 0
            return ASK_AGAIN_S
        steps = (ASK_AGAIN_S / 8, ASK_AGAIN_S / 4, ASK_AGAIN_S / 2)
        return next(filter(is_safe_after, steps), ASK_AGAIN_S)

    def _risk_worth_taking(self, variance: float, line_c: float) -> float:
        """The chance of ending over the line at which caution starts to cost more than it saves.

        The work that a device sustains is in proportion to how far it may heat up, so a margin of
        z deviations costs z x deviation / span of it, while Q(z) of the results are lost. The sum
        is least where the normal density at z equals deviation / span.
        """
        span_c = max(self._most_headroom_c - line_c, 1)
        ratio = span_c / math.sqrt(2 * math.pi * variance)
        return _STANDARD.cdf(-math.sqrt(2 * math.log(max(ratio, 3))))

    def _cooling_has_stalled(self, now: float, headroom_c: float, lacking_c: float) -> bool:
        """Whether no rest will do, as where turbo overshoots from idle or the room is too warm."""
        if self._rest_mark is None:
            self._rest_mark = now, headroom_c
        marked_at, marked_c = self._rest_mark
        if now - marked_at < self._least_rest_s:
            return False
        self._rest_mark = now, headroom_c
        cooling_c_per_s = (headroom_c - marked_c) / (now - marked_at)
        return cooling_c_per_s * _WORTH_WAITING_S < lacking_c

    def _wait_on_states(self, now: float, thermal: ThermalState, warmest: ThermalState) -> float:
        """Hysteresis: once too hot, rest until a state cooler than need be, or for a set time."""
        if self._peak <= warmest:
            return 0
        if self._rest_from is None:
            self._rest_from = now
        if thermal < warmest or now - self._rest_from >= self._least_rest_s:
            self._peak, self._rest_from = ThermalState.NOMINAL, None
            return 0
        return ASK_AGAIN_S

    @property
    def _least_rest_s(self) -> float:
        if not self._calls:
            return _FIRST_REST_S
        return max(_LEAST_REST_S, _LEAST_REST_CALLS * self._last_call_s)
