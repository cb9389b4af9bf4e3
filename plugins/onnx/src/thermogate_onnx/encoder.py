"""The loaded image encoder, which shares the work on a tile among the CPU cores.

A band is the strip of a tile that becomes one row of its embeddings. Attention mixes all patches
but keeps heads apart, and the rest of a layer keeps patches apart. So each step takes one head or
one band, on one thread. Its data then stays in that core's cache, and the result is the same for
any number of threads.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from thermogate_onnx.sessions import open_session, shrinking_pool
from thermogate_onnx.smolvlm.shape import SmolVLMShape

Array = np.typing.NDArray[Any]


class ImageEncoder:
    def __init__(self, folder: Path, threads: int) -> None:
        def open_step(name: str) -> Any:
            return open_session(folder / f"encoder-{name}.onnx", threads=1, pooled=True)

        shape = msgspec.json.decode((folder / "shape.json").read_bytes(), type=SmolVLMShape)
        self._band_count = shape.tile // shape.patch // shape.shuffle
        self._head_count = shape.vision_heads
        self._patches = open_step("patches")
        self._attention = open_step("attention")
        self._layers = [open_step(f"layer{number}") for number in range(shape.vision_layers)]
        self._threads = ThreadPoolExecutor(threads, "encoder")
        self._has_buffers = False

    def encode(self, tile: Image.Image) -> Array:
        """The embeddings that stand for a tile."""
        self._has_buffers = True
        pixels = np.split(np.asarray(tile), self._band_count)
        # Each band is its step's outputs: its state and its heads or, at last, its embeddings.
        bands = list(self._threads.map(self._embed_band, range(self._band_count), pixels))
        for layer in self._layers:
            states = [state for state, _ in bands]
            attended = self._attend([heads for _, heads in bands])
            del bands  # Free this layer's heads before the next layer's are made.
            bands = list(self._threads.map(partial(_finish_layer, layer), states, attended))
        return np.concatenate([embeddings for [embeddings] in bands])

    def free_buffers(self) -> None:
        """Give back the working memory, which is kept from one tile to the next for speed."""
        if self._has_buffers:
            # ONNX Runtime does this only at the end of a run, and this is the shortest one.
            inputs = self._attention.get_inputs()
            zeros = {each.name: np.zeros(each.shape, np.float32) for each in inputs}
            self._attention.run(None, zeros, shrinking_pool())
            self._has_buffers = False

    def _embed_band(self, number: int, pixels: Array) -> Any:
        return self._patches.run(None, {"band": np.array(number), "pixels": pixels})

    def _attend(self, bands: Sequence[Array]) -> list[Array]:
        """From each band's queries, keys and values to what its patches attend to."""
        rows = len(bands[0])
        by_head = [band.reshape(rows, 3, self._head_count, -1).swapaxes(0, 1) for band in bands]
        width = by_head[0].shape[-1]
        attended = np.empty((rows * len(bands), self._head_count, width), np.float32)

        def attend_head(head: int) -> None:
            inputs = np.empty((3, len(attended), width), np.float32)
            np.concatenate([band[:, :, head] for band in by_head], axis=1, out=inputs)
            names = ("queries", "keys", "values")
            [attended[:, head]] = self._attention.run(None, dict(zip(names, inputs, strict=True)))

        list(self._threads.map(attend_head, range(self._head_count)))
        return np.split(attended.reshape(len(attended), -1), len(bands))


def _finish_layer(layer: Any, state: Array, attended: Array) -> Any:
    return layer.run(None, {"state": state, "attended": attended})
