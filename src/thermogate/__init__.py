"""Keep a local model inside its device's heat, memory and time limits.

Importing this loads no plugin, command or model runtime.
"""

import importlib
from typing import TYPE_CHECKING

from thermogate.admission.budget import EdgeBudget
from thermogate.admission.cadence import CadenceProfile, MultimodalThermalBudget
from thermogate.admission.gate import Admission, Outlook, ThermalGate
from thermogate.admission.session import (
    LocalMultimodalWork,
    MultimodalThermalSession,
    SessionOutcome,
)
from thermogate.contracts.calls import Provider
from thermogate.contracts.checks import MAX_MEMORY_BYTES
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import (
    BufferClosedError,
    ConfigurationError,
    ContractError,
    HeldError,
    InvalidInputError,
    PluginError,
    ScreeningError,
    ThermogateError,
    VLMResourcePlannerError,
)
from thermogate.contracts.modes import (
    LocalMode,
    Modality,
    ModalityCapability,
    ModalityProfile,
    ProfileSupport,
    ProviderCapabilityEnvelope,
)
from thermogate.contracts.outcome import ThermalOutcome
from thermogate.contracts.plugins import Host, ProviderOffer, ScreenerOffer, Sensor, SensorDetail
from thermogate.contracts.readings import (
    ASSUMED_LIMIT_C,
    MemoryPressure,
    PlatformObservation,
    ThermalState,
    heat_limit,
    judge_heat,
    judge_memory,
)
from thermogate.contracts.reasons import GateReason
from thermogate.contracts.runtime import (
    LocalProviderMetadata,
    RuntimeBackend,
    RuntimeMetadata,
    vlm_adapter_digest,
)
from thermogate.contracts.screening import Screener, ScreenRequest, ScreenResult, Span
from thermogate.contracts.settings import Options, read_toml
from thermogate.contracts.sizes import (
    VLM_TIER_DESKTOP_V1,
    VLM_TIER_MOBILE_V1,
    DeviceTier,
    PreprocessingPlan,
    TierCatalog,
)
from thermogate.contracts.speech import Phrase, SpeechRequest, SpeechResult
from thermogate.contracts.vision import (
    ImageInput,
    ImageRegion,
    Prompt,
    RegionEvidence,
    TextRequest,
    VLMProvider,
    VLMRequest,
    VLMResult,
)
from thermogate.planning.estimate import AbstainReason, VLMResourceEstimate
from thermogate.planning.fit import fit_policy
from thermogate.planning.plan import (
    CLOUD_FALLBACK_ALLOWED,
    PlanOutcome,
    TierCandidate,
    VLMExecutionPlan,
    plan_vlm_execution,
)
from thermogate.planning.policy import MAX_DEVICE_TIERS, VLMExecutionPolicy
from thermogate.privacy.buffer import ReleasedSegment, WithholdingBuffer
from thermogate.privacy.guard import KnownIdentifiers, ReleaseEnvelope, TextGuard
from thermogate.registry.hooks import hookimpl

if TYPE_CHECKING:
    from thermogate.engine.aio import AsyncEngine
    from thermogate.engine.events import Event
    from thermogate.engine.files import digest_file, forget_cached_pages
    from thermogate.engine.guarded import GuardedOutcome, generate_if_admitted
    from thermogate.engine.images import read_image
    from thermogate.engine.live import Frames
    from thermogate.engine.models import ModelSource
    from thermogate.engine.redactor import Redactor
    from thermogate.engine.result import Result
    from thermogate.engine.runner import Engine
    from thermogate.engine.sensors import open_sensors
    from thermogate.engine.task import Task
    from thermogate.engine.transcriber import Passage, Transcriber
    from thermogate.engine.worker.memory import release_freed_memory

# Imported on first use, so that a plugin or a bare gate doesn't pay for Pillow and asyncio.
_ENGINE_MODULES = {
    "AsyncEngine": "aio",
    "Engine": "runner",
    "Event": "events",
    "Frames": "live",
    "GuardedOutcome": "guarded",
    "ModelSource": "models",
    "Passage": "transcriber",
    "Redactor": "redactor",
    "Result": "result",
    "Task": "task",
    "Transcriber": "transcriber",
    "digest_file": "files",
    "forget_cached_pages": "files",
    "generate_if_admitted": "guarded",
    "open_sensors": "sensors",
    "read_image": "images",
    "release_freed_memory": "worker.memory",
}

__all__ = [
    "ASSUMED_LIMIT_C",
    "CLOUD_FALLBACK_ALLOWED",
    "MAX_DEVICE_TIERS",
    "MAX_MEMORY_BYTES",
    "VLM_TIER_DESKTOP_V1",
    "VLM_TIER_MOBILE_V1",
    "AbstainReason",
    "Admission",
    "AsyncEngine",
    "BufferClosedError",
    "CadenceProfile",
    "ConfigurationError",
    "ContractError",
    "DeviceTier",
    "EdgeBudget",
    "Engine",
    "Event",
    "Frames",
    "GateReason",
    "GuardedOutcome",
    "HeldError",
    "Host",
    "ImageInput",
    "ImageRegion",
    "InvalidInputError",
    "KnownIdentifiers",
    "LocalMode",
    "LocalMultimodalWork",
    "LocalProviderMetadata",
    "MemoryPressure",
    "Modality",
    "ModalityCapability",
    "ModalityProfile",
    "ModelSource",
    "MultimodalThermalBudget",
    "MultimodalThermalSession",
    "Options",
    "Outlook",
    "Passage",
    "Phrase",
    "PlanOutcome",
    "PlatformObservation",
    "PluginError",
    "PreprocessingPlan",
    "ProfileSupport",
    "Prompt",
    "Provider",
    "ProviderCapabilityEnvelope",
    "ProviderOffer",
    "Redactor",
    "RegionEvidence",
    "ReleaseEnvelope",
    "ReleasedSegment",
    "Result",
    "RuntimeBackend",
    "RuntimeMetadata",
    "ScreenRequest",
    "ScreenResult",
    "Screener",
    "ScreenerOffer",
    "ScreeningError",
    "Sensor",
    "SensorDetail",
    "SessionOutcome",
    "Span",
    "SpeechRequest",
    "SpeechResult",
    "Task",
    "TextGuard",
    "TextRequest",
    "ThermalGate",
    "ThermalOutcome",
    "ThermalState",
    "ThermogateError",
    "TierCandidate",
    "TierCatalog",
    "Transcriber",
    "VLMExecutionPlan",
    "VLMExecutionPolicy",
    "VLMProvider",
    "VLMRequest",
    "VLMResourceEstimate",
    "VLMResourcePlannerError",
    "VLMResult",
    "WithholdingBuffer",
    "digest_file",
    "digest_of",
    "fit_policy",
    "forget_cached_pages",
    "generate_if_admitted",
    "heat_limit",
    "hookimpl",
    "judge_heat",
    "judge_memory",
    "open_sensors",
    "plan_vlm_execution",
    "read_image",
    "read_toml",
    "release_freed_memory",
    "vlm_adapter_digest",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _ENGINE_MODULES:
            raise AttributeError(f"module 'thermogate' has no attribute '{name}'")
        return getattr(importlib.import_module(f"thermogate.engine.{_ENGINE_MODULES[name]}"), name)
