"""The real model's image encoder, in int8."""

import numpy as np
import pytest
from PIL import Image

import thermogate as tg
from thermogate.media.samples import draw_sample
from thermogate_onnx import thermogate_providers

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZE = (512, 512)

pytestmark = pytest.mark.model


def offer(**options):
    [only] = thermogate_providers(MODEL, tg.Options(options))
    return only


def test_int8_embeddings_are_close_to_float32(tmp_path, monkeypatch):
    rounded = offer().load()
    monkeypatch.setenv("THERMOGATE_MODELS", str(tmp_path))
    unrounded = offer(precision="float32")
    unrounded.fetch()
    exact = unrounded.load()
    for tile in (draw_sample(size=SIZE), Image.new("RGB", SIZE, "white")):
        expected = exact.encode_image(tile)
        error = rounded.encode_image(tile) - expected
        assert np.linalg.norm(error) < 0.06 * np.linalg.norm(expected)


def test_embeddings_are_the_same_for_any_number_of_threads():
    tile = draw_sample(size=SIZE)
    alone = offer(threads=1).load().encode_image(tile)
    together = offer(threads=3).load().encode_image(tile)
    assert np.array_equal(alone, together)
