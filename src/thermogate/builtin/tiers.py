"""The standard tier catalog."""

from thermogate import VLM_TIER_DESKTOP_V1, VLM_TIER_MOBILE_V1, TierCatalog, hookimpl


@hookimpl
def thermogate_catalogs() -> list[TierCatalog]:
    return [TierCatalog("standard", (VLM_TIER_MOBILE_V1, VLM_TIER_DESKTOP_V1))]
