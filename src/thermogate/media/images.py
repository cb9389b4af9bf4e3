"""Decoding an image file to the upright 8-bit RGB pixels that every provider gets.

An image is decoded once, here, before the gate. So no file can fail a provider, and a worker's
memory depends on the task's `max_edge`, never on the camera.
"""

import contextlib
import io
import os
import stat
import warnings
from collections.abc import Iterator

from msgspec import Struct
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from thermogate.contracts.errors import InvalidInputError
from thermogate.contracts.rasters import ImageFile as FileSource
from thermogate.contracts.rasters import PixelSource, Raster, copy_source, ppm_header
from thermogate.contracts.vision import ImageInput
from thermogate.media import heif, jpeg, tiff_tags
from thermogate.media.kinds import Kind, kind_of
from thermogate.media.pixels import flatten, is_deep_colour, scale_deep_colour, to_8_bit
from thermogate.task import Limits

ImageSource = FileSource | PixelSource | Raster
"""A path, a file's bytes, a Pillow image of any mode, or an RGB array."""

SEVERAL_PARTS = "it has several pages or frames; run_batch gives a result for each"

# Not EPS or similar formats, which Pillow decodes by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "PPM", "JPEG2000")
_PPM = "image/x-portable-pixmap"
_FORMAT_NAMES = "JPEG, PNG, WebP, TIFF, GIF, BMP, AVIF, HEIC, PNM or JPEG 2000"
# Bytes for each pixel while decoding. Pillow keeps 4; these formats' libraries keep copies too.
_DECODER_BYTES = {"WEBP": 16, "AVIF": 12, "JPEG2000": 16}
_DEEP_COLOUR_BYTES = 24
_CONVERSION_BYTES = 9
_REDUCING_GAP = 1.5
_MAX_TRIAL_DECODE_PIXELS = 25_000_000
_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class _DamagedError(InvalidInputError):
    """The file doesn't decode, which is also true of one that is still being written."""


class Footprint(Struct, frozen=True):
    """What an image costs: its size once prepared, and the most memory that preparing takes."""

    size: tuple[int, int]
    decode_bytes: int


class Photo:
    """An image whose header has been read and checked. Its pixels are not decoded yet."""

    def __init__(self, source: FileSource, limits: Limits) -> None:
        self._limits = limits
        data = self._data = read_file(source, limits.max_file_bytes)
        with _refusing_damage(limits):
            self._image = image = _open(data)
            check_pixels(image.size, limits)
            self.full_size = image.size
            self.note = _check_single_picture(image)
            self._lacks_end = jpeg.lacks_end(data)
            copies = 3 if self._lacks_end else 1  # It is decoded twice, and the two compared.
            held_bytes = copies * len(data)
            if isinstance(image, JpegImagePlugin.JpegImageFile):
                held_bytes += jpeg.coefficient_bytes(image)
                jpeg.draft(image, limits.max_edge)
            per_pixel = copies * _bytes_per_pixel(image)
        self.footprint = footprint_of(image.size, limits, per_pixel, held_bytes)

    def decode(self) -> ImageInput:
        return as_input(self.decode_raster())

    def decode_raster(self) -> Raster:
        """The pixels, upright and no longer than `max_edge` a side."""
        data = self._data
        self._data = b""  # So that the file's bytes are freed on return.
        size = self._image.size
        header = ppm_header(size)
        is_ready = data.startswith(header) and len(data) == len(header) + 3 * size[0] * size[1]
        if is_ready and max(size) <= self._limits.max_edge:  # As a camera's raw frame may be.
            return Raster(data, *size)
        with _refusing_damage(self._limits), contextlib.closing(self._image) as opened:
            return to_raster(_prepare(self._load(data), opened, self._limits))

    def _load(self, data: bytes) -> Image.Image:
        """8-bit pixels, perhaps already reduced."""
        image = self._image
        if self._lacks_end:
            return to_8_bit(jpeg.load_without_end(data, self._limits.max_edge))
        if image.format == "HEIF" and image.mode == "RGB":
            return heif.load_reduced(data, _reducing_factor(image.size, self._limits))
        if is_deep_colour(image):
            return scale_deep_colour(image, _open(data))
        image.load()
        return to_8_bit(image)


