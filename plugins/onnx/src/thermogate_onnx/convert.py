"""SmolVLM as ONNX graphs, written from its weights alone. It needs no torch to trace with."""

import shutil
from pathlib import Path

import msgspec

from thermogate.adapters import Checkpoint, Weights
from thermogate_onnx.decoder_graph import EMBEDDINGS, write_decoder
from thermogate_onnx.decoder_scales import Scales
from thermogate_onnx.encoder_graph import write_encoder
from thermogate_onnx.graph import Graph
from thermogate_onnx.smolvlm.shape import SmolVLMShape


def convert(
    checkpoint: Checkpoint, shape: SmolVLMShape, folder: Path, *, quantized: bool, scales: Scales
) -> None:
    weights = Weights(checkpoint)
    write_encoder(folder, weights, shape, quantized=quantized)
    write_decoder(Graph(folder / "decoder.onnx", quantized=quantized), weights, shape, scales)
    weights[EMBEDDINGS].astype("<f2").tofile(folder / "embeddings.data")
    shutil.copyfile(checkpoint.folder / "tokenizer.json", folder / "tokenizer.json")
    (folder / "shape.json").write_bytes(msgspec.json.encode(shape))
