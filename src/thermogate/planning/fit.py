"""Fitting a policy to measured peaks."""

from collections.abc import Sequence

from thermogate.contracts.sizes import DeviceTier, PreprocessingPlan
from thermogate.planning.estimate import activation_pixels, total_tiles
from thermogate.planning.policy import VLMExecutionPolicy

# The peaks of identical calls differ by a few percent, with the state of the allocator.
_MARGIN_PERCENT = 4


def with_margin(peak_bytes: int) -> int:
    """A measured peak, raised to cover the calls that were not measured."""
    return -(-peak_bytes * (100 + _MARGIN_PERCENT) // 100)


def fit_policy(
    tiers: Sequence[DeviceTier],
    peaks: Sequence[tuple[PreprocessingPlan, int]],
    *,
    model_bytes: int = 0,
    output_bytes: int = 0,
) -> VLMExecutionPolicy:
    """A policy whose estimate is at least every `(geometry, peak_bytes)`, plus a margin.

    Pixels and tiles grow together, so measurements can't separate their costs. Pixels get the
    smallest factor allowed, and tiles get the slope between the fewest and the most measured. The
    line is then raised above every point, because an underestimate gets a process killed.
    """
    planned = [(geometry, with_margin(peak)) for geometry, peak in peaks]
    return cover_peaks(tiers, planned, model_bytes, output_bytes)


def cover_peaks(
    tiers: Sequence[DeviceTier],
    peaks: Sequence[tuple[PreprocessingPlan, int]],
    model_bytes: int,
    output_bytes: int,
) -> VLMExecutionPolicy:
    """Like `fit_policy`, for peaks that already include their margin."""
    highest: dict[int, int] = {}
    for geometry, peak in peaks:
        rest = peak - activation_pixels(geometry) - output_bytes
        tiles = total_tiles(geometry)
        highest[tiles] = max(rest, highest.get(tiles, 0))
    fewest, most = min(highest), max(highest)
    rise = highest[most] - highest[fewest]
    per_tile = min(max(0, rise // max(1, most - fewest)), 2**32)
    fixed = max(0, *(rest - per_tile * tiles for tiles, rest in highest.items()))
    model_bytes = min(model_bytes, fixed)
    return VLMExecutionPolicy(
        tuple(tiers),
        activation_bytes_per_pixel=1,
        cache_bytes_per_tile=per_tile,
        output_bytes=output_bytes,
        runtime_overhead_bytes=fixed - model_bytes,
        model_bytes=model_bytes,
        measured_tiles=most,
    )
