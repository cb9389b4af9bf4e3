"""A request as applications send it: turns of text and images, and how to answer them.

No repr here shows pixels, a prompt or a schema.
"""

import hashlib
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from thermogate.contracts.calls import Private
from thermogate.contracts.checks import check_type, check_whole, freeze_items, is_finite, utf8_size
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ContractError
from thermogate.contracts.rasters import ImageFile, PixelSource, Raster, copy_source
from thermogate.contracts.runtime import LocalProviderMetadata
from thermogate.contracts.vision import (
    MAX_OUTPUT_TOKENS,
    ImageInput,
    TextRequest,
    VLMRequest,
    VLMResult,
)

Role = Literal["system", "user", "assistant"]
Detail = Literal["low", "high", "auto"]

_ROLES = get_args(Role)
_DETAILS = get_args(Detail)

MAX_MESSAGES = 1024
MAX_STOP_STRINGS = 16
MAX_STOP_BYTES = 256


class ChatFeature(StrEnum):
    """What a request may ask for beyond one prompt about at most one image."""

    SYSTEM = "system messages"
    TURNS = "several turns"
    IMAGES = "several images"
    DETAIL = "an image's detail"
    SAMPLING = "sampling (temperature, top_p)"
    PENALTIES = "frequency_penalty and presence_penalty"
    STOP = "stop strings"
    SCHEMA = "a JSON schema"
    LOGPROBS = "token probabilities, which fields need"


class ChatImage(Private, frozen=True):
    """An image in a message. Callers give the first two fields, and the engine fills in the rest.

    `low` is one tile, `high` the model's own full tiling, and `auto` as many as its print needs.
    """

    source: ImageFile | PixelSource | Raster | ImageInput | None
    """A path, a file's bytes, or a Pillow image or RGB array, which is copied.

    A provider gets pixels, or `None` where it needs none.
    """
    detail: Detail = "auto"
    width: int = 0
    height: int = 0
    digest: str = ""
    """Equal for equal pixels, so that a provider can tell what it has read before."""
    legible_edge: int = 0
    """For `auto`: the longest side, in pixels, that makes its print legible. 0 if any size does."""

    def __post_init__(self) -> None:
        if self.detail not in _DETAILS:
            raise ContractError("detail must be low, high or auto")
        if self.digest:
            return
        if isinstance(self.source, ImageInput):
            force_setattr(self, "width", self.source.width)
            force_setattr(self, "height", self.source.height)
            force_setattr(self, "digest", hashlib.sha256(self.source.data).hexdigest())
        else:
            force_setattr(self, "source", copy_source(self.source))

    @property
    def pixels(self) -> ImageInput:
        if not isinstance(self.source, ImageInput):
            raise ContractError("this image came without its pixels")
        return self.source


class Message(Private, frozen=True):
    """One turn. `content` is text, or a list of texts and images in the order they are read."""

    role: Role
    content: str | Sequence[str | ChatImage]

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise ContractError("role must be system, user or assistant")
        parts = [self.content] if isinstance(self.content, str) else self.content
        if not isinstance(parts, tuple | list):
            raise ContractError("content must be text, or a list of texts and ChatImages")
        for part in parts:
            if not isinstance(part, ChatImage):
                utf8_size("content", part)
        force_setattr(self, "content", tuple(parts))

    @property
    def parts(self) -> tuple[str | ChatImage, ...]:
        return tuple(self.content)


class Sampling(Struct, frozen=True, kw_only=True):
    """How each token is chosen. At temperature 0 it is the likeliest, whatever `top_p` is."""

    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    """With none, each call draws afresh."""
    frequency_penalty: float = 0
    presence_penalty: float = 0

    def __post_init__(self) -> None:
        ranges = {
            "temperature": (0, 2),
            "top_p": (0, 1),
            "frequency_penalty": (-2, 2),
            "presence_penalty": (-2, 2),
        }
        for field, (low, high) in ranges.items():
            value = getattr(self, field)
            if not is_finite(value) or not low <= value <= high:
                raise ContractError(f"{field} must be a number from {low} to {high}")
        if self.seed is not None:
            check_whole("seed", self.seed, -(2**63))


