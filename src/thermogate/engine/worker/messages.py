"""What the engine and its worker say to each other."""

import struct

import msgspec
from msgspec import Struct

from thermogate.contracts.settings import Options
from thermogate.contracts.vision import ImageInput, ImageRegion, Prompt, VLMRequest, VLMResult

HEADER = struct.Struct("!II")
"""Starts every frame: the sizes of its message, and of the raw bytes that follow the message."""


class ModeAddress(Struct, frozen=True):
    """How a fresh process finds the same offer again."""

    plugin: str
    model: str | None
    options: Options
    offer: str
    adapter_digest: str


class Call(Struct, frozen=True, array_like=True):
    """A request without its pixels, which travel beside it so that nothing copies them."""

    media_type: str
    width: int
    height: int
    prompt: Prompt
    regions: tuple[ImageRegion, ...]
    digest: str
    rehearsal: bool

    @classmethod
    def of(cls, request: VLMRequest, rehearsal: bool) -> "Call":
        image = request.image
        size = image.width, image.height
        return cls(
            image.media_type, *size, request.prompt, request.regions, request.digest, rehearsal
        )

    def request(self, pixels: bytes) -> VLMRequest:
        image = ImageInput(pixels, self.media_type, self.width, self.height)
        request = VLMRequest(image, self.prompt, self.regions)
        request.__dict__["digest"] = self.digest  # Each image is hashed once.
        return request


class Reply(Struct, frozen=True, array_like=True):
    """The answer to a load or a call. Memory is measured for loads and rehearsals only."""

    result: VLMResult | None = None
    error: str | None = None
    resident_bytes: int = 0
    peak_bytes: int = 0


def frame(message: Struct, raw_size: int = 0) -> bytes:
    body = msgspec.msgpack.encode(message)
    return HEADER.pack(len(body), raw_size) + body
