"""The loaded model. Importing this imports the runtime, so only a worker does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort
from PIL import Image

from thermogate import LocalProviderMetadata, release_freed_memory
from thermogate_onnx.decoder import TextDecoder
from thermogate_onnx.encoder import ImageEncoder
from thermogate_onnx.smolvlm.decoding import SmolVLMProvider
from thermogate_onnx.smolvlm.sampling import Scores
from thermogate_onnx.smolvlm.schemas import JsonGuide, SchemaCompiler
from thermogate_onnx.smolvlm.shape import SmolVLMShape
from thermogate_onnx.smolvlm.tiles import Tiling
from thermogate_onnx.vocabulary import Vocabulary


class OnnxProvider(SmolVLMProvider):
    def __init__(
        self,
        folder: Path,
        shape: SmolVLMShape,
        metadata: LocalProviderMetadata,
        tiling: Tiling,
        threads: int,
    ) -> None:
        super().__init__(
            metadata,
            tiling,
            template=shape.chat_template,
            tile_tokens=shape.tile_tokens,
            context_tokens=shape.positions,
        )
        ort.disable_telemetry_events()
        self._vocabulary = Vocabulary(folder / "tokenizer.json")
        # Now, and not at the first schema, so that qualification measures its memory.
        self._schemas = SchemaCompiler(self._vocabulary.for_llguidance())
        self._encoder = ImageEncoder(folder, threads)
        self._decoder = TextDecoder(folder, shape, threads)

    def tokenize(self, text: str, *, controls: bool) -> list[int]:
        return self._vocabulary.encode(text, controls=controls)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._vocabulary.decode(tokens)

    def guide(self, schema: dict[str, Any]) -> JsonGuide:
        return self._schemas.guide(schema)

    def encode_image(self, tile: Image.Image) -> Any:
        return self._encoder.encode(tile)

    def rewind(self, length: int) -> None:
        self._decoder.rewind(length)

    def reserve(self, capacity: int) -> None:
        # What the images left behind would count on top of the cache.
        self._encoder.free_buffers()
        release_freed_memory()

    def read(self, tokens: Sequence[int], embeddings: Any = None) -> Scores:
        return self._decoder.read(tokens, embeddings)

    def keep(self) -> bool:
        return True

    def drop_cache(self) -> None:
        super().drop_cache()
        self._schemas.drop_cache()
        self._decoder.reset()
        release_freed_memory()
