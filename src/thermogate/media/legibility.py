"""Finding how large an image must be for its print to be read.

Print is thin strokes, in every direction, on a plain background. Foliage, fur and gravel have the
strokes but not the background. Outlines and stripes have the background, but run one way. The test
is relative to local contrast, so it holds for faint, inverted, tilted and unevenly lit pages.
"""

from PIL import Image, ImageChops

# Each longest side that the image is searched at, and the one needed to read what is found there.
# The search finds print of 4 to 25 pixels, which a small model reads well only at twice that.
_NEEDED_EDGE = {1024: 2048, 512: 1024}
_CELL = 32
_LEAST_CELLS = 4  # About three words.
_DIRECTIONS = ((2, 0), (0, 2), (2, 2), (2, -2))
_NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))

# A cell's contrast is the standard deviation of its grey levels.
_LEAST_CONTRAST = 7
_MOST_BUSY_SHARE = 0.5  # Of its pixels, those with a step of over a quarter of its contrast.
_LEAST_STEP = 0.3  # The mean step in its weakest direction, as a share of its contrast.
_LEAST_EVENNESS = 0.45  # That step, as a share of the one in its strongest direction.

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


def _cells_with_print(grey: Image.Image) -> set[tuple[int, int]]:
    """The row and column of each."""
    deviation = ImageChops.difference(grey, _spread(grey.reduce(_CELL), grey))
    variance = deviation.point(_SQUARES, "F").reduce(_CELL)
    contrasts = [value**0.5 for value in _values(variance)]

    steps = [ImageChops.difference(grey, ImageChops.offset(grey, *way)) for way in _DIRECTIONS]
    thresholds = Image.frombytes("L", variance.size, bytes(int(each / 4) for each in contrasts))
    excess = ImageChops.subtract(ImageChops.lighter(steps[0], steps[1]), _spread(thresholds, grey))
    busy_levels = _cell_means(excess.point(_IS_ABOVE_ZERO))

    cells = zip(contrasts, busy_levels, *map(_cell_means, steps), strict=True)
    return {
        divmod(index, variance.width)
        for index, (contrast, busy_level, *mean_steps) in enumerate(cells)
        if contrast > _LEAST_CONTRAST
        and busy_level / 255 < _MOST_BUSY_SHARE
        and min(mean_steps) > _LEAST_STEP * contrast
        and min(mean_steps) > _LEAST_EVENNESS * max(mean_steps)
    }


def _count_with_neighbours(cells: set[tuple[int, int]]) -> int:
    """A word spans several cells. One by itself is usually a twig or a highlight."""
    return sum(
        any((row + down, column + right) in cells for down, right in _NEIGHBOURS)
        for row, column in cells
    )


def _cell_means(grey: Image.Image) -> list[float]:
    # In two steps, because whole grey levels are quick but too coarse for a faint cell's mean.
    return _values(grey.reduce(4).convert("F").reduce(_CELL // 4))


def _spread(cells: Image.Image, like: Image.Image) -> Image.Image:
    """An image with each cell's value in all of that cell's pixels."""
    box = (0, 0, like.width / _CELL, like.height / _CELL)
    return cells.resize(like.size, Image.Resampling.NEAREST, box)


def _values(floats: Image.Image) -> list[float]:
    return list(memoryview(floats.tobytes()).cast("f"))
