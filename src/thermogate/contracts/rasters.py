"""Images that a caller holds in memory. Neither Pillow nor NumPy is imported to recognise them."""

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

from thermogate.contracts.calls import Private
from thermogate.contracts.errors import ContractError, InvalidInputError

if TYPE_CHECKING:
    from PIL import Image

_WHAT_AN_IMAGE_IS = (
    "image must be a path, the bytes of an image file, a Pillow image or an RGB array"
)


class PixelSource(Protocol):
    """A Pillow image of any mode, or an RGB array: `uint8`, shaped height x width x 3."""

    def tobytes(self) -> bytes: ...


class Raster(Private, frozen=True):
    """Upright 8-bit RGB pixels of any size, which can't change."""

    ppm: bytes
    """The rows, behind the header of a binary PPM."""
    width: int
    height: int

    @property
    def rows(self) -> memoryview:
        return memoryview(self.ppm)[-3 * self.width * self.height :]


ImageFile: TypeAlias = str | os.PathLike[str] | bytes
"""A path, or a file's bytes."""
ImageCopy: TypeAlias = "ImageFile | Raster | Image.Image"


def ppm_header(size: tuple[int, int]) -> bytes:
    return b"P6\n%d %d\n255\n" % size


def check_source(image: object) -> None:
    """Raises `ContractError` unless this is a kind of image that is taken."""
    if not isinstance(image, str | bytes | os.PathLike | Raster) and not _is_pillow_image(image):
        _view_array(image)


def copy_source(image: Any) -> ImageCopy:
    """The image as it is now, so that a camera may reuse its buffer while the copy waits.

    Raises as `check_source` does, or `InvalidInputError` for a Pillow image that can't be loaded.
    """
    if isinstance(image, str | bytes | os.PathLike | Raster):
        return image
    if _is_pillow_image(image):
        try:
            return image.copy()
        except Exception:  # Decoders raise many types, and some messages quote the file.
            raise InvalidInputError("the image is closed, truncated or corrupt") from None
    view = _view_array(image)
    height, width, _ = image.shape
    rows = view if view.c_contiguous else image.tobytes()
    return Raster(b"".join([ppm_header((width, height)), rows]), width, height)


def _is_pillow_image(image: object) -> TypeGuard["Image.Image"]:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(image, pillow.Image)


def _view_array(array: Any) -> memoryview:
    try:
        view = memoryview(array)
        shape = tuple(array.shape)
    except (TypeError, ValueError, AttributeError):
        raise ContractError(f"{_WHAT_AN_IMAGE_IS}, not {type(array).__name__}") from None
    if view.format != "B":
        dtype = getattr(array, "dtype", view.format)
        raise ContractError(f"an image array must hold uint8, from 0 to 255, not {dtype}")
    if len(shape) != 3 or shape[2] != 3 or 0 in shape:
        is_channels_first = len(shape) == 3 and shape[0] == 3
        advice = (
            "for channels first, pass array.transpose(1, 2, 0)"
            if is_channels_first
            else "for grey or RGBA, pass Image.fromarray(array)"
        )
        raise ContractError(
            f"an image array must be RGB, shaped (height, width, 3), not {shape}; {advice}"
        )
    return view
