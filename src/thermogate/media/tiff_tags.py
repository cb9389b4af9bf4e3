"""What a TIFF's tags say about its pages. Nothing here decodes a pixel."""

import itertools
import warnings
from collections.abc import Iterator
from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin

_THUMBNAIL_OR_MASK = 0b101
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_MAX_ASPECT_RATIO = 4


def is_document(stream: IO[bytes]) -> bool:
    """Whether a TIFF has several pages, or is a fax. Any other is read as a plain image."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = TiffImagePlugin.TiffImageFile(stream)
            return pixel_aspect_ratio(image) != 1 or has_several_pages(image)
    except Exception:  # The image decoder will say what is wrong with it.
        return False


def has_several_pages(image: Image.Image) -> bool:
    """This may leave the image on another frame."""
    return len(list(itertools.islice(page_frames(image), 2))) > 1


def page_frames(image: Image.Image) -> Iterator[int]:
    """The index of each frame that is a page. A damaged one counts, so that it gets a result."""
    yield 0
    last_failed = False
    for frame in itertools.count(1):
        try:
            image.seek(frame)
            subfile_type = image.getexif().get(ExifTags.Base.NewSubfileType, 0)
        except EOFError:
            return
        except Exception:
            if last_failed:  # The chain of pages is broken, so no later page can be found.
                return
            last_failed = True
            yield frame
        else:
            last_failed = False
            if not subfile_type & _THUMBNAIL_OR_MASK:
                yield frame


def pixel_aspect_ratio(image: TiffImagePlugin.TiffImageFile) -> float:
    """A pixel's height over its width, once upright. A standard fax is 204 x 98 dots an inch."""
    across = float(image.tag_v2.get(TiffImagePlugin.X_RESOLUTION, 0))
    down = float(image.tag_v2.get(TiffImagePlugin.Y_RESOLUTION, 0))
    if not down or not 1 / _MAX_ASPECT_RATIO <= across / down <= _MAX_ASPECT_RATIO:
        return 1
    is_sideways = image.tag_v2.get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS
    return round(down / across if is_sideways else across / down, 2)
