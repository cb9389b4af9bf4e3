"""SmolVLM on ONNX Runtime, on the processor."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

import thermogate as tg
from thermogate.adapters import Checkpoint, ModelSource, VisionSettings
from thermogate_onnx.decoder_scales import Scales, fastest_scales
from thermogate_onnx.smolvlm.defaults import REVISIONS, ranked_models
from thermogate_onnx.smolvlm.offer import ConvertedOffer
from thermogate_onnx.smolvlm.shape import SmolVLMShape
from thermogate_onnx.smolvlm.tiles import Tiling

# ONNX Runtime reports to its maker unless this is set before it loads. Its API call is too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_WEIGHTS = ("encoder-*.data", "decoder.data")
_MODEL = (*_WEIGHTS, "encoder-*.onnx", "decoder.onnx", "embeddings.data")
_PREPROCESSING = ("shape.json", "tokenizer.json")
_RANK_ADVANTAGE = 2


class Settings(VisionSettings, frozen=True):
    precision: Literal["int8", "float32"] = "int8"
    scales: Scales | None = None
    """Of the int8 decoder. The default is the kind that is fast on this processor."""


class OnnxOffer(ConvertedOffer):
    packages = ("onnxruntime", "thermogate-onnx")
    takes = frozenset(tg.ChatFeature)
    overhead_bytes = 100 * 2**20

    def __init__(self, model: str, rank: int, options: tg.Options) -> None:
        settings = self._settings = options.read(Settings)
        files = (*_MODEL, *_PREPROCESSING)
        if settings.scales and settings.precision == "float32":
            raise options.error("options.scales must be left out, as float32 has no scales")
        self._scales = settings.scales or fastest_scales()
        cache = f"onnx-{settings.precision}"
        if settings.precision == "int8" and self._scales == "row":
            cache += "-row"
        source = ModelSource(cache, model, options, files, revision=REVISIONS.get(model))
        for name in ("precision", "scales"):
            if source.folder == source.local and name in options.values:
                raise options.error(
                    f"options.{name} must be left out, as that folder is converted already"
                )
        super().__init__(source, "onnx", rank, settings.split)

    def convert(self, checkpoint: Checkpoint, shape: SmolVLMShape, folder: Path) -> None:
        from thermogate_onnx.convert import convert

        quantized = self._settings.precision == "int8"
        convert(checkpoint, shape, folder, quantized=quantized, scales=self._scales)

    def variants(self) -> list[dict[str, object]]:
        variants = [dict(each) for each in super().variants()]
        is_convertible = self.source.folder != self.source.local
        if is_convertible and not self._settings.scales:
            variants.append({"precision": "float32"})
        return variants

    def tiling(self) -> Tiling:
        return Tiling(self._shape.tile, self._shape.longest_edge, self.split)

    def count_tokens(self, text: str) -> int:
        from thermogate_onnx.vocabulary import Vocabulary

        return len(Vocabulary(self.source.folder / "tokenizer.json").encode(text, controls=False))

    def metadata(self) -> tg.LocalProviderMetadata:
        preprocessing = tg.digest_of(self.source.digest(_PREPROCESSING), self.split)
        model = self.source.digest(file.name for file in self._files(_MODEL))
        return tg.LocalProviderMetadata("onnx", model, preprocessing)

    def weight_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._files(_WEIGHTS))

    def load(self) -> tg.Provider:
        # Read as the libraries load, so they must be set before the import.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from thermogate_onnx.provider import OnnxProvider

        metadata = self.metadata()  # First, as it checks the files.
        threads = self._settings.thread_count
        return OnnxProvider(self.source.folder, self._shape, metadata, self.tiling(), threads)

    def _files(self, patterns: tuple[str, ...]) -> list[Path]:
        return sorted(file for pattern in patterns for file in self.source.folder.glob(pattern))

    @cached_property
    def _shape(self) -> SmolVLMShape:
        data = (self.source.folder / "shape.json").read_bytes()
        return msgspec.json.decode(data, type=SmolVLMShape)


@tg.hookimpl
def thermogate_providers(model: str | None, options: tg.Options) -> list[tg.ProviderOffer]:
    ranks = ranked_models(model)
    return [OnnxOffer(name, rank - _RANK_ADVANTAGE, options) for name, rank in ranks.items()]
