"""Finding how large an image must be for its print to be read.

Print is thin strokes, in every direction, on a plain background. Foliage, fur and gravel have the
strokes but not the background. Outlines and stripes have the background, but run one way. The test
is relative to local contrast, so it holds for faint, inverted, tilted and unevenly lit pages.
"""

import itertools
import math

from PIL import Image, ImageChops

_Cell = tuple[int, int]
"""A square of the image, by its row and column."""

# Each longest side that the image is searched at, and the one needed to read what is found there.
# The search finds print of 4 to 25 pixels, which a small model reads well only at twice that.
_NEEDED_EDGE = {1024: 2048, 512: 1024}
_CELL = 32
_LEAST_CELLS = 4  # About three words.
_DIRECTIONS = ((2, 0), (0, 2), (2, 2), (2, -2))
_MARGIN_CELLS = 2  # How far from dense print its blank paper may be.

# A cell's contrast is the standard deviation of its grey levels.
_LEAST_CONTRAST = 7
_MOST_BUSY_SHARE = 0.5  # Of its pixels, those with a step of over a quarter of its contrast.
_LEAST_STEP = 0.3  # The mean step in its weakest direction, as a share of its contrast.
_LEAST_EVENNESS = 0.45  # That step, as a share of the one in its strongest direction.
# Dense or blurred print leaves no background within a cell, so blank paper nearby stands for it.
_MOST_PAPER_CONTRAST = 0.05  # As a share of the print's.
_LEAST_PAPER_CELLS = 5
_LEAST_STEP_BY_PAPER = 0.22

_SQUARES = [level * level for level in range(256)]
_IS_ABOVE_ZERO = [0] + [255] * 255


def legible_edge(image: Image.Image) -> int:
    """The longest side, in pixels, that makes the image's print legible. 0 if any size does."""
    grey = image.convert("L")
    for edge, needed_edge in _NEEDED_EDGE.items():
        grey = _scale(grey, edge)
        if _count_with_neighbours(_cells_with_print(grey)) >= _LEAST_CELLS:
            return needed_edge
    return 0


def _scale(grey: Image.Image, edge: int) -> Image.Image:
    factor = edge / max(grey.size)
    size = (max(1, round(grey.width * factor)), max(1, round(grey.height * factor)))
    return grey.resize(size, Image.Resampling.BILINEAR if factor < 1 else Image.Resampling.BICUBIC)


def _cells_with_print(grey: Image.Image) -> set[_Cell]:
    deviation = ImageChops.difference(grey, _spread(grey.reduce(_CELL), grey))
    variance = deviation.point(_SQUARES, "F").reduce(_CELL)
    cells = list(itertools.product(range(variance.height), range(variance.width)))
    contrasts = dict(zip(cells, map(math.sqrt, _values(variance)), strict=True))

    steps = [ImageChops.difference(grey, ImageChops.offset(grey, *way)) for way in _DIRECTIONS]
    levels = bytes(int(contrast / 4) for contrast in contrasts.values())
    thresholds = Image.frombytes("L", variance.size, levels)
    excess = ImageChops.subtract(ImageChops.lighter(steps[0], steps[1]), _spread(thresholds, grey))
    busy_levels = _cell_means(excess.point(_IS_ABOVE_ZERO))

    found = set()
    measures = zip(cells, busy_levels, *map(_cell_means, steps), strict=True)
    for cell, busy_level, *mean_steps in measures:
        contrast = contrasts[cell]
        if contrast <= _LEAST_CONTRAST or min(mean_steps) <= _LEAST_EVENNESS * max(mean_steps):
            continue
        step = min(mean_steps) / contrast
        has_background = busy_level / 255 < _MOST_BUSY_SHARE
        if (has_background and step > _LEAST_STEP) or (
            step > _LEAST_STEP_BY_PAPER and _is_by_paper(cell, contrasts)
        ):
            found.add(cell)
    return found


def _is_by_paper(cell: _Cell, contrasts: dict[_Cell, float]) -> bool:
    most_contrast = _MOST_PAPER_CONTRAST * contrasts[cell]
    nearby = (contrasts.get(other, math.inf) for other in _around(cell, _MARGIN_CELLS))
    return sum(contrast < most_contrast for contrast in nearby) >= _LEAST_PAPER_CELLS


def _count_with_neighbours(cells: set[_Cell]) -> int:
    """A word spans several cells. One by itself is usually a twig or a highlight."""
    return sum(not cells.isdisjoint(_around(cell, 1)) for cell in cells)


def _around(cell: _Cell, reach: int) -> list[_Cell]:
    row, column = cell
    offsets = itertools.product(range(-reach, reach + 1), repeat=2)
    return [(row + down, column + right) for down, right in offsets if down or right]


def _cell_means(grey: Image.Image) -> list[float]:
    # In two steps, because whole grey levels are quick but too coarse for a faint cell's mean.
    return _values(grey.reduce(4).convert("F").reduce(_CELL // 4))


def _spread(cells: Image.Image, like: Image.Image) -> Image.Image:
    """An image with each cell's value in all of that cell's pixels."""
    box = (0, 0, like.width / _CELL, like.height / _CELL)
    return cells.resize(like.size, Image.Resampling.NEAREST, box)


def _values(floats: Image.Image) -> list[float]:
    return list(memoryview(floats.tobytes()).cast("f"))
