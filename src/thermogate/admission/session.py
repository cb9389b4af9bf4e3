"""The cadence session, which limits how often one provider runs and how much input it takes.

It never swaps models, resizes, truncates, retries or waits. All its times are in milliseconds.
"""

import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, Self, TypeVar

from msgspec import Struct

from thermogate.admission.budget import MAX_BUDGET_MS, MAX_OBSERVATION_AGE_MS, check_ms
from thermogate.admission.cadence import Cadence, CadenceProfile, MultimodalThermalBudget
from thermogate.admission.evidence import heat_label
from thermogate.admission.timing import CheckedClock, elapsed, is_fresh, time_left
from thermogate.contracts.checks import check_finite, check_type
from thermogate.contracts.errors import ContractError
from thermogate.contracts.readings import PlatformObservation, ThermalState
from thermogate.contracts.reasons import GateReason

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)


class LocalMultimodalWork(Protocol[_T_co]):
    """Work that a session runs. It is told the current profile, and must not use the network."""

    @property
    def requires_network(self) -> bool: ...

    def run(self, profile: CadenceProfile) -> _T_co: ...


class ThermalSensor(Protocol):
    """A source of readings. If it also has `subscribe`, the session sees changes during a call."""

    def observe(self) -> PlatformObservation: ...


class SessionOutcome(Struct, Generic[_T], frozen=True):
    """The result of `MultimodalThermalSession.run`: a value, or the reason why there is none."""

    value: _T | None
    reason: GateReason
    profile: CadenceProfile
    retry_after_ms: float | None = None
    """How long until the same work could be admitted, if that is known."""

    def __repr__(self) -> str:
        fields = f"profile={self.profile}, retry_after_ms={self.retry_after_ms}"
        return f"SessionOutcome(reason={self.reason}, {fields})"

    __rich_repr__ = None  # type: ignore[assignment]


class _Operation(Struct):
    profile: CadenceProfile
    state: ThermalState
    queued_at_ms: float
    started_at_ms: float
    escalated: bool = False
    """Whether the thermal state got worse while the operation ran."""


def _monotonic_ms() -> float:
    return time.monotonic() * 1000


