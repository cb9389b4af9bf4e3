"""Decoding the pages of a TIFF. Only the renderer's process imports this."""

import itertools
from typing import IO

from PIL import Image, TiffImagePlugin

from thermogate.contracts.rasters import Raster
from thermogate.media.images import check_pixels, fitted_size, open_photo
from thermogate.media.pixels import to_8_bit
from thermogate.media.tiff_tags import page_frames, pixel_aspect_ratio
from thermogate.task import Limits


class TiffDocument:
    def __init__(self, stream: IO[bytes], limits: Limits) -> None:
        self._limits = limits
        self._image = TiffImagePlugin.TiffImageFile(stream)
        self._frames = list(itertools.islice(page_frames(self._image), limits.max_pages + 1))
        self.page_count = len(self._frames)

    def render(self, page: int) -> Raster:
        """The page upright, with square pixels."""
        tiff = self._image
        tiff.seek(self._frames[page - 1])
        check_pixels(tiff.size, self._limits)
        aspect_ratio = pixel_aspect_ratio(tiff)
        tiff.load()  # This also rotates it upright.
        image: Image.Image = tiff
        if aspect_ratio != 1:
            size = fitted_size(
                (tiff.width, round(tiff.height * aspect_ratio)), self._limits.max_edge
            )
            image = to_8_bit(tiff).resize(size, Image.Resampling.LANCZOS)
        return open_photo(image, self._limits).decode_raster()
