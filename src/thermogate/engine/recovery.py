"""When a ladder's lost modes have earned another qualification."""

from collections.abc import Sequence

from msgspec import Struct

_LONGEST_DELAY_S = 3600
_MAX_FAILURES = 3
_MAX_DOUBLINGS = 32
# A mode that lasted this many delays was not lost to the same cause as the time before.
_FORGIVEN_AFTER_DELAYS = 10


class _Timer(Struct):
    healthy_since: float | None = None
    back_since: float | None = None
    attempts: int = 0
    failures: int = 0
    """In a row."""


class Recovery:
    """An attempt interrupts the mode that is working, so each one doubles the next delay.

    A spent ladder has no work to interrupt. There, only failures in a row lengthen the delay.
    """

    def __init__(self, modes: int, first_delay_s: float) -> None:
        self._timers = [_Timer() for _ in range(modes)]
        self._first_delay_s = first_delay_s

    @property
    def is_pending(self) -> bool:
        """Whether readings suit a lost mode, so that only time stands before an attempt."""
        return any(timer.healthy_since is not None for timer in self._timers)

    @property
    def is_hopeless(self) -> bool:
        """Whether every mode has failed too often for a run to keep waiting."""
        return all(timer.failures >= _MAX_FAILURES for timer in self._timers)

    def find_due(self, now: float, healthy: Sequence[bool]) -> int | None:
        """The best mode to try now. `healthy` says, for each lost one, whether readings suit it."""
        spent, due = len(healthy) == len(self._timers), []
        for index, (timer, suited) in enumerate(zip(self._timers, healthy, strict=False)):
            if timer.back_since is not None:
                if now - timer.back_since > _FORGIVEN_AFTER_DELAYS * self._delay_s(timer.attempts):
                    timer.attempts = 0
                timer.back_since = None
            if not suited:
                timer.healthy_since = None
                continue
            if timer.healthy_since is None:
                timer.healthy_since = now
            doublings = min(timer.failures, _MAX_FAILURES) if spent else timer.attempts
            if now - timer.healthy_since >= self._delay_s(doublings):
                due.append(index)
        return min(due, default=None)

    def note_failure(self, index: int) -> None:
        timer = self._timers[index]
        self._timers[index] = _Timer(attempts=timer.attempts + 1, failures=timer.failures + 1)

    def note_success(self, index: int, now: float) -> None:
        """The modes below it come back with it."""
        self._timers[index].attempts += 1
        self._timers[index:] = [
            _Timer(back_since=now, attempts=timer.attempts) for timer in self._timers[index:]
        ]

    def _delay_s(self, doublings: int) -> float:
        delay_s = self._first_delay_s * 2.0 ** min(doublings, _MAX_DOUBLINGS)
        return min(delay_s, max(_LONGEST_DELAY_S, self._first_delay_s))
