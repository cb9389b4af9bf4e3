"""The gate. Every rule is here once, in two steps that know nothing of images or audio.

    admit    closed, ceiling, clock, reading, queue age, then the first mode that fits
    (the caller runs that mode, once)
    finish   closed, clock, reading, failure, output age, latency, then whether it still fits

In each step the first check that fails decides. The floor is the best mode still allowed. It
moves to the mode that was admitted, moves past one that was slow or failed, and never moves back.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self, TypeVar

from msgspec import Struct

from thermogate.admission.budget import EdgeBudget
from thermogate.admission.evidence import GateReport
from thermogate.admission.pacer import ASK_AGAIN_S, Pacer
from thermogate.admission.timing import CheckedClock, check_reading, elapsed, is_fresh
from thermogate.admission.window import LatencyWindow
from thermogate.contracts.calls import Provider, answers, infer_as
from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.checks import check_finite, check_type, check_whole
from thermogate.contracts.errors import BufferClosedError, ContractError
from thermogate.contracts.modes import LocalMode, Modality, ModalityProfile, ProfileSupport
from thermogate.contracts.outcome import MAX_MODES, ThermalOutcome
from thermogate.contracts.readings import PlatformObservation
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.vision import TextRequest, VLMRequest, VLMResult

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
# Module constants, because building these on every call would be slow.
_READY = GateReason.READY
_REQUESTS = (VLMRequest, TextRequest, ChatRequest)
_SEQUENCES = (list, tuple, Sequence)


class _Buffer(Protocol[_T_co]):
    """What the gate needs of a `WithholdingBuffer`."""

    screen_artifact_digest: str

    def release_ready(self) -> _T_co: ...

    def close(self, because: str) -> None: ...


class Admission(Struct, frozen=True):
    """Permission for one call. The gate is busy until this is passed to `finish` or `abort`."""

    mode_index: int
    queued_at: float
    started_at: float
    need_bytes: int = 0
    """The available memory that admission required, which is checked again after the call."""
    budget: EdgeBudget | None = None
    """Time limits for this call, in place of the gate's."""


class Outlook(Struct, frozen=True):
    """What would happen to a new request now: `READY` with a mode, or the reason to hold it."""

    reason: GateReason
    mode_index: int | None = None
    reading: PlatformObservation | None = None
    wait_ms: float = 0
    """How long to wait before asking again; 0 to submit now."""


def _check_ladder(profile: ModalityProfile, modes: Sequence[LocalMode]) -> None:
    if not isinstance(modes, Sequence) or not 1 <= len(modes) <= MAX_MODES:
        raise ContractError(f"modes must be a sequence of 1 to {MAX_MODES} LocalMode")
    for index, mode in enumerate(modes):
        check_type(f"modes[{index}]", mode, LocalMode)
        if (support := mode.capabilities.support_for(profile)) is not ProfileSupport.EXACT:
            raise ContractError(f"modes[{index}] must support the profile exactly ({support})")
    if len({mode.adapter_digest for mode in modes}) < len(modes):
        raise ContractError("modes must each have their own adapter_digest")


