"""A provider with no model: it takes the time and memory that it is told to, and can misbehave."""

import os
import time
from typing import Annotated, Literal

from msgspec import Meta, Struct

from thermogate import (
    LocalProviderMetadata,
    Options,
    ProviderOffer,
    RuntimeBackend,
    RuntimeMetadata,
    VLMRequest,
    VLMResult,
    digest_of,
    hookimpl,
)

_Ms = Annotated[float, Meta(ge=0, le=3_600_000)]
_MiB = Annotated[int, Meta(ge=0, le=2**20)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    latency_ms: _Ms = 0
    load_ms: _Ms = 0
    resident_mib: _MiB = 0
    call_mib: _MiB = 0
    text: str | None = None
    script: tuple[Literal["ok", "hang", "crash", "raise"], ...] = ()
    """What a worker's first calls do; later ones are `ok`. Rehearsals are not counted."""


class SyntheticProvider:
    def __init__(self, metadata: LocalProviderMetadata, settings: Settings) -> None:
        self.metadata = metadata
        self._settings = settings
        self._script = iter(settings.script)
        self._weights = _touched(settings.resident_mib)
        time.sleep(settings.load_ms / 1000)

    def infer(self, request: VLMRequest) -> VLMResult:
        match next(self._script, "ok"):
            case "hang":
                while True:
                    time.sleep(60)
            case "crash":
                os.abort()
            case "raise":  # Careless on purpose, as real runtimes are.
                raise RuntimeError(f"could not answer: {request.prompt.text}")
        return self.rehearse(request)

    def rehearse(self, request: VLMRequest) -> VLMResult:
        settings, image, prompt = self._settings, request.image, request.prompt
        activations = _touched(settings.call_mib)
        if settings.latency_ms:
            time.sleep(settings.latency_ms / 1000)
        del activations
        text = settings.text or f"A synthetic description of a {image.width}x{image.height} image."
        words = text.split()[: prompt.max_output_tokens]
        text = " ".join(words).encode()[: prompt.max_output_bytes].decode(errors="ignore")
        runtime = RuntimeMetadata(self.metadata, settings.latency_ms, len(words))
        return VLMResult(request.digest, runtime, text)


def _touched(mib: int) -> bytes:
    """Not zeros, which the kernel would hand out without using any memory."""
    return b"\x01" * (mib * 2**20)


class SyntheticOffer(ProviderOffer):
    synthetic = True

    def __init__(self, name: str, rank: int, settings: Settings) -> None:
        self.name = name
        self.rank = rank
        self._settings = settings

    def metadata(self) -> LocalProviderMetadata:
        model = digest_of(self.name, self._settings)
        return LocalProviderMetadata(RuntimeBackend.SYNTHETIC, model, digest_of("none"))

    def load(self) -> SyntheticProvider:
        return SyntheticProvider(self.metadata(), self._settings)

    def weight_bytes(self) -> int:
        return self._settings.resident_mib * 2**20


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    names = [model] if model else ["synthetic-large", "synthetic-small"]
    return [SyntheticOffer(name, rank, options.read(Settings)) for rank, name in enumerate(names)]
