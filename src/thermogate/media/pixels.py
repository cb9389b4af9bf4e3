"""Converting any bit depth, palette or transparency to the 8-bit RGB that a person would see."""

import bisect
import math
import re
import sys
from array import array

from PIL import Image, ImageChops, ImageFile, ImageFilter, ImageMath

from thermogate.contracts.errors import InvalidInputError

# Floats run to 1, and sensors and scanners put 8, 10 or 12 bits in a 16-bit file.
_FULL_SCALES = (1, 255, 1023, 4095, 65535)
_OVERSHOOT = 0.05
# A picture that spans less of its full scale than this is stretched.
_NARROW_SHARE = 1 / 3
# A level this many times the picture's range away from it is a border, or marks missing data.
_FAR = 8
_SAMPLE_EDGE = 384
# Greys to put behind a transparent image, best first. Ink within `_CONTRAST` of one is invisible.
_BACKGROUNDS = (255, 0, 128, *range(192, 56, -8))
_CONTRAST = 48
_NEGLIGIBLE_SHARE = 0.005


def to_8_bit(image: Image.Image) -> Image.Image:
    """Convert to mode L, RGB or RGBA, which can all be resampled."""
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255, which turns a 16-bit picture white.
        return _scale(image, *_black_and_white([_sample(image)]))
    if image.mode == "La":  # Pillow converts this to nothing else.
        image = image.convert("LA")
    opaque_mode = "L" if image.mode == "L" else "RGB"
    wanted = "RGBA" if image.has_transparency_data else opaque_mode
    return image if image.mode == wanted else image.convert(wanted)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether a file that is not loaded yet has 16 bits for each colour."""
    return bool(image.tile and re.fullmatch("RGB[AX]?;16[BLN]", _raw_mode(image)))


def _raw_mode(image: ImageFile.ImageFile) -> str:
    args = image.tile[0].args
    return str(args[0] if isinstance(args, tuple) else args)


def scale_deep_colour(high: ImageFile.ImageFile, low: ImageFile.ImageFile) -> Image.Image:
    """`to_8_bit` for 16-bit colour, from the same file opened twice.

    Pillow keeps only the high bytes. Told the other byte order, it keeps the low ones.
    """
    layout = _raw_mode(low).replace("N", "B" if sys.byteorder == "big" else "L")
    swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
    low.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in low.tile
    ]
    samples = [_join_bytes(_sample(high), _sample(low), band) for band in "RGB"]
    black, white = _black_and_white(samples)
    bands = [_scale(_join_bytes(high, low, band), black, white) for band in "RGB"]
    if high.mode == "RGBA":
        bands.append(high.getchannel("A"))
    return Image.merge(high.mode, bands)


def _join_bytes(high: Image.Image, low: Image.Image, band: str) -> Image.Image:
    bands = {"high": high.getchannel(band), "low": low.getchannel(band)}
    joined: Image.Image = ImageMath.lambda_eval(lambda of: of["high"] * 256 + of["low"], **bands)
    return joined


def _sample(image: Image.Image) -> Image.Image:
    size = min(image.width, _SAMPLE_EDGE), min(image.height, _SAMPLE_EDGE)
    return image.resize(size, Image.Resampling.NEAREST)


def _scale(image: Image.Image, black: float, white: float) -> Image.Image:
    """Map `black` to 0 and `white` to 255, and clip the rest. NaN becomes black."""
    gain = 255 / (white - black)
    return image.convert("F").point(lambda value: (value - black) * gain + 0.5).convert("L")


def _black_and_white(samples: list[Image.Image]) -> tuple[float, float]:
    """The levels to show as black and white: the full scale, if the picture uses enough of it."""
    floats = array("f", b"".join(sample.convert("F").tobytes() for sample in samples))
    values = sorted(filter(math.isfinite, floats))
    if not values:
        raise InvalidInputError("the image has no picture: its values are NaN or infinite")
    low, high = _main_range(values)
    span = high - low
    full = next((top for top in _FULL_SCALES if high <= top * (1 + _OVERSHOOT)), None)
    if full and low >= -full * _OVERSHOOT and not 0 < span < full * _NARROW_SHARE:
        return 0, full
    if not span:
        return low - abs(low), high + abs(high)
    # Small highlights and shadows belong to the picture, if they are near the rest of it.
    darkest = values[bisect.bisect_left(values, low - span)]
    brightest = values[bisect.bisect_right(values, high + span) - 1]
    return min(darkest, low), max(brightest, high)


def _main_range(values: list[float]) -> tuple[float, float]:
    """The range of sorted values, without outliers such as hot pixels and no-data marks."""
    # A blank page can be nearly all of a picture, and the few marks on it are not outliers.
    median = values[len(values) // 2]
    marks = [value for value in values if value != median]
    outliers = min(len(values) // 100, (len(marks) + 3) // 4)
    levels = sorted({median, *marks[outliers : len(marks) - outliers]})
    low, high = levels[0], levels[-1]
    if len(levels) > 2:
        inner = (levels[-2] - levels[1]) or min(levels[1] - low, high - levels[1])
        # A far level is brought near, not dropped, so that it stays distinct from the picture.
        if levels[1] - low > _FAR * inner:
            low = levels[1] - inner / 8
        if high - levels[-2] > _FAR * inner:
            high = levels[-2] + inner / 8
    return low, high


def flatten(image: Image.Image) -> Image.Image:
    """Convert to RGB, on the background that leaves most of the drawing visible."""
    if image.mode != "RGBA":
        return image if image.mode == "RGB" else image.convert("RGB")
    alpha = image.getchannel("A")
    outline = image.convert("L").histogram(_outline(alpha))
    negligible = sum(outline) * _NEGLIGIBLE_SHARE

    def lost_on(grey: int) -> float:
        return max(negligible, sum(outline[max(0, grey - _CONTRAST) : grey + _CONTRAST]))

    grey = min(_BACKGROUNDS, key=lost_on)
    flat = Image.new("RGB", image.size, (grey, grey, grey))
    flat.paste(image, mask=alpha)
    return flat


def _outline(alpha: Image.Image) -> Image.Image:
    """A mask of the ink next to transparency. Ink inside other ink shows on any background."""
    solid = max((level for level, count in enumerate(alpha.histogram()) if count), default=0)
    ink = alpha.point(lambda level: 255 * (level > solid / 4))
    transparent = alpha.point(lambda level: 255 * (level < 192))
    return ImageChops.darker(ink, transparent.filter(ImageFilter.BoxBlur(1)))
