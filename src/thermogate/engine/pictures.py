"""From a request's image files to the pixels that a worker is sent."""

import hashlib
import os
from collections.abc import Sequence

from msgspec.structs import replace

from thermogate.backends.worker.memory import release_freed_memory
from thermogate.contracts.chat import ChatImage
from thermogate.contracts.errors import HeldError, InvalidInputError
from thermogate.contracts.plugins import ProviderOffer
from thermogate.contracts.rasters import Raster
from thermogate.contracts.reasons import GateReason, HoldCode
from thermogate.contracts.vision import ImageInput
from thermogate.device.device import Device
from thermogate.device.wording import describe_shortage
from thermogate.jobs.chat import useful_edge
from thermogate.jobs.functions import as_chat_image, limits_for_function
from thermogate.media.images import DecodedPhoto, Photo, as_input, open_photo, read_file
from thermogate.task import Task

# Below this, decoding fits within the reserve that a sensor keeps back.
_CHECK_DECODE_FROM_BYTES = 32 * 2**20


class Pictures:
    """Decodes images, but not those of the last request again, unless the worker needs them.

    Its methods raise `InvalidInputError`, or `HeldError` if there is too little memory.
    """

    def __init__(self, device: Device, task: Task) -> None:
        self._device = device
        self._limits = task.limits
        self._function_limits = limits_for_function(task)
        self._last_sizes: dict[str, tuple[int, int]] = {}
        """By digest. Nothing else of an image is kept."""
        self._held_bytes = 0
        self.note: str | None = None
        """On how the latest request's files were read."""

    def open(self, images: Sequence[ChatImage], offer: ProviderOffer) -> list[ChatImage]:
        """Each with its size and digest. One that was seen last time keeps its file as source."""
        self.note = None
        self._held_bytes = 0
        if offer.is_function:
            self._last_sizes = {}
            return [self._open_for_function(image) for image in images]
        opened = []
        for number, image in enumerate(images, start=1):
            try:
                opened.append(self._open(image, offer, len(images), is_first=True))
            except InvalidInputError as error:
                which = f"image {number}: " if len(images) > 1 else ""
                raise InvalidInputError(f"{which}{error}") from None
        self._last_sizes = {image.digest: (image.width, image.height) for image in opened}
        return opened

    def load(
        self, images: Sequence[ChatImage], offer: ProviderOffer, cached: int
    ) -> list[ChatImage]:
        """Opened images with their pixels, except for the first `cached`."""
        if offer.is_function:
            return list(images)
        loaded = [replace(image, source=None) for image in images[:cached]]
        for image in images[cached:]:
            loaded.append(self._open(image, offer, len(images), is_first=False))
            if loaded[-1].digest != image.digest:
                raise InvalidInputError("the file changed while it waited")
        return loaded

    def _open(
        self, image: ChatImage, offer: ProviderOffer, count: int, *, is_first: bool
    ) -> ChatImage:
        if isinstance(image.source, ImageInput):
            return image
        data = image.source or b""
        if isinstance(data, str | os.PathLike):
            data = read_file(data, self._limits.max_file_bytes)
        photo = open_photo(data, self._limits)
        edge = useful_edge(photo.footprint.size, image.detail, offer, count)
        if edge < max(photo.footprint.size):
            photo = open_photo(data, replace(self._limits, max_edge=edge))
        self.note = self.note or photo.note
        if not isinstance(data, bytes):
            return ChatImage(as_input(self._decode(photo)), image.detail)
        digest = image.digest
        if is_first or not isinstance(image.source, bytes):  # A file may have changed since.
            digest = f"{hashlib.sha256(data).hexdigest()}-{edge}"
        if is_first and digest in self._last_sizes:
            return ChatImage(image.source, image.detail, *self._last_sizes[digest], digest)
        del data
        pixels = as_input(self._decode(photo))
        return ChatImage(pixels, image.detail, pixels.width, pixels.height, digest)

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
