"""SmolVLM's image encoder as an ONNX graph."""

import math

import numpy as np

from thermogate.adapters import Weights
from thermogate_onnx.graph import Array, Graph
from thermogate_onnx.smolvlm.shape import SmolVLMShape

_HEADS_AT_ONCE = 4


def write_encoder(graph: Graph, weights: Weights, shape: SmolVLMShape) -> None:
    """From one tile's 8-bit pixels to the embeddings that stand for it."""

    def pair(name: str) -> tuple[Array, Array]:
        stem = f"model.vision_model.{name}"
        return weights[f"{stem}.weight"], weights[f"{stem}.bias"]

    def normalise(rows: str, name: str) -> str:
        return graph.node("LayerNormalization", rows, *pair(name), epsilon=shape.vision_epsilon)

    def in_squares(grid: str, side: int, square: int, depth: int) -> str:
        """Each square of a grid as one row."""
        cut = graph.reshape(grid, side // square, square, side // square, square * depth)
        rows = graph.node("Transpose", cut, perm=(0, 2, 1, 3))
        return graph.reshape(rows, 1, -1, square * square * depth)

    pixels = graph.input("pixels", np.uint8, shape.tile, shape.tile, 3)
    mean, deviation = (255 * np.array(each, np.float32) for each in (shape.mean, shape.deviation))
    kernel, bias = pair("embeddings.patch_embedding")
    # Scaling the pixels is linear, and so goes into the patches' own weights.
    kernel = kernel.transpose(0, 2, 3, 1) / deviation
    offsets = weights["model.vision_model.embeddings.position_embedding.weight"]
    offsets = offsets + bias - (kernel * mean).sum(axis=(1, 2, 3))
    patches = graph.node("Cast", in_squares(pixels, shape.tile, shape.patch, 3), to=1)
    state = graph.node("MatMul", patches, kernel.reshape(len(bias), -1).T)
    state = graph.node("Add", state, offsets)

    # The scores of all heads at once would be the largest thing in memory.
    groups = shape.vision_heads // math.gcd(shape.vision_heads, _HEADS_AT_ONCE)
    for number in range(shape.vision_layers):
        layer = f"encoder.layers.{number}"
        parts = zip(*(pair(f"{layer}.self_attn.{each}_proj") for each in "qkv"), strict=True)
        rows = graph.linear(normalise(state, f"{layer}.layer_norm1"), *map(np.concatenate, parts))
        qkv = graph.nodes("Split", rows, outputs=3 * groups, num_outputs=3 * groups, axis=-1)
        attended = [
            graph.node(
                "MultiHeadAttention", *qkv[at::groups], num_heads=shape.vision_heads // groups
            )
            for at in range(groups)
        ]
        rows = graph.node("Concat", *attended, axis=-1)
        state = graph.node("Add", state, graph.linear(rows, *pair(f"{layer}.self_attn.out_proj")))
        rows = graph.linear(normalise(state, f"{layer}.layer_norm2"), *pair(f"{layer}.mlp.fc1"))
        rows = graph.linear(graph.node("FastGelu", rows), *pair(f"{layer}.mlp.fc2"), uneven=True)
        state = graph.node("Add", state, rows)

    state = normalise(state, "post_layernorm")
    rows = in_squares(state, shape.tile // shape.patch, shape.shuffle, len(bias))
    projection = weights["model.connector.modality_projection.proj.weight"]
    graph.save({graph.linear(rows, projection): "embeddings"})
