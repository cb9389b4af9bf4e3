"""The memory plan: the smallest tier that an estimate fits in, if there is one."""

import json
from enum import StrEnum
from typing import Any, Final

import msgspec
from msgspec import Struct

from thermogate.contracts.checks import check_type
from thermogate.contracts.errors import VLMResourcePlannerError
from thermogate.contracts.sizes import PreprocessingPlan
from thermogate.planning.estimate import (
    AbstainReason,
    VLMResourceEstimate,
    estimate_peak,
    total_tiles,
)
from thermogate.planning.policy import VLMExecutionPolicy

CLOUD_FALLBACK_ALLOWED: Final = False
_PLAN_VERSION = 1


class PlanOutcome(StrEnum):
    SAFE = "safe"
    ABSTAIN = "abstain"


class TierCandidate(Struct, frozen=True):
    name: str
    available_bytes: int
    fits: bool


class VLMExecutionPlan(Struct, frozen=True):
    """An estimate and where it fits. Nothing in it identifies a provider, address or image."""

    outcome: PlanOutcome
    tier_name: str | None
    tier_available_bytes: int | None
    estimate: VLMResourceEstimate
    candidates: tuple[TierCandidate, ...]
    preprocessing: PreprocessingPlan
    measured: bool
    """Whether the factors were measured, not only declared."""
    beyond_measured: bool
    """Whether the input has more tiles than any that was measured."""

    @property
    def cloud_fallback_allowed(self) -> bool:
        return CLOUD_FALLBACK_ALLOWED

    def to_dict(self) -> dict[str, Any]:
        geometry = self.preprocessing
        derived = ("stride", "tiles_x", "tiles_y", "tile_count")
        return {
            "version": _PLAN_VERSION,
            "outcome": self.outcome.value,
            "tier_name": self.tier_name,
            "tier_available_bytes": self.tier_available_bytes,
            "estimate": msgspec.to_builtins(self.estimate),
            "candidates": msgspec.to_builtins(list(self.candidates)),
            "preprocessing": msgspec.to_builtins(geometry)
            | {name: getattr(geometry, name) for name in derived},
            "cloud_fallback_allowed": self.cloud_fallback_allowed,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), separators=(",", ":"))


def plan_vlm_execution(
    policy: VLMExecutionPolicy, preprocessing: PreprocessingPlan
) -> VLMExecutionPlan:
    """Estimate peak memory and pick the smallest tier that holds it, or abstain."""
    check_type("policy", policy, VLMExecutionPolicy, VLMResourcePlannerError)
    check_type("preprocessing", preprocessing, PreprocessingPlan, VLMResourcePlannerError)
    estimate = estimate_peak(policy, preprocessing)
    candidates: tuple[TierCandidate, ...] = ()
    if (total := estimate.total_bytes) is not None:
        candidates = tuple(
            TierCandidate(tier.name, tier.available_bytes, total <= tier.available_bytes)
            for tier in sorted(policy.tiers, key=lambda tier: (tier.available_bytes, tier.name))
        )
    chosen = next((candidate for candidate in candidates if candidate.fits), None)
    if candidates and chosen is None:
        estimate = msgspec.structs.replace(
            estimate, reason_code=AbstainReason.MEMORY_BUDGET_EXCEEDED
        )
    measured_tiles = policy.measured_tiles
    return VLMExecutionPlan(
        outcome=PlanOutcome.SAFE if chosen else PlanOutcome.ABSTAIN,
        tier_name=chosen.name if chosen else None,
        tier_available_bytes=chosen.available_bytes if chosen else None,
        estimate=estimate,
        candidates=candidates,
        preprocessing=preprocessing,
        measured=measured_tiles is not None,
        beyond_measured=measured_tiles is not None and total_tiles(preprocessing) > measured_tiles,
    )
