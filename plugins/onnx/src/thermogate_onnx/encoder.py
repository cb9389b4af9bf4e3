"""The loaded image encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from PIL import Image

from thermogate_onnx.sessions import open_session


class ImageEncoder:
    def __init__(self, folder: Path, threads: int) -> None:
        self._session = open_session(folder / "vision.onnx", threads, pooled=True)
        self._then_shrink = ort.RunOptions()
        self._then_shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def encode(self, tile: Image.Image) -> Any:
        [embeddings] = self._session.run(None, {"pixels": np.asarray(tile)}, self._then_shrink)
        return embeddings[0].copy()
