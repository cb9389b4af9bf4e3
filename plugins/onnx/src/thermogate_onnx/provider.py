"""The loaded model. Importing this imports the runtime, so only a worker does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from PIL import Image

from thermogate import LocalProviderMetadata, release_freed_memory
from thermogate_onnx.cache import KeyValueCache
from thermogate_onnx.encoder import ImageEncoder
from thermogate_onnx.sessions import open_session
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
        self._shape = shape
        self._vocabulary = Vocabulary(folder / "tokenizer.json")
        # Now, and not at the first schema, so that qualification measures its memory.
        self._schemas = SchemaCompiler(self._vocabulary.for_llguidance())
        self._encoder = ImageEncoder(folder, threads)
        self._decoder = open_session(folder / "decoder.onnx", threads, pooled=False)
        # Rows are read as they are needed, so the table takes no memory.
        self._table = open(folder / "embeddings.data", "rb", buffering=0)  # noqa: SIM115
        self._rotary = _rotary_tables(shape)
        self._bind_new_cache()

    def tokenize(self, text: str, *, controls: bool) -> list[int]:
        return self._vocabulary.encode(text, controls=controls)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._vocabulary.decode(tokens)

    def guide(self, schema: dict[str, Any]) -> JsonGuide:
        return self._schemas.guide(schema)

    def encode_image(self, tile: Image.Image) -> Any:
        return self._encoder.encode(tile)

    def rewind(self, length: int) -> None:
        self._cache.truncate(length)

    def reserve(self, capacity: int) -> None:
        release_freed_memory()  # What the images left behind would count on top of the cache.

    def read(self, tokens: Sequence[int], embeddings: Any = None) -> Scores:
        rows = self._look_up(tokens)
        if embeddings is not None:
            rows = np.concatenate([rows, embeddings])
        total = self._cache.length + len(rows)
        inputs = {
            "embeddings": rows[None],
            "last": np.array([total - 1], np.int32),
            "total": np.array(total, np.int32),
        }
        for name, values in inputs.items():
            self._bound.bind_cpu_input(name, values)
        self._decoder.run_with_iobinding(self._bound)
        self._cache.length = total
        return np.array(self._bound.get_outputs()[0].numpy()).ravel()

    def keep(self) -> bool:
        return True

    def drop_cache(self) -> None:
        super().drop_cache()
        self._schemas.drop_cache()
        self._bind_new_cache()  # Unmapping frees the old one on every system.
        release_freed_memory()

    def _bind_new_cache(self) -> None:
        cache, bound = KeyValueCache(self._shape), self._decoder.io_binding()
        for name, values in self._rotary.items():
            bound.bind_cpu_input(name, values)
        bound.bind_output("scores")
        for name, array in cache.arrays():
            value = ort.OrtValue.ortvalue_from_numpy(array)
            bound.bind_ortvalue_input(name, value)
            bound.bind_ortvalue_output(f"{name}_after", value)
        self._bound, self._cache = bound, cache

    def _look_up(self, tokens: Sequence[int]) -> Any:
        rows = np.empty((len(tokens), self._shape.width), "<f2")
        for row, token in zip(rows, tokens, strict=True):
            self._table.seek(token * row.nbytes)
            if self._table.readinto(row.data) < row.nbytes:
                raise EOFError("embeddings.data is cut short")
        return rows.astype(np.float32)


def _rotary_tables(shape: SmolVLMShape) -> dict[str, Any]:
    frequencies = shape.rope_theta ** -(np.arange(0, shape.head_width, 2) / shape.head_width)
    angles = np.outer(np.arange(shape.positions), frequencies)
    return {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}
