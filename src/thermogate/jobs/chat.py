"""Answering messages, usually about images."""

import functools
import io
import math
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace
from PIL import Image

from thermogate.contracts.calls import Request
from thermogate.contracts.chat import (
    ChatFeature,
    ChatImage,
    ChatRequest,
    Detail,
    Message,
    RequestSize,
)
from thermogate.contracts.errors import ConfigurationError, RequestRefusedError
from thermogate.contracts.modes import Modality, ModalityProfile
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.reasons import RefusalCode
from thermogate.contracts.sizes import CallSize
from thermogate.contracts.vision import MAX_TEXT_BYTES, Prompt, TextRequest, VLMRequest, VLMResult
from thermogate.jobs import functions
from thermogate.jobs.checks import check_file, contains_all, describe_checks
from thermogate.jobs.job import Job, Measure, Sample
from thermogate.media.images import encode, read_image
from thermogate.media.legibility import legible_edge
from thermogate.task import Limits, Task

ORDINARY_TOKENS = 64
"""An ordinary request is one image and a short question, with an answer of this length."""

_USUAL_PROMPT = "Describe this picture in detail, with its shapes, colours and any text. "
_DENSE_TEXT = "7q"  # No vocabulary joins a digit to a letter, so this is a token for each byte.
_LONGEST_SAMPLE_BYTES = 2000
_LONGEST_PLAIN_SAMPLE_BYTES = 1000
_LONGEST_CHARACTER_BYTES = 4
_STRIP = (64, 16)  # Wide as well as small, since a model that tiles makes the fewest of a strip.
# What the engine can do by itself, for a provider that takes only one prompt and one image.
_DONE_FOR_PLAIN_PROVIDERS = {ChatFeature.SYSTEM, ChatFeature.STOP, ChatFeature.DETAIL}


