"""A cadence session's budget and profiles, and the rules that move between the profiles."""

from enum import StrEnum

from msgspec import Struct

from thermogate.admission.budget import check_counts, check_ms, check_times
from thermogate.admission.timing import time_left
from thermogate.admission.window import LatencyWindow
from thermogate.contracts.errors import ContractError
from thermogate.contracts.readings import ThermalState


class CadenceProfile(StrEnum):
    """How much work is allowed, loosest first: one for each thermal state."""

    NORMAL = "normal"
    REDUCED_CADENCE = "reduced_cadence"
    REDUCED_WINDOW = "reduced_window"
    PAUSED = "paused"


_PROFILES = tuple(CadenceProfile)
_PAUSED = len(_PROFILES) - 1


class MultimodalThermalBudget(Struct, frozen=True):
    max_queue_ms: float
    max_latency_ms: float
    max_output_age_ms: float
    recovery_ms: float
    """How long a looser profile must be the target before it applies."""
    history_age_ms: float
    """How long a duration counts toward its profile's p95."""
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
        """The least time between two starts."""
        return 0 if profile is CadenceProfile.NORMAL else self.reduced_cadence_ms

    def window_ms(self, profile: CadenceProfile) -> float:
        """The largest window of input that one operation may cover."""
        normal_ms = self.normal_window_ms
        return (normal_ms, normal_ms, self.reduced_window_ms, 0)[_PROFILES.index(profile)]


class Cadence:
    """The profile in force. A stricter one applies at once, a looser one after `recovery_ms`."""

    def __init__(self, budget: MultimodalThermalBudget) -> None:
        self._budget = budget
        self._histories = [LatencyWindow(budget.history_size) for _ in range(_PAUSED)]
        self._level: int | None = None
        self._target = _PAUSED
        self._target_since_ms = 0.0

    @property
    def profile(self) -> CadenceProfile:
        """Paused until there has been a reading."""
        return _PROFILES[_PAUSED if self._level is None else self._level]

    @property
    def target(self) -> CadenceProfile:
        return _PROFILES[self._target]

    def update(self, state: ThermalState, now_ms: float, *, restart_timer: bool = False) -> None:
        target = self._first_fast_enough(state, now_ms)
        level = target if self._level is None else self._level
        if (stricter := self._first_fast_enough(level, now_ms)) > level:
            target = max(target, stricter)
        if target != self._target or restart_timer:
            self._target, self._target_since_ms = target, now_ms
        self._level = target if target > level or not self.recovery_left_ms(now_ms) else level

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
        while self.is_slow(_PROFILES[level], now_ms):
            level += 1
        return int(level)
