"""The gate's return value. A hold is returned, never raised."""

from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from thermogate.contracts.checks import check_type, check_whole
from thermogate.contracts.errors import ContractError
from thermogate.contracts.reasons import GateReason

MAX_MODES = 16

_READY = GateReason.READY
_T = TypeVar("_T")


class Report(Protocol):
    def to_json(self) -> str: ...


class ThermalOutcome(Struct, Generic[_T], frozen=True):
    """A released value, or the reason why there is none."""

    value: _T | None
    reason: GateReason
    mode_index: int | None
    """The mode that ran, if one did."""
    report: Report

    def __post_init__(self) -> None:
        if self.reason is not _READY:
            check_type("reason", self.reason, GateReason)
            if self.value is not None:
                raise ContractError("value must be None unless the reason is ready")
        if self.mode_index is not None:
            check_whole("mode_index", self.mode_index, 0, MAX_MODES - 1)

    @property
    def report_json(self) -> str:
        """The gate's state at the moment of this outcome. It holds no content."""
        return self.report.to_json()

    def __repr__(self) -> str:
        return f"ThermalOutcome(reason={self.reason}, mode_index={self.mode_index})"

    __rich_repr__ = None  # type: ignore[assignment]
