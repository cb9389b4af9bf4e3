"""How many tiles SmolVLM and Idefics3 make of an image, without importing transformers to ask."""

from typing import Any

from thermogate import PreprocessingPlan

_MAX_EDGE = 4096  # The processor's own ceiling, whatever its settings say.


def is_tiled(settings: dict[str, Any]) -> bool:
    return str(settings.get("image_processor_type")).startswith(("Idefics3", "SmolVLM"))


def tiled_geometry(
    settings: dict[str, Any], width: int, height: int, split: bool
) -> PreprocessingPlan:
    """The tiles side by side in one strip, since the extra overview tile fits no grid."""
    tile = settings["max_image_size"]["longest_edge"]
    count = 1
    if split:
        long, short = max(width, height), min(width, height)
        if settings.get("do_resize", True):  # It scales up as well as down, to an even short side.
            edge = min(settings["size"]["longest_edge"], _MAX_EDGE)
            scaled = int(edge / (width / height) if width >= height else edge * (width / height))
            long, short = edge, max(1, scaled + scaled % 2)
        along = -(-long // tile)
        across = max(1, -(-(along * tile * short // long) // tile))
        count = 1 if along * across == 1 else along * across + 1
    return PreprocessingPlan(count * tile, tile, tile)