class ChatRequest(Private, frozen=True, dict=True):
    """Messages, and how to answer them. Its answer is a `VLMResult`."""

    messages: Sequence[Message]
    max_output_tokens: int = MAX_OUTPUT_TOKENS
    """The engine lowers this to what the task, the context, time and memory allow."""
    sampling: Sampling = Sampling()
    stop: Sequence[str] = ()
    """The answer ends before the first of these."""
    schema: dict[str, Any] | None = None
    """A JSON schema that the answer must follow. For any object, give `{"type": "object"}`."""
    logprobs: bool = False
    """Whether the result should say how sure the model was of each token."""

    def __post_init__(self) -> None:
        if not 0 < len(freeze_items(self, "messages", Message)) <= MAX_MESSAGES:
            raise ContractError(f"messages must number from 1 to {MAX_MESSAGES:,}")
        check_whole("max_output_tokens", self.max_output_tokens, 1)
        check_type("sampling", self.sampling, Sampling)
        if self.stop != ():
            self._check_stop()
        if self.schema is not None:
            check_type("schema", self.schema, dict)

    def _check_stop(self) -> None:
        sizes = [utf8_size("stop", each) for each in freeze_items(self, "stop", str)]
        if len(sizes) > MAX_STOP_STRINGS or not all(0 < size <= MAX_STOP_BYTES for size in sizes):
            raise ContractError(
                f"stop must be at most {MAX_STOP_STRINGS} strings of 1 to {MAX_STOP_BYTES} bytes"
            )

    @classmethod
    def of(cls, request: "ChatRequest | VLMRequest | TextRequest") -> "ChatRequest":
        """Any request as this kind, so that a provider needs only one way to answer."""
        if isinstance(request, ChatRequest):
            return request
        images = [ChatImage(request.image)] if isinstance(request, VLMRequest) else []
        asked = Message("user", [*images, request.prompt.text])
        return cls([asked], request.prompt.max_output_tokens)

    @property
    def images(self) -> list[ChatImage]:
        return [part for each in self.messages for part in each.parts if not isinstance(part, str)]

    @property
    def texts(self) -> list[str]:
        return [part for each in self.messages for part in each.parts if isinstance(part, str)]

    @property
    def features(self) -> set[ChatFeature]:
        """Those that a mode must take to answer this."""
        roles, images = [message.role for message in self.messages], self.images
        sampling = self.sampling
        used = {
            ChatFeature.SYSTEM: "system" in roles,
            ChatFeature.TURNS: "assistant" in roles or roles.count("user") > 1,
            ChatFeature.IMAGES: len(images) > 1,
            ChatFeature.DETAIL: any(image.detail != "auto" for image in images),
            ChatFeature.SAMPLING: sampling.temperature > 0,
            ChatFeature.PENALTIES: bool(sampling.frequency_penalty or sampling.presence_penalty),
            ChatFeature.STOP: bool(self.stop),
            ChatFeature.SCHEMA: self.schema is not None,
            ChatFeature.LOGPROBS: self.logprobs,
        }
        return {feature for feature, is_used in used.items() if is_used}

    def with_images(self, images: Sequence[ChatImage]) -> "ChatRequest":
        """The same request, with these in place of its images."""
        remaining = iter(images)
        messages = [
            Message(each.role, [p if isinstance(p, str) else next(remaining) for p in each.parts])
            for each in self.messages
        ]
        return replace(self, messages=messages)

    def without_pixels(self) -> "ChatRequest":
        return self.with_images([replace(image, source=None) for image in self.images])

    @cached_property
    def digest(self) -> str:
        """The same with or without pixels. Computed once."""
        return digest_of("chat", self.without_pixels())

    def accepts(self, result: object) -> bool:
        return (
            isinstance(result, VLMResult)
            and result.runtime.output_tokens <= self.max_output_tokens
            and not result.evidence
        )


class RequestSize(Struct, frozen=True, kw_only=True):
    """How much a provider would read for a request, and how much of that it has read already."""

    tiles: int = 0
    input_tokens: int = 0
    """All of them: the template's, the tiles' and those that are cached."""
    cached_images: int = 0
    """How many of the first images it can do without the pixels of."""
    cached_tiles: int = 0
    cached_tokens: int = 0
    context_tokens: int | None = None
    """The most that the model takes, input and output together."""

    def __post_init__(self) -> None:
        check_whole("tiles", self.tiles, 0)
        check_whole("input_tokens", self.input_tokens, 0)
        check_whole("cached_images", self.cached_images, 0)
        check_whole("cached_tiles", self.cached_tiles, 0, self.tiles)
        check_whole("cached_tokens", self.cached_tokens, 0, self.input_tokens)
        if self.context_tokens is not None:
            check_whole("context_tokens", self.context_tokens, 1)


class ChatProvider(Protocol):
    """The provider of an offer that declares `takes`. Only `infer` is required.

    `infer` and `measure` may raise `RequestRefusedError`, which costs the mode nothing.
    """

    @property
    def metadata(self) -> LocalProviderMetadata: ...

    def infer(self, request: ChatRequest | VLMRequest | TextRequest) -> VLMResult: ...

    def measure(self, request: ChatRequest) -> RequestSize:
        """Quickly, and without running the model. The images come without pixels."""

    def drop_cache(self) -> None:
        """Free what was kept of the last request."""