class MultimodalThermalSession:
    """Runs work less often, and on shorter windows of input, as the device gets hotter.

    `clock` returns milliseconds. The sensor's timestamps are seconds on the same clock.
    """

    def __init__(
        self,
        budget: MultimodalThermalBudget,
        sensor: ThermalSensor,
        *,
        clock: Callable[[], float] = _monotonic_ms,
        heat_monitored: bool = True,
    ) -> None:
        check_type("budget", budget, MultimodalThermalBudget)
        if not callable(getattr(sensor, "observe", None)):
            raise ContractError("sensor must have an observe method")
        self._budget = budget
        self._sensor = sensor
        self._clock = CheckedClock(clock)
        self._heat_monitored = heat_monitored
        self._closed = False
        # Protects the attributes below. It is never held while work runs or the sensor is read.
        self._lock = threading.RLock()
        self._cadence = Cadence(budget)
        self._now_ms = 0.0
        self._reading: PlatformObservation | None = None
        self._operation: _Operation | None = None
        self._last_start_ms: float | None = None
        self._operations = 0
        self._counts = dict.fromkeys(GateReason, 0)
        self._reason: GateReason | None = None
        self._queue_age_ms: float | None = None
        subscribe = getattr(sensor, "subscribe", None)
        self._unsubscribes = [subscribe(self._on_notification)] if subscribe else []

    def run(
        self,
        work: LocalMultimodalWork[_T],
        *,
        queued_at_ms: float,
        requested_window_ms: float | None = None,
    ) -> SessionOutcome[_T]:
        """Run the work now if it is admitted. This never waits."""
        if inspect.iscoroutinefunction(work.run):
            raise ContractError("work.run is a coroutine function, so call run_async instead")
        operation = self._admit(work, queued_at_ms, requested_window_ms)
        if isinstance(operation, SessionOutcome):
            return operation
        try:
            value = work.run(operation.profile)
        except BaseException as error:
            return self._fail(operation, error)
        return self._finish(operation, value)

    async def run_async(
        self,
        work: LocalMultimodalWork[Awaitable[_T]] | LocalMultimodalWork[_T],
        *,
        queued_at_ms: float,
        requested_window_ms: float | None = None,
    ) -> SessionOutcome[Any]:
        """Like `run`. An `async def run` is awaited, and any other runs in a thread."""
        if not inspect.iscoroutinefunction(work.run):
            import asyncio

            return await asyncio.to_thread(
                self.run, work, queued_at_ms=queued_at_ms, requested_window_ms=requested_window_ms
            )
        operation = self._admit(work, queued_at_ms, requested_window_ms)
        if isinstance(operation, SessionOutcome):
            return operation
        try:
            value = await work.run(operation.profile)
        except BaseException as error:
            return self._fail(operation, error)
        return self._finish(operation, value)

    def evidence(self) -> dict[str, Any]:
        """A report of the session's state, with no user content, names or absolute times."""
        with self._lock:
            now_ms = self._clock.read(remember=False) or self._now_ms
            return {
                "state": heat_label(self._reading, self._heat_monitored) or "unknown",
                "profile": self._cadence.profile.value,
                "reason": self._reason and self._reason.value,
                "queue_age_ms": self._queue_age_ms,
                "p95_ms": {
                    each.value: self._cadence.p95_ms(each, now_ms) for each in CadenceProfile
                },
                "operations": self._operations,
                "counts": {reason.value: count for reason, count in self._counts.items()},
                "closed": self._closed,
            }

    def close(self) -> None:
        """Unsubscribe from the sensor. The result of any work still running is withheld."""
        self._closed = True
        while self._unsubscribes:
            if unsubscribe := self._unsubscribes.pop():
                unsubscribe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _admit(
        self, work: LocalMultimodalWork[Any], queued_at_ms: float, window_ms: float | None
    ) -> _Operation | SessionOutcome[Any]:
        check_finite("queued_at_ms", queued_at_ms)
        if window_ms is not None:
            check_ms("requested_window_ms", window_ms)
        budget = self._budget
        reading = self._observe()
        with self._lock:
            if self._closed:
                return self._record_outcome(GateReason.CLOSED)
            if self._operations >= budget.max_operations:
                return self._record_outcome(GateReason.LIMIT)
            self._operations += 1
            state = self._apply_reading(reading)
            if state is None:
                return self._record_outcome(GateReason.CLOCK)
            now_ms = self._now_ms
            profile = self._cadence.profile
            if work.requires_network is not False:
                return self._record_outcome(GateReason.PROVIDER)
            # Clamped, or a queue time of 0 would put the absolute clock time in the report.
            self._queue_age_ms = min(max(now_ms - queued_at_ms, 0), MAX_BUDGET_MS)
            max_age_ms = min(budget.max_queue_ms, budget.max_output_age_ms)
            if not is_fresh(queued_at_ms, now_ms, max_age_ms, per_unit=1):
                return self._record_outcome(GateReason.QUEUE_EXPIRED)
            if self._operation:
                return self._record_outcome(GateReason.RESOURCES)
            wait_ms = self._wait_under(profile, window_ms)
            if wait_ms != 0:
                retry_after_ms = self._retry_after_ms(wait_ms, window_ms)
                return self._record_outcome(GateReason.RESOURCES, retry_after_ms=retry_after_ms)
            self._last_start_ms = now_ms
            self._operation = _Operation(profile, state, queued_at_ms, now_ms)
            return self._operation

    def _wait_under(self, profile: CadenceProfile, window_ms: float | None) -> float | None:
        """How long until this profile would admit the work; `None` if it never would."""
        if profile is CadenceProfile.PAUSED or (window_ms or 0) > self._budget.window_ms(profile):
            return None
        if self._last_start_ms is None:
            return 0
        return time_left(self._last_start_ms, self._now_ms, self._budget.gap_ms(profile))

    def _retry_after_ms(self, wait_ms: float | None, window_ms: float | None) -> float | None:
        """When to retry. If this profile never admits the work, use the one being recovered to."""
        if wait_ms is not None:
            return wait_ms
        wait_at_target_ms = self._wait_under(self._cadence.target, window_ms)
        if wait_at_target_ms is None:
            return None
        return max(wait_at_target_ms, self._cadence.recovery_left_ms(self._now_ms))

    def _fail(self, operation: _Operation, error: BaseException) -> SessionOutcome[Any]:
        """Finish work that raised. Only interrupts propagate: a message may hold user content."""
        outcome: SessionOutcome[Any] = self._finish(operation, None, failed=True)
        if not isinstance(error, Exception):
            raise error
        return outcome

    def _finish(
        self, operation: _Operation, value: _T | None, *, failed: bool = False
    ) -> SessionOutcome[_T]:
        budget = self._budget
        profile = operation.profile
        with self._lock:
            ended_ms = self._clock.read()
        reading = self._observe()
        with self._lock:
            slow = False
            if ended_ms is not None:
                took_ms = elapsed(operation.started_at_ms, ended_ms, budget.max_latency_ms, 1)
                self._cadence.record(profile, took_ms, ended_ms)
                slow = took_ms > budget.max_latency_ms or self._cadence.is_slow(profile, ended_ms)
            clock_is_valid = ended_ms is not None and self._apply_reading(reading) is not None
            self._operation = None
            if self._closed:
                reason = GateReason.CLOSED
            elif not clock_is_valid:
                reason = GateReason.CLOCK
            elif failed:
                reason = GateReason.PROVIDER
            elif not is_fresh(operation.queued_at_ms, self._now_ms, budget.max_output_age_ms, 1):
                reason = GateReason.OUTPUT_EXPIRED
            elif slow:
                reason = GateReason.LATENCY
            else:
                reason = GateReason.RESOURCES if operation.escalated else GateReason.READY
            return self._record_outcome(
                reason, value if reason is GateReason.READY else None, profile
            )

    def _observe(self) -> object:
        try:
            return None if self._closed else self._sensor.observe()
        except Exception:
            return None

    def _on_notification(self, reading: PlatformObservation) -> None:
        with self._lock:
            if not self._closed and self._apply_reading(reading, is_notification=True) is None:
                self.close()

    def _apply_reading(
        self, reading: object, *, is_notification: bool = False
    ) -> ThermalState | None:
        """Update the profile from a reading, and return its state, or `None` if the clock failed.

        A missing or stale reading counts as critical.
        """
        now_ms = self._clock.read()
        if now_ms is None:
            return None
        self._now_ms = now_ms
        self._reading = None
        state = ThermalState.CRITICAL
        # The microsecond allows for rounding between the sensor's unit and the clock's.
        if isinstance(reading, PlatformObservation) and is_fresh(
            reading.observed_at * 1000 - 0.001, now_ms, MAX_OBSERVATION_AGE_MS + 0.001, per_unit=1
        ):
            self._reading = reading
            if reading.thermal is not None:
                state = reading.thermal
            elif not self._heat_monitored:
                state = ThermalState.NOMINAL
        if self._operation and state > self._operation.state:
            self._operation.escalated = True
        under_pressure = is_notification and state > ThermalState.NOMINAL
        self._cadence.update(state, now_ms, restart_timer=under_pressure)
        return state

    def _record_outcome(
        self,
        reason: GateReason,
        value: _T | None = None,
        profile: CadenceProfile | None = None,
        retry_after_ms: float | None = None,
    ) -> SessionOutcome[_T]:
        if reason in (GateReason.LIMIT, GateReason.CLOCK):
            self.close()
        self._reason = reason
        self._counts[reason] += 1
        return SessionOutcome(value, reason, profile or self._cadence.profile, retry_after_ms)
