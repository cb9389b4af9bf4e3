"""From a request's image files to the pixels that a worker is sent."""

import hashlib
import os
from collections.abc import Sequence

from msgspec.structs import replace

from thermogate.backends.worker.memory import release_freed_memory
from thermogate.contracts.chat import ChatImage, Detail
from thermogate.contracts.errors import HeldError, InvalidInputError
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.rasters import Raster
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.vision import ImageInput
from thermogate.device.device import Device
from thermogate.device.wording import describe_shortage
from thermogate.jobs.chat import useful_edge, with_legible_edge
from thermogate.jobs.functions import as_chat_image, limits_for_function
from thermogate.media.images import DecodedPhoto, Photo, as_input, open_photo, read_file
from thermogate.media.plain_jpeg import as_plain_jpeg
from thermogate.task import Task

# Below this, decoding fits within the reserve that a sensor keeps back.
_CHECK_DECODE_FROM_BYTES = 32 * 2**20


def are_opened_alike(offer: ProviderOffer, other: ProviderOffer) -> bool:
    """Whether images that were opened for one of these modes will do for the other."""
    return (
        offer.is_function == other.is_function
        and offer.adapts_detail == other.adapts_detail
        and offer.takes_jpeg == other.takes_jpeg
    )


class Pictures:
    """Decodes images, but not those of the last request again, unless the worker needs them.

    Its methods raise `InvalidInputError`, or `HeldError` if there is too little memory.
    """

    def __init__(self, device: Device, task: Task) -> None:
        self._device = device
        self._limits = task.limits
        self._function_limits = limits_for_function(task)
        self._last_images: dict[tuple[str, Detail], ChatImage] = {}
        """The last request's, by digest and detail, without their files or pixels."""
        self._held_bytes = 0
        self.note: str | None = None
        """On how the latest request's files were read."""

    def open(self, images: Sequence[ChatImage], offer: ProviderOffer) -> list[ChatImage]:
        """Each with its size, digest and legible edge. A file seen last time is not decoded."""
        self.note = None
        self._held_bytes = 0
        if offer.is_function:
            self._last_images = {}
            return [self._open_for_function(image) for image in images]
        opened = []
        for number, image in enumerate(images, start=1):
            try:
                opened.append(self._open(image, offer, len(images)))
            except InvalidInputError as error:
                which = f"image {number}: " if len(images) > 1 else ""
                raise InvalidInputError(f"{which}{error}") from None
        self._last_images = {
            (image.digest, image.detail): replace(image, source=None) for image in opened
        }
        return opened

    def load(
        self, images: Sequence[ChatImage], offer: ProviderOffer, cached: int
    ) -> list[ChatImage]:
        """Opened images with their pixels, except for the first `cached`."""
        if offer.is_function:
            return list(images)
        loaded = [replace(image, source=None) for image in images[:cached]]
        for image in images[cached:]:
            if not isinstance(image.source, ImageInput):
                photo, data, digest = self._read_header(image, offer, len(images))
                if digest != image.digest:
                    raise InvalidInputError("the file changed while it waited")
                image = replace(image, source=self._to_input(photo, data, offer))
            loaded.append(image)
        return loaded

    def _open(self, image: ChatImage, offer: ProviderOffer, count: int) -> ChatImage:
        if not isinstance(image.source, ImageInput):
            photo, data, digest = self._read_header(image, offer, count)
            self.note = self.note or photo.note
            if known := self._last_images.get((digest, image.detail)):
                return replace(known, source=image.source)
            pixels = self._to_input(photo, data, offer)
            image = ChatImage(pixels, image.detail, pixels.width, pixels.height, digest)
        # Pixels that came in memory have a digest only now.
        if known := self._last_images.get((image.digest, image.detail)):
            return replace(known, source=image.source)
        return with_legible_edge(image, offer)

    def _read_header(
        self, image: ChatImage, offer: ProviderOffer, count: int
    ) -> tuple[Photo | DecodedPhoto, object, str]:
        """The image, still to be decoded, its data, and its digest if it came as a file."""
        data = image.source or b""
        assert not isinstance(data, ImageInput)
        if isinstance(data, str | os.PathLike):
            data = read_file(data, self._limits.max_file_bytes)
        photo = open_photo(data, self._limits)
        edge = useful_edge(photo.footprint.size, image.detail, offer, count)
        if edge < max(photo.footprint.size):
            photo = open_photo(data, replace(self._limits, max_edge=edge))
        if not isinstance(data, bytes):
            return photo, data, ""
        return photo, data, f"{hashlib.sha256(data).hexdigest()}-{edge}"

    def _to_input(
        self, photo: Photo | DecodedPhoto, data: object, offer: ProviderOffer
    ) -> ImageInput:
        if offer.takes_jpeg and (file := as_plain_jpeg(data, photo.footprint.size)):
            return file
        return as_input(self._decode(photo))

    def _open_for_function(self, image: ChatImage) -> ChatImage:
        source = image.source.data if isinstance(image.source, ImageInput) else image.source
        photo = open_photo(source or b"", self._function_limits)
        raster = self._decode(photo)
        self.note = photo.note
        if photo.footprint.size != photo.full_size:
            self.note = f"the image was shrunk to {raster.width}x{raster.height} (limits.max_edge)"
        return as_chat_image(raster)

    def _decode(self, photo: Photo | DecodedPhoto) -> Raster:
        needed = photo.footprint.decode_bytes
        is_large = self._held_bytes + needed >= _CHECK_DECODE_FROM_BYTES
        if is_large:
            reading = self._device.observe()
            if reading.available_bytes is not None and reading.available_bytes < needed:
                shortage = describe_shortage(reading, {"decoding this image": needed})
                raise HeldError(GateReason.RESOURCES, shortage, HoldCode.MEMORY)
        pixels = photo.decode_raster()
        self._held_bytes += len(pixels.ppm)
        if is_large:
            release_freed_memory()  # Or the gate would count it against the mode.
        return pixels
