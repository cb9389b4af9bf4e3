"""Telling when a JPEG file can go to a server unchanged, which is faster and loses no quality."""

import io
import warnings

from PIL import ExifTags
from PIL.JpegImagePlugin import JpegImageFile

from thermogate.contracts.vision import MAX_IMAGE_BYTES, ImageInput

_END = b"\xff\xd9"
_HUFFMAN_TABLE = b"\xff\xc4"  # Webcams leave it out, and not every decoder has a default one.


def as_plain_jpeg(data: object, size: tuple[int, int]) -> ImageInput | None:
    """The file itself, if it is a whole, upright, baseline JPEG of this size. Otherwise `None`."""
    if not isinstance(data, bytes) or len(data) > MAX_IMAGE_BYTES:
        return None
    if not data.endswith(_END) or _HUFFMAN_TABLE not in data:
        return None
    try:
        with warnings.catch_warnings(action="ignore"), JpegImageFile(io.BytesIO(data)) as image:
            if image.size != size or not _is_plain(image):
                return None
            image.draft("L", (1, 1))  # The cheapest decoding that still reads the whole file.
            image.load()
    except Exception:  # Decoding it in the usual way will name the fault.
        return None
    return ImageInput(data, "image/jpeg", *size)


def _is_plain(image: JpegImageFile) -> bool:
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_unusual = {"progressive", "adobe", "mp"} & image.info.keys()
    return image.mode in ("RGB", "L") and is_upright and not is_unusual
