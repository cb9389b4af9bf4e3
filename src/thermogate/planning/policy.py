"""The factors that a plan is computed from."""

from dataclasses import KW_ONLY, dataclass

from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.contracts.errors import VLMResourcePlannerError
from thermogate.contracts.sizes import MAX_DEVICE_TIERS, DeviceTier, check_size

_OPTIONAL_FACTOR_RANGES = {
    "parameter_count": (0, 2**62),
    "weight_bytes_per_parameter": (1, 64),
    "activation_bytes_per_pixel": (1, 4096),
    "cache_bytes_per_tile": (0, 2**32),
    "output_bytes": (0, 2**40),
    "model_bytes": (0, MAX_MEMORY_BYTES),
}


# A dataclass, since msgspec can't make one field alone keyword-only.
@dataclass(frozen=True, slots=True)
class VLMExecutionPolicy:
    """The tiers to choose from, and a model's memory factors. A missing one is never guessed."""

    tiers: tuple[DeviceTier, ...]
    parameter_count: int | None = None
    weight_bytes_per_parameter: int | None = None
    activation_bytes_per_pixel: int | None = None
    cache_bytes_per_tile: int | None = None
    output_bytes: int | None = None
    runtime_overhead_bytes: int = 0
    _: KW_ONLY
    model_bytes: int | None = None
    """Replaces the first two factors, for 4-bit or mixed-precision weights."""
    measured_tiles: int | None = None
    """The most tiles that these factors were measured on; `None` if they were only declared."""

    def __post_init__(self) -> None:
        tiers = self.tiers
        if (
            not isinstance(tiers, tuple | list)
            or not 1 <= len(tiers) <= MAX_DEVICE_TIERS
            or not all(isinstance(tier, DeviceTier) for tier in tiers)
        ):
            raise VLMResourcePlannerError(f"tiers must hold 1 to {MAX_DEVICE_TIERS} DeviceTier")
        if len({tier.name for tier in tiers}) < len(tiers):
            raise VLMResourcePlannerError("tiers must have unique names")
        object.__setattr__(self, "tiers", tuple(tiers))
        for factor, (low, high) in _OPTIONAL_FACTOR_RANGES.items():
            if (value := getattr(self, factor)) is not None:
                check_size(factor, value, low, high)
        check_size("runtime_overhead_bytes", self.runtime_overhead_bytes, 0)
        if self.measured_tiles is not None:
            check_size("measured_tiles", self.measured_tiles, 1)
