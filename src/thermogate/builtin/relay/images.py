"""Images as a server takes them: JPEG files, in base64."""

import base64
import io
import random

from msgspec.structs import replace
from PIL import Image, ImageChops

import thermogate as tg

JPEG = "image/jpeg"
_GRAIN_EDGE = 128
_GRAIN_LEVELS = bytes(level % 4 for level in range(256))


def to_base64(image: tg.ImageInput, *, least_edge: int = 1, grain: bool = False) -> str:
    """A JPEG file as it is, or pixels as a new one. A smaller image is padded to `least_edge`.

    With `grain`, the file is as large as a photo's, and unlike any that a server has cached.
    """
    data = image.data
    if image.media_type != JPEG or min(image.width, image.height) < least_edge or grain:
        data = _encode(image, least_edge, grain)
    return base64.b64encode(data).decode()


def with_new_files(request: tg.ChatRequest) -> tg.ChatRequest:
    """The same request with each image encoded afresh, for a server that can't read the user's."""
    images = []
    for image in request.images:
        file = tg.ImageInput(_encode(image.pixels), JPEG, image.width, image.height)
        images.append(replace(image, source=file))
    return request.with_images(images)


def _encode(image: tg.ImageInput, least_edge: int = 1, grain: bool = False) -> bytes:
    """At quality 100 with full colour, JPEG loses only rounding. PNG takes ten times as long."""
    try:
        picture = Image.open(io.BytesIO(image.data))
        picture.load()
    except OSError:
        raise tg.RequestRefusedError("the image can't be decoded") from None
    rgb = picture if picture.mode == "RGB" else picture.convert("RGB")
    if min(rgb.size) < least_edge:
        page = Image.new("RGB", (max(rgb.width, least_edge), max(rgb.height, least_edge)), "white")
        page.paste(rgb)
        rgb = page
    if grain:
        _add_grain(rgb)
    rgb.info.clear()  # Or Pillow would copy some of a JPEG's metadata.
    file = io.BytesIO()
    rgb.save(file, "JPEG", quality=100, subsampling="4:4:4")
    return file.getvalue()


def _add_grain(picture: Image.Image) -> None:
    """In place and in patches, so that it adds nothing to the memory that is being measured."""
    noise = random.randbytes(3 * _GRAIN_EDGE**2).translate(_GRAIN_LEVELS)
    grain = Image.frombytes("RGB", (_GRAIN_EDGE, _GRAIN_EDGE), noise)
    for left in range(0, picture.width, _GRAIN_EDGE):
        for top in range(0, picture.height, _GRAIN_EDGE):
            box = left, top, left + _GRAIN_EDGE, top + _GRAIN_EDGE
            picture.paste(ImageChops.difference(picture.crop(box), grain), box)
