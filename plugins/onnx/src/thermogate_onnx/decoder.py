"""The loaded text decoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from thermogate_onnx.cache import KeyValueCache
from thermogate_onnx.sessions import open_session
from thermogate_onnx.smolvlm.sampling import Scores
from thermogate_onnx.smolvlm.shape import SmolVLMShape

Array = np.typing.NDArray[Any]

_EMBEDDING_TYPE = np.dtype("<f2")
# About a question and its answer. The next follow-up would take their memory again at once.
_MOST_SPARE_TOKENS = 64


class TextDecoder:
    """The graph reads and writes this object's arrays in place, so a step binds only its input."""

    def __init__(self, folder: Path, shape: SmolVLMShape, threads: int) -> None:
        self._shape = shape
        self._session = open_session(folder / "decoder.onnx", threads, pooled=False)
        # Rows are read as they are needed, so the table takes no memory.
        table = folder / "embeddings.data"
        self._table = open(table, "rb", buffering=0)  # noqa: SIM115
        vocabulary_size = table.stat().st_size // (shape.width * _EMBEDDING_TYPE.itemsize)
        self._scores = np.empty((1, 1, vocabulary_size), np.float32)
        self._last_position = np.zeros(1, np.int32)
        self._total_tokens = np.zeros((), np.int32)
        self._rotary_tables = _rotary_tables(shape)
        self._tokens_in_memory = 0
        self.reset()

    def read(self, tokens: Sequence[int], embeddings: Array | None) -> Scores:
        """Take in some tokens and then a tile's embeddings, and give the next token's scores."""
        rows = self._look_up(tokens)
        if embeddings is not None:
            rows = np.concatenate([rows, embeddings])
        total = self._cache.length + len(rows)
        self._last_position.fill(total - 1)
        self._total_tokens.fill(total)
        self._tokens_in_memory = max(self._tokens_in_memory, total)
        self._binding.bind_cpu_input("embeddings", rows[None])
        self._session.run_with_iobinding(self._binding)
        self._cache.length = total
        return self._scores.flatten()

    def rewind(self, length: int) -> None:
        """Forget all but the first tokens. The memory of the rest is freed, unless it is little."""
        if length > 0 and self._tokens_in_memory - length <= _MOST_SPARE_TOKENS:
            self._cache.length = length
            return
        self._cache.truncate(length)
        self._tokens_in_memory = length

    def reset(self) -> None:
        """Start with a new cache. Unmapping frees the old one on every system."""
        cache = KeyValueCache(self._shape)
        binding = self._session.io_binding()
        share = ort.OrtValue.ortvalue_from_numpy
        lengths = {"last": self._last_position, "total": self._total_tokens}
        for name, array in (self._rotary_tables | lengths).items():
            binding.bind_ortvalue_input(name, share(array))
        binding.bind_ortvalue_output("scores", share(self._scores))
        for name, array in cache.arrays():
            value = share(array)
            binding.bind_ortvalue_input(name, value)
            binding.bind_ortvalue_output(f"{name}_after", value)
        self._binding = binding
        self._cache = cache
        self._tokens_in_memory = 0

    def _look_up(self, tokens: Sequence[int]) -> Array:
        rows = np.empty((len(tokens), self._shape.width), _EMBEDDING_TYPE)
        for row, token in zip(rows, tokens, strict=True):
            self._table.seek(token * row.nbytes)
            if self._table.readinto(row.data) < row.nbytes:
                raise EOFError("embeddings.data is cut short")
        return rows.astype(np.float32)


def _rotary_tables(shape: SmolVLMShape) -> dict[str, Array]:
    frequencies = shape.rope_theta ** -(np.arange(0, shape.head_width, 2) / shape.head_width)
    angles = np.outer(np.arange(shape.positions), frequencies)
    return {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}
