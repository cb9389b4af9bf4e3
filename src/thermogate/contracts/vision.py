"""The request and result of an image call. No repr here shows pixels, a prompt or an output."""

import hashlib
import re
from functools import cached_property
from typing import Literal, Protocol

from msgspec import Struct

from thermogate.contracts.calls import Private, check_answer
from thermogate.contracts.checks import (
    check_type,
    check_whole,
    freeze_items,
    utf8_size,
)
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ContractError
from thermogate.contracts.runtime import LocalProviderMetadata, RuntimeMetadata

MAX_IMAGE_BYTES = 32 * 2**20
MAX_IMAGE_PIXELS = 100_000_000
MAX_TEXT_BYTES = 2**20
MAX_OUTPUT_TOKENS = 2**16
MAX_REGIONS = 256

_MEDIA_TYPE = re.compile(r"image/[a-z0-9][a-z0-9.+-]{0,62}")


class ImageInput(Private, frozen=True):
    """An encoded image and its declared size. The record does not decode it."""

    data: bytes
    media_type: str
    width: int
    height: int

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes) or not 0 < len(self.data) <= MAX_IMAGE_BYTES:
            raise ContractError("data must be bytes, from 1 byte to 32 MiB")
        if not isinstance(self.media_type, str) or not _MEDIA_TYPE.fullmatch(self.media_type):
            raise ContractError("media_type must be an image type, such as image/png")
        check_whole("width", self.width, 1, MAX_IMAGE_PIXELS)
        check_whole("height", self.height, 1, MAX_IMAGE_PIXELS)
        if self.width * self.height > MAX_IMAGE_PIXELS:
            raise ContractError(f"width x height must be at most {MAX_IMAGE_PIXELS:,} pixels")

    def __repr__(self) -> str:
        return f"ImageInput({self.media_type}, {self.width}x{self.height})"


class ImageRegion(Struct, frozen=True):
    """A rectangle of the image, in pixels from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    def __post_init__(self) -> None:
        check_whole("x", self.x, 0, MAX_IMAGE_PIXELS)
        check_whole("y", self.y, 0, MAX_IMAGE_PIXELS)
        check_whole("width", self.width, 1, MAX_IMAGE_PIXELS)
        check_whole("height", self.height, 1, MAX_IMAGE_PIXELS)


class Prompt(Private, frozen=True):
    """What to ask, and how long the answer may be."""

    text: str
    max_output_tokens: int = 512
    max_output_bytes: int = 4096
    seed: int = 0

    def __post_init__(self) -> None:
        if utf8_size("text", self.text) > MAX_TEXT_BYTES or not self.text.strip():
            raise ContractError("text must not be blank, and at most 1 MiB")
        check_whole("max_output_tokens", self.max_output_tokens, 1, MAX_OUTPUT_TOKENS)
        check_whole("max_output_bytes", self.max_output_bytes, 1, MAX_TEXT_BYTES)
        check_whole("seed", self.seed, 0)

    def fit(self, answer: str) -> str:
        """An answer cut to the cap on bytes, between two characters."""
        return answer.encode()[: self.max_output_bytes].decode(errors="ignore")

    def caps(self, result: "VLMResult") -> bool:
        """Whether an answer keeps within this prompt's caps."""
        return (
            result.runtime.output_tokens <= self.max_output_tokens
            and len(result.text.encode()) <= self.max_output_bytes
        )

    def __repr__(self) -> str:
        return (
            f"Prompt(max_output_tokens={self.max_output_tokens}, "
            f"max_output_bytes={self.max_output_bytes}, seed={self.seed})"
        )


class VLMRequest(Private, frozen=True, dict=True):
    """An image, a prompt, and optionally the regions that the prompt is about."""

    image: ImageInput
    prompt: Prompt
    regions: tuple[ImageRegion, ...] = ()

    def __post_init__(self) -> None:
        check_type("image", self.image, ImageInput)
        check_type("prompt", self.prompt, Prompt)
        if len(freeze_items(self, "regions", ImageRegion)) > MAX_REGIONS:
            raise ContractError(f"regions must number at most {MAX_REGIONS}")
        for region in self.regions:
            right, bottom = region.x + region.width, region.y + region.height
            if right > self.image.width or bottom > self.image.height:
                raise ContractError("regions must lie inside the image")

    @cached_property
    def digest(self) -> str:
        """Covers the image, the prompt and the regions. Computed once."""
        image = self.image
        pixels = hashlib.sha256(image.data).hexdigest()
        return digest_of(
            pixels, image.media_type, image.width, image.height, self.prompt, self.regions
        )

    def accepts(self, result: object) -> bool:
        return (
            isinstance(result, VLMResult)
            and self.prompt.caps(result)
            and not (
                result.evidence
                and any(e.region_index >= len(self.regions) for e in result.evidence)
            )
        )


class TextRequest(Private, frozen=True, dict=True, tag=True):
    """A prompt with no image. Its answer is a `VLMResult` too."""

    prompt: Prompt

    def __post_init__(self) -> None:
        check_type("prompt", self.prompt, Prompt)

    @cached_property
    def digest(self) -> str:
        return digest_of("text", self.prompt)

    def accepts(self, result: object) -> bool:
        return isinstance(result, VLMResult) and self.prompt.caps(result) and not result.evidence


class RegionEvidence(Struct, frozen=True):
    """Says that `text[start:end]` of a result is about one of the request's regions."""

    region_index: int
    start: int
    end: int

    def __post_init__(self) -> None:
        check_whole("region_index", self.region_index, 0, MAX_REGIONS - 1)
        check_whole("start", self.start, 0, MAX_TEXT_BYTES)
        check_whole("end", self.end, self.start + 1, MAX_TEXT_BYTES)


class VLMResult(Private, frozen=True, tag=True):
    """A model's answer: a draft for a person to review, never a diagnosis."""

    request_digest: str
    runtime: RuntimeMetadata
    text: str
    evidence: tuple[RegionEvidence, ...] = ()
    finish_reason: Literal["stop", "length"] | None = None
    """`length` if the cap on tokens ended it. If not said, reaching the cap counts as `length`."""
    tiles: int | None = None
    cached_tokens: int = 0
    """How many of the input tokens were not read again."""
    reading_ms: float | None = None
    """How much of the call went on the input, up to the first token. It sharpens predictions."""
    logprobs: tuple[float, ...] = ()
    """If the request asked: the natural log of each token's probability, before any sampling."""

    def __post_init__(self) -> None:
        check_answer(self.request_digest, self.runtime)
        if utf8_size("text", self.text) > MAX_TEXT_BYTES:
            raise ContractError("text must be at most 1 MiB")
        if any(
            item.end > len(self.text) for item in freeze_items(self, "evidence", RegionEvidence)
        ):
            raise ContractError("evidence must lie inside the text")

    def __repr__(self) -> str:
        return f"VLMResult(output_tokens={self.runtime.output_tokens})"


class VLMProvider(Protocol):
    """A provider of image calls."""

    @property
    def metadata(self) -> LocalProviderMetadata: ...

    def infer(self, request: VLMRequest) -> VLMResult: ...
