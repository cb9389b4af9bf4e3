"""Schedules attempts to qualify a ladder's disabled modes again, with exponential backoff."""

from msgspec import Struct

from thermogate.admission.decide import Attempt, LadderState
from thermogate.contracts.readings import MemoryPressure, PlatformObservation

_LONGEST_DELAY_S = 3600
_MAX_FAILURES = 3
_MAX_DOUBLINGS = 32
# If a recovered mode lasts this many delays, its next failure starts the backoff afresh.
_RESET_AFTER_DELAYS = 10


def retry_delay_s(first_delay_s: float, failures_in_a_row: int) -> float:
    """The delay before the next attempt, when no mode is working. It doubles at most 3 times."""
    return _backoff_s(first_delay_s, min(failures_in_a_row, _MAX_FAILURES))


def _backoff_s(first_delay_s: float, doublings: int) -> float:
    delay_s = first_delay_s * 2.0 ** min(doublings, _MAX_DOUBLINGS)
    return min(delay_s, max(_LONGEST_DELAY_S, first_delay_s))


class _Timer(Struct):
    healthy_since: float | None = None
    recovered_at: float | None = None
    attempts: int = 0
    failures_in_a_row: int = 0


class Recovery:
    """The recovery timers of one ladder's modes.

    An attempt interrupts the mode that is working, so each one doubles the next delay. If no mode
    is left, there is nothing to interrupt, and only failures in a row lengthen the delay.
    """

    def __init__(self, modes: int, first_delay_s: float) -> None:
        self._timers = [_Timer() for _ in range(modes)]
        self._first_delay_s = first_delay_s
        self._next: Attempt | None = None

    @property
    def is_hopeless(self) -> bool:
        """Whether every mode has failed too often for a run to keep waiting."""
        return all(timer.failures_in_a_row >= _MAX_FAILURES for timer in self._timers)

    def seconds_to_next(self, now: float) -> float | None:
        """The time until the planned attempt, or `None` if none is planned."""
        attempt = self._next
        return max(0, attempt.due_at - now) if attempt else None

    def plan(
        self, state: LadderState, reading: PlatformObservation | None, now: float
    ) -> Attempt | None:
        """Update the timers with this reading, and return the attempt that is due soonest."""
        is_spent = state.floor == len(self._timers)
        attempts = []
        for index, timer in enumerate(self._timers[: state.floor]):
            if timer.recovered_at is not None:
                last_delay_s = _backoff_s(self._first_delay_s, timer.attempts)
                if now - timer.recovered_at > _RESET_AFTER_DELAYS * last_delay_s:
                    timer.attempts = 0
                timer.recovered_at = None
            if not (
                reading
                and reading.memory_pressure is MemoryPressure.NORMAL
                and state.modes[index].bears_heat(reading)
                and state.modes[index].has_memory(reading, state.needs[index])
            ):
                timer.healthy_since = None
                continue
            if timer.healthy_since is None:
                timer.healthy_since = now
            if is_spent:
                delay_s = retry_delay_s(self._first_delay_s, timer.failures_in_a_row)
            else:
                delay_s = _backoff_s(self._first_delay_s, timer.attempts)
            attempts.append(Attempt(max(now, timer.healthy_since + delay_s), index))
        self._next = min(attempts, key=lambda attempt: attempt.due_at, default=None)
        return self._next

    def note_failure(self, index: int) -> None:
        self._next = None
        old = self._timers[index]
        failures = old.failures_in_a_row + 1
        self._timers[index] = _Timer(attempts=old.attempts + 1, failures_in_a_row=failures)

    def note_success(self, index: int, now: float) -> None:
        """Record that a mode has recovered. The modes below it are enabled again too."""
        self._next = None
        self._timers[index].attempts += 1
        self._timers[index:] = [
            _Timer(recovered_at=now, attempts=timer.attempts) for timer in self._timers[index:]
        ]
