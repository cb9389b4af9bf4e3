"""Fitting one request to the time and memory that there are, before the gate sees it."""

import bisect
from collections.abc import Callable

from msgspec import Struct

from thermogate.contracts.calls import Request
from thermogate.contracts.errors import HeldError, RequestRefusedError
from thermogate.contracts.printing import format_bytes
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.sizes import CallSize
from thermogate.engine.timekeeper import Timekeeper
from thermogate.modes.mode import Mode

BUDGET = "the task's budget"
MEMORY = "the memory available"

_LEAST_USEFUL_TOKENS = 16
# Of a stated budget, how much a prediction may take: little slack for a short answer, which is
# better tried than refused, and more for a long one, which loses only its end.
_SHORT_ANSWER_SHARE = 0.9
_LONG_ANSWER_SHARE = 0.7


class Quote(Struct, frozen=True):
    """What the loaded mode will be sent, and on what terms."""

    request: Request
    size: CallSize | None = None
    capped_by: str | None = None
    """What lowered the cap on tokens, if anything did."""
    is_unproven: bool = False
    """It is larger than its mode has been shown to bear, so a failure isn't the mode's fault."""


class Room(Struct, frozen=True):
    """What there is for the next call."""

    times: Timekeeper
    waited_ms: float
    available_bytes: int
    resident_bytes: int
    """What the worker holds already, with anything that it has kept of the last request."""

    def need_bytes(self, mode: Mode, size: CallSize) -> int:
        return mode.cost.planned_bytes(size) - self.resident_bytes


def fit_to_room(mode: Mode, size: CallSize, room: Room) -> tuple[CallSize, str | None]:
    """The size with its cap lowered to fit, and what lowered it. Raises if the input can't fit."""
    ordinary = mode.record.ordinary_size
    assert ordinary

    def has_memory(size: CallSize) -> bool:
        return room.need_bytes(mode, size) <= room.available_bytes

    def has_time(size: CallSize, waited_ms: float = room.waited_ms) -> bool:
        is_short = size.max_output_tokens <= ordinary.max_output_tokens
        share = _SHORT_ANSWER_SHARE if is_short else _LONG_ANSWER_SHARE
        qualified_ms = room.times.expected_ms(mode, ordinary)
        allowed_ms = max(share * room.times.room_ms(waited_ms), qualified_ms)
        return room.times.expected_ms(mode, size) <= allowed_ms

    if has_time(size) and has_memory(size):
        return size, None
    least = size.with_cap(min(size.max_output_tokens, _LEAST_USEFUL_TOKENS))
    subject = f"its {size.tiles:,} tiles and {size.input_tokens:,} input tokens"
    if size.is_pixels_only:
        subject = f"its {size.pixel_bytes // 3:,} pixels"
    if not has_time(least, waited_ms=0):
        raise RequestRefusedError(
            f"{subject} would take about {room.times.expected_ms(mode, least):,.0f} ms on "
            f"{mode.name}, and the task's budget is {room.times.room_ms():,g} ms"
        )
    if not has_time(least):
        raise HeldError(GateReason.QUEUE_EXPIRED, "it waited too long to be answered in time")
    if not has_memory(least):
        raise HeldError(
            GateReason.RESOURCES,
            f"{subject} need {format_bytes(room.need_bytes(mode, least))} more on {mode.name}, "
            f"and {format_bytes(room.available_bytes)} is available",
            HoldCode.MEMORY,
        )
    capped_by = None
    for cause, fits in ((BUDGET, has_time), (MEMORY, has_memory)):
        if not fits(size):
            size = _lower_cap(size, fits)
            capped_by = cause
    return size, capped_by


def _lower_cap(size: CallSize, fits: Callable[[CallSize], bool]) -> CallSize:
    caps = range(1, size.max_output_tokens)
    return size.with_cap(bisect.bisect(caps, False, key=lambda cap: not fits(size.with_cap(cap))))
