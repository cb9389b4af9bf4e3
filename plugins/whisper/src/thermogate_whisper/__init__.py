"""Speech recognition with Whisper on faster-whisper, quantized to int8."""

import os

from msgspec import Struct

from thermogate import (
    LocalProviderMetadata,
    Modality,
    ModalityCapability,
    ModelSource,
    Options,
    Provider,
    ProviderOffer,
    hookimpl,
)
from thermogate.adapters import RuntimeOffer

# The voice detector runs on ONNX Runtime, which sends telemetry unless this is set before import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_DEFAULT_MODELS = {"openai/whisper-base": 10, "openai/whisper-tiny": 20}
"""Each default model's rank. A lower rank is tried first."""
_REVISIONS = {
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
}
_MODEL_FILES = ("model.bin", "config.json")
_PREPROCESSING_FILES = ("tokenizer.json", "preprocessor_config.json")


class Settings(Struct, forbid_unknown_fields=True):
    """The plugin has no options. Reading this refuses any that a task sets."""


class WhisperOffer(RuntimeOffer):
    packages = ("faster-whisper", "ctranslate2", "thermogate-whisper")
    overhead_bytes = 100 * 2**20
    takes_hint = True
    capabilities = (ModalityCapability(Modality.AUDIO),)

    def __init__(self, model: str, rank: int, options: Options) -> None:
        files = (*_MODEL_FILES, "tokenizer.json")
        self._source = ModelSource("whisper", model, options, files, revision=_REVISIONS.get(model))
        self.name = self._source.name
        self.folder = self._source.folder
        self.rank = rank

    def is_fetched(self) -> bool:
        return self._source.is_prepared()

    def fetch(self) -> None:
        from thermogate_whisper.convert import convert

        original = self._source.download()
        with self._source.preparing() as folder:
            convert(original, folder)

    def metadata(self) -> LocalProviderMetadata:
        digest = self._source.digest
        return LocalProviderMetadata(
            "ctranslate2", digest(_MODEL_FILES), digest(_PREPROCESSING_FILES)
        )

    def weight_bytes(self) -> int:
        return (self.folder / "model.bin").stat().st_size

    def load(self) -> Provider:
        from thermogate_whisper.provider import WhisperProvider

        return WhisperProvider(self.folder, self.metadata())


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    options.read(Settings)
    ranks = {model: ProviderOffer.rank} if model else _DEFAULT_MODELS
    return [WhisperOffer(name, rank, options) for name, rank in ranks.items()]
