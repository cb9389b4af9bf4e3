"""A vision model's projector, which turns images into embeddings, through llama.cpp's mtmd."""

import contextlib
import ctypes
import io
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image

from thermogate import ChatImage, RequestRefusedError
from thermogate_llamacpp.model import BATCH_TOKENS, Model, explaining_failure
from thermogate_llamacpp.smolvlm.tiles import Tiling
from thermogate_llamacpp.smolvlm.untiled import count_nominal_tiles, scaled_size


class Slice(NamedTuple):
    """Identifies an image, or a piece of one, that is encoded in one step. It is a cache key."""

    image_digest: str
    layout: tuple[int, int]
    """The size that the image is given at, or its grid of tiles."""
    number: int
    token_count: int


class Embeddings:
    """An encoded slice, with the shape from which llama.cpp works out its positions."""

    def __init__(self, chunk: Any, values: Any) -> None:
        self.values = values
        self.shape = mtmd.mtmd_input_chunk_get_placeholder(chunk)
        weakref.finalize(self, mtmd.mtmd_input_chunk_free, self.shape)


class Projector:
    """Leaves resizing, slicing and the tokens around an image to llama.cpp."""

    def __init__(
        self, file: Path, model: Model, *, split: bool | None, max_image_tokens: int = -1
    ) -> None:
        self._model = model
        self._split = split
        settings = mtmd.mtmd_context_params_default()
        settings.use_gpu = False
        settings.warmup = False
        settings.print_timings = False
        settings.n_threads = model.n_threads
        settings.image_max_tokens = max_image_tokens
        settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        with explaining_failure(file):
            self._context = mtmd.mtmd_init_from_file(os.fsencode(file), model.model, settings)
            if not self._context:
                raise ValueError("it is not this model's projector")
        weakref.finalize(self, mtmd.mtmd_free, self._context)

    def lay_out(self, image: ChatImage) -> list[int | Slice]:
        """The tokens and slices that stand for an image in a prompt. It needs no pixels."""
        size = self._size(image)
        items: list[int | Slice] = []
        with self._chunks(size, pixels=None) as chunks:
            for number, chunk in enumerate(chunks):
                count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
                if _is_image(chunk):
                    items.append(Slice(image.digest, size, number, count))
                else:
                    items += mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:count]
        return items

    def count_tiles(self, image: ChatImage) -> int:
        """Count tiles from the image's size, as a plan does. llama.cpp reports only tokens."""
        return count_nominal_tiles(self._size(image))

    def encode(self, image: ChatImage) -> list[Embeddings]:
        """The embeddings of each of the image's slices."""
        picture = Image.open(io.BytesIO(image.pixels.data)).convert("RGB")
        picture = picture.resize(self._size(image), Image.Resampling.LANCZOS)
        with self._chunks(picture.size, picture.tobytes()) as chunks:
            return [self._encode_chunk(chunk) for chunk in chunks if _is_image(chunk)]

    def batch_tokens(self, piece: Slice) -> int:
        """The batch size for a slice. With non-causal attention, it must fit in one batch."""
        is_whole = mtmd.mtmd_decode_use_non_causal(self._context, None)
        return max(piece.token_count, BATCH_TOKENS) if is_whole else BATCH_TOKENS

    def read(self, embeddings: Embeddings) -> None:
        """Evaluate a slice's embeddings in the language model."""
        model = self._model
        end = llama_cpp.llama_pos()
        status = mtmd.mtmd_helper_decode_image_chunk(
            self._context,
            model.ctx,
            embeddings.shape,
            np.ctypeslib.as_ctypes(embeddings.values),
            model.n_tokens,
            0,
            model.context_params.n_batch,
            ctypes.byref(end),
            mtmd.mtmd_helper_post_decode_callback(),
            None,
        )
        _check(status)
        model.n_tokens = end.value

    def _size(self, image: ChatImage) -> tuple[int, int]:
        return scaled_size(image.width, image.height, image.detail, self._split)

    @contextlib.contextmanager
    def _chunks(self, size: tuple[int, int], pixels: bytes | None) -> Iterator[list[Any]]:
        """What llama.cpp makes of one RGB image: chunks of text tokens, and of pixels."""
        with contextlib.ExitStack() as stack:
            data = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
            bitmap = mtmd.mtmd_bitmap_init(*size, data)
            stack.callback(mtmd.mtmd_bitmap_free, bitmap)
            chunks = mtmd.mtmd_input_chunks_init()
            stack.callback(mtmd.mtmd_input_chunks_free, chunks)
            marker = mtmd.mtmd_default_marker()
            text = mtmd.mtmd_input_text(marker, len(marker), False, True)
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * 1)(bitmap)
            if mtmd.mtmd_tokenize(self._context, chunks, ctypes.byref(text), bitmaps, 1):
                raise RequestRefusedError(f"the model can't take an image of {size[0]}x{size[1]}")
            count = mtmd.mtmd_input_chunks_size(chunks)
            yield [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(count)]

    def _encode_chunk(self, chunk: Any) -> Embeddings:
        _check(mtmd.mtmd_encode_chunk(self._context, chunk))
        width = llama_cpp.llama_model_n_embd_inp(self._model.model)
        count = mtmd.mtmd_input_chunk_get_n_tokens(chunk) * width
        values = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._context), (count,))
        return Embeddings(chunk, values.copy())


class TiledProjector(Projector):
    """For SmolVLM and Idefics3. llama.cpp would cut every image into up to 17 tiles."""

    def __init__(self, file: Path, model: Model, tiling: Tiling, tile_tokens: int) -> None:
        super().__init__(file, model, split=tiling.split, max_image_tokens=tile_tokens)
        self._tiling = tiling
        self._tile_tokens = tile_tokens

    def lay_out(self, image: ChatImage) -> list[int | Slice]:
        grid = self._tiling.grid_of(image)
        *marks, closing = grid.marks
        items: list[int | Slice] = []
        for number, mark in enumerate(marks):
            items += self._model.encode(mark)
            items.append(Slice(image.digest, grid, number, self._tile_tokens))
        return [*items, *self._model.encode(closing)]

    def count_tiles(self, image: ChatImage) -> int:
        return self._tiling.grid_of(image).tile_count

    def encode(self, image: ChatImage) -> list[Embeddings]:
        return [self._encode_tile(tile) for tile in self._tiling.cut(image)]

    def _encode_tile(self, tile: Image.Image) -> Embeddings:
        with self._chunks(tile.size, tile.tobytes()) as chunks:
            # llama.cpp gives the tile twice, as a slice and as the overview.
            return self._encode_chunk(next(filter(_is_image, chunks)))


def _is_image(chunk: Any) -> bool:
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE)


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"llama.cpp failed with status {status}")
