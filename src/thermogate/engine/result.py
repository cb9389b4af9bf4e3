"""What the engine gives back for each input."""

from typing import Any, Final, Literal

from msgspec import Struct

from thermogate.contracts.errors import RequestRefusedError
from thermogate.contracts.reasons import GateReason, HoldCode, RefusalCode

INVALID_INPUT: Final = "invalid_input"
INVALID_OUTPUT: Final = "invalid_output"
"""JSON that was cut short, or that doesn't follow its schema. None of it is released."""


class Result(Struct, frozen=True, kw_only=True):
    """A released text, or the reason why there is none. Its `repr` shows no content."""

    input: str | None = None
    """The path as it was given; `None` for an image in memory."""
    page: int | None = None
    """Of a PDF or of a TIFF with several, counted from 1."""
    time_ms: int | None = None
    """Of a video's frame, from the start."""
    reason: GateReason | Literal["invalid_input", "invalid_output"]
    code: HoldCode | RefusalCode | None = None
    """What stood in the way, where more is known than `reason` says."""
    mode: str | None = None
    """The mode that ran, if one did."""
    text: str | None = None
    """Only when `reason` is `ready`. A draft for a person to review."""
    value: Any = None
    """What a function returned, or the answer to a schema. `text` is then its JSON."""
    fields: dict[str, str | None] | None = None
    """Each field that was asked for. It is `None` unless there is evidence for its value."""
    detail: str | None = None
    """The cause of a hold or refusal, or a note on how the file was read."""
    latency_ms: float | None = None
    paused_ms: float | None = None
    """How much of that went to keeping the device cool."""
    predicted_ms: float | None = None
    """What qualification led the engine to expect, for a call of the size that this one had."""
    tiles: int | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    """How many of the input tokens the worker had read already."""
    output_tokens: int | None = None
    finish_reason: Literal["stop", "length"] | None = None
    truncated: bool = False
    """Whether the text stopped at the cap on tokens, or was cut at the cap on bytes."""
    screened: bool = False
    """Whether a screener has been over the text."""
    thermal: str | None = None
    """The state after the call, or `unmonitored`."""
    synthetic: bool = False
    """Whether a synthetic provider or sensor had a part in it."""
    stopped: bool = False
    """Whether later inputs would meet the same hold, so that a batch tries no more."""

    @property
    def ready(self) -> bool:
        return self.reason is GateReason.READY

    def __repr__(self) -> str:
        return f"Result(reason={self.reason}, mode={self.mode}, detail={self.detail!r})"

    __rich_repr__ = None  # type: ignore[assignment]


def refusal(error: Exception) -> Result:
    """For an input that can't be taken. The error's message holds no content."""
    code = error.code if isinstance(error, RequestRefusedError) else None
    return Result(reason=INVALID_INPUT, code=code, detail=str(error))
