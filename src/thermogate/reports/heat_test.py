"""The heat test: runs a model on a real board in a plain loop, cools down, then runs it governed.

Its report holds no user content, model name, host name or path.
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from thermogate.admission.governor import Pace
from thermogate.backends.backend import BackendEnded, Terms
from thermogate.boards import find_board
from thermogate.contracts.chat import ChatImage, ChatRequest, Message
from thermogate.contracts.errors import ConfigurationError, HeldError
from thermogate.contracts.events import Event, Observer
from thermogate.contracts.readings import PlatformObservation, ThermalState
from thermogate.contracts.reasons import GateReason
from thermogate.device.sensors import SensorSet
from thermogate.engine.engine import Engine
from thermogate.engine.result import INVALID_INPUT
from thermogate.jobs import CHAT
from thermogate.jobs.chat import ORDINARY_TOKENS
from thermogate.media.images import encode
from thermogate.media.samples import draw_sample
from thermogate.modes.mode import Mode
from thermogate.reports.board_fit import Fit, Sample, fit_board

_SAMPLE_EVERY_S = 0.2
_MAX_OVER_LIMIT_C = 10
"""The plain loop stops this far above the limit, even if the board reports no critical trip."""
_TOLERANCE_C = 0.5
_MAX_WINDOW_S = 15
_THROTTLE_SPAN_C = 5
_THROTTLED_SPEEDS = [1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.2]


class Run(Struct, frozen=True):
    """The measurements of one of the two runs."""

    results: int
    seconds: float
    withheld: dict[str, int]
    start_c: float
    mean_c: float
    peak_c: float
    throttled_share: float
    paused_share: float
    ended_early: str | None


class Comparison(Struct, frozen=True):
    """The result of a heat test."""

    ungoverned: Run
    governed: Run
    latency_ms: float
    """The duration of a call when the board is not throttling."""
    fit: Fit
    throttling_fitted: bool
    synthetic: bool


class _Point(Struct, frozen=True):
    t_s: float
    temperature_c: float
    throttled: bool
    working: bool


def read_hottest_chip(sensors: SensorSet) -> tuple[float, float] | None:
    """The latest temperature and hardware limit of the chip with the least headroom."""
    chips = [
        (each.temperature_c, each.limit_c)
        for each in sensors.details()
        if each.used and each.temperature_c is not None and each.limit_c is not None
    ]
    return min(chips, key=lambda chip: chip[1] - chip[0], default=None)


class HeatTest:
    """Runs the heat test. `seconds` is the length of each of the two runs."""

    def __init__(self, engine: Engine, seconds: float, observer: Observer) -> None:
        self._engine = engine
        self._device = engine.device
        self._seconds = seconds
        self._observer = observer
        self._points: list[_Point] = []
        self._limit_c = 0.0
        self._min_headroom_c = float("inf")
        self._ungoverned = False
        self._cool_calls_s: list[float] = []

    def run(self) -> Comparison:
        mode = self._find_mode()
        self._device.sensors.on_reading = self._record
        start_c = self._cool_down(self._seconds)
        ungoverned = self._run_ungoverned(mode, start_c)
        start_c = self._cool_down(3 * self._seconds, to_c=start_c)
        # Fit only the plain loop and the cool-downs, where the power is known.
        points = list(self._points)
        governed = self._run_governed(mode, start_c)
        calls_s = self._cool_calls_s or [mode.record.typical_ms / 1000]
        fit, throttling_fitted = self._fit(points)
        return Comparison(
            ungoverned=ungoverned,
            governed=governed,
            latency_ms=round(statistics.median(calls_s) * 1000),
            fit=fit,
            throttling_fitted=throttling_fitted,
            synthetic=mode.offer.synthetic or self._device.sensors.synthetic,
        )

    def _find_mode(self) -> Mode:
        """The mode that the engine would use now."""
        if hold := self._engine.prepare():
            raise HeldError(GateReason(hold.reason), hold.detail or hold.reason)
        self._engine.unload()
        mode = self._engine.ladders[CHAT].floor_mode
        assert mode
        return mode

    def _cool_down(self, timeout_s: float, to_c: float | None = None) -> float:
        """Idle until the board cools to `to_c`, or stops cooling. Returns its temperature."""
        clock = self._device.clock
        window_s = min(self._seconds / 8, _MAX_WINDOW_S)
        deadline = clock() + timeout_s
        before_c = float("inf")
        while True:
            first = len(self._points)
            window_ends = clock() + window_s
            while clock() < window_ends:
                self._device.sleep(_SAMPLE_EVERY_S)
                self._device.observe()
                self._show_progress("Cooling down")
            if len(self._points) == first:
                raise ConfigurationError(
                    "the temperature sensor stopped answering during the test. "
                    "To see why, run: thermogate status"
                )
            now_c = statistics.fmean(point.temperature_c for point in self._points[first:])
            is_cool = (
                before_c - now_c < _TOLERANCE_C if to_c is None else now_c - to_c < _TOLERANCE_C
            )
            if is_cool or clock() >= deadline:
                return now_c
            before_c = now_c

    def _run_ungoverned(self, mode: Mode, start_c: float) -> Run:
        clock = self._device.clock
        first = len(self._points)
        timeout_s = max(mode.task.patience.max_load_s, self._engine.budget.max_latency_ms / 1000)
        terms = Terms(timeout_s, Pace(ThermalState.SERIOUS))
        started = clock()
        results = 0
        ended_early = None
        backend = mode.start_backend(self._device)
        self._ungoverned = True
        try:
            backend.load(CHAT.warm_up, terms)
            started = clock()  # Don't count the time spent loading.
            first = len(self._points)
            for request in self._requests("Ungoverned"):
                reply = backend.call(CHAT.as_sent(request, mode.offer, mode.task), terms)
                results += 1
                self._device.observe()
                if not self._points[-1].throttled:
                    self._cool_calls_s.append(reply.running_s)
        except BackendEnded as ended:
            ended_early = str(ended)
        finally:
            self._ungoverned = False
            backend.end()
        temperatures = self._summarise(first)
        return Run(results, clock() - started, {}, start_c, *temperatures, 0, ended_early)

    def _run_governed(self, mode: Mode, start_c: float) -> Run:
        device = self._device
        ladder = self._engine.ladders[CHAT]
        self._engine.prepare()
        started = device.clock()
        first = len(self._points)
        paused_s = device.paused_s
        reasons = Counter[str]()
        ended_early = None
        for request in self._requests("Governed"):
            result = self._engine.chat(request)
            reasons[str(result.code or result.reason)] += 1
            if ladder.floor_mode is not mode:
                ended_early = "the engine disabled the mode that the other run used"
            elif result.stopped or result.reason == INVALID_INPUT:
                ended_early = f"the engine stopped taking input ({result.code or result.reason})"
            if ended_early:
                break
        seconds = device.clock() - started
        results = reasons.pop(GateReason.READY, 0)
        paused_share = (device.paused_s - paused_s) / seconds
        temperatures = self._summarise(first)
        return Run(
            results, seconds, dict(reasons), start_c, *temperatures, paused_share, ended_early
        )

    def _requests(self, phase: str) -> Iterator[ChatRequest]:
        """Yield requests until time is up. Each changes one pixel, to defeat runtime caches."""
        task = self._engine.task
        picture = draw_sample()
        picture.thumbnail((task.limits.max_edge, task.limits.max_edge))
        tokens = min(task.limits.max_output_tokens, ORDINARY_TOKENS)
        deadline = self._device.clock() + self._seconds
        for count in itertools.count():
            self._show_progress(phase)
            picture.putpixel((0, 0), (count % 256, 0, 0))
            image = ChatImage(encode(picture), task.detail)
            yield ChatRequest([Message("user", [image, task.prompt])], tokens)
            if self._device.clock() >= deadline:
                return

    def _record(self, reading: PlatformObservation) -> None:
        """Record a reading. Raising here ends the plain loop's call, and its worker."""
        chip = read_hottest_chip(self._device.sensors)
        if chip is None or reading.thermal is None:
            if self._ungoverned:
                raise BackendEnded(GateReason.OBSERVATION, "the temperature could not be read")
            return
        temperature_c, limit_c = chip
        if limit_c - temperature_c < self._min_headroom_c:
            self._min_headroom_c = limit_c - temperature_c
            self._limit_c = limit_c
        # A state above fair while there is headroom means that the platform reports throttling.
        reports_throttling = reading.thermal > ThermalState.FAIR and (reading.headroom_c or 0) > 0
        throttled = temperature_c >= limit_c or reports_throttling
        point = _Point(reading.observed_at, temperature_c, throttled, self._ungoverned)
        is_too_hot = (
            reading.thermal is ThermalState.CRITICAL or temperature_c >= limit_c + _MAX_OVER_LIMIT_C
        )
        is_due = not self._points or point.t_s - self._points[-1].t_s >= 0.9 * _SAMPLE_EVERY_S
        if is_due or is_too_hot:
            self._points.append(point)
        if is_too_hot and self._ungoverned:
            why = f"it reached {temperature_c:.0f} C, and continuing could harm the board"
            raise BackendEnded(GateReason.RESOURCES, why)

    def _summarise(self, first: int) -> tuple[float, float, float]:
        """The mean and peak temperatures, and the fraction throttled, from point `first` on."""
        points = self._points[first:] or self._points[-1:]
        degrees = [point.temperature_c for point in points]
        throttled_share = statistics.fmean(point.throttled for point in points)
        return statistics.fmean(degrees), max(degrees), throttled_share

    def _fit(self, points: list[_Point]) -> tuple[Fit, bool]:
        """Fit a board to the points. Also returns whether its throttling could be fitted.

        That needs temperatures above the limit. Constants that can't be fitted are a Pi 5's.
        """
        full_c = self._limit_c + _THROTTLE_SPAN_C
        template = replace(find_board("pi5-bare"), limit_c=self._limit_c, full_throttle_c=full_c)
        samples = [Sample(each.t_s, each.temperature_c, each.working) for each in points]
        throttled = any(each.temperature_c > self._limit_c + 1 for each in points)
        speeds = _THROTTLED_SPEEDS if throttled else [template.throttled_speed]
        fits = (fit_board(samples, replace(template, throttled_speed=speed)) for speed in speeds)
        return min(fits, key=lambda fit: fit.error_c), throttled

    def _show_progress(self, phase: str) -> None:
        if self._points:
            message = f"{phase} ({self._points[-1].temperature_c:.0f} C)"
            self._observer(Event(message, passing=True))