class ThermalGate:
    """Checks heat, memory and time around each call, for a ladder of modes, best first.

    It runs in the caller's process, so it can withhold a result but can't interrupt a call.
    """

    def __init__(
        self,
        profile: ModalityProfile,
        modes: Sequence[LocalMode],
        budget: EdgeBudget,
        observe: Callable[[], PlatformObservation],
        *,
        clock: Callable[[], float] = time.monotonic,
        heat_monitored: bool = True,
    ) -> None:
        check_type("profile", profile, ModalityProfile)
        _check_ladder(profile, modes)
        check_type("budget", budget, EdgeBudget)
        check_type("heat_monitored", heat_monitored, bool)
        for name, function in (("observe", observe), ("clock", clock)):
            if not callable(function):
                raise ContractError(f"{name} must be callable")
        self._profile = profile
        self._is_audio = profile.modality is Modality.AUDIO
        self._modes = tuple(modes)
        self._budget = budget
        self._observe = observe
        self._clock = CheckedClock(clock)
        self._heat_monitored = heat_monitored
        self._needs = tuple(mode.required_available_bytes for mode in modes)

        self._closed = False
        self._counts = dict.fromkeys(GateReason, 0)
        self._counts_lock = threading.Lock()
        self._latest: tuple[GateReason | None, int | None] = (None, None)
        # Only the holder of this lock may change the attributes below.
        self._call_lock = threading.Lock()
        self._in_flight: Admission | None = None
        self._floor = 0
        self._operations = 0
        self._now = -math.inf
        self._reading: PlatformObservation | None = None
        self._last_observed_at = -math.inf
        self._windows = [LatencyWindow(budget.window) for _ in modes]
        self._calls = [0] * len(modes)
        self._p95_ms: list[float | None] = [None] * len(modes)
        self._pacer: Pacer | None = None  # Created on first use, as most callers never pace.

    @property
    def mode_floor(self) -> int:
        """The index of the best mode still allowed; the number of modes once all are spent."""
        return self._floor

    @property
    def closed(self) -> bool:
        return self._closed

    def run_vlm(
        self,
        providers: Sequence[Provider],
        request: VLMRequest | TextRequest | ChatRequest,
        *,
        queued_at: float,
    ) -> ThermalOutcome[VLMResult]:
        """Run a request on the best mode that fits. `providers` has one for each mode."""
        if self._is_audio:
            raise ContractError("profile must be a visual one, to run an image request")
        if not isinstance(providers, _SEQUENCES) or len(providers) != len(self._modes):
            raise ContractError("providers must be a sequence with one for each mode")
        if not isinstance(request, _REQUESTS):
            raise ContractError("request must be a VLMRequest, a TextRequest or a ChatRequest")
        _ = request.digest  # Hashing a large image is not the model's latency.

        def call(index: int) -> VLMResult | None:
            adapter = self._modes[index].adapter_digest
            result = infer_as(providers[index], request, adapter)
            return result if answers(result, request, adapter) else None

        return self._run(call, queued_at)

    def release_speech(self, buffer: _Buffer[_T], *, queued_at: float) -> ThermalOutcome[_T]:
        """`buffer.release_ready()` under the gate's checks. Any hold finishes the buffer."""
        digests = [mode.adapter_digest for mode in self._modes]
        if not self._is_audio or digests != [buffer.screen_artifact_digest]:
            raise ContractError("modes must be one audio mode, with the buffer's screen digest")
        check_finite("queued_at", queued_at)
        outcome = None
        try:
            outcome = self._run(lambda _: buffer.release_ready(), queued_at)
            return outcome
        finally:
            if outcome is None or outcome.reason is not GateReason.READY:
                buffer.close("the gate held its text")

    def admit(
        self, queued_at: float, needs: Sequence[int] | None = None, budget: EdgeBudget | None = None
    ) -> Admission | ThermalOutcome[Any]:
        """Pick a mode, or hold.

        For this call, `needs` replaces each mode's `required_available_bytes`, and `budget` the
        gate's limits on queue time and output age.
        """
        check_finite("queued_at", queued_at)
        if self._closed:
            return self._record_outcome(GateReason.CLOSED)
        if not self._call_lock.acquire(blocking=False):
            return self._record_outcome(GateReason.RESOURCES)
        try:
            needs = needs or self._needs
            choice = self._check_before(queued_at, needs, budget or self._budget)
            if not isinstance(choice, int):
                return self._record_outcome(choice)
            self._floor = choice
            self._in_flight = Admission(choice, queued_at, self._now, needs[choice], budget)
            return self._in_flight
        finally:
            if self._in_flight is None:
                self._call_lock.release()

    def finish(
        self,
        admission: Admission,
        value: _T | None,
        *,
        paused_s: float = 0,
        slow_after_ms: float | None = None,
    ) -> ThermalOutcome[_T]:
        """Release an admitted call's value, or hold it. A value of `None` means the call failed.

        `paused_s` counts toward the result's age, but not its latency. If `slow_after_ms` is given,
        it is this call's latency limit, and the mode's p95 is not checked.
        """
        self._end_in_flight(admission)
        try:
            reason = self._check_after(admission, value is None, paused_s, slow_after_ms)
            released = value if reason is _READY else None
            return self._record_outcome(reason, admission.mode_index, released)
        finally:
            self._call_lock.release()

    def abort(
        self, admission: Admission, reason: GateReason, *, blameless: bool = False
    ) -> ThermalOutcome[Any]:
        """Record a call that was cut short. `LATENCY` disables the mode, unless `blameless`."""
        if reason is GateReason.READY:
            raise ContractError("reason must be a hold's, not READY")
        self._end_in_flight(admission)
        try:
            if reason is GateReason.LATENCY and not blameless:
                self._record_latency(admission)
                self._floor = admission.mode_index + 1
            if self._pacer and self._read_clock():
                self._pacer.note_work(admission.started_at, self._now)
            return self._record_outcome(reason, admission.mode_index)
        finally:
            self._call_lock.release()

    def wait_ms(self) -> float:
        """How long to wait before submitting, so that the call should end cool enough.

        Wait, and ask again until it gives 0. It gives 0 too where waiting can't help: on a closed
        gate or a spent ladder. With unknown or unfit readings it never does, so bound the wait.
        """
        return self.outlook().wait_ms

    def outlook(self, needs: Sequence[int] | None = None) -> Outlook:
        """Take a reading and predict what `admit` would do, without counting an operation."""
        if self._closed:
            return Outlook(GateReason.CLOSED)
        if not self._call_lock.acquire(blocking=False):
            return Outlook(GateReason.RESOURCES, wait_ms=ASK_AGAIN_S * 1000)
        try:
            needs = needs or self._needs
            self._pacer = self._pacer or Pacer()
            reading = self._read() if self._read_clock() else GateReason.CLOCK
            if not isinstance(reading, PlatformObservation):
                is_over = self._closed or self._floor == len(self._modes)
                return Outlook(reading, wait_ms=0 if is_over else ASK_AGAIN_S * 1000)
            index = self._first_fit(reading, needs)
            reason = GateReason.RESOURCES if index is None else GateReason.READY
            return Outlook(reason, index, reading, self._wait_s(self._pacer, reading, needs) * 1000)
        finally:
            self._call_lock.release()

    def bears_best_mode(self, reading: PlatformObservation, needs: Sequence[int]) -> bool:
        """Whether it is cool enough for the best mode that fits in memory. Has no side effects."""
        if admission := self._in_flight:  # That call has taken its memory already.
            needs = [0 if at == admission.mode_index else need for at, need in enumerate(needs)]
        index = self._best_with_memory(reading, needs)
        return index is not None and self._modes[index].bears_heat(reading)

    def note_work(self, started_at: float) -> None:
        """Tell the pacer about work other than a call, such as loading a model, that ends now."""
        with self._between_calls():
            if self._pacer and self._read_clock():
                self._pacer.note_work(started_at, self._now)

    def next_session(self, modes: Sequence[LocalMode], floor: int) -> "ThermalGate":
        """Close this gate and return a new one, which keeps only the pacer's heat model."""
        self.close()
        gate = ThermalGate(
            self._profile,
            modes,
            self._budget,
            self._observe,
            clock=self._clock.source,
            heat_monitored=self._heat_monitored,
        )
        gate.step_down(floor)
        gate._pacer = self._pacer
        return gate

    def step_down(self, floor: int) -> None:
        """Give up the modes above `floor`, as when one can't be loaded. Never moves back."""
        check_whole("floor", floor, 0, len(self._modes))
        with self._between_calls():
            self._floor = max(self._floor, floor)

    def close(self) -> None:
        """End the session, and withhold any result in flight. Never blocks."""
        self._closed = True

    def to_json(self) -> str:
        """The gate's state. It holds no content, digest, model name, path or absolute time."""
        return self._report(*self._latest).to_json()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Callable[[int], _T | None], queued_at: float) -> ThermalOutcome[_T]:
        admission = self.admit(queued_at)
        if not isinstance(admission, Admission):
            return admission
        try:
            value = call(admission.mode_index)
        except BufferClosedError:  # Text that waited too long is no fault of the screener's.
            return self.abort(admission, GateReason.QUEUE_EXPIRED)
        except Exception:
            value = None  # Its message may hold content, so it goes no further.
        except BaseException:
            self.abort(admission, GateReason.CLOSED)
            raise
        return self.finish(admission, value)

    @contextlib.contextmanager
    def _between_calls(self) -> Iterator[None]:
        if not self._call_lock.acquire(blocking=False):
            raise ContractError("the gate can't be changed while a call is in flight")
        try:
            yield
        finally:
            self._call_lock.release()

    def _check_before(
        self, queued_at: float, needs: Sequence[int], budget: EdgeBudget
    ) -> int | GateReason:
        if self._operations >= self._budget.max_operations:
            self._closed = True
            return GateReason.LIMIT
        self._operations += 1
        if not self._read_clock():
            return GateReason.CLOCK
        reading = self._read()
        if not isinstance(reading, PlatformObservation):
            return reading
        if not is_fresh(queued_at, self._now, min(budget.max_queue_ms, budget.max_output_age_ms)):
            return GateReason.QUEUE_EXPIRED
        index = self._first_fit(reading, needs)
        return GateReason.RESOURCES if index is None else index

    def _check_after(
        self, admission: Admission, failed: bool, paused_s: float, slow_after_ms: float | None
    ) -> GateReason:
        budget = admission.budget or self._budget
        index = admission.mode_index
        closed_meanwhile = self._closed
        worst_ms = self._record_latency(admission, paused_s)
        slow = worst_ms is not None and worst_ms > budget.max_latency_ms
        if slow_after_ms is not None:
            slow = not is_fresh(admission.started_at + paused_s, self._now, slow_after_ms)
        if failed or slow:
            self._floor = index + 1
        if self._pacer:
            typical_of = None if failed or slow else index
            self._pacer.note_work(admission.started_at, self._now, typical_of)

        if closed_meanwhile:
            return GateReason.CLOSED
        if worst_ms is None:
            return GateReason.CLOCK
        reading = self._read()
        if not isinstance(reading, PlatformObservation):
            return reading
        if failed:
            return GateReason.PROVIDER
        if not is_fresh(admission.queued_at, self._now, budget.max_output_age_ms):
            return GateReason.OUTPUT_EXPIRED
        if slow:
            return GateReason.LATENCY
        mode = self._modes[index]
        if not (mode.bears_heat(reading) and mode.has_memory(reading, admission.need_bytes)):
            return GateReason.RESOURCES
        return _READY

    def _read_clock(self) -> bool:
        """Read the clock, and return whether it worked. If it didn't, close the gate."""
        now = self._clock.read()
        if now is None:
            self._closed = True
            return False
        self._now = now
        return True

    def _read(self) -> PlatformObservation | GateReason:
        """Take a reading, and judge its age by the clock as read after the sensor returns."""
        try:
            observed: object = self._observe()
        except Exception:
            observed = None
        self._reading = None
        if self._closed:
            return GateReason.CLOSED
        if not self._read_clock():
            return GateReason.CLOCK
        max_age_ms = self._budget.max_observation_age_ms
        reading = check_reading(observed, self._now, max_age_ms, self._heat_monitored)
        if reading is None or reading.observed_at < self._last_observed_at:
            return GateReason.OBSERVATION
        self._reading = reading
        self._last_observed_at = reading.observed_at
        if self._pacer:
            self._pacer.note_reading(self._now, reading)
        return reading

    def _first_fit(self, reading: PlatformObservation, needs: Sequence[int]) -> int | None:
        for index in range(self._floor, len(self._modes)):
            mode = self._modes[index]
            if mode.bears_heat(reading) and mode.has_memory(reading, needs[index]):
                return index
        return None

    def _best_with_memory(self, reading: PlatformObservation, needs: Sequence[int]) -> int | None:
        for index in range(self._floor, len(self._modes)):
            if self._modes[index].has_memory(reading, needs[index]):
                return index
        return None

    def _wait_s(self, pacer: Pacer, reading: PlatformObservation, needs: Sequence[int]) -> float:
        """Wait for the best mode, because heat is temporary and a step down is not."""
        if (index := self._best_with_memory(reading, needs)) is not None:
            return pacer.wait_s(self._now, reading, index, self._modes[index].max_thermal)
        return ASK_AGAIN_S if self._floor < len(self._modes) else 0

    def _end_in_flight(self, admission: Admission) -> None:
        if admission is None or admission is not self._in_flight:
            raise ContractError("admission must be the one in flight")
        self._in_flight = None

    def _record_latency(self, admission: Admission, paused_s: float = 0) -> float | None:
        """Record the call that just ended. Returns its latency or its mode's p95, if higher."""
        if not self._read_clock():
            return None
        index = admission.mode_index
        duration_ms = elapsed(
            admission.started_at + paused_s, self._now, self._budget.max_latency_ms
        )
        self._calls[index] += 1
        self._p95_ms[index] = p95_ms = self._windows[index].add(duration_ms, self._now)
        return duration_ms if duration_ms > p95_ms else p95_ms

    def _record_outcome(
        self, reason: GateReason, mode_index: int | None = None, value: _T | None = None
    ) -> ThermalOutcome[_T]:
        with self._counts_lock:
            self._counts[reason] += 1
        self._latest = (reason, mode_index)
        return ThermalOutcome(value, reason, mode_index, self._report(reason, mode_index))

    def _report(self, reason: GateReason | None, mode_index: int | None) -> GateReport:
        return GateReport(
            reason,
            mode_index,
            self._floor,
            self._closed,
            self._heat_monitored,
            self._reading,
            tuple(self._counts.values()),
            tuple(self._calls),
            tuple(self._p95_ms),
        )
