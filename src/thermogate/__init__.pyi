from .adapters.source import ModelSource
from .admission.budget import EdgeBudget
from .admission.cadence import CadenceProfile, MultimodalThermalBudget
from .admission.gate import Admission, Outlook, ThermalGate
from .admission.session import (
    LocalMultimodalWork,
    MultimodalThermalSession,
    SessionOutcome,
)
from .backends.worker.memory import release_freed_memory, resident_and_peak
from .cli.common import (
    control_clock_option,
    evidence_option,
    max_temp_option,
    print_event,
    recover_option,
    task_option,
    unmonitored_option,
)
from .contracts.calls import Provider
from .contracts.catalog import HostFacts, HostMatch, TierCatalog, read_catalog
from .contracts.chat import (
    ChatFeature,
    ChatImage,
    ChatProvider,
    ChatRequest,
    Detail,
    Message,
    RequestSize,
    Sampling,
)
from .contracts.checks import MAX_MEMORY_BYTES
from .contracts.clocks import ClockControl
from .contracts.digests import digest_of
from .contracts.errors import (
    BufferClosedError,
    ConfigurationError,
    ContractError,
    HeldError,
    InvalidInputError,
    PluginError,
    RequestRefusedError,
    ScreeningError,
    ThermogateError,
    VLMResourcePlannerError,
)
from .contracts.events import Event
from .contracts.fields import Fields
from .contracts.modes import (
    LocalMode,
    Modality,
    ModalityCapability,
    ModalityProfile,
    ProfileSupport,
    ProviderCapabilityEnvelope,
)
from .contracts.outcome import ThermalOutcome
from .contracts.plugins import Host, ProviderOffer, ScreenerOffer, Sensor, SensorDetail
from .contracts.printing import printable
from .contracts.readings import (
    ASSUMED_LIMIT_C,
    MemoryPressure,
    PlatformObservation,
    ThermalState,
    heat_limit,
    judge_heat,
    judge_memory,
)
from .contracts.reasons import GateReason, HoldCode, RefusalCode
from .contracts.runtime import (
    LocalProviderMetadata,
    RuntimeBackend,
    RuntimeMetadata,
    vlm_adapter_digest,
)
from .contracts.screening import Screener, ScreenRequest, ScreenResult, Span
from .contracts.settings import Options
from .contracts.sizes import (
    MAX_DEVICE_TIERS,
    VLM_TIER_DESKTOP_V1,
    VLM_TIER_MOBILE_V1,
    DeviceTier,
    PreprocessingPlan,
)
from .contracts.speech import Phrase, SpeechRequest, SpeechResult, Word
from .contracts.vision import (
    ImageInput,
    ImageRegion,
    Prompt,
    RegionEvidence,
    TextRequest,
    VLMProvider,
    VLMRequest,
    VLMResult,
)
from .device.sensors import open_sensors
from .engine.aio import AsyncEngine
from .engine.engine import Engine
from .engine.guarded import GuardedOutcome, generate_if_admitted
from .engine.passage import Passage, Transcript
from .engine.queue import Place
from .engine.redactor import Redactor
from .engine.result import Result
from .engine.service import Health, JobHealth, Service
from .engine.transcriber import Transcriber
from .media.frames import Frames
from .media.images import read_image
from .planning.estimate import AbstainReason, VLMResourceEstimate
from .planning.fit import fit_policy
from .planning.plan import (
    CLOUD_FALLBACK_ALLOWED,
    PlanOutcome,
    TierCandidate,
    VLMExecutionPlan,
    plan_vlm_execution,
)
from .planning.policy import VLMExecutionPolicy
from .privacy.buffer import ReleasedSegment, WithholdingBuffer
from .privacy.guard import KnownIdentifiers, ReleaseEnvelope, TextGuard
from .registry.hooks import hookimpl
from .reports.subtitles import format_cue
from .storage import digest_file, forget_cached_pages, keyed_digest
from .task import Task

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
    "ChatFeature",
    "ChatImage",
    "ChatProvider",
    "ChatRequest",
    "ClockControl",
    "ConfigurationError",
    "ContractError",
    "Detail",
    "DeviceTier",
    "EdgeBudget",
    "Engine",
    "Event",
    "Fields",
    "Frames",
    "GateReason",
    "GuardedOutcome",
    "Health",
    "HeldError",
    "HoldCode",
    "Host",
    "HostFacts",
    "HostMatch",
    "ImageInput",
    "ImageRegion",
    "InvalidInputError",
    "JobHealth",
    "KnownIdentifiers",
    "LocalMode",
    "LocalMultimodalWork",
    "LocalProviderMetadata",
    "MemoryPressure",
    "Message",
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
    "Place",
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
    "RefusalCode",
    "RegionEvidence",
    "ReleaseEnvelope",
    "ReleasedSegment",
    "RequestRefusedError",
    "RequestSize",
    "Result",
    "RuntimeBackend",
    "RuntimeMetadata",
    "Sampling",
    "ScreenRequest",
    "ScreenResult",
    "Screener",
    "ScreenerOffer",
    "ScreeningError",
    "Sensor",
    "SensorDetail",
    "Service",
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
    "Transcript",
    "VLMExecutionPlan",
    "VLMExecutionPolicy",
    "VLMProvider",
    "VLMRequest",
    "VLMResourceEstimate",
    "VLMResourcePlannerError",
    "VLMResult",
    "WithholdingBuffer",
    "Word",
    "control_clock_option",
    "digest_file",
    "digest_of",
    "evidence_option",
    "fit_policy",
    "forget_cached_pages",
    "format_cue",
    "generate_if_admitted",
    "heat_limit",
    "hookimpl",
    "judge_heat",
    "judge_memory",
    "keyed_digest",
    "max_temp_option",
    "open_sensors",
    "plan_vlm_execution",
    "print_event",
    "printable",
    "read_catalog",
    "read_image",
    "recover_option",
    "release_freed_memory",
    "resident_and_peak",
    "task_option",
    "unmonitored_option",
    "vlm_adapter_digest",
]
