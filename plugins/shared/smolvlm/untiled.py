"""Detail and tile counts for any other vision model, whose runtime resizes and slices by itself."""

from thermogate import PreprocessingPlan

_NOMINAL_TILE = 512


def scaled_size(width: int, height: int, detail: str, split: bool | None) -> tuple[int, int]:
    """The size to give the runtime: the whole image, or at low detail one tile's worth."""
    is_low = detail == "low" or (detail == "auto" and split is False)
    scale = min(1, _NOMINAL_TILE / max(width, height)) if is_low else 1
    return max(1, round(width * scale)), max(1, round(height * scale))


def count_nominal_tiles(size: tuple[int, int]) -> int:
    """The tiles that would cover an image of this size, as a measure of what it costs."""
    return PreprocessingPlan(*size, _NOMINAL_TILE).tile_count
