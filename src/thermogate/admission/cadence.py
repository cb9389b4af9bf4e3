"""A cadence session's budget and profiles, and the rules that move between the profiles."""

from enum import StrEnum

from msgspec import Struct

from thermogate.admission.budget import check_counts, check_ms, check_times
from thermogate.admission.timing import time_left
from thermogate.admission.window import LatencyWindow
from thermogate.contracts.errors import ContractError
from thermogate.contracts.readings import ThermalState


class CadenceProfile(StrEnum):
    """How much work is allowed. There is one profile per thermal state, least strict first."""

    NORMAL = "normal"
    REDUCED_CADENCE = "reduced_cadence"
    REDUCED_WINDOW = "reduced_window"
    PAUSED = "paused"


_PROFILES = tuple(CadenceProfile)
_PAUSED = len(_PROFILES) - 1


class MultimodalThermalBudget(Struct, frozen=True):
    """The time limits of a `MultimodalThermalSession`."""

    max_queue_ms: float
    max_latency_ms: float
    max_output_age_ms: float
    recovery_ms: float
    """How long conditions must allow a less strict profile before the session switches to it."""
    history_age_ms: float
    """How long a call's duration counts toward its profile's p95 latency."""
    reduced_cadence_ms: float
    normal_window_ms: float
    reduced_window_ms: float
    history_size: int = 20
    max_operations: int = 100_000

    def __post_init__(self) -> None:
        check_times(self.max_latency_ms, self.max_queue_ms, self.max_output_age_ms)
        check_ms("recovery_ms", self.recovery_ms)
        check_ms("history_age_ms", self.history_age_ms)
        check_ms("reduced_cadence_ms", self.reduced_cadence_ms)
        check_ms("normal_window_ms", self.normal_window_ms)
        check_ms("reduced_window_ms", self.reduced_window_ms)
        if self.reduced_window_ms >= self.normal_window_ms:
            raise ContractError("reduced_window_ms must be below normal_window_ms")
        check_counts("history_size", self.history_size, self.max_operations)

    def gap_ms(self, profile: CadenceProfile) -> float:
        """The minimum time between the starts of two operations."""
        return 0 if profile is CadenceProfile.NORMAL else self.reduced_cadence_ms

    def window_ms(self, profile: CadenceProfile) -> float:
        """The largest window of input that one operation may cover."""
        if profile is CadenceProfile.PAUSED:
            return 0
        if profile is CadenceProfile.REDUCED_WINDOW:
            return self.reduced_window_ms
        return self.normal_window_ms


class Cadence:
    """Tracks the current profile, as a level: an index into the profiles.

    A stricter profile applies at once. A less strict one applies only after `recovery_ms`.
    """

    def __init__(self, budget: MultimodalThermalBudget) -> None:
        self._budget = budget
        self._histories = [LatencyWindow(budget.history_size) for _ in range(_PAUSED)]
        self._level: int | None = None
        self._target = _PAUSED
        self._target_since_ms = 0.0

    @property
    def profile(self) -> CadenceProfile:
        """The current profile. It is `PAUSED` until the first reading."""
        return _PROFILES[_PAUSED if self._level is None else self._level]

    @property
    def target(self) -> CadenceProfile:
        """The profile that conditions allow now, which may still be waiting for `recovery_ms`."""
        return _PROFILES[self._target]

    def update(self, state: ThermalState, now_ms: float, *, restart_timer: bool = False) -> None:
        target = self._first_fast_enough(state, now_ms)
        level = target if self._level is None else self._level
        level_for_latency = self._first_fast_enough(level, now_ms)
        if level_for_latency > level:
            target = max(target, level_for_latency)
        if target != self._target or restart_timer:
            self._target = target
            self._target_since_ms = now_ms
        has_recovered = self.recovery_left_ms(now_ms) == 0
        self._level = target if target > level or has_recovered else level

    def recovery_left_ms(self, now_ms: float) -> float:
        return time_left(self._target_since_ms, now_ms, self._budget.recovery_ms)

    def record(self, profile: CadenceProfile, duration_ms: float, now_ms: float) -> None:
        self._histories[_PROFILES.index(profile)].add(duration_ms, now_ms)

    def p95_ms(self, profile: CadenceProfile, now_ms: float) -> float | None:
        if profile is CadenceProfile.PAUSED:
            return None
        history = self._histories[_PROFILES.index(profile)]
        return history.p95_ms(since=now_ms - self._budget.history_age_ms)

    def is_slow(self, profile: CadenceProfile, now_ms: float) -> bool:
        return (self.p95_ms(profile, now_ms) or 0) > self._budget.max_latency_ms

    def _first_fast_enough(self, level: int, now_ms: float) -> int:
        """The first level, from `level` on, whose p95 latency is within the budget."""
        while self.is_slow(_PROFILES[level], now_ms):
            level += 1
        return int(level)
