"""One call to a chat mode: its images opened, its size fitted, and its answer through the gate."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from thermogate.backends.backend import ERRAND_S
from thermogate.contracts.chat import ChatImage, ChatRequest
from thermogate.contracts.errors import HeldError
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.reasons import HoldCode
from thermogate.contracts.vision import VLMResult
from thermogate.device.device import Device
from thermogate.engine.cache import CacheKeeper
from thermogate.engine.detail import fit_detail
from thermogate.engine.ladder import Ladder
from thermogate.engine.pictures import Pictures, are_opened_alike
from thermogate.engine.pricing import Quote, Room, fit_to_room
from thermogate.engine.release import withhold
from thermogate.engine.result import Result
from thermogate.jobs import CHAT, SCREEN, Job
from thermogate.jobs.chat import check_features
from thermogate.jobs.functions import describe_too_much
from thermogate.modes.mode import Mode
from thermogate.task import Task


class _Plan(NamedTuple):
    """A request as it was fitted to the loaded mode."""

    quote: Quote
    images: list[ChatImage]
    """Opened, and at the detail that there is room for."""
    note: str | None


class Exchange(NamedTuple):
    """A call that the gate has passed. Its result is not yet validated or screened."""

    result: Result
    answer: VLMResult
    images: list[ChatImage]
    is_function: bool
    started_at: float
    """When its input began to age."""
    max_age_s: float


class NoAnswerError(Exception):
    """A call was held, or its answer was withheld. `result` says why."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Exchanger:
    """One thread at a time may use it."""

    def __init__(
        self, task: Task, device: Device, cache: CacheKeeper, ladders: Mapping[Job, Ladder[Any]]
    ) -> None:
        self._task = task
        self._device = device
        self._cache = cache
        self._ladders = ladders
        self._pictures = Pictures(device, task)

    def call(
        self, asked: ChatRequest, queued_at: float | None, *, is_opened: bool = False
    ) -> Exchange:
        """Raises `NoAnswerError`, `HeldError` or `InvalidInputError` if no answer comes of it."""
        ladder: Ladder[VLMResult] = self._ladders[CHAT]
        offer = (ladder.floor_mode or ladder.modes[-1]).offer
        images = asked.images if is_opened else self._pictures.open(asked.images, offer)
        request = asked.with_images(images)
        if self._task.screen:
            _raise_if_held(self._ladders[SCREEN].get_ready(queued_at))
        # The mode is chosen as for an ordinary request, so that no large one can lose it.
        _raise_if_held(ladder.get_ready(queued_at))
        with self._cache.lock:
            plan = self._plan(ladder, request, offer, queued_at)
            if plan and ladder.rest_s(plan.quote.size):
                _raise_if_held(ladder.get_ready(queued_at, size=plan.quote.size))
                # The mode or its cache may have gone meanwhile.
                plan = self._plan(ladder, request, offer, queued_at)
            if plan is None:
                del request, images
                return self.call(asked, queued_at)
            result, answer = ladder.call(plan.quote, queued_at)
        if answer is None:
            raise NoAnswerError(result)
        started_at = queued_at
        if started_at is None:
            started_at = self._device.clock() - (result.latency_ms or 0) / 1000
        if not offer.is_function:
            result = self._finish(result, request, plan, answer)
        elif answer.finish_reason == "length":
            raise NoAnswerError(withhold(result, describe_too_much(self._task)))
        else:
            result = replace(result, text=answer.text, detail=plan.note, finish_reason="stop")
        max_age_s = ladder.times.latest_age_s
        return Exchange(result, answer, plan.images, offer.is_function, started_at, max_age_s)

    def _plan(
        self,
        ladder: Ladder[VLMResult],
        request: ChatRequest,
        opened_for: ProviderOffer,
        queued_at: float | None,
    ) -> _Plan | None:
        """Fit a request to the loaded mode. Raises `InvalidInputError` or `HeldError`.

        `None` if the ladder has moved to a mode for which the images must be opened again.
        """
        mode = ladder.floor_mode
        assert mode
        offer = mode.offer
        check_features(request, offer, mode.name)  # The ladder may have stepped down.
        if not are_opened_alike(offer, opened_for):
            return None
        # Compiling a schema is the one part of sizing that a caller can make hard.
        measure = functools.partial(ladder.measure, timeout_s=ERRAND_S if request.schema else None)
        size_of = functools.partial(CHAT.size_of, offer=offer, measure=measure)
        capped = request
        if request.max_output_tokens > mode.record.max_output_tokens:
            capped = replace(request, max_output_tokens=mode.record.max_output_tokens)
        room = self._room(ladder, mode, queued_at)
        fitted, size, reduced_by = fit_detail(capped, size_of, mode, room)
        capped_by = "the model" if size.max_output_tokens < request.max_output_tokens else None
        try:
            size, lowered_by = fit_to_room(mode, size, room)
            loaded = self._pictures.load(fitted.images, opened_for, size.cached_images)
        except HeldError as hold:
            if hold.code is not HoldCode.MEMORY or not self._cache.drop():
                raise
            ladder.session.observe()
            return self._plan(ladder, request, opened_for, queued_at)
        if not offer.is_function:
            request = replace(fitted.with_images(loaded), max_output_tokens=size.max_output_tokens)
        is_unproven = not offer.takes and not mode.record.covers(size)
        sent = CHAT.as_sent(request, offer, self._task)
        reduction = f"detail was reduced to fit {reduced_by}" if reduced_by else None
        note = _join_notes(self._pictures.note, reduction)
        return _Plan(Quote(sent, size, lowered_by or capped_by, is_unproven), fitted.images, note)

    def _room(self, ladder: Ladder[VLMResult], mode: Mode, queued_at: float | None) -> Room:
        reading = ladder.session.reading
        return Room(
            ladder.times,
            waited_ms=0 if queued_at is None else (self._device.clock() - queued_at) * 1000,
            available_bytes=(reading.available_bytes or 0) if reading else 0,
            resident_bytes=mode.record.resident_bytes + self._cache.held_bytes,
        )

    def _finish(self, result: Result, asked: ChatRequest, plan: _Plan, answer: VLMResult) -> Result:
        size, capped_by = plan.quote.size, plan.quote.capped_by
        assert size
        runtime = answer.runtime
        whole = answer.text
        for stop in asked.stop:  # For a provider that doesn't take them.
            whole = whole.partition(stop)[0]
        text = whole.encode()[: self._task.limits.max_output_bytes].decode(errors="ignore")
        at_cap = runtime.output_tokens == size.max_output_tokens
        ran_out = answer.finish_reason == "length" if answer.finish_reason else at_cap
        is_cut = text != whole or (ran_out and whole == answer.text)
        note = plan.note
        if is_cut and at_cap and capped_by:
            note = _join_notes(note, f"{capped_by} allowed only {size.max_output_tokens:,} tokens")
        return replace(
            result,
            text=text,
            detail=note,
            tiles=size.tiles if answer.tiles is None else answer.tiles,
            input_tokens=runtime.input_tokens,
            cached_tokens=answer.cached_tokens,
            output_tokens=runtime.output_tokens,
            finish_reason="length" if is_cut else "stop",
            truncated=is_cut,
        )


def _raise_if_held(hold: Result | None) -> None:
    if hold:
        raise NoAnswerError(hold)


def _join_notes(*notes: str | None) -> str | None:
    return "; ".join(filter(None, notes)) or None
