"""The interface for lowering the CPU clock, which does more work for the same heat than pausing."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from thermogate.contracts.plugins import Offer


class ClockControl(Offer, ABC):
    """A cap on the CPU's clock. Nothing changes before the first `set_speed`.

    A speed is a fraction of the original cap, which is never exceeded. `unavailable` says why the
    cap can't be set, and how to grant access.
    """

    @abstractmethod
    def speeds(self) -> Sequence[float]:
        """The steps that the clock can take, in ascending order. The last is 1.0."""

    @abstractmethod
    def set_speed(self, speed: float) -> None:
        """Cap the clock at one of `speeds()`. Raises `OSError` if the host refuses."""

    @abstractmethod
    def close(self) -> None:
        """Restore the original cap. It must also be restored if this process is killed."""
