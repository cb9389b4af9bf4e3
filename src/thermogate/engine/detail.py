"""Reducing `auto` detail until a request fits the budget, the memory and the model's context."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from thermogate.contracts.chat import ChatRequest
from thermogate.contracts.errors import RequestRefusedError
from thermogate.contracts.reasons import RefusalCode
from thermogate.contracts.sizes import CallSize
from thermogate.engine.pricing import BUDGET, MEMORY, Room
from thermogate.jobs.chat import ORDINARY_TOKENS
from thermogate.modes.mode import Mode

_CONTEXT = "the model's context"
_LOWER_EDGES = (1536, 1024, 0)
# Of a stated budget, how much a prediction may take. Fewer tiles are better than a missed deadline.
_BUDGET_SHARE = 0.7


class Sized(NamedTuple):
    request: ChatRequest
    size: CallSize
    reduced_by: str | None
    """What made it give up detail, if anything did."""


def fit_detail(
    request: ChatRequest, size_of: Callable[[ChatRequest], CallSize], mode: Mode, room: Room
) -> Sized:
    """The request at the most detail that leaves room for an ordinary answer, or at the least."""
    wanted_tokens = min(request.max_output_tokens, ORDINARY_TOKENS)
    edge = max((image.legible_edge for image in request.images), default=0)
    reduced_by = None
    for lower_edge in _LOWER_EDGES:
        if edge <= lower_edge:
            continue
        try:
            size = size_of(request)
        except RequestRefusedError as refusal:
            if refusal.code is not RefusalCode.CONTEXT:
                raise
            reduced_by = _CONTEXT
        else:
            limit = _find_limit(size, wanted_tokens, mode, room)
            if limit is None:
                return Sized(request, size, reduced_by)
            reduced_by = limit
        request = _with_edge(request, lower_edge)
    return Sized(request, size_of(request), reduced_by)


def _find_limit(size: CallSize, output_tokens: int, mode: Mode, room: Room) -> str | None:
    """What rules out a call of this size, with an answer of this length."""
    if size.max_output_tokens < output_tokens:
        return _CONTEXT
    size = size.with_cap(output_tokens)
    if room.times.expected_ms(mode, size) > _BUDGET_SHARE * room.times.room_ms(room.waited_ms):
        return BUDGET
    if room.need_bytes(mode, size) > room.available_bytes:
        return MEMORY
    return None


def _with_edge(request: ChatRequest, edge: int) -> ChatRequest:
    images = [replace(each, legible_edge=min(each.legible_edge, edge)) for each in request.images]
    return request.with_images(images)
