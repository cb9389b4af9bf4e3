"""What a backend gives back. A worker imports this, so it imports little else."""

from typing import Generic, TypeVar

from msgspec import Struct

from thermogate.contracts.chat import RequestSize
from thermogate.contracts.reasons import RefusalCode

Answer = TypeVar("Answer")


class Reply(Struct, Generic[Answer], array_like=True):
    """The outcome of a load or a call. Memory and CPU time are measured only where needed."""

    answer: Answer | None = None
    error: str | None = None
    refusal: str | None = None
    refusal_code: RefusalCode | None = None
    size: RequestSize | None = None
    resident_bytes: int = 0
    peak_bytes: int = 0
    cpu_s: float = 0
    waited_s: float = 0
    """How long its threads were ready to run while other programs had the CPU, in all."""
    can_measure: bool = False
    keeps_cache: bool = False
    takes_images: bool = True
    """False if the loaded model has turned out to be a text model."""
    is_warm: bool = False
    """The provider has warmed itself, and needs no first call."""
    warning: str | None = None
    running_s: float = 0
    """How long it would have taken at full speed."""
    lost_s: float = 0
    """How much longer it took, for pauses and a lower clock."""
