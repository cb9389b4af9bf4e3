"""What first-party adapters share, and any other may use. No model runtime is imported here.

Each plugin installs alone beside the core, so what two of them need can live nowhere else.
"""

from thermogate.adapters.checkpoint import Checkpoint, Weights
from thermogate.adapters.offers import (
    SMOLVLM_MODELS,
    ConvertedVisionOffer,
    RuntimeOffer,
    VisionSettings,
)
from thermogate.adapters.smolvlm import SmolVLMProvider, SmolVLMShape
from thermogate.adapters.source import ModelSource
from thermogate.adapters.threads import thread_variants, usable_cores
from thermogate.adapters.tiles import Tiling

__all__ = [
    "SMOLVLM_MODELS",
    "Checkpoint",
    "ConvertedVisionOffer",
    "ModelSource",
    "RuntimeOffer",
    "SmolVLMProvider",
    "SmolVLMShape",
    "Tiling",
    "VisionSettings",
    "Weights",
    "thread_variants",
    "usable_cores",
]