class DecodedPhoto:
    """A `Photo` whose pixels were in memory already."""

    note = None

    def __init__(self, source: Raster | Image.Image, limits: Limits) -> None:
        self._source = source
        self._limits = limits
        self.full_size = size = source.width, source.height
        if 0 in size:
            raise InvalidInputError("the image has no pixels")
        is_rgb = isinstance(source, Raster) or source.mode == "RGB"
        self.footprint = footprint_of(size, limits, 4 if is_rgb else _CONVERSION_BYTES)

    def decode(self) -> ImageInput:
        return as_input(self.decode_raster())

    def decode_raster(self) -> Raster:
        image = self._source
        if isinstance(image, Raster):
            size = image.width, image.height
            if size == self.footprint.size:
                return image
            image = Image.frombytes("RGB", size, image.rows)
        with _refusing_damage(self._limits):
            return to_raster(_prepare(to_8_bit(image), image, self._limits))


def open_photo(source: ImageSource, limits: Limits) -> Photo | DecodedPhoto:
    copy = source if isinstance(source, Image.Image) else copy_source(source)
    if isinstance(copy, Raster | Image.Image):
        return DecodedPhoto(copy, limits)
    return Photo(copy, limits)


def _prepare(image: Image.Image, original: Image.Image, limits: Limits) -> Image.Image:
    """Scale and rotate the original's 8-bit pixels to upright RGB within `max_edge`."""
    size = fitted_size(original.size, limits.max_edge)
    if size != image.size:
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=_REDUCING_GAP)
    # Last, and not by `ImageOps.exif_transpose`, so that only the small copy is rotated.
    if transpose := _TRANSPOSES.get(_orientation(original)):
        image = image.transpose(Image.Transpose[transpose])
    return flatten(image)


def source_name(image: ImageSource) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def looks_unfinished(data: bytes) -> bool:
    """Whether a file may still be being written. JPEG and PNG have end markers to check."""
    if data.startswith(jpeg.START):
        return jpeg.lacks_end(data)
    if data.startswith(b"\x89PNG"):
        return b"IEND" not in data[-1024:]
    try:
        read_image(
            data, Limits(max_file_bytes=len(data), max_pixels=_MAX_TRIAL_DECODE_PIXELS, max_edge=64)
        )
    except InvalidInputError as error:
        return isinstance(error, _DamagedError)
    return False


def read_image(source: ImageSource, limits: Limits | None = None) -> ImageInput:
    """An image as the engine gives it to a provider. Raises `InvalidInputError`."""
    return open_photo(source, limits or Limits()).decode()


def encode(image: Image.Image) -> ImageInput:
    return as_input(to_raster(image))


def to_raster(image: Image.Image) -> Raster:
    """The image must be RGB."""
    return Raster(ppm_header(image.size) + image.tobytes(), *image.size)


def as_input(raster: Raster) -> ImageInput:
    """A provider gets a binary PPM, which needs no decoding and which Pillow can open."""
    return ImageInput(raster.ppm, _PPM, raster.width, raster.height)


