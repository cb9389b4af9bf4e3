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


class HoldCode(StrEnum):
    """The specific cause of a hold, where the engine knows more than the gate's reason says."""

    HEAT = "heat"
    MEMORY = "memory"
    NO_READING = "no_reading"
    LOADING = "loading"
    QUALIFYING = "qualifying"
    NOT_QUALIFIED = "not_qualified"
    LADDER_SPENT = "ladder_spent"
    QUEUE_FULL = "queue_full"

    @property
    def reason(self) -> GateReason:
        return GateReason.OBSERVATION if self is HoldCode.NO_READING else GateReason.RESOURCES


class RefusalCode(StrEnum):
    """Why an input was refused, for the cases that a program could correct by itself."""

    UNSUPPORTED = "unsupported"
    CONTEXT = "context_exceeded"
