"""What a provider declares about itself and about a call, whatever the modality."""

from enum import StrEnum
from functools import cached_property, lru_cache

from msgspec import Struct

from thermogate.contracts.checks import (
    check_digest,
    check_label,
    check_type,
    check_whole,
    is_finite,
)
from thermogate.contracts.digests import digest_of
from thermogate.contracts.errors import ContractError


class RuntimeBackend(StrEnum):
    """Well-known backends. A plugin may name another with a plain string."""

    SYNTHETIC = "synthetic"
    TORCH = "torch"
    ONNX = "onnx"
    MLX = "mlx"
    COREML = "coreml"


class LocalProviderMetadata(Struct, frozen=True, dict=True):
    """Which model a provider runs, and how it prepares inputs for it."""

    backend: str
    model_digest: str
    preprocessing_digest: str
    requires_network: bool = False

    def __post_init__(self) -> None:
        check_label("backend", self.backend)
        check_digest("model_digest", self.model_digest)
        check_digest("preprocessing_digest", self.preprocessing_digest)
        check_type("requires_network", self.requires_network, bool)

    @cached_property
    def _adapter_digest(self) -> str:
        return _digest_adapter(str(self.backend), self.model_digest, self.preprocessing_digest)


@lru_cache(64)  # Each reply from a worker brings a new record of the same adapter.
def _digest_adapter(*parts: str) -> str:
    return digest_of("adapter", *parts)


def vlm_adapter_digest(metadata: LocalProviderMetadata) -> str:
    """The digest of a provider's backend, model and preprocessing."""
    check_type("metadata", metadata, LocalProviderMetadata)
    return metadata._adapter_digest


def is_local_adapter(metadata: object, adapter_digest: str) -> bool:
    """Whether this metadata has the given adapter digest, and doesn't require the network."""
    return (
        isinstance(metadata, LocalProviderMetadata)
        and not metadata.requires_network
        and metadata._adapter_digest == adapter_digest
    )


class RuntimeMetadata(Struct, frozen=True):
    """A provider's own report of a call. The gate doesn't rely on it, and times calls itself."""

    provider: LocalProviderMetadata
    duration_ms: float
    output_tokens: int
    input_tokens: int | None = None

    def __post_init__(self) -> None:
        check_type("provider", self.provider, LocalProviderMetadata)
        if not is_finite(self.duration_ms) or self.duration_ms < 0:
            raise ContractError("duration_ms must be a finite number, 0 or more")
        check_whole("output_tokens", self.output_tokens, 0)
        if self.input_tokens is not None:
            check_whole("input_tokens", self.input_tokens, 0)
