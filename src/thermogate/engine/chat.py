"""A chat request's way through the engine: checked, decoded, priced, run, and checked again."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from thermogate.backends.backend import ERRAND_S
from thermogate.contracts.chat import ChatImage, ChatRequest, Message
from thermogate.contracts.errors import ContractError, HeldError, InvalidInputError, ScreeningError
from thermogate.contracts.fields import Fields
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.vision import VLMResult
from thermogate.device.device import Device
from thermogate.engine.cache import CacheKeeper
from thermogate.engine.ladder import Ladder
from thermogate.engine.pictures import Pictures
from thermogate.engine.pricing import Quote, Room, fit_to_room
from thermogate.engine.result import INVALID_OUTPUT, Result, refusal
from thermogate.engine.screening import GatedScreener
from thermogate.jobs import CHAT, SCREEN, Job
from thermogate.jobs.chat import check_features
from thermogate.jobs.functions import describe_too_much
from thermogate.jobs.schemas import Schema
from thermogate.media.images import ImageSource
from thermogate.privacy.spans import find_identifiers, redact
from thermogate.privacy.values import ScreenedValue
from thermogate.task import Task

Question = str | ChatRequest | Fields | None
"""What to ask about an image: words, a request whose last turn it joins, or fields to read.

`None` is the task's prompt.
"""


def ask_about(
    task: Task, images: Sequence[ImageSource], question: str | ChatRequest | None
) -> ChatRequest:
    if not isinstance(question, ChatRequest):
        text = task.prompt if question is None else task.prompt_for(question).text
        return ChatRequest([Message("user", [*map(ChatImage, images), text])])
    *earlier, last = question.messages
    return replace(
        question, messages=[*earlier, Message(last.role, [*map(ChatImage, images), *last.parts])]
    )


def check_request(task: Task, request: ChatRequest) -> tuple[ChatRequest, Schema | None]:
    """The request with the task's defaults. Raises `InvalidInputError` past the task's limits."""
    limits, images = task.limits, request.images
    if len(images) > limits.max_images:
        raise InvalidInputError(
            f"it has {len(images):,} images, and the most is {limits.max_images:,} "
            "(limits.max_images)"
        )
    size = sum(len(text.encode()) for text in request.texts)
    if size > limits.max_prompt_bytes:
        raise InvalidInputError(
            f"it has {size:,} bytes of text, and the most is {limits.max_prompt_bytes:,} "
            "(limits.max_prompt_bytes)"
        )
    if not any(text.strip() for text in request.texts):
        if not images:
            raise InvalidInputError("it has no text and no image")
        *earlier, last = request.messages
        asked = Message(last.role, [*last.parts, task.prompt])
        request = replace(request, messages=[*earlier, asked])
    if task.detail != "auto":
        request = request.with_images(
            [
                replace(each, detail=task.detail) if each.detail == "auto" else each
                for each in images
            ]
        )
    cap = min(request.max_output_tokens, limits.max_output_tokens)
    schema = None if request.schema is None else Schema(request.schema)
    return replace(request, max_output_tokens=cap), schema


class ChatRunner:
    """One thread at a time may call `answer`."""

    def __init__(
        self, task: Task, device: Device, cache: CacheKeeper, ladders: Mapping[Job, Ladder[Any]]
    ) -> None:
        self._task = task
        self._device = device
        self._cache = cache
        self._ladders = ladders
        self._pictures = Pictures(device, task)

    def check(self, request: ChatRequest) -> Result | None:
        """The refusal that this request would meet, as far as can be told without a model."""
        try:
            self._check(request)
        except InvalidInputError as error:
            return refusal(error)
        return None

    def answer(self, ask: Callable[[], ChatRequest], queued_at: float | None) -> Result:
        ladder = self._ladders[CHAT]
        if self._device.stop.is_set():
            return ladder.hold(GateReason.CLOSED, stopped=True)
        try:
            return self._answer(ladder, *self._check(ask()), queued_at)
        except (InvalidInputError, ContractError) as error:
            return refusal(error)
        except HeldError as held:
            return ladder.hold(held.code or held.reason, str(held))

    def _check(self, request: ChatRequest) -> tuple[ChatRequest, Schema | None]:
        request, schema = check_request(self._task, request)
        ladder = self._ladders.get(CHAT)
        if mode := ladder and ladder.floor_mode:
            check_features(request, mode.offer, mode.name)
        return request, schema

    def _answer(
        self,
        ladder: Ladder[VLMResult],
        asked: ChatRequest,
        schema: Schema | None,
        queued_at: float | None,
    ) -> Result:
        offer = (ladder.floor_mode or ladder.modes[-1]).offer
        request = asked.with_images(self._pictures.open(asked.images, offer))
        if self._task.screen and (hold := self._ladders[SCREEN].get_ready(queued_at)):
            return hold
        # The mode is chosen as for an ordinary request, so that no large one can lose it.
        if hold := ladder.get_ready(queued_at):
            return hold
        with self._cache.lock:
            quote = self._quote(ladder, request, offer, queued_at)
            if quote and ladder.rest_s(quote.size):
                if hold := ladder.get_ready(queued_at, size=quote.size):
                    return hold
                # The mode or its cache may have gone meanwhile.
                quote = self._quote(ladder, request, offer, queued_at)
            if quote is None:
                del request
                return self._answer(ladder, *self._check(asked), queued_at)
            result, answer = ladder.call(quote, queued_at)
        if answer is None:
            return result
        # The answer is as old as its call already, and must still be fresh once it is screened.
        since = queued_at
        if since is None:
            since = self._device.clock() - (result.latency_ms or 0) / 1000
        fresh_until = since + ladder.times.latest_age_s
        if not offer.is_function:
            result = self._finish(result, request, quote, answer)
        elif answer.finish_reason == "length":
            return _withhold(result, describe_too_much(self._task))
        else:
            note = self._pictures.note
            result = replace(result, text=answer.text, detail=note, finish_reason="stop")
        return self._release(result, schema, fresh_until, is_json=offer.is_function or bool(schema))

    def _quote(
        self,
        ladder: Ladder[VLMResult],
        request: ChatRequest,
        opened_for: ProviderOffer,
        queued_at: float | None,
    ) -> Quote | None:
        """Fit a request to the loaded mode. Raises `InvalidInputError` or `HeldError`.

        `None` if the ladder has moved to a mode for which the images must be opened again.
        """
        mode, reading = ladder.floor_mode, ladder.session.reading
        assert mode
        if mode.offer.is_function != opened_for.is_function:
            return None
        check_features(request, mode.offer, mode.name)  # The ladder may have stepped down.
        # Compiling a schema is the one part of sizing that a caller can make hard.
        measure = functools.partial(ladder.measure, timeout_s=ERRAND_S if request.schema else None)
        cap = min(request.max_output_tokens, mode.record.max_output_tokens)
        capped = (
            replace(request, max_output_tokens=cap) if cap < request.max_output_tokens else request
        )
        size = CHAT.size_of(capped, mode.offer, measure)
        capped_by = "the model" if size.max_output_tokens < request.max_output_tokens else None
        room = Room(
            ladder.times,
            waited_ms=0 if queued_at is None else (self._device.clock() - queued_at) * 1000,
            available_bytes=(reading.available_bytes or 0) if reading else 0,
            resident_bytes=mode.record.resident_bytes + self._cache.held_bytes,
        )
        try:
            size, lowered_by = fit_to_room(mode, size, room)
            images = self._pictures.load(request.images, opened_for, size.cached_images)
        except HeldError as hold:
            if hold.code is not HoldCode.MEMORY or not self._cache.drop():
                raise
            ladder.session.observe()
            return self._quote(ladder, request, opened_for, queued_at)
        if not mode.offer.is_function:
            request = replace(request.with_images(images), max_output_tokens=size.max_output_tokens)
        is_unproven = not mode.offer.takes and not mode.record.covers(size)
        sent = CHAT.as_sent(request, mode.offer, self._task)
        return Quote(sent, size, lowered_by or capped_by, is_unproven)

    def _finish(
        self, result: Result, asked: ChatRequest, quote: Quote, answer: VLMResult
    ) -> Result:
        assert quote.size
        size, runtime, whole = quote.size, answer.runtime, answer.text
        for stop in asked.stop:  # For a provider that doesn't take them.
            whole = whole.partition(stop)[0]
        text = whole.encode()[: self._task.limits.max_output_bytes].decode(errors="ignore")
        at_cap = runtime.output_tokens == size.max_output_tokens
        ran_out = answer.finish_reason == "length" if answer.finish_reason else at_cap
        is_cut = text != whole or (ran_out and whole == answer.text)
        notes = [self._pictures.note]
        if is_cut and at_cap and quote.capped_by:
            notes.append(f"{quote.capped_by} allowed only {size.max_output_tokens:,} tokens")
        return replace(
            result,
            text=text,
            detail="; ".join(filter(None, notes)) or None,
            tiles=size.tiles if answer.tiles is None else answer.tiles,
            input_tokens=runtime.input_tokens,
            cached_tokens=answer.cached_tokens,
            output_tokens=runtime.output_tokens,
            finish_reason="length" if is_cut else "stop",
            truncated=is_cut,
        )

    def _release(
        self, result: Result, schema: Schema | None, fresh_until: float, *, is_json: bool = False
    ) -> Result:
        text, value = result.text or "", None
        if is_json:
            if result.truncated:
                cause = result.detail or "raise the cap on tokens, or ask for less"
                return _withhold(result, f"its JSON was cut short: {cause}")
            try:
                value = msgspec.json.decode(text)
            except (msgspec.DecodeError, RecursionError):
                return _withhold(result, "its answer is not JSON")
            if schema and not schema.allows(value):
                return _withhold(result, "its answer doesn't follow the schema")
        if not self._task.screen:
            return replace(result, value=value)

        screener = GatedScreener(self._ladders[SCREEN])
        try:
            screened = _screen_json(screener, value, schema) if is_json else _screen(screener, text)
        except ScreeningError as error:
            return screener.hold_for(error)
        if screened is None:
            return _withhold(result, "once screened, its answer doesn't follow the schema")
        if self._device.clock() > fresh_until:
            return self._ladders[SCREEN].hold(GateReason.OUTPUT_EXPIRED)
        synthetic = result.synthetic or screener.synthetic
        value = msgspec.json.decode(screened) if is_json else None
        return replace(result, text=screened, value=value, screened=True, synthetic=synthetic)


def _withhold(result: Result, why: str) -> Result:
    return replace(result, reason=INVALID_OUTPUT, text=None, detail=why)


def _screen(screener: GatedScreener, text: str) -> str:
    return redact(text, find_identifiers(screener, text, screener.digest))


def _screen_json(screener: GatedScreener, value: object, schema: Schema | None) -> str | None:
    laid_out = ScreenedValue(value, schema.names if schema else ())
    found = find_identifiers(screener, laid_out.text, screener.digest)
    for redacted in laid_out.redactions(found):
        if schema is None or schema.allows(redacted):
            return json.dumps(redacted, ensure_ascii=False)
    return None