class Chat(Job[VLMResult]):
    name = "chat"
    noun = "an image model"
    profile = ModalityProfile("image", Modality.IMAGE)
    answer_type = VLMResult
    is_priced = True

    def warm_up(self) -> Request:
        return VLMRequest(_draw(_STRIP).pixels, Prompt("Describe this.", 1))

    def warm_up_for(self, task: Task, offer: ProviderOffer) -> Sample:
        if offer.is_function:
            return lambda: self.as_sent(functions.ask_about_sample(task, 0), offer, task)
        return self.warm_up

    def samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        if offer.is_function:
            return functions.ordinary_samples(task)
        edge = task.limits.max_edge
        size = (edge, edge) if offer.takes_images else None
        return [_sample(task, _USUAL_PROMPT, ORDINARY_TOKENS, size)] * 2

    def sizing_samples(self, task: Task, offer: ProviderOffer) -> list[Sample]:
        if offer.is_function:
            return functions.sizing_samples(task)
        edge = task.limits.max_edge
        longest = _LONGEST_SAMPLE_BYTES
        if not offer.takes:  # It has no way to refuse a text that is too long for it.
            longest = min(_LONGEST_PLAIN_SAMPLE_BYTES, task.limits.max_prompt_bytes)
        detail: Detail = "high" if ChatFeature.DETAIL in offer.takes else "auto"
        least_image = None if offer.takes_text else _STRIP
        text = _DENSE_TEXT * longest
        if not offer.takes_images:
            caps = [(longest // 10 + 1, 8), (longest // 4 + 1, 8), (longest, 32)]
            return [_sample(task, text[:length], cap, None) for length, cap in caps]
        return [
            _sample(task, _USUAL_PROMPT, 8, _STRIP),
            _sample(task, text[: longest // 10 + 1], 8, least_image),
            _sample(task, text[: longest // 4 + 1], 8, least_image),
            _sample(task, _USUAL_PROMPT, 8, (edge, edge // 4), detail),
            _sample(task, text[: longest * 2 // 5 + 1], 24, _STRIP),
            _sample(task, text[:longest], 32, least_image),
        ]

    def longest_sample(self, task: Task, offer: ProviderOffer) -> Sample | None:
        limit = task.limits.max_output_tokens
        if offer.takes or offer.is_function or limit < ORDINARY_TOKENS:
            return None
        images = [_draw(_STRIP)] if offer.takes_images else []
        asked = Message("user", [*images, _USUAL_PROMPT[: task.limits.max_prompt_bytes]])
        return lambda: ChatRequest([asked], max(limit, Limits().max_output_tokens))

    def checks(
        self, task: Task, offer: ProviderOffer
    ) -> Iterator[tuple[Request, Callable[[VLMResult], bool]]]:
        for index, check in enumerate(task.checks):
            yield _ask_check(task, index, offer), functools.partial(contains_all, check.expect)

    def describe_checks(self, task: Task) -> list[object]:
        return describe_checks(task)

    def image_size(self, request: Any) -> tuple[int, int] | None:
        return next(((image.width, image.height) for image in request.images), None)

    def size_of(self, request: Any, offer: ProviderOffer, measure: Measure) -> CallSize:
        if offer.is_function:
            return functions.size_of_call(request.images)
        size = measure(request.without_pixels()) if offer.takes else None
        if size is None:
            size = RequestSize(
                tiles=sum(count_tiles(offer, image) for image in request.images),
                input_tokens=sum(len(text.encode()) for text in request.texts),
            )
        unread = request.images[size.cached_images :]
        return within_context(
            CallSize(
                tiles=size.tiles,
                pixel_bytes=sum(3 * image.width * image.height for image in unread),
                input_tokens=size.input_tokens,
                max_output_tokens=request.max_output_tokens,
                cached_images=size.cached_images,
                cached_tiles=size.cached_tiles,
                cached_tokens=size.cached_tokens,
                context_tokens=size.context_tokens,
            )
        )

    def as_sent(self, request: Any, offer: ProviderOffer, task: Task) -> Request:
        if offer.is_function:
            return functions.as_function_request(request, task)
        if offer.takes:
            return request  # type: ignore[no-any-return]
        messages = sorted(request.messages, key=lambda message: message.role != "system")
        text = "\n\n".join(filter(None, ChatRequest(messages).texts))
        # A provider cuts its answer to the cap on bytes, and doesn't say so. With room for one
        # more character, an answer that is over the real cap shows that it was cut.
        most_bytes = min(task.limits.max_output_bytes + _LONGEST_CHARACTER_BYTES, MAX_TEXT_BYTES)
        prompt = Prompt(text, request.max_output_tokens, most_bytes)
        images = request.images
        return VLMRequest(images[0].pixels, prompt) if images else TextRequest(prompt)


def check_features(request: ChatRequest, offer: ProviderOffer, name: str) -> None:
    """Raises `RequestRefusedError` with all that this mode can't do of the request."""
    taken = functions.FEATURES if offer.is_function else offer.takes or _DONE_FOR_PLAIN_PROVIDERS
    names = sorted(map(str, request.features.difference(taken)))
    if request.images and not offer.takes_images:
        names.append("images, as it is a text model")
    if not request.images and not offer.takes_text:
        names.append("a request with no image")
    if names:
        why = f"the mode in service, {name}, doesn't take {' or '.join(names)}"
        raise RequestRefusedError(why, RefusalCode.UNSUPPORTED)


def useful_edge(size: tuple[int, int], detail: Detail, offer: ProviderOffer, count: int) -> int:
    """The longest side that is worth keeping, of one of a request's `count` images."""
    geometry = offer.geometry(*size)
    if detail == "low" and not offer.takes:
        return geometry.tile_size
    is_one_tile = detail == "auto" and not offer.adapts_detail and geometry.tile_count == 1
    if detail == "low" or (is_one_tile and count > 1):  # A model may stretch it to a square.
        return min(max(size), math.ceil(geometry.tile_size * max(size) / min(size)))
    return max(size)


def with_legible_edge(image: ChatImage, offer: ProviderOffer) -> ChatImage:
    """The image with its print measured, if this mode will tile it by that."""
    if image.detail != "auto" or not offer.adapts_detail:
        return image
    pixels = Image.open(io.BytesIO(image.pixels.data))
    return replace(image, legible_edge=legible_edge(pixels))


def count_tiles(offer: ProviderOffer, image: ChatImage) -> int:
    if image.detail == "auto" and offer.adapts_detail:
        return offer.count_tiles_for_print(image.width, image.height, image.legible_edge)
    detail = image.detail if ChatFeature.DETAIL in offer.takes else "auto"
    return offer.count_tiles(image.width, image.height, detail)


def within_context(size: CallSize) -> CallSize:
    """With its cap lowered to what the model's context leaves. Raises if that is nothing."""
    if size.context_tokens is None or size.tokens <= size.context_tokens:
        return size
    if size.input_tokens >= size.context_tokens:
        tiles = f", {size.tiles:,} tiles among them" if size.tiles else ""
        raise RequestRefusedError(
            f"the input is {size.input_tokens:,} tokens{tiles}, and the model's context holds "
            f"{size.context_tokens:,} with the answer; send less text, or fewer images or tiles",
            RefusalCode.CONTEXT,
        )
    return size.with_cap(size.context_tokens - size.input_tokens)


def _ask_check(task: Task, index: int, offer: ProviderOffer) -> ChatRequest:
    if offer.is_function:
        return functions.ask_about_sample(task, index)
    check, images = task.checks[index], []
    if check.image and not offer.takes_images:
        raise ConfigurationError(
            f"checks[{index}].image must be left out: {offer.name} is a text model ({task.source})"
        )
    if check.image or not offer.takes_text:
        with check_file(task, index) as file:
            image = ChatImage(read_image(file, task.limits), task.detail)
        images = [with_legible_edge(image, offer)]
    asked = Message("user", [*images, task.prompt_for(check.prompt).text])
    return ChatRequest([asked], task.limits_as_digested()["max_output_tokens"])


def _sample(
    task: Task, text: str, tokens: int, size: tuple[int, int] | None, detail: Detail = "auto"
) -> Sample:
    def make() -> ChatRequest:
        images = [_draw(size, detail)] if size else []
        words = text[: task.limits.max_prompt_bytes] if text is _USUAL_PROMPT else text
        cap = min(tokens, task.limits.max_output_tokens)
        return ChatRequest([Message("user", [*images, words])], cap)

    return make


def _draw(size: tuple[int, int], detail: Detail = "auto") -> ChatImage:
    from thermogate.media.samples import draw_sample

    return ChatImage(encode(draw_sample(size=size)), detail)
