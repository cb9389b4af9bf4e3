"""The time limits that a gate enforces, and their validation."""

from msgspec import Struct

from thermogate.contracts.checks import check_whole, is_finite
from thermogate.contracts.errors import ContractError

MAX_BUDGET_MS = 3_600_000
MAX_OBSERVATION_AGE_MS = 500


def check_ms(field: str, value: object) -> None:
    if not is_finite(value) or not 0 < value <= MAX_BUDGET_MS:
        raise ContractError(f"{field} must be above 0 and at most {MAX_BUDGET_MS:,} (an hour)")


def check_times(max_latency_ms: float, max_queue_ms: float, max_output_age_ms: float) -> None:
    check_ms("max_latency_ms", max_latency_ms)
    check_ms("max_queue_ms", max_queue_ms)
    check_ms("max_output_age_ms", max_output_age_ms)
    if max_output_age_ms < max_latency_ms:
        raise ContractError("max_output_age_ms must be at least max_latency_ms")


def check_counts(window_field: str, window: int, max_operations: int) -> None:
    check_whole(window_field, window, 1, 1024)
    check_whole("max_operations", max_operations, 1, 1_000_000)


class EdgeBudget(Struct, frozen=True):
    """Time limits for a gate: how long a call may take, and how old its data may be."""

    max_latency_ms: float
    """The longest that one call may run."""
    max_queue_ms: float
    """The longest that an input may wait before its call starts."""
    max_output_age_ms: float
    """The longest time from queueing an input to releasing its result."""
    max_observation_age_ms: float = MAX_OBSERVATION_AGE_MS
    """A sensor reading older than this counts as unknown."""
    window: int = 20
    """How many recent calls of a mode are used for its p95 latency."""
    max_operations: int = 100_000
    """The gate closes after this many operations."""

    def __post_init__(self) -> None:
        check_times(self.max_latency_ms, self.max_queue_ms, self.max_output_age_ms)
        check_ms("max_observation_age_ms", self.max_observation_age_ms)
        check_counts("window", self.window, self.max_operations)
