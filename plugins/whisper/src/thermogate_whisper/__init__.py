"""Speech recognition on faster-whisper, in int8."""

import os
from importlib.metadata import version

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

_DEFAULT_MODELS = {"openai/whisper-base": 10, "openai/whisper-tiny": 20}
_MODEL_FILES = ("model.bin", "config.json")
_PREPROCESSING_FILES = ("tokenizer.json", "preprocessor_config.json")
_LEAST_OVERHEAD_BYTES = 100 * 2**20


class Settings(Struct, forbid_unknown_fields=True):
    """There are none, so any option is refused."""


class WhisperOffer(ProviderOffer):
    capabilities = (ModalityCapability(Modality.AUDIO),)

    def __init__(self, model: str, rank: int, options: Options) -> None:
        # Without its tokenizer beside it, faster-whisper would go to the hub for one.
        self._source = ModelSource("whisper", model, options, (*_MODEL_FILES, "tokenizer.json"))
        self.name = self._source.name
        self.folder = self._source.folder
        self.rank = rank

    @property
    def runtime_version(self) -> str:  # type: ignore[override]
        packages = "faster-whisper", "ctranslate2", "thermogate-whisper"
        return ", ".join(f"{package} {version(package)}" for package in packages)

    def is_fetched(self) -> bool:
        return self._source.is_prepared()

    def fetch(self) -> None:
        from ctranslate2.converters import TransformersConverter
        from huggingface_hub import snapshot_download

        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        original = self._source.local or snapshot_download(
            self._source.model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]
        )
        converter = TransformersConverter(str(original), copy_files=list(_PREPROCESSING_FILES))
        with self._source.preparing() as folder:
            converter.convert(str(folder), quantization="int8", force=True)

    def metadata(self) -> LocalProviderMetadata:
        digest = self._source.digest
        return LocalProviderMetadata(
            "ctranslate2", digest(_MODEL_FILES), digest(_PREPROCESSING_FILES)
        )

    def weight_bytes(self) -> int:
        return (self.folder / "model.bin").stat().st_size

    def least_bytes(self) -> int:
        return self.weight_bytes() + _LEAST_OVERHEAD_BYTES

    def load(self) -> Provider:
        from thermogate_whisper.provider import WhisperProvider

        return WhisperProvider(self.folder, self.metadata())


@hookimpl
def thermogate_providers(model: str | None, options: Options) -> list[ProviderOffer]:
    options.read(Settings)
    ranks = {model: ProviderOffer.rank} if model else _DEFAULT_MODELS
    return [WhisperOffer(name, rank, options) for name, rank in ranks.items()]
