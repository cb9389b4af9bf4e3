"""What a task needs, what a provider can do, and the mode that joins the two."""

from enum import StrEnum

from msgspec import Struct

from thermogate.contracts.checks import (
    check_digest,
    check_label,
    check_type,
    check_whole,
    freeze_choice,
    freeze_items,
)
from thermogate.contracts.errors import ContractError
from thermogate.contracts.readings import MemoryPressure, PlatformObservation, ThermalState


class Modality(StrEnum):
    IMAGE = "image"
    PDF = "pdf"
    DICOM = "dicom"
    AUDIO = "audio"
    WAVEFORM = "waveform"
    VIDEO = "video"


class ProfileSupport(StrEnum):
    """How well a provider covers a profile. The gate takes only `EXACT`."""

    EXACT = "exact"
    TRANSFORM_REQUIRED = "transform_required"
    UNSUPPORTED = "unsupported"


def _freeze_features(record: Struct, field: str) -> None:
    for feature in freeze_items(record, field, str):
        check_label(field, feature)


class ModalityProfile(Struct, frozen=True):
    """What a task needs from every mode."""

    profile_id: str
    modality: Modality | str
    required_features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_label("profile_id", self.profile_id)
        freeze_choice(self, "modality", Modality)
        _freeze_features(self, "required_features")


class ModalityCapability(Struct, frozen=True):
    """The features that a provider has as they are, and those it has only by changing the input."""

    modality: Modality | str
    exact_features: tuple[str, ...] = ()
    transformable_features: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        freeze_choice(self, "modality", Modality)
        _freeze_features(self, "exact_features")
        _freeze_features(self, "transformable_features")
        if set(self.exact_features) & set(self.transformable_features):
            raise ContractError("transformable_features must not repeat exact_features")


class ProviderCapabilityEnvelope(Struct, frozen=True):
    """Everything that one provider declares it can do."""

    provider_id: str
    capability_version: str | int
    capabilities: tuple[ModalityCapability, ...]

    def __post_init__(self) -> None:
        check_label("provider_id", self.provider_id)
        if isinstance(self.capability_version, str):
            check_label("capability_version", self.capability_version)
        else:
            check_whole("capability_version", self.capability_version, 0)
        declared = freeze_items(self, "capabilities", ModalityCapability)
        if len({capability.modality for capability in declared}) < len(declared):
            raise ContractError("capabilities must name each modality once")

    def support_for(self, profile: ModalityProfile) -> ProfileSupport:
        for capability in self.capabilities:
            if capability.modality == profile.modality:
                inexact = set(profile.required_features) - set(capability.exact_features)
                if not inexact:
                    return ProfileSupport.EXACT
                if inexact <= set(capability.transformable_features):
                    return ProfileSupport.TRANSFORM_REQUIRED
        return ProfileSupport.UNSUPPORTED


class LocalMode(Struct, frozen=True):
    """One qualified way to do the task, and the worst conditions it may run under."""

    adapter_digest: str
    qualification_digest: str
    capabilities: ProviderCapabilityEnvelope
    required_available_bytes: int
    """Headroom that a call needs, beyond what is already resident."""
    max_thermal: ThermalState = ThermalState.NOMINAL
    max_memory_pressure: MemoryPressure = MemoryPressure.NORMAL
    gpu: int | None = None
    """The index of the GPU that it runs on, in a reading's `gpus`."""
    required_gpu_bytes: int = 0
    """More than this must be available on that GPU, so a full one fits no mode."""

    def __post_init__(self) -> None:
        check_digest("adapter_digest", self.adapter_digest)
        check_digest("qualification_digest", self.qualification_digest)
        check_type("capabilities", self.capabilities, ProviderCapabilityEnvelope)
        check_whole("required_available_bytes", self.required_available_bytes, 0)
        if self.gpu is not None:
            check_whole("gpu", self.gpu, 0)
        check_whole("required_gpu_bytes", self.required_gpu_bytes, 0)
        check_type("max_thermal", self.max_thermal, ThermalState)
        check_type("max_memory_pressure", self.max_memory_pressure, MemoryPressure)
        if self.max_thermal is ThermalState.CRITICAL:
            raise ContractError("max_thermal must be below critical")
        if self.max_memory_pressure is MemoryPressure.CRITICAL:
            raise ContractError("max_memory_pressure must be below critical")

    def bears_heat(self, reading: PlatformObservation) -> bool:
        """Whether the reading is cool enough. Unknown heat passes, as it is checked earlier."""
        if self.gpu is not None:
            reading = reading.for_gpu(self.gpu)
        return reading.thermal is None or reading.thermal <= self.max_thermal

    def has_memory(self, reading: PlatformObservation, need_bytes: int) -> bool:
        """Whether `need_bytes` of RAM are available, and enough on the mode's GPU."""
        return (
            reading.memory_pressure is not None
            and reading.memory_pressure <= self.max_memory_pressure
            and reading.available_bytes is not None
            and reading.available_bytes >= need_bytes
            and (self.gpu is None or self.has_gpu_memory(reading))
        )

    def has_gpu_memory(self, reading: PlatformObservation) -> bool:
        if self.gpu is None:
            return True
        return (reading.gpu_available_bytes(self.gpu) or 0) > self.required_gpu_bytes
