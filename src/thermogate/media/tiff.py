"""The pages of a TIFF, as scanners and fax machines write them."""

import itertools
import warnings
from collections.abc import Iterator
from typing import IO

from PIL import Image, TiffImagePlugin

from thermogate.contracts.rasters import Raster
from thermogate.media.images import footprint_of, open_photo
from thermogate.media.pixels import to_8_bit
from thermogate.task import Limits

_SUBFILE_TYPE = 254
_THUMBNAIL_OR_MASK = 0b101
_ORIENTATIONS_ON_THEIR_SIDE = (5, 6, 7, 8)
_ORIENTATION = 274
_MAX_STRETCH = 4


class TiffDocument:
    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._limits = limits
        self._image = TiffImagePlugin.TiffImageFile(stream)
        self._frames = list(itertools.islice(_page_frames(self._image), limits.max_pages + 1))
        self.page_count = len(self._frames)

    def render(self, page: int) -> Raster:
        image = self._image
        image.seek(self._frames[page - 1])
        footprint_of(image.size, self._limits)  # Refuses one with too many pixels.
        stretch = _stretch(image)
        image.load()  # This also rotates it upright.
        if stretch == 1:
            return open_photo(image, self._limits).decode_raster()
        width, height = image.width, image.height * stretch
        scale = min(1, self._limits.max_edge / max(width, height))
        size = max(1, round(width * scale)), max(1, round(height * scale))
        resized = to_8_bit(image).resize(size, Image.Resampling.LANCZOS)
        return open_photo(resized, self._limits).decode_raster()


def is_document(stream: IO[bytes]) -> bool:
    """Whether a TIFF has several pages, or is a fax. Any other is read as a plain image."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = TiffImagePlugin.TiffImageFile(stream)
            return _stretch(image) != 1 or len(list(itertools.islice(_page_frames(image), 2))) > 1
    except Exception:  # The image decoder will say what is wrong with it.
        return False


def _page_frames(image: TiffImagePlugin.TiffImageFile) -> Iterator[int]:
    """The index of each frame that is a page. A damaged one counts, so that it gets its result."""
    yield 0
    failures = 0
    for frame in itertools.count(1):
        try:
            image.seek(frame)
        except EOFError:
            return
        except Exception:
            failures += 1
            if failures > 1:  # The chain of pages is broken, and has no more to give.
                return
            yield frame
        else:
            failures = 0
            if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
                yield frame


def _stretch(image: TiffImagePlugin.TiffImageFile) -> float:
    """A pixel's height over its width, once upright. A standard fax is 204 x 98 dots an inch."""
    across = float(image.tag_v2.get(TiffImagePlugin.X_RESOLUTION, 0))
    down = float(image.tag_v2.get(TiffImagePlugin.Y_RESOLUTION, 0))
    if not down or not 1 / _MAX_STRETCH <= across / down <= _MAX_STRETCH:
        return 1
    is_on_its_side = image.tag_v2.get(_ORIENTATION) in _ORIENTATIONS_ON_THEIR_SIDE
    return round(down / across if is_on_its_side else across / down, 2)
