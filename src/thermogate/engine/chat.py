"""A chat request's way through the engine: checked, answered, and checked again."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from thermogate.contracts.chat import ChatImage, ChatRequest, Message
from thermogate.contracts.errors import ContractError, HeldError, InvalidInputError
from thermogate.contracts.fields import Fields
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.vision import VLMResult
from thermogate.device.device import Device
from thermogate.engine.cache import CacheKeeper
from thermogate.engine.exchange import Exchange, Exchanger, NoAnswerError
from thermogate.engine.fields import add_up, read_field
from thermogate.engine.ladder import Ladder
from thermogate.engine.release import Screening, parse_json, withhold
from thermogate.engine.result import Result, refusal
from thermogate.jobs import CHAT, SCREEN, Job
from thermogate.jobs.chat import check_features
from thermogate.jobs.schemas import Schema
from thermogate.media.images import ImageSource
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
    return _with_images_first([ChatImage(image) for image in images], question)


def _with_images_first(images: Sequence[ChatImage], request: ChatRequest) -> ChatRequest:
    *earlier, last = request.messages
    return replace(request, messages=[*earlier, Message(last.role, [*images, *last.parts])])


def check_request(task: Task, request: ChatRequest) -> tuple[ChatRequest, Schema | None]:
    """The request with the task's defaults. Raises `InvalidInputError` past the task's limits."""
    limits, images = task.limits, request.images
    if len(images) > limits.max_images:
        raise InvalidInputError(
            f"it has {len(images):,} images, and the most is {limits.max_images:,}; "
            "send fewer, or raise limits.max_images in the task"
        )
    size = sum(len(text.encode()) for text in request.texts)
    if size > limits.max_prompt_bytes:
        raise InvalidInputError(
            f"it has {size:,} bytes of text, and the most is {limits.max_prompt_bytes:,}; "
            "send less, or raise limits.max_prompt_bytes in the task"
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
    """One thread at a time may call `answer` or `read_fields`."""

    def __init__(
        self, task: Task, device: Device, cache: CacheKeeper, ladders: Mapping[Job, Ladder[Any]]
    ) -> None:
        self._task = task
        self._device = device
        self._ladders = ladders
        self._exchanger = Exchanger(task, device, cache, ladders)

    def check(self, request: ChatRequest) -> Result | None:
        """The refusal that this request would meet, as far as can be told without a model."""
        try:
            self._check(request)
        except InvalidInputError as error:
            return refusal(error)
        return None

    def answer(self, ask: Callable[[], ChatRequest], queued_at: float | None) -> Result:
        return self._as_result(lambda: self._answer(ask(), queued_at))

    def read_fields(self, image: ImageSource, fields: Fields, queued_at: float | None) -> Result:
        return self._as_result(lambda: self._read_fields(image, fields, queued_at))

    def _as_result(self, work: Callable[[], Result]) -> Result:
        ladder = self._ladders[CHAT]
        if self._device.stop.is_set():
            return ladder.hold(GateReason.CLOSED, stopped=True)
        try:
            return work()
        except (InvalidInputError, ContractError) as error:
            return refusal(error)
        except HeldError as held:
            return ladder.hold(held.code or held.reason, str(held))
        except NoAnswerError as error:
            return error.result

    def _answer(self, asked: ChatRequest, queued_at: float | None) -> Result:
        request, schema = self._check(asked)
        exchange = self._exchanger.call(request, queued_at)
        is_json = exchange.is_function or schema is not None
        result = parse_json(exchange.result, schema) if is_json else exchange.result
        if not result.ready or not self._task.screen:
            return result
        screening = self._screening(exchange.started_at + exchange.max_age_s)
        if is_json:
            return screening.of_json(result, schema, schema.names if schema else ())
        return screening.of_text(result)

    def _read_fields(self, image: ImageSource, fields: Fields, queued_at: float | None) -> Result:
        exchanges: list[Exchange] = []

        def ask(question: ChatRequest) -> VLMResult:
            if exchanges:  # The image keeps its detail, so that the worker needn't read it again.
                request = _with_images_first(exchanges[0].images, question)
                exchange = self._exchanger.call(self._check(request)[0], None, is_opened=True)
            else:
                request = ask_about(self._task, [image], question)
                exchange = self._exchanger.call(self._check(request)[0], queued_at)
            if exchange.result.output_tokens and not exchange.answer.logprobs:
                why = "the model gave no token probabilities, which fields need"
                raise NoAnswerError(withhold(exchange.result, why))
            exchanges.append(exchange)
            return replace(exchange.answer, finish_reason=exchange.result.finish_reason)

        values = {name: read_field(name, ask) for name in fields.names}
        fresh_until = self._fields_fresh_until(exchanges, is_live=queued_at is not None)
        if self._device.clock() > fresh_until:
            return self._ladders[CHAT].hold(GateReason.OUTPUT_EXPIRED)
        total = add_up([exchange.result for exchange in exchanges])
        result = replace(total, text=json.dumps(values, ensure_ascii=False), value=values)
        if self._task.screen:
            result = self._screening(fresh_until).of_json(result, None, fields.names)
        return replace(result, value=None, fields=result.value)

    def _fields_fresh_until(self, exchanges: list[Exchange], *, is_live: bool) -> float:
        """A stated age is for all the questions together. A file may wait between them."""
        first, last = exchanges[0], exchanges[-1]
        if stated_ms := self._task.budget.max_output_age_ms:
            return first.started_at + stated_ms / 1000
        if is_live:
            return first.started_at + sum(exchange.max_age_s for exchange in exchanges)
        return last.started_at + last.max_age_s

    def _screening(self, fresh_until: float) -> Screening:
        return Screening(self._ladders[SCREEN], self._device.clock, fresh_until)

    def _check(self, request: ChatRequest) -> tuple[ChatRequest, Schema | None]:
        request, schema = check_request(self._task, request)
        ladder = self._ladders.get(CHAT)
        if mode := ladder and ladder.floor_mode:
            check_features(request, mode.offer, mode.name)
        return request, schema