def fitted_size(size: tuple[int, int], max_edge: int) -> tuple[int, int]:
    scale = min(1.0, max_edge / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _reducing_factor(size: tuple[int, int], limits: Limits) -> int:
    """How far plain averaging may shrink an image, before the slower filter finishes the job."""
    return max(1, int(max(size) / limits.max_edge / _REDUCING_GAP))


def footprint_of(
    size: tuple[int, int], limits: Limits, per_pixel: int = 4, held_bytes: int = 0
) -> Footprint:
    """The footprint of an image decoded at this size, with the copies that shrinking makes."""
    check_pixels(size, limits)
    width, height = fitted_size(size, limits.max_edge)
    pixels = size[0] * size[1]
    fitted = width * height
    factor = _reducing_factor(size, limits)
    reduced = pixels // factor**2 if factor > 1 else 0
    between_passes = width * size[1] // factor if fitted < pixels else 0
    copies = 4 * (reduced + between_passes) + 10 * fitted
    return Footprint((width, height), held_bytes + per_pixel * pixels + copies)


def check_pixels(size: tuple[int, int], limits: Limits) -> None:
    if size[0] * size[1] > limits.max_pixels:
        raise InvalidInputError(
            f"the image is too large: over {limits.max_pixels:,} pixels (limits.max_pixels)"
        )


def _bytes_per_pixel(image: ImageFile.ImageFile) -> int:
    if is_deep_colour(image):
        return _DEEP_COLOUR_BYTES
    converted = 0 if image.mode in ("RGB", "L") else _CONVERSION_BYTES
    if image.format == "HEIF":
        return heif.decoder_bytes(image) + converted
    return _DECODER_BYTES.get(image.format or "", 4) + converted


def read_file(source: FileSource, max_bytes: int) -> bytes:
    if isinstance(source, bytes):
        data = source
    else:
        try:
            status = os.stat(source)
            if not stat.S_ISREG(status.st_mode):  # Opening a pipe could block for ever.
                raise InvalidInputError("it is not a regular file")
            with open(source, "rb") as stream:
                data = stream.read(min(status.st_size, max_bytes) + 1)
        except OSError as error:
            raise InvalidInputError(f"it can't be read: {error.strerror}") from None
    if not data:
        raise InvalidInputError("the file is empty")
    if len(data) > max_bytes:
        raise InvalidInputError(
            f"the file is too large: over {max_bytes:,} bytes (limits.max_file_bytes)"
        )
    return data


def _open(data: bytes) -> ImageFile.ImageFile:
    stream = io.BytesIO(data)
    # `Image.open` refuses a 200 MP photo, by a limit that is the whole program's to set. So the
    # formats that phones write are opened directly, and `limits.max_pixels` bounds them.
    with contextlib.suppress(SyntaxError):
        if data.startswith(jpeg.START):
            return JpegImagePlugin.jpeg_factory(stream)
    try:
        return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        if (kind := kind_of(data)) in (Kind.PDF, Kind.VIDEO):
            what = "a PDF" if kind is Kind.PDF else "video or audio"
            raise InvalidInputError(
                f"it is not an image but {what}; `thermogate run` and run_batch read PDFs and video"
            ) from None
        if data[4:8] != b"ftyp":
            raise
    return heif.open_heif(data)


@contextlib.contextmanager
def _refusing_damage(limits: Limits) -> Iterator[None]:
    """Turn a decoder's errors into `InvalidInputError`, as their messages may quote the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InvalidInputError:
        raise
    except UnidentifiedImageError:
        raise _DamagedError(
            f"it is not an image ({_FORMAT_NAMES}), or its header is truncated or corrupt"
        ) from None
    except Image.DecompressionBombError:
        most = min(limits.max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or 0))
        raise InvalidInputError(
            f"the image is too large: over {most:,} pixels (limits.max_pixels, or Pillow's own "
            "limit on formats other than JPEG and HEIC)"
        ) from None
    except MemoryError:
        raise InvalidInputError("there is too little memory to decode it") from None
    except Exception:
        raise _DamagedError("the image is truncated or corrupt") from None


def _check_single_picture(image: ImageFile.ImageFile) -> str | None:
    """Refuse several pages or frames. Returns a note if embedded pictures are ignored."""
    if not getattr(image, "is_animated", False):
        return None
    if image.format == "MPO":  # How phones attach a preview, depth map or HDR gain map to a JPEG.
        return "the main picture was used, not the others embedded in this JPEG"
    if image.format != "TIFF":
        raise InvalidInputError(
            "it has several pages or frames; save it as a video, or each frame as its own file"
        )
    if tiff_tags.has_several_pages(image):
        raise InvalidInputError(SEVERAL_PARTS)
    image.seek(0)
    return None


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged metadata is no reason to refuse good pixels.
        return 1
