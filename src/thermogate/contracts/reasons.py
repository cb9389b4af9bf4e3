"""The gate's reason codes."""

from enum import StrEnum


class GateReason(StrEnum):
    """Why a result was released (`READY`) or held (any other)."""

    READY = "ready"
    RESOURCES = "resources"
    QUEUE_EXPIRED = "queue_expired"
    OUTPUT_EXPIRED = "output_expired"
    LATENCY = "latency"
    OBSERVATION = "observation_unavailable"
    CLOCK = "clock_invalid"
    PROVIDER = "provider_rejected"
    CLOSED = "closed"
    LIMIT = "operation_limit"
