"""Helpers for provider plugins whose model is a set of files. They suit any model and runtime."""

from thermogate.adapters.checkpoint import Checkpoint, Weights
from thermogate.adapters.offers import RuntimeOffer, VisionSettings
from thermogate.adapters.source import ModelSource
from thermogate.adapters.threads import thread_variants, usable_cores

__all__ = [
    "Checkpoint",
    "ModelSource",
    "RuntimeOffer",
    "VisionSettings",
    "Weights",
    "thread_variants",
    "usable_cores",
]
