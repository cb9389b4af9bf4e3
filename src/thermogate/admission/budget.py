"""A session's limits on time."""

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
    """How long a call may take, how stale its input, output and readings may be."""

    max_latency_ms: float
    max_queue_ms: float
    max_output_age_ms: float
    """From queueing to release."""
    max_observation_age_ms: float = MAX_OBSERVATION_AGE_MS
    window: int = 20
    """How many of a mode's calls its p95 is taken over."""
    max_operations: int = 100_000

    def __post_init__(self) -> None:
        check_times(self.max_latency_ms, self.max_queue_ms, self.max_output_age_ms)
        check_ms("max_observation_age_ms", self.max_observation_age_ms)
        check_counts("window", self.window, self.max_operations)
