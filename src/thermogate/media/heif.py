"""HEIC photos. pillow-heif is imported only for such a file, so it may be uninstalled."""

import io
import math

from PIL import Image, ImageFile, UnidentifiedImageError

from thermogate.contracts.errors import InvalidInputError

_STRIP_ROWS = 16


def open_heif(data: bytes) -> ImageFile.ImageFile:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InvalidInputError("it may be HEIC, which needs the pillow-heif package") from None
    try:
        image: ImageFile.ImageFile = HeifImageFile(io.BytesIO(data))
    except SyntaxError:
        raise UnidentifiedImageError from None
    return image


def decoder_bytes(image: Image.Image) -> int:
    """Bytes for each pixel that libheif holds at its peak: the coded planes, and RGB."""
    is_subsampled = image.info.get("chroma") == 420
    if image.info["bit_depth"] > 8:
        return 8 if is_subsampled else 17
    return 5 if is_subsampled else 10


def load_reduced(data: bytes, factor: int) -> Image.Image:
    """RGB, reduced a strip at a time, so that Pillow never holds a copy of the whole."""
    from pillow_heif import HeifFile

    heif = HeifFile(io.BytesIO(data), remove_stride=False)
    pixels = memoryview(heif.data)
    width, height = heif.size
    image = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    for top in range(0, height, _STRIP_ROWS * factor):
        size = width, min(_STRIP_ROWS * factor, height - top)
        strip = Image.frombytes("RGB", size, pixels[top * heif.stride :], "raw", "RGB", heif.stride)
        image.paste(strip.reduce(factor), (0, top // factor))
    return image
