"""Peak memory from a policy's factors and an image's geometry."""

from enum import StrEnum

from msgspec import Struct

from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.contracts.sizes import PreprocessingPlan
from thermogate.planning.policy import VLMExecutionPolicy


class AbstainReason(StrEnum):
    """Why a plan abstains, in order of precedence."""

    INSUFFICIENT_METADATA = "insufficient_metadata"
    ESTIMATE_SATURATED = "estimate_saturated"
    MEMORY_BUDGET_EXCEEDED = "memory_budget_exceeded"


class VLMResourceEstimate(Struct, frozen=True):
    """The five parts of a peak and their sum. What could not be computed is `None`."""

    model_bytes: int | None = None
    peak_activation_bytes: int | None = None
    cache_bytes: int | None = None
    output_bytes: int | None = None
    runtime_overhead_bytes: int | None = None
    total_bytes: int | None = None
    reason_code: AbstainReason | None = None
    field_name: str | None = None


def activation_pixels(geometry: PreprocessingPlan) -> int:
    """The pixels in memory at once: each whole frame, and one tile of it."""
    return (geometry.width * geometry.height + geometry.tile_size**2) * geometry.frames


def total_tiles(geometry: PreprocessingPlan) -> int:
    return geometry.tile_count * geometry.frames


def estimate_peak(policy: VLMExecutionPolicy, geometry: PreprocessingPlan) -> VLMResourceEstimate:
    def missing(factor: str) -> VLMResourceEstimate:
        return VLMResourceEstimate(
            reason_code=AbstainReason.INSUFFICIENT_METADATA, field_name=factor
        )

    model = policy.model_bytes
    if model is None:
        if policy.parameter_count is None:
            return missing("parameter_count")
        if policy.weight_bytes_per_parameter is None:
            return missing("weight_bytes_per_parameter")
        model = policy.parameter_count * policy.weight_bytes_per_parameter
    if policy.activation_bytes_per_pixel is None:
        return missing("activation_bytes_per_pixel")
    if policy.cache_bytes_per_tile is None:
        return missing("cache_bytes_per_tile")
    if policy.output_bytes is None:
        return missing("output_bytes")

    activation = activation_pixels(geometry) * policy.activation_bytes_per_pixel
    cache = total_tiles(geometry) * policy.cache_bytes_per_tile
    parts = (model, activation, cache, policy.output_bytes, policy.runtime_overhead_bytes)
    total = sum(parts)
    sizes = {"model": model, "peak_activation": activation, "cache": cache, "total": total}
    for name, size in sizes.items():
        if size > MAX_MEMORY_BYTES:
            return VLMResourceEstimate(
                reason_code=AbstainReason.ESTIMATE_SATURATED, field_name=name
            )
    return VLMResourceEstimate(*parts, total)
